//! Between a job's master and the manager.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::call::service;
use crate::drpc::{Drpc, Outcome};
use crate::job::{JobReport, Layout, Unit};
use crate::{Address, BlobHash, GrantId, NodeId, Resources};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Placement {
    /// Only nodes with all of these labels.
    pub labels: BTreeMap<String, String>,
    /// `node`, or a label: containers go to the value of it that has fewest of them.
    pub spread: Option<String>,
}

/// Every slot that the master wants a grant for, those it holds included. Leaving a slot out
/// releases its grant; repeating an ask changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    pub each: Resources,
    /// Granted in this order.
    pub slots: Vec<u32>,
    /// Grant all the missing slots at once, or none.
    pub gang: bool,
    pub placement: Placement,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MasterUpdate {
    /// `give_up` answers a [`Preemption`]: those grants end, and their slots wait again.
    Want {
        ask: Ask,
        give_up: Vec<GrantId>,
    },
    Report(JobReport),
    /// Ends the job and all its grants. Repeat it on each new session until stopped.
    Finish {
        succeeded: bool,
        reason: String,
        report: JobReport,
    },
    /// Answers a [`Successor`]: the job has paused, drained and written its record, or the change
    /// is declined for that reason. Repeat it on each new session.
    HandOver {
        revision: u32,
        outcome: Result<(), String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub id: GrantId,
    pub slot: u32,
    pub node: NodeId,
    pub agent: Address,
}

/// The master must give up this much on this node, or the manager will choose for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preemption {
    pub node: NodeId,
    pub containers: u32,
    pub within: Duration,
    pub reason: String,
    /// The node is being emptied, so this counts all of the job's containers there. The master may
    /// first ask for other slots, and then release these by leaving them out.
    pub draining: bool,
}

/// A revision that waits for the present master to hand over. If the job is killed meanwhile, or
/// the revision's artifacts cannot be fetched, it is withdrawn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Successor {
    pub revision: u32,
    pub layout: Layout,
    /// Its smallest unit, under its layout.
    pub unit: Unit,
    /// The managed state that the build declares. Only masters read into it.
    pub outline: BTreeMap<String, String>,
    /// Whether only the layout differs.
    pub same_build: bool,
    /// Whether the nodes of the master and of this allocation's grants all have its artifacts.
    pub fetched: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Goal {
    Active,
    Inactive,
    /// Killed: drain, then finish. The manager ends the job anyway when the time is up.
    Stop {
        within: Duration,
    },
}

/// All that the manager wants of a job and has given it. Each replaces the last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub goal: Goal,
    /// Without the master's own.
    pub grants: Vec<Grant>,
    pub preemptions: Vec<Preemption>,
    pub successor: Option<Successor>,
    /// Whether this revision would be rolled back if it failed.
    pub on_trial: bool,
    /// The current managers.
    pub managers: Vec<Address>,
}

/// A job's small replicated record, for what its master must not forget.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub version: u64,
    pub bytes: Vec<u8>,
    /// Above zero, the record outlives the job. A higher one deletes the blobs that it leaves out.
    pub checkpoint: u64,
    /// Those that the job's containers uploaded, and the checkpoint needs.
    pub blobs: BTreeSet<BlobHash>,
    /// For `state list`.
    pub state_bytes: u64,
}

/// Streams samples of a component's output, as JSON objects, until the caller leaves.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub component: String,
}

/// A call of a function, on its way to the master and then to a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invoke(pub Drpc);

service! {
    /// What the manager asks of a master, on the connection that the master opened.
    MasterCall {
        Sample -> String,
        Invoke -> Outcome,
    }
}
