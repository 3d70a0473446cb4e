//! What runs in a container, and what that process is told.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::access::Credentials;
use crate::job::Layout;
use crate::{Address, BlobHash, Epoch, GrantId, JobId, Name, Resources, TenantName};

/// Set for masters and workers: the path of a file that holds a postcard [`Context`].
pub const CONTEXT_VARIABLE: &str = "SQUALL_CONTAINER";
/// A directory that a tenant's containers on one node share, and that outlives them.
pub const CACHE_VARIABLE: &str = "SQUALL_CACHE";
/// A worker inherits its bound UDP socket here, so its address is known before it starts.
pub const SOCKET_DESCRIPTOR: i32 = 3;

/// The blobs that every container of a job gets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifacts {
    /// An executable, uncompressed.
    pub program: BlobHash,
    /// A zstd-compressed tar, whose contents are in the working directory.
    pub files: Option<BlobHash>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Executable {
    /// The job's [`Artifacts::program`].
    Program,
    /// Found from the working directory, or on the container's `PATH`.
    Command(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EnvValue {
    Text(String),
    /// One of the secrets that the job declared. The agent fills it in.
    Secret(Name),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub executable: Executable,
    pub args: Vec<String>,
    pub env: BTreeMap<String, EnvValue>,
    /// Whatever the submitter has to tell the program, such as a resolved manifest.
    pub definition: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ContainerRole {
    /// Gets a [`Context`].
    Master,
    /// Gets a [`Context`] and a socket.
    Worker,
    /// A plain command, with no credentials.
    Task,
}

/// The process that a container should be running. The same epoch again changes nothing; a newer
/// one replaces the process, once the old one is gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub epoch: Epoch,
    /// Of the master that launches it. The agent holds the launch until its grant has this
    /// revision, and refuses it once the grant has a later one.
    pub revision: u32,
    pub role: ContainerRole,
    /// How often this slot has been started before.
    pub restarts: u32,
    pub process: Process,
}

/// A grant as its node sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeGrant {
    pub id: GrantId,
    pub job: JobId,
    pub job_name: Name,
    pub tenant: TenantName,
    /// The master's slot number. A master's own grant has 0.
    pub slot: u32,
    pub resources: Resources,
    pub revision: u32,
    pub artifacts: Artifacts,
    pub layout: Layout,
    /// The revision that waits to take over, and what the agent is to fetch for it.
    pub successor: Option<(u32, Artifacts)>,
    /// Its process may run only while the node holds a lease. Never set on a master's grant.
    pub leased: bool,
    pub volumes: BTreeSet<Name>,
    /// The grant of the job's master, if it has one. Only its holder may launch or stop here.
    pub master_grant: Option<GrantId>,
    /// Set on a master's grant: the agent launches it unasked, and again when its epoch rises.
    pub master: Option<Launch>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ContainerState {
    /// Waiting for artifacts, or for the room's last user to end.
    Starting,
    Running {
        /// On the host.
        pid: u32,
        /// Where a worker listens.
        address: Option<Address>,
    },
    Exited(Exit),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub kind: ExitKind,
    /// In words, with the end of the process's stderr if it failed.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExitKind {
    Code(i32),
    Signal(i32),
    OutOfMemory,
    OutOfDisk,
    NotStarted,
    /// By its master, or because its grant ended. Not the process's fault.
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerReport {
    pub grant: GrantId,
    pub job: JobId,
    pub slot: u32,
    pub role: ContainerRole,
    pub epoch: Epoch,
    pub revision: u32,
    pub restarts: u32,
    pub state: ContainerState,
}

/// What a master or worker reads at start. Its process is launched by the agent, and may be of
/// another release, so the version comes first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Context {
    pub version: u32,
    pub job: JobId,
    pub job_name: Name,
    pub tenant: TenantName,
    pub grant: GrantId,
    pub slot: u32,
    pub resources: Resources,
    pub launch: Launch,
    pub layout: Layout,
    pub managers: Vec<Address>,
    pub credentials: Credentials,
}
