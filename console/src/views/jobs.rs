//! Jobs, and what they leave.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use squall_protocol::container::{ContainerRole, ContainerState};
use squall_protocol::figures::Figures;
use squall_protocol::job::{
    ChangePhase, ContainerStatus, ErrorReport, JobChange, JobReport, JobState, JobStatus,
    JobSummary,
};
use squall_protocol::manager::StateInfo;
use squall_protocol::{JobId, Name};
use utoipa::ToSchema;

use super::{Checkpoint, Component, Flow, Resources, time};

pub fn state_name(state: JobState) -> &'static str {
    match state {
        JobState::Pending => "pending",
        JobState::Running => "running",
        JobState::Inactive => "inactive",
        JobState::Succeeded => "succeeded",
        JobState::Failed => "failed",
        JobState::Killed => "killed",
    }
}

pub fn role_name(role: ContainerRole) -> &'static str {
    match role {
        ContainerRole::Master => "master",
        ContainerRole::Worker => "worker",
        ContainerRole::Task => "task",
    }
}

#[derive(Serialize, ToSchema)]
pub struct Job {
    pub id: u64,
    pub name: String,
    pub tenant: String,
    /// `pending`, `running`, `inactive`, `succeeded`, `failed` or `killed`.
    pub state: &'static str,
    /// Why it is pending, degraded or ended. Empty when all is well.
    pub reason: String,
    pub priority: i32,
    pub submitted: String,
    pub used: Resources,
}

impl From<&JobSummary> for Job {
    fn from(job: &JobSummary) -> Self {
        Self {
            id: job.id.0,
            name: job.name.to_string(),
            tenant: job.tenant.to_string(),
            state: state_name(job.state),
            reason: job.reason.clone(),
            priority: job.priority,
            submitted: time(job.submitted),
            used: job.used.into(),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Status {
    #[serde(flatten)]
    pub job: Job,
    note: String,
    revision: u32,
    layout: Layout,
    change: Option<Change>,
    pub containers: Vec<Container>,
    pub components: BTreeMap<String, Component>,
    flow: Flow,
    /// The component that holds the topology back, if one does.
    pub bottleneck: Option<String>,
    checkpoint: Option<Checkpoint>,
    /// Oldest first.
    events: Vec<Event>,
}

/// What `rebalance` has set.
#[derive(Serialize, ToSchema)]
struct Layout {
    workers: Option<u32>,
    parallelism: BTreeMap<String, u32>,
}

#[derive(Serialize, ToSchema)]
struct Event {
    at: String,
    text: String,
}

impl From<&JobStatus> for Status {
    fn from(JobStatus { summary, containers, report, revisions, .. }: &JobStatus) -> Self {
        let mut figures = report.figures.clone();
        if summary.state.has_ended() {
            still(&mut figures);
        }
        let submitted = Event { at: time(summary.submitted), text: "submitted".to_owned() };
        let events =
            report.events.iter().map(|it| Event { at: time(it.at), text: it.text.clone() });
        let (layout, components) =
            (&revisions.layout, Component::all(&report.components, &figures));
        Self {
            job: summary.into(),
            note: report.note.clone(),
            revision: revisions.current,
            layout: Layout { workers: layout.workers, parallelism: layout.parallelism.clone() },
            change: revisions.changes.last().map(Change::from),
            containers: containers.iter().map(|it| Container::of(it, report)).collect(),
            flow: Flow::of(&components),
            components,
            bottleneck: figures.bottleneck().map(str::to_owned),
            checkpoint: figures.checkpoint.map(Checkpoint::from),
            events: [submitted].into_iter().chain(events).collect(),
        }
    }
}

/// An ended job keeps its shape, and not the rates of its last moments.
fn still(figures: &mut Figures) {
    for component in figures.components.values_mut() {
        (component.load, component.tasks, component.latency) = Default::default();
        component.inputs.iter_mut().for_each(|edge| edge.rate = 0.0);
    }
}

#[derive(Serialize, ToSchema)]
struct Change {
    revision: u32,
    /// `update`, `rebalance`, `rollback` or `autoscaling`.
    kind: String,
    /// `waiting`, `trial`, `rolling-back`, `done`, `declined` or `rolled-back`.
    phase: &'static str,
    reason: String,
}

impl From<&JobChange> for Change {
    fn from(change: &JobChange) -> Self {
        let phase = match change.phase {
            ChangePhase::Waiting => "waiting",
            ChangePhase::Trial => "trial",
            ChangePhase::RollingBack => "rolling-back",
            ChangePhase::Done => "done",
            ChangePhase::Declined => "declined",
            ChangePhase::RolledBack => "rolled-back",
        };
        let (kind, reason) = (change.kind.to_string(), change.reason.clone());
        Self { revision: change.revision, kind, phase, reason }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Container {
    /// `master`, `worker` or `task`.
    pub role: &'static str,
    pub slot: u32,
    pub node: String,
    /// `granted`, `starting`, `running` or `exited`.
    pub state: &'static str,
    pub pid: Option<u32>,
    pub restarts: u32,
    pub reason: String,
    pub resources: Resources,
}

impl Container {
    fn of(it: &ContainerStatus, report: &JobReport) -> Self {
        // The manager learns a container's role only from its process, and till then calls it a task.
        let is_worker = it.role == ContainerRole::Task && !report.components.is_empty();
        let (state, pid) = match it.state {
            None => ("granted", None),
            Some(ContainerState::Starting) => ("starting", None),
            Some(ContainerState::Running { pid, .. }) => ("running", Some(pid)),
            Some(ContainerState::Exited(_)) => ("exited", None),
        };
        Self {
            role: role_name(if is_worker { ContainerRole::Worker } else { it.role }),
            slot: it.slot,
            node: it.node.to_string(),
            state,
            pid,
            restarts: it.restarts,
            reason: it.reason.clone(),
            resources: it.resources.into(),
        }
    }
}

/// One kind of failure in one component.
#[derive(Serialize, ToSchema)]
pub struct JobError {
    component: String,
    cause: String,
    count: u64,
    last_seen: String,
    /// A tuple that failed so, as JSON, cut short if long.
    sample: Option<String>,
    backtrace: Option<String>,
}

pub fn most_frequent_first(status: &JobStatus) -> Vec<&ErrorReport> {
    let mut errors = Vec::from_iter(&status.report.errors);
    errors.sort_by_key(|error| Reverse(error.count));
    errors
}

impl JobError {
    pub fn all_in(status: &JobStatus) -> Vec<Self> {
        let view = |ErrorReport { component, cause, count, last_seen, sample, backtrace }| Self {
            component,
            cause,
            count,
            last_seen: time(last_seen),
            sample,
            backtrace,
        };
        most_frequent_first(status).into_iter().cloned().map(view).collect()
    }
}

#[derive(Serialize, ToSchema)]
pub struct Submitted {
    id: u64,
    name: String,
    revision: u32,
}

impl Submitted {
    pub fn new(name: &Name, id: JobId, revision: u32) -> Self {
        Self { id: id.0, name: name.to_string(), revision }
    }
}

/// A job's stored state.
#[derive(Serialize, ToSchema)]
pub struct State {
    name: String,
    tenant: String,
    size: u64,
    written: String,
    running: bool,
}

impl From<&StateInfo> for State {
    fn from(it: &StateInfo) -> Self {
        let (name, tenant) = (it.name.to_string(), it.tenant.to_string());
        Self { name, tenant, size: it.bytes, written: time(it.written), running: it.in_use }
    }
}
