//! What a simulated process can be told.

use squall_executor::control::{Directive, WorkerReport};
use squall_node_agent::reconciler::Master;
use squall_protocol::agent::{AgentUpdate, GrantChange, NodeSpec, Order};
use squall_protocol::container::ContainerReport;
use squall_protocol::master::{Allocation, MasterUpdate, Record};
use squall_protocol::{Epoch, GrantId, JobId, NodeId, Refusal, RequestId};
use squall_resource_manager::state::Command;

use crate::net::Link;
use crate::programs::Traffic;

#[derive(Debug)]
pub enum Input {
    Timer(Timer),
    Message(Link, Box<Message>),
    Closed(Link),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    /// The process's regular beat.
    Tick,
    Alarm,
    /// A majority has had time to store the leader's entries.
    Commit,
    /// The leader's sessions get their turn to speak.
    Tell,
    /// A launch's artifacts have arrived.
    Spawn(GrantId, Epoch),
    /// A launch that was told to stop does so.
    Stop(GrantId, Epoch),
    /// The agent notices an exit.
    Reap(GrantId),
    /// The artifacts of that revision have arrived.
    Fetched(JobId, u32),
    Fault,
}

#[derive(Clone, Debug)]
pub enum Message {
    Refused(Refusal),

    Write(RequestId, Command),
    Written(u64),
    ReadRecord(JobId),
    Record(Record),

    ServeNode(NodeId, NodeSpec),
    AgentUpdate(AgentUpdate),
    Grants(GrantChange),

    RunJob { job: JobId, attempt: u32 },
    MasterUpdate(MasterUpdate),
    Allocation(Allocation),

    Supervise(Master),
    Order(Order),
    Containers(Vec<ContainerReport>),

    Directive(Directive),
    WorkerReport(WorkerReport),
    Introduce { grant: GrantId, from: Epoch, to: Epoch },
    Welcome,
    Traffic { revision: u32, traffic: Traffic },
}
