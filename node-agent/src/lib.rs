//! Fetches, isolates, launches and watches a host's containers.
//!
//! The `reconciler` decides what should run, from the manager's grants and the masters' orders.
//! The `node` carries that out, with a task for each launch (`container`). Each process runs under
//! a `shim` of its own, which outlives the agent and leaves a journal for the next one.
//!
//! A program that calls [`start`] must call [`shim_main`] first thing when its first argument is
//! [`SHIM_COMMAND`].

mod agent;
mod artifacts;
mod config;
mod container;
mod data;
mod exit;
mod files;
mod host;
mod isolation;
mod janitor;
mod lease;
mod logs;
mod membership;
mod node;
mod ports;
#[doc(hidden)]
pub mod reconciler;
mod serve;
mod session;
mod shim;
mod tenants;

pub use agent::{Agent, Containers, end_containers, start};
pub use config::{Config, DEFAULT_CONTAINER_DISK_BYTES, Mode};
pub use isolation::CannotIsolate;
pub use shim::{SHIM_COMMAND, output_failure, shim_main};

/// Runs work that blocks off the runtime's threads, and passes on its panic.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
