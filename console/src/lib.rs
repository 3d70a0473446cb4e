//! The HTTP API and the dashboard. It decides nothing: each request becomes calls to the leader,
//! made with the request's token.

mod api;
mod callers;
mod checkpoints;
mod dashboard;
mod extract;
mod failure;
mod listener;
mod metrics;
pub mod packing;
pub mod views;

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::Result;
use squall_client::Client;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::callers::Callers;
pub use crate::checkpoints::Checkpoints;
pub use crate::listener::Tls;
use crate::packing::Packer;

/// Each takes a process, and temporary files as large as its checkpoint.
const EXPORTS_AT_ONCE: usize = 2;

/// These read what tenants have written, which takes code that the console lacks.
pub struct Readers {
    pub packer: Packer,
    pub checkpoints: Box<dyn Checkpoints>,
}

/// Serves until it is dropped.
pub struct Console {
    url: String,
    _tasks: JoinSet<()>,
}

impl Console {
    /// For the holders of HTTP tokens. `client` dials as a manager. Without `tls`, the listener
    /// must be on loopback.
    pub fn beside_manager(
        listener: TcpListener,
        tls: Option<Tls>,
        client: Client,
        readers: Readers,
    ) -> Result<Self> {
        Self::start(listener, tls, Callers::new(client, None), readers)
    }

    /// For one person, with the rights of their `client`. Also returns the key that stands for a
    /// token here.
    pub fn personal(
        listener: TcpListener,
        client: Client,
        readers: Readers,
    ) -> Result<(Self, String)> {
        let key = format!("{:032x}", rand::random::<u128>());
        Ok((Self::start(listener, None, Callers::new(client, Some(&key)), readers)?, key))
    }

    fn start(
        listener: TcpListener,
        tls: Option<Tls>,
        callers: Callers,
        readers: Readers,
    ) -> Result<Self> {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr()?);
        let Readers { packer, checkpoints } = readers;
        let exports = Semaphore::new(EXPORTS_AT_ONCE);
        let shared = Arc::new(Shared { callers, packer, checkpoints, exports });
        let mut tasks = JoinSet::new();
        tasks.spawn(listener::serve(listener, tls, api::router(shared.clone()))?);
        tasks.spawn(async move { shared.callers.hang_up_when_idle().await });
        Ok(Self { url, _tasks: tasks })
    }

    pub fn url(&self) -> &str {
        &self.url
    }
}

/// What the routes have in common.
struct Shared {
    callers: Callers,
    packer: Packer,
    checkpoints: Box<dyn Checkpoints>,
    exports: Semaphore,
}
