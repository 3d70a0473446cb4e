//! Grants of resources on nodes, and what is remembered of them once they end.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use squall_protocol::container::{
    ContainerRole, ContainerState, Exit, ExitKind, Launch, NodeGrant,
};
use squall_protocol::job::ContainerStatus;
use squall_protocol::{Epoch, GrantId, JobId, NodeId, Resources};

use super::tenants::lineage;
use super::{Change, State, Step};
use crate::scheduler::Placed;

/// The ended containers that a job's status shows.
pub const CONTAINERS_REMEMBERED: usize = 128;
/// The nodes that a job's logs are read from, beside those it is running on.
const NODES_REMEMBERED: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub job: JobId,
    /// `None` for the master's own.
    pub slot: Option<u32>,
    pub node: NodeId,
    pub resources: Resources,
}

/// What an agent last said of the process in a grant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    pub role: ContainerRole,
    pub restarts: u32,
    pub state: ContainerState,
    /// How the process before this one ended.
    pub restarted_for: String,
}

/// Where a job has run, and how its latest containers ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub containers: VecDeque<(GrantId, ContainerStatus)>,
    pub nodes: BTreeSet<NodeId>,
}

impl State {
    /// The scheduler decided on a state that may have changed since, so nothing is taken on trust.
    fn allows(&self, placed: &Placed) -> bool {
        let Some(job) = self.jobs.get(&placed.job) else { return false };
        let is_due = match placed.master {
            true => placed.each == job.spec.master_resources,
            false => !self.awaits_old_copy(job),
        };
        let within_maximum = |name| {
            let tenant = &self.tenants[&name];
            (tenant.used + placed.each * placed.seats.len() as u64).fits_in(tenant.quota.max)
        };
        let (mut ids, mut slots, mut taken) = (BTreeSet::new(), BTreeSet::new(), BTreeMap::new());
        let has_room = |(id, grant): (GrantId, Grant)| {
            let Some(node) = self.nodes.get(&grant.node) else { return false };
            let used = taken.entry(grant.node).or_insert(node.used);
            *used += grant.resources;
            id.0 > self.last.grant
                && ids.insert(id)
                && !job.grants.contains_key(&grant.slot)
                && slots.insert(grant.slot)
                && node.is_ready()
                && node.drain_deadline.is_none()
                && node.spec.platform == job.platform
                && node.sole_tenant.as_ref().is_none_or(|tenant| *tenant == job.tenant)
                && used.fits_in(node.spec.capacity)
        };
        is_due && lineage(&job.tenant).all(within_maximum) && grants_in(placed).all(has_room)
    }

    pub(super) fn place(&mut self, step: &mut Step, placed: &Placed) {
        if self.allows(placed) {
            grants_in(placed).for_each(|(id, grant)| self.grant(step, id, grant));
        } else {
            step.changes.extend(placed.seats.iter().map(|seat| Change::NotGranted(seat.grant)));
        }
    }

    fn grant(&mut self, step: &mut Step, id: GrantId, grant: Grant) {
        self.last.grant = self.last.grant.max(id.0);
        let job = self.jobs.get_mut(&grant.job).expect("allowed");
        job.grants.insert(grant.slot, id);
        job.used += grant.resources;
        job.attempt += u32::from(grant.slot.is_none());
        let node = self.nodes.get_mut(&grant.node).expect("allowed");
        node.grants.insert(id);
        node.used += grant.resources;
        if !node.spec.isolates {
            node.sole_tenant = Some(job.tenant.clone());
        }
        for name in lineage(&job.tenant) {
            self.tenant_mut(&name).used += grant.resources;
        }
        self.grants.insert(id, grant);
        step.changes.push(Change::Granted(id));
    }

    pub(super) fn end_grant(
        &mut self,
        step: &mut Step,
        id: GrantId,
        reason: Arc<str>,
        observed: Option<Observed>,
    ) {
        let Some(&grant) = self.grants.get(&id) else { return };
        let job = &self.jobs[&grant.job];
        if job.spec.singleton || job.fallback().is_some_and(|spec| spec.singleton) {
            self.linger(step, id);
        }
        self.grants.remove(&id);
        let mut status = self.container_status(&grant, observed.as_ref());
        if !matches!(status.state, Some(ContainerState::Exited(_))) {
            let exit = Exit { kind: ExitKind::Stopped, reason: reason.to_string() };
            status.state = Some(ContainerState::Exited(exit));
        }
        if !observed.is_some_and(|observed| exited_by_itself(&observed.state)) {
            status.reason = reason.to_string();
        }
        let node = self.nodes.get_mut(&grant.node).expect("a node outlives its grants");
        node.grants.remove(&id);
        node.used -= grant.resources;
        let job = self.jobs.get_mut(&grant.job).expect("a job outlives its grants");
        job.grants.remove(&grant.slot);
        job.used -= grant.resources;
        if grant.slot.is_none() {
            job.master_restarted_for = reason.to_string();
        }
        let history = &mut job.history;
        if history.containers.len() == CONTAINERS_REMEMBERED {
            history.containers.pop_front();
        }
        history.containers.push_back((id, status));
        if history.nodes.len() == NODES_REMEMBERED && !history.nodes.contains(&grant.node) {
            history.nodes.pop_first();
        }
        history.nodes.insert(grant.node);
        for name in lineage(&job.tenant) {
            self.tenant_mut(&name).used -= grant.resources;
        }
        step.changes.push(Change::GrantEnded { id, grant, reason });
    }

    pub fn history(&self, job: JobId) -> Option<&History> {
        let live = self.jobs.get(&job).map(|job| &job.history);
        live.or_else(|| self.ended_jobs.get(&job).map(|job| &job.history))
    }

    /// Whether the grant is remembered as stopped on that node, for want of news of its exit.
    pub fn awaits_exit(&self, job: JobId, grant: GrantId, node: NodeId) -> bool {
        self.history(job).into_iter().flat_map(|history| &history.containers).any(|(id, status)| {
            *id == grant
                && status.node == self.nodes[&node].spec.name
                && !status.state.as_ref().is_some_and(exited_by_itself)
        })
    }

    pub(super) fn note_exit(&mut self, step: &mut Step, job: JobId, grant: GrantId, exit: Exit) {
        let live = self.jobs.get_mut(&job).map(|job| &mut job.history);
        let history = live.or_else(|| self.ended_jobs.get_mut(&job).map(|job| &mut job.history));
        let mut containers = history.into_iter().flat_map(|history| &mut history.containers);
        if let Some((_, status)) = containers.find(|(id, _)| *id == grant) {
            status.reason = exit.reason.clone();
            status.state = Some(ContainerState::Exited(exit));
            step.changes.push(Change::History(job));
        }
    }

    pub fn container_status(&self, grant: &Grant, observed: Option<&Observed>) -> ContainerStatus {
        let job = &self.jobs[&grant.job];
        let mut status = ContainerStatus {
            role: observed.map_or(ContainerRole::Task, |observed| observed.role),
            slot: grant.slot.unwrap_or(0),
            node: self.nodes[&grant.node].spec.name.clone(),
            resources: grant.resources,
            state: observed.map(|observed| observed.state.clone()),
            restarts: observed.map_or(0, |observed| observed.restarts),
            reason: observed.map(|observed| observed.restarted_for.clone()).unwrap_or_default(),
        };
        if grant.slot.is_none() {
            status.role = ContainerRole::Master;
            status.restarts = job.master_restarts();
            status.reason.clone_from(&job.master_restarted_for);
            status.state.get_or_insert(ContainerState::Starting);
        }
        if let Some(ContainerState::Exited(exit)) = &status.state {
            status.reason.clone_from(&exit.reason);
        }
        status
    }

    pub fn node_grant(&self, id: GrantId) -> NodeGrant {
        let grant = &self.grants[&id];
        let job = &self.jobs[&grant.job];
        let offered = &self.nodes[&grant.node].spec.volumes;
        NodeGrant {
            id,
            job: grant.job,
            job_name: job.name.clone(),
            tenant: job.tenant.clone(),
            slot: grant.slot.unwrap_or(0),
            resources: grant.resources,
            revision: job.revision,
            artifacts: job.spec.artifacts.clone(),
            layout: job.spec.layout.clone(),
            successor: job.successor().map(|(revision, spec)| (revision, spec.artifacts.clone())),
            leased: job.spec.singleton && grant.slot.is_some(),
            volumes: &self.tenants[&job.tenant].quota.volumes & offered,
            master_grant: job.master_grant(),
            master: grant.slot.is_none().then(|| Launch {
                epoch: Epoch { attempt: job.attempt, launch: 0 },
                revision: job.revision,
                role: ContainerRole::Master,
                restarts: job.master_restarts(),
                process: job.spec.master.clone(),
            }),
        }
    }
}

fn grants_in(placed: &Placed) -> impl Iterator<Item = (GrantId, Grant)> {
    placed.seats.iter().map(|seat| {
        let slot = (!placed.master).then_some(seat.slot);
        (seat.grant, Grant { job: placed.job, slot, node: seat.node, resources: placed.each })
    })
}

fn exited_by_itself(state: &ContainerState) -> bool {
    matches!(state, ContainerState::Exited(exit) if exit.kind != ExitKind::Stopped)
}
