//! A client that keeps writing to the control plane, and remembers what was acknowledged.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::Checker;
use crate::Squall;

const PREFIX: &str = "write-";

/// It creates tokens, because a write that is applied twice then shows as two.
pub struct Writer {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Vec<String>>,
}

impl Writer {
    pub fn start(admin: Squall, interval: Duration) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            let mut acknowledged = Vec::new();
            for name in (0..).map(|n| format!("{PREFIX}{n}")) {
                let write = ["token", "create", "--for", "agent", "--ttl", "7d", "--name", &name];
                if admin.run(&write).code == Some(0) {
                    acknowledged.push(name);
                }
                if stopped.recv_timeout(interval) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
            acknowledged
        });
        Self { stop, thread }
    }

    /// The names of the writes that were acknowledged.
    pub fn stop(self) -> Vec<String> {
        drop(self.stop);
        self.thread.join().unwrap_or_default()
    }

    /// Stops, checks what the cluster has, and returns how many writes it acknowledged.
    #[track_caller]
    pub fn check(self, admin: &Squall) -> usize {
        let (acknowledged, tokens) = (self.stop(), admin.json(&["token", "list"]));
        assert!(!acknowledged.is_empty(), "no write was acknowledged");
        let names = tokens.as_array().unwrap().iter().filter_map(|token| token["name"].as_str());
        let stored = Vec::from_iter(names.filter(|name| name.starts_with(PREFIX)));
        Checker::check_writes(&acknowledged, &stored).unwrap();
        acknowledged.len()
    }
}
