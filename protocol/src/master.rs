//! Between a job's master and the manager.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::call::service;
use crate::job::JobReport;
use crate::{Address, GrantId, NodeId, Resources};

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
}

/// A job's small replicated record, for what its master must not forget.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub version: u64,
    pub bytes: Vec<u8>,
}

/// Streams samples of a component's output, as JSON objects, until the caller leaves.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub component: String,
}

service! {
    /// What the manager asks of a master, on the connection that the master opened.
    MasterCall {
        Sample -> String,
    }
}
