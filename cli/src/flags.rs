//! Arguments that several commands share, and parsers for their values.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use squall_protocol::job::JobRef;
use squall_protocol::{Address, Name, TenantName};

use crate::package::Options;

#[derive(Args)]
pub struct Tenant {
    /// The tenant [default: your own; an admin's is `default`]
    #[arg(long, value_name = "T")]
    pub tenant: Option<TenantName>,
}

/// A job on a cluster.
#[derive(Args)]
pub struct Job {
    /// The job's name
    name: Name,
    #[command(flatten)]
    owner: Tenant,
}

impl From<Job> for JobRef {
    fn from(job: Job) -> Self {
        Self { tenant: job.owner.tenant, name: job.name }
    }
}

/// A job on disk.
#[derive(Args)]
pub struct Source {
    /// A YAML manifest, a Cargo project, an executable linked with squall, a Flux file or a
    /// streamparse project
    pub job: PathBuf,
    /// A name in place of the job's own
    #[arg(long)]
    name: Option<Name>,
    /// A value for ${K} in a manifest or a Flux file; may be repeated
    #[arg(long = "var", value_name = "K=V", value_parser = pair)]
    vars: Vec<(String, String)>,
    /// A properties file, with values for a Flux file's ${K}
    #[arg(long, value_name = "FILE")]
    filter: Option<PathBuf>,
    /// Which environment of a streamparse project [default: its only one]
    #[arg(long = "env", value_name = "E")]
    environment: Option<String>,
    /// Which topology of a streamparse project [default: its only one]
    #[arg(long, value_name = "T")]
    topology: Option<String>,
    /// Arguments for a Rust job
    #[arg(last = true)]
    args: Vec<String>,
}

impl Source {
    pub fn options(&self) -> Options {
        Options {
            name: self.name.clone(),
            vars: self.vars.clone(),
            args: self.args.clone(),
            filter: self.filter.clone(),
            environment: self.environment.clone(),
            topology: self.topology.clone(),
            ..Options::default()
        }
    }
}

pub fn pair(text: &str) -> Result<(String, String)> {
    let (key, value) = (text.split_once('=').filter(|(key, _)| !key.is_empty()))
        .context("write a name, `=` and a value")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn volume(text: &str) -> Result<(Name, PathBuf)> {
    let (name, path) = pair(text)?;
    Ok((name.parse()?, path.into()))
}

pub fn socket_address(text: &str) -> Result<SocketAddr> {
    (text.to_socket_addrs().ok().and_then(|mut found| found.next()))
        .context("write an address of this host and a port, such as 0.0.0.0:7600")
}

/// Not resolved: the name may mean something only to other hosts.
pub fn address(text: &str) -> Result<Address> {
    let valid = text.rsplit_once(':').is_some_and(|(host, port)| {
        !host.is_empty() && port.parse::<u16>().is_ok_and(|port| port > 0)
    });
    ensure!(valid, "write HOST:PORT, such as node1.example.com:7600");
    Ok(text.to_owned())
}

pub fn ports(text: &str) -> Result<RangeInclusive<u16>> {
    (text.split_once('-'))
        .and_then(|(first, last)| Some(first.parse().ok()?..=last.parse().ok()?))
        .filter(|ports| !ports.is_empty() && *ports.start() > 0)
        .context("write the first and last port, such as 7700-7799")
}
