//! Serving HTTP beside a manager.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use squall_client::Client;
use squall_console::packing::Packer;
use squall_console::{Console, Readers, Tls};
use squall_resource_manager::Manager;

use crate::commands::Served;
use crate::flags;
use crate::package::recipe;

#[derive(Args)]
pub struct Http {
    /// The TCP address at which to serve HTTP: plain on loopback, and with TLS anywhere else
    #[arg(long, value_name = "ADDR", value_parser = flags::socket_address)]
    http: Option<SocketAddr>,
    /// A certificate chain for it, in PEM [default: one from the cluster's authority]
    #[arg(long, value_name = "FILE", requires_all = ["http", "http_key"])]
    http_cert: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "http_cert")]
    http_key: Option<PathBuf>,
}

impl Http {
    /// Comes before the manager starts, so that a mistake here spends no token.
    pub fn bind(self) -> Result<Option<Socket>> {
        let files = self.http_cert.zip(self.http_key);
        let tls = files.map(|(chain, key)| Tls::from_files(&chain, &key)).transpose()?;
        self.http.map(|address| Socket::bind(address, tls)).transpose()
    }
}

pub struct Socket {
    listener: TcpListener,
    tls: Option<Tls>,
}

impl Socket {
    pub fn bind(address: SocketAddr, tls: Option<Tls>) -> Result<Self> {
        let listener = TcpListener::bind(address)
            .with_context(|| format!("cannot serve HTTP at {address}: choose another address"))?;
        Ok(Self { listener, tls })
    }

    pub fn serve(self, manager: &Manager) -> Result<Console> {
        let Self { listener, mut tls } = self;
        let ip = listener.local_addr()?.ip();
        if tls.is_none() && !ip.is_loopback() {
            let host = manager.address().rsplit_once(':').map_or("", |(host, _)| host);
            let hosts = [host.trim_matches(['[', ']']), "localhost", "127.0.0.1", &ip.to_string()]
                .map(String::from);
            tls = Some(Tls::from_credentials(manager.https_credentials(hosts.into())?)?);
        }
        let client = Client::new(manager.endpoint().clone(), vec![manager.address().clone()]);
        Console::beside_manager(listener, tls, client, readers()?)
    }
}

pub fn readers() -> Result<Readers> {
    let program = std::env::current_exe().context("cannot find the squall executable")?;
    Ok(Readers { packer: Packer::new(program, recipe::COMMAND), checkpoints: Box::new(Served) })
}
