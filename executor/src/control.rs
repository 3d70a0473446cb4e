//! What a master and its workers say to each other. Both are one build, so none of it is versioned.
//!
//! The master dials each worker and opens one stream, on which it sends [`Directive`]s and the
//! worker sends [`Notice`]s, as plain frames. A new stream replaces the last.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use squall_protocol::job::{ComponentStats, ErrorReport};
use squall_protocol::{Address, Epoch, GrantId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Directive {
    /// The first frame. A worker refuses a master older than one that it has heard from.
    Hello { attempt: u32 },
    /// Sent once all workers are running, and again whenever any part of it changes.
    Assign(Assignment),
    /// The components to sample, replacing the last set.
    Tap(Vec<String>),
    /// Not from the master: the first frame from a worker that dials another. The answer is a bool.
    Link { from: Epoch, to: Epoch },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// By slot. Two workers link up once each has the other's present epoch.
    pub peers: Vec<Peer>,
    /// The slot of each task, starting with task 1. It must not change while a worker lives.
    pub slots: Vec<u32>,
    pub mode: Mode,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub address: Address,
    pub grant: GrantId,
    pub epoch: Epoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Active,
    /// Spouts pause. Bolts, ticks and acks go on.
    Inactive,
    /// Spouts stop for good, and the job ends as a finite one does.
    Draining,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    /// Sent at the start of a stream, at once when the phase changes, and otherwise at most a few
    /// times a second, when something has changed.
    Report(WorkerReport),
    Sample {
        component: String,
        json: String,
    },
}

/// Everything since this process started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkerReport {
    pub phase: Phase,
    /// A task here has ended. It cannot take up work again, so if any worker dies from now on,
    /// all must be launched afresh, as with `Settings::restart_together`.
    pub ending: bool,
    /// Of the components with tasks here.
    pub components: BTreeMap<String, ComponentStats>,
    /// Errors are of one kind if they have the same component and [`crate::error_kind`].
    pub errors: Vec<ErrorReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Waiting for an assignment, for its peers, or for `open` and `prepare`.
    #[default]
    Starting,
    Running,
    /// All its tasks have ended. It stays up for its peers until its grant ends.
    Finished,
    /// The job must fail, for this reason.
    Failed(String),
}
