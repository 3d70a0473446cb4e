//! This process's runtime, log and signals.

use std::io::{self, IsTerminal};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use squall_os::cpu_time;
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::output::JSON_LOG;

const LOG_VARIABLE: &str = "SQUALL_LOG";
/// Control traffic needs no more, however large the host.
const MAX_SERVER_THREADS: usize = 4;
const TRIM_INTERVAL: Duration = Duration::from_secs(15);
const BRIEF_TRIM: Duration = Duration::from_millis(20);

/// Runs a command that only talks to a cluster, on this thread.
pub fn run_client<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    block_on(Builder::new_current_thread(), command)
}

/// Runs a command that serves. `SQUALL_LOG` overrides `log`, as in `warn,squall=debug`.
pub fn run_server<T>(log: &str, command: impl Future<Output = Result<T>>) -> Result<T> {
    let filter = std::env::var(LOG_VARIABLE).unwrap_or_else(|_| log.to_owned());
    let filter: Targets = filter.parse().with_context(|| format!("cannot read {LOG_VARIABLE}"))?;
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match JSON_LOG.load(Relaxed) {
        true => lines.json().flatten_event(true).boxed(),
        false => lines.with_ansi(io::stderr().is_terminal()).with_target(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();

    let mut runtime = Builder::new_multi_thread();
    runtime.worker_threads(std::thread::available_parallelism()?.get().min(MAX_SERVER_THREADS));
    block_on(runtime, async {
        tokio::select! {
            outcome = command => outcome,
            never = return_free_memory() => match never {},
        }
    })
}

/// glibc keeps what each thread has ever needed, so a daemon would grow with every burst.
///
/// Trimming stops every thread that allocates, and in a large heap for long enough to cost a leader
/// its lead. So such a heap is trimmed only while the process has little to do.
async fn return_free_memory() -> ! {
    let mut took = Duration::ZERO;
    loop {
        let before = cpu_time();
        tokio::time::sleep(TRIM_INTERVAL).await;
        let used = cpu_time() - before;
        if used < TRIM_INTERVAL / 20 || (used < TRIM_INTERVAL / 4 && took < BRIEF_TRIM) {
            let started = Instant::now();
            #[cfg(target_env = "gnu")]
            #[allow(unsafe_code)]
            // SAFETY: it has no preconditions.
            unsafe {
                libc::malloc_trim(0);
            }
            took = started.elapsed();
        }
    }
}

fn block_on<T>(mut runtime: Builder, command: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A name lookup that is still under way must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Has `squall logs | head` end quietly, as other tools do. Rust's default is to ignore SIGPIPE.
pub fn end_with_the_pipe() {
    #[allow(unsafe_code)]
    // SAFETY: this restores a default disposition, and installs no handler.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
    }
}

/// SIGINT and SIGTERM, from the time this is made.
pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    pub fn catch() -> Result<Self> {
        let (interrupt, terminate) = (SignalKind::interrupt(), SignalKind::terminate());
        Ok(Self { interrupt: signal(interrupt)?, terminate: signal(terminate)? })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}
