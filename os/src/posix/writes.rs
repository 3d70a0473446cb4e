//! Guessing at writes to the files in some directories.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use crate::{Change, WatchId};

const INTERVAL: Duration = Duration::from_millis(100);

pub struct WriteWatcher(AtomicI32);

impl WriteWatcher {
    pub fn new() -> io::Result<Self> {
        Ok(Self(AtomicI32::new(0)))
    }

    pub fn watch(&self, _: &Path) -> io::Result<WatchId> {
        Ok(self.0.fetch_add(1, Ordering::Relaxed))
    }

    pub fn unwatch(&self, _: WatchId) {}

    pub async fn changes(&self) -> io::Result<Vec<Change>> {
        tokio::time::sleep(INTERVAL).await;
        Ok(vec![Change::Unknown])
    }
}
