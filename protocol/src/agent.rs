//! Between an agent and the manager, and between an agent and the masters.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::call::service;
use crate::container::{ContainerReport, Launch, NodeGrant};
use crate::job::{LogChunk, LogQuery};
use crate::{Address, Epoch, GrantId, JobId, Name, Resources};

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a node's singletons may run, from the moment at which it asked for its lease.
pub const LEASE: Duration = Duration::from_secs(5);

/// The time since an agent's host booted, suspensions included. Only that host reads into it.
pub type Uptime = Duration;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSpec {
    pub name: Name,
    pub address: Address,
    pub capacity: Resources,
    pub labels: BTreeMap<String, String>,
    pub volumes: BTreeSet<Name>,
    /// A node that does not isolate serves only the first tenant placed on it.
    pub isolates: bool,
    pub release: String,
    /// As in `x86_64-linux`.
    pub platform: String,
}

/// From an agent to the manager.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AgentUpdate {
    Heartbeat,
    /// All containers at the start of a session, then those that change.
    Containers(Vec<ContainerReport>),
    /// At the start of a session, and after each change.
    Standing(Standing),
    /// Asks for a [`LEASE`] from this moment.
    Renew(Uptime),
}

/// How far an agent has come with what the manager waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// For each job with a successor: its revision, and how the fetching of its artifacts ended.
    pub fetched: BTreeMap<JobId, (u32, Result<(), String>)>,
    /// Those of [`GrantChange::lingering`] in which nothing runs.
    pub gone: Vec<GrantId>,
}

/// From the manager to an agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GrantChange {
    /// The log index. An agent ignores a set older than the one it has.
    pub version: u64,
    /// `granted` is the whole set, as at the start of a session.
    pub complete: bool,
    /// New or changed.
    pub granted: Vec<NodeGrant>,
    /// With the reason, in words.
    pub ended: Vec<(GrantId, String)>,
    /// All of the node's ended grants whose singletons the manager does not yet know to be gone.
    pub lingering: Vec<GrantId>,
    /// Renews the lease that was asked for at that time.
    pub lease: Option<Uptime>,
    /// The current managers.
    pub managers: Vec<Address>,
}

/// From a master to an agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// The agent holds this briefly if it has yet to hear of the grant.
    Launch { grant: GrantId, launch: Launch },
    /// Sends SIGTERM to that launch, and SIGKILL after the grace.
    Stop { grant: GrantId, epoch: Epoch, grace: Duration, reason: String },
}

/// A master's session with an agent. The master sends [`Order`]s. The first reply has all of the
/// job's launched containers on that node, and later ones have those that changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Supervise {
    pub attempt: u32,
}

/// Streams a job's logs from this node, oldest first, also after the job has ended. An empty
/// reply marks the end of what was already written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadLogs {
    pub job: JobId,
    pub query: LogQuery,
}

service! {
    /// What an agent serves. The manager calls on the connection that the agent opened.
    AgentCall {
        Supervise -> Vec<ContainerReport>,
        ReadLogs -> Vec<LogChunk>,
    }
}
