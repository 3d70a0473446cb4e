//! The HTTP API and the dashboard. It decides nothing: each request becomes calls to the leader,
//! made with the request's token.

mod api;
mod callers;
mod extract;
mod failure;
mod listener;

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::Result;
use squall_client::Client;
use tokio::task::JoinSet;

use crate::callers::Callers;
pub use crate::listener::Tls;

/// Serves until it is dropped.
pub struct Console {
    url: String,
    _tasks: JoinSet<()>,
}

impl Console {
    /// `client` dials as a manager. Without `tls`, the listener must be on loopback.
    pub fn start(listener: TcpListener, tls: Option<Tls>, client: Client) -> Result<Self> {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr()?);
        let callers = Arc::new(Callers::new(client));
        let mut tasks = JoinSet::new();
        tasks.spawn(listener::serve(listener, tls, api::router(callers.clone()))?);
        tasks.spawn(async move { callers.hang_up_when_idle().await });
        Ok(Self { url, _tasks: tasks })
    }

    pub fn url(&self) -> &str {
        &self.url
    }
}
