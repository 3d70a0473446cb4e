//! What passes between a master's decisions and its driver.

use std::time::{Duration, Instant};

use squall_executor::control::{Directive, Peer, WorkerReport};
use squall_protocol::agent::Order;
use squall_protocol::container::{ContainerReport, Context, Process};
use squall_protocol::job::Layout;
use squall_protocol::master::{Allocation, MasterUpdate, Record};
use squall_protocol::{Address, JobId, NodeId, Refusal, UnixMillis};
use squall_state::Checkpoint;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub unix: UnixMillis,
}

/// What a master is told of itself.
#[derive(Clone, Debug)]
pub struct Post {
    pub job: JobId,
    pub attempt: u32,
    pub revision: u32,
    pub layout: Layout,
    pub process: Process,
}

impl Post {
    pub fn of(Context { job, launch, layout, .. }: &Context) -> Self {
        let (attempt, revision, process) =
            (launch.epoch.attempt, launch.revision, launch.process.clone());
        Self { job: *job, attempt, revision, layout: layout.clone(), process }
    }
}

#[derive(Debug)]
pub enum Event {
    Allocation(Allocation),
    /// The last [`Action::WriteRecord`] is stored.
    RecordWritten,
    /// It was not stored, because it lists state that the managers do not have.
    RecordRefused,
    /// The answer to the last [`Action::Rescale`].
    Rescaled(Result<(), Refusal>),
    /// The first of a session has all of the job's containers on that node.
    Containers(NodeId, Vec<ContainerReport>),
    AgentLost(NodeId),
    /// By slot.
    WorkerReport(u32, WorkerReport),
    WorkerLost(u32),
    /// The components that someone is sampling.
    Taps(Vec<String>),
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Replaces the last update of its kind, and is repeated to each new leader.
    Update(MasterUpdate),
    /// One at a time. The driver fills in its version.
    WriteRecord(Record),
    /// Asks for a revision with these numbers. One at a time.
    Rescale(Layout),
    /// Deletes from that bucket what the stored checkpoint does not need.
    Collect(String, Checkpoint),
    OpenAgent {
        node: NodeId,
        address: Address,
        after: Duration,
    },
    CloseAgent(NodeId),
    Order(NodeId, Order),
    /// Replaces any link to that slot.
    OpenWorker {
        slot: u32,
        peer: Peer,
        after: Duration,
    },
    CloseWorker(u32),
    Direct(u32, Directive),
}

pub trait Master {
    fn handle(&mut self, event: Event, now: Now);

    /// Called after each run of events, and at the time that it last returned.
    fn decide(&mut self, now: Now, actions: &mut Vec<Action>) -> Option<Instant>;
}
