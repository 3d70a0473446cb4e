//! `manager` and `agent`.

use std::fs;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use squall_node_agent::{Containers, Mode};
use squall_protocol::access::Token;
use squall_protocol::agent::HEARTBEAT_INTERVAL;
use squall_protocol::units::{parse_cpu, parse_duration, parse_size};
use squall_protocol::{Address, Name};
use squall_resource_manager::{DEFAULT_LOST_AFTER, FirstStart};
use squall_transport::decode_token;

use crate::flags;
use crate::http::Http;
use crate::output::note;
use crate::process::{StopSignals, run_server};

const LOG: &str = "squall=info";

#[derive(Args)]
struct Daemon {
    /// The directory that holds its state
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The address at which others reach it [default: the one it listens on]
    #[arg(long, value_name = "HOST:PORT", value_parser = flags::address)]
    advertise: Option<Address>,
    /// On the first start, join the cluster that made this token
    #[arg(long, value_name = "TOKEN")]
    join: Option<String>,
    /// As --join, with the token in a file
    #[arg(long, value_name = "FILE", conflicts_with = "join")]
    join_file: Option<PathBuf>,
}

impl Daemon {
    /// A daemon that has started before needs no token, so its file may be long gone.
    fn token(&self) -> Result<Option<Token>> {
        let text = match (&self.join, &self.join_file) {
            (Some(text), _) => Ok(text.clone()),
            (_, Some(file)) => {
                fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
            }
            (None, None) => return Ok(None),
        };
        match text.and_then(|text| Ok(decode_token(&text)?)) {
            Err(error) if fs::read_dir(&self.data).is_ok_and(|mut data| data.next().is_some()) => {
                note(format_args!("warning: starting without a token: {error:#}"));
                Ok(None)
            }
            token => token.map(Some),
        }
    }
}

#[derive(Args)]
pub struct Manager {
    /// The UDP address to listen on
    #[arg(long, value_name = "ADDR", value_parser = flags::socket_address)]
    listen: SocketAddr,
    #[command(flatten)]
    daemon: Daemon,
    /// On the first start, create a cluster and write DIR/admin.yaml
    #[arg(long, conflicts_with_all = ["join", "join_file"])]
    init: bool,
    /// How long a node may be silent before its work is moved [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = silence)]
    node_lost_after: Option<Duration>,
    #[command(flatten)]
    http: Http,
}

/// Any less, and one late heartbeat would lose a node.
fn silence(text: &str) -> Result<Duration> {
    let silence = parse_duration(text)?;
    let allowed = 2 * HEARTBEAT_INTERVAL..=Duration::from_secs(86_400);
    ensure!(allowed.contains(&silence), "write a time from 2s to 1d");
    Ok(silence)
}

impl Manager {
    pub fn execute(self) -> Result<()> {
        let join = self.daemon.token()?.map(FirstStart::Join);
        let Self { listen, init, node_lost_after, http, daemon } = self;
        let Daemon { data, advertise, .. } = daemon;
        let socket = http.bind()?;
        let first_start = join.or(init.then_some(FirstStart::Init));
        let lost_after = node_lost_after.unwrap_or(DEFAULT_LOST_AFTER);
        let config =
            squall_resource_manager::Config { data, listen, advertise, first_start, lost_after };
        run_server(LOG, async {
            let mut manager = squall_resource_manager::start(config).await?;
            let mut stop = StopSignals::catch()?;
            let console = socket.map(|socket| socket.serve(&manager)).transpose()?;
            if let Some(console) = &console {
                note(format_args!("HTTP is served at {}", console.url()));
            }
            note(format_args!("The manager is listening at {}.", manager.address()));
            tokio::select! {
                error = manager.wait() => return Err(error),
                () = stop.next() => manager.hand_over().await,
            }
            drop(console);
            manager.shut_down().await;
            Ok(())
        })
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Isolation {
    /// Limits, namespaces and a uid for each tenant; needs root
    Full,
    /// Plain processes, for one tenant only
    None,
}

#[derive(Args)]
pub struct Agent {
    /// The UDP address to listen on
    #[arg(long, value_name = "ADDR", value_parser = flags::socket_address)]
    #[arg(required_unless_present = "end_containers")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    daemon: Daemon,
    /// The node's name [default: the host's]
    #[arg(long)]
    name: Option<Name>,
    /// The cores to offer [default: the host's]
    #[arg(long, value_name = "CORES", value_parser = parse_cpu)]
    cpu: Option<u64>,
    /// The memory to offer [default: the host's]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// A label that jobs can select or spread by; may be repeated
    #[arg(long = "label", value_name = "K=V", value_parser = flags::pair)]
    labels: Vec<(String, String)>,
    /// The UDP ports for workers [default: any]
    #[arg(long, value_name = "FIRST-LAST", value_parser = flags::ports)]
    worker_ports: Option<RangeInclusive<u16>>,
    /// A directory that tenants can be granted; may be repeated
    #[arg(long = "volume", value_name = "NAME=PATH", value_parser = flags::volume)]
    volumes: Vec<(Name, PathBuf)>,
    /// What each container may write to its directory and /tmp [default: 10GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    container_disk: Option<u64>,
    /// How containers are kept apart
    #[arg(long, value_enum, default_value = "full")]
    isolation: Isolation,
    /// Do not start: end the containers that a stopped agent left running
    #[arg(long)]
    end_containers: bool,
}

impl Agent {
    pub fn execute(self) -> Result<()> {
        let (Some(listen), false) = (self.listen, self.end_containers) else {
            return squall_node_agent::end_containers(&self.daemon.data);
        };
        let join = self.daemon.token()?;
        let defaults = squall_node_agent::Config::new(self.daemon.data, listen);
        let config = squall_node_agent::Config {
            advertise: self.daemon.advertise,
            join,
            name: self.name,
            millicores: self.cpu,
            memory_bytes: self.memory,
            labels: self.labels.into_iter().collect(),
            worker_ports: self.worker_ports,
            volumes: self.volumes.into_iter().collect(),
            container_disk_bytes: self.container_disk.unwrap_or(defaults.container_disk_bytes),
            mode: match self.isolation {
                Isolation::Full => Mode::Isolated,
                Isolation::None => Mode::Unisolated,
            },
            ..defaults
        };
        run_server(LOG, async {
            let mut agent = squall_node_agent::start(config).await?;
            let mut stop = StopSignals::catch()?;
            note(format_args!("The agent is listening at {}.", agent.address()));
            tokio::select! {
                error = agent.wait() => return Err(error),
                () = stop.next() => agent.shutdown(Containers::Keep).await,
            };
            Ok(())
        })
    }
}
