//! Nimbus's Thrift service and Storm UI's REST routes, on loopback.
//!
//! Whoever connects acts with this process's login, so only its own user may.

mod archive;
mod cluster;
mod frames;
mod listener;
mod nimbus;
mod pages;
mod rest;
mod uploads;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::serve::Listener;
use futures::future::BoxFuture;
use squall_client::Client;
use squall_protocol::TenantName;
use tokio::task::JoinSet;

use self::cluster::Cluster;
use self::listener::OwnListener;
use self::nimbus::Nimbus;
use crate::Translation;

/// Further Thrift callers wait for one of these to hang up.
const MAX_CONNECTIONS: usize = 128;

/// Checks, packs and submits a job, to the gateway's tenant.
pub type Submit = Box<dyn Fn(Translation) -> BoxFuture<'static, Result<()>> + Send + Sync>;

pub struct Gateway {
    thrift: OwnListener,
    rest: OwnListener,
}

impl Gateway {
    pub async fn bind(thrift_port: u16, rest_port: u16) -> Result<Self> {
        let thrift =
            OwnListener::bind(thrift_port).await.context("cannot serve Thrift (--port)")?;
        let rest = OwnListener::bind(rest_port).await.context("cannot serve REST (--ui-port)")?;
        Ok(Self { thrift, rest })
    }

    /// Thrift's, and then REST's.
    pub fn addresses(&self) -> Result<[SocketAddr; 2]> {
        Ok([self.thrift.local_addr()?, self.rest.local_addr()?])
    }

    pub async fn serve(
        self,
        client: Client,
        tenant: Option<TenantName>,
        submit: Submit,
    ) -> Result<()> {
        let cluster = Cluster { client: client.clone(), tenant };
        let routes = rest::routes(cluster.clone());
        let nimbus = Arc::new(Nimbus::new(cluster, submit, self.thrift.local_addr()?));
        tokio::select! {
            never = serve_thrift(self.thrift, nimbus) => match never {},
            never = client.stay_logged_in() => match never {},
            _ = axum::serve(self.rest, routes).into_future() => Ok(()),
        }
    }
}

async fn serve_thrift(mut listener: OwnListener, nimbus: Arc<Nimbus>) -> ! {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() == MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let ((stream, _), nimbus) = (listener.accept().await, nimbus.clone());
        connections.spawn(async move {
            frames::serve(stream, |method, arguments| nimbus.answer(method, arguments)).await
        });
    }
}
