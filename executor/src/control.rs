//! What a master and its workers say to each other. Both are one build, so none of it is versioned.
//!
//! The master dials each worker and opens one stream, on which it sends [`Directive`]s and the
//! worker sends [`Notice`]s, as plain frames. A new stream replaces the last.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use squall_protocol::job::{ComponentStats, ErrorReport};
use squall_protocol::{Address, Epoch, GrantId};
use squall_state::{Checkpoint, Part, Positions};
use squall_topology::TaskId;
use squall_topology::engine::Barrier;

use crate::meter::Reading;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Directive {
    /// The first frame. A worker refuses a master older than one that it has heard from.
    Hello { attempt: u32 },
    /// Comes before the first assignment on a stream. A worker that has its tasks ignores it.
    Resume(Resume),
    /// Sent once all workers are running, and again whenever any part of it changes.
    Assign(Assignment),
    /// The components to sample, replacing the last set.
    Tap(Vec<String>),
    /// Not from the master: the first frame from a worker that dials another. The answer is a bool.
    Link { from: Epoch, to: Epoch },
}

/// Where tasks start from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resume {
    pub checkpoint: Checkpoint,
    /// This build has yet to run, so an error in `open` or `prepare` is not a passing one.
    pub untried: bool,
    pub culprits: Vec<Culprit>,
}

/// A message whose failure has made the job roll back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Culprit {
    pub task: TaskId,
    pub id: u64,
    pub component: String,
    pub cause: String,
    pub times: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// By the worker's number. Two workers link up once each has the other's present epoch.
    pub peers: Vec<Peer>,
    pub orders: Orders,
    pub managers: Vec<Address>,
}

/// Tasks go round the workers in turn, so each component is spread and no worker is left empty.
pub fn worker_of(task: TaskId, workers: usize) -> usize {
    (task as usize - 1) % workers
}

/// What every task is to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    pub mode: Mode,
    /// The latest checkpoint that has begun. The next begins only once it has committed.
    pub barrier: Barrier,
    pub committed: u64,
    /// The most messages that a spout task may have uncommitted. It is set after failures, so that
    /// some transaction gets through.
    pub limit: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub address: Address,
    pub grant: GrantId,
    pub epoch: Epoch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Active,
    /// Spouts pause. Bolts, ticks and acks go on.
    #[default]
    Inactive,
    /// As inactive, and bolts are asked to release what they keep.
    Pausing,
    /// Tasks stop where they are, to go on in other processes.
    Closing,
    /// Spouts stop for good, and the job ends as a finite one does.
    Draining,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "nearly all are reports")]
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
    /// The launches that it was last assigned with. Empty until it has tasks.
    pub peers: Vec<Epoch>,
    /// The last that it was told of, from which a new master learns what is under way.
    pub barrier: Barrier,
    pub prepared: Option<Prepared>,
    /// Every spout here has run out and has nothing pending.
    pub exhausted: bool,
    /// A spout here is waiting for a checkpoint.
    pub wants_checkpoint: bool,
    /// Those that its tasks serve.
    pub functions: Vec<String>,
    /// By component, in a job that takes no checkpoints.
    pub positions: BTreeMap<String, Positions>,
    /// Of the components with tasks here.
    pub components: BTreeMap<String, ComponentStats>,
    /// By component: those of its metrics that are levels, and so end with the worker.
    pub gauges: BTreeMap<String, BTreeSet<String>>,
    /// By component: why one of its tasks is held up just now.
    pub troubles: BTreeMap<String, String>,
    pub readings: BTreeMap<TaskId, Reading>,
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
    /// All its tasks have stopped, as [`Mode::Closing`] asked.
    Closed,
    /// It has stopped, and the job must go back to its last checkpoint.
    SetBack(Setback),
    /// The job must fail, for this reason.
    Failed(String),
}

/// A worker's share of a checkpoint. Its segments are in the store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prepared {
    pub number: u64,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setback {
    pub cause: String,
    /// With the number of messages that its task had uncommitted.
    pub culprit: Option<(Culprit, u64)>,
}
