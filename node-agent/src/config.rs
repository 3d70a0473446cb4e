//! What an operator decides about an agent.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use squall_protocol::access::Token;
use squall_protocol::{Address, Name};

pub const DEFAULT_CONTAINER_DISK_BYTES: u64 = 10 << 30;

#[derive(Clone, Debug)]
pub struct Config {
    pub data: PathBuf,
    /// Workers listen on this IP address too. Port 0 takes any free port.
    pub listen: SocketAddr,
    /// Where others reach this node, if not at `listen`.
    pub advertise: Option<Address>,
    /// Used on the first start only.
    pub join: Option<Token>,
    /// The host's name by default.
    pub name: Option<Name>,
    /// The host's by default. May overstate it.
    pub millicores: Option<u64>,
    /// The host's by default. May overstate it.
    pub memory_bytes: Option<u64>,
    pub labels: BTreeMap<String, String>,
    /// Any free ports by default.
    pub worker_ports: Option<RangeInclusive<u16>>,
    /// Directories that tenants can be granted.
    pub volumes: BTreeMap<Name, PathBuf>,
    /// Caps, each by itself, what a container writes, a job's unpacked files and a tenant's cache.
    pub container_disk_bytes: u64,
    pub mode: Mode,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Containers get limits, namespaces and their tenant's uid. Needs root.
    Isolated,
    /// Containers run as the agent's user, without limits on CPU, memory or processes.
    Unisolated,
    /// Containers act as part of this process: they have its user and environment, write to its
    /// stdout and stderr, and die with it. Nothing is fetched: `directory` stands for the job's
    /// files, and `program` for its program.
    Foreground { directory: PathBuf, program: PathBuf },
}

impl Config {
    pub fn new(data: PathBuf, listen: SocketAddr) -> Self {
        Self {
            data,
            listen,
            advertise: None,
            join: None,
            name: None,
            millicores: None,
            memory_bytes: None,
            labels: BTreeMap::new(),
            worker_ports: None,
            volumes: BTreeMap::new(),
            container_disk_bytes: DEFAULT_CONTAINER_DISK_BYTES,
            mode: Mode::Isolated,
        }
    }
}
