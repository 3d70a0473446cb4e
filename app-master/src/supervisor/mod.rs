//! What every master does with its grants: reach their agents, launch, adopt, restart, stop, and
//! answer preemptions.

mod container;
mod updates;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use squall_executor::control::Peer;
use squall_protocol::agent::Order;
use squall_protocol::container::{
    ContainerReport, ContainerRole, ContainerState, Exit, ExitKind, Launch, Process,
};
use squall_protocol::master::{Allocation, Goal, Preemption, Successor};
use squall_protocol::{Address, Epoch, GrantId, NodeId};

pub use self::container::STEADY_AFTER;
use self::container::{Container, Leave, Stage};
pub use self::updates::Updates;
use crate::master::Action;

const FIRST_REDIAL: Duration = Duration::from_millis(2);
const LONGEST_REDIAL: Duration = Duration::from_millis(500);
/// Sessions kept with agents that have none of the job's grants, in case more land there.
const MAX_IDLE_AGENTS: usize = 16;
/// Of the time that the manager allows, this much is kept for the answer to reach it.
const ANSWER_TIME: Duration = Duration::from_millis(300);

/// How long a process that is being replaced has to end by itself.
pub const GRACE: Duration = Duration::from_secs(10);

/// The pause before dialling again, after this many failures in a row.
pub fn redial_after(failures: u32) -> Duration {
    match failures {
        0 => Duration::ZERO,
        _ => (FIRST_REDIAL * (1 << (failures - 1).min(16))).min(LONGEST_REDIAL),
    }
}

/// What has become of a slot.
#[derive(Debug)]
pub enum Change {
    /// `peer` is set for a worker.
    Running { peer: Option<Peer> },
    /// The slot stays empty until it is restarted.
    Exited { exit: Exit, launches: u32 },
    /// Its grant has ended.
    Gone,
}

struct Agent {
    address: Address,
    /// Whether the present session has said what runs there. Until then nothing is ordered.
    in_step: bool,
    failures: u32,
}

pub struct Supervisor {
    epoch: Epoch,
    /// `None` until the manager has answered.
    goal: Option<Goal>,
    revision: u32,
    successor: Option<Successor>,
    on_trial: bool,
    managers: Vec<Address>,
    containers: BTreeMap<u32, Container>,
    agents: BTreeMap<NodeId, Agent>,
    changes: VecDeque<(u32, Change)>,
    actions: Vec<Action>,
}

impl Supervisor {
    pub fn new(attempt: u32, revision: u32) -> Self {
        Self {
            epoch: Epoch { attempt, launch: 0 },
            goal: None,
            revision,
            successor: None,
            on_trial: false,
            managers: Vec::new(),
            containers: BTreeMap::new(),
            agents: BTreeMap::new(),
            changes: VecDeque::new(),
            actions: Vec::new(),
        }
    }

    pub fn goal(&self) -> Option<Goal> {
        self.goal
    }

    pub fn successor(&self) -> Option<&Successor> {
        self.successor.as_ref()
    }

    pub fn on_trial(&self) -> bool {
        self.on_trial
    }

    pub fn managers(&self) -> &[Address] {
        &self.managers
    }

    pub fn has_grant(&self, slot: u32) -> bool {
        self.containers.contains_key(&slot)
    }

    pub fn is_vacant(&self, slot: u32) -> bool {
        self.containers.get(&slot).is_none_or(|container| container.stage == Stage::Vacant)
    }

    /// Set from when the manager wants the grant back until it is [evicted](Self::evict).
    pub fn leave(&self, slot: u32) -> Option<&Leave> {
        self.containers.get(&slot).filter(|container| !container.yielding)?.leave.as_ref()
    }

    pub fn next_change(&mut self) -> Option<(u32, Change)> {
        self.changes.pop_front()
    }

    /// The slots whose grants are still of use.
    pub fn slots(&self) -> impl Iterator<Item = u32> {
        self.containers.iter().filter(|(_, container)| !container.spent).map(|(&slot, _)| slot)
    }

    pub fn is_idle(&self) -> bool {
        self.containers.values().all(|container| container.stage == Stage::Vacant)
    }

    /// The grants that answer preemptions, once their processes have ended.
    pub fn given_up(&self) -> Vec<GrantId> {
        let given_up = |it: &&Container| it.yielding && !it.spent && it.stage == Stage::Vacant;
        self.containers.values().filter(given_up).map(|container| container.grant.id).collect()
    }

    pub fn handle_allocation(&mut self, allocation: Allocation, now: Instant) {
        let stage = if self.goal.is_none() { Stage::Unknown } else { Stage::Vacant };
        (self.goal, self.successor) = (Some(allocation.goal), allocation.successor);
        (self.on_trial, self.managers) = (allocation.on_trial, allocation.managers);

        let granted: BTreeSet<_> = allocation.grants.iter().map(|grant| grant.id).collect();
        let ended = self.containers.extract_if(.., |_, held| !granted.contains(&held.grant.id));
        self.changes.extend(ended.map(|(slot, _)| (slot, Change::Gone)));

        let mut nodes = BTreeSet::new();
        for grant in allocation.grants {
            let node = grant.node;
            if nodes.insert(node)
                && self.agents.get(&node).is_none_or(|it| it.address != grant.agent)
            {
                self.open_agent(node, grant.agent.clone(), 0);
            }
            self.containers.entry(grant.slot).or_insert_with(|| Container::new(grant, stage, now));
        }
        if self.agents.len() > nodes.len() + MAX_IDLE_AGENTS {
            let idle = self.agents.extract_if(.., |node, _| !nodes.contains(node));
            self.actions.extend(idle.map(|(node, _)| Action::CloseAgent(node)));
        }
        let victims = allocation.preemptions.iter().flat_map(|preemption| {
            let Preemption { within, reason, draining, .. } = preemption.clone();
            let leave = Leave { by: now + within, reason, draining };
            self.choose_victims(preemption).into_iter().map(move |slot| (slot, leave.clone()))
        });
        let mut victims = Vec::from_iter(victims);
        // Of two calls for one grant, the more urgent holds.
        victims.sort_by_key(|(_, leave)| Reverse(leave.by));
        let mut victims = BTreeMap::from_iter(victims);
        self.containers.iter_mut().for_each(|(slot, it)| it.leave = victims.remove(slot));
    }

    fn open_agent(&mut self, node: NodeId, address: Address, failures: u32) {
        let after = redial_after(failures);
        self.actions.push(Action::OpenAgent { node, address: address.clone(), after });
        self.agents.insert(node, Agent { address, in_step: false, failures });
    }

    /// Those that are going anyway come first, and then those with the least work to lose.
    fn choose_victims(&self, preemption: &Preemption) -> Vec<u32> {
        let mut here: Vec<_> =
            self.containers.values().filter(|it| it.grant.node == preemption.node).collect();
        here.sort_by_key(|it| {
            let staying = !(it.yielding || it.spent || it.leave.is_some());
            (staying, it.stage == Stage::Running, Reverse((it.launched_at, it.grant.slot)))
        });
        here.into_iter().take(preemption.containers as usize).map(|it| it.grant.slot).collect()
    }

    /// Stops the slot's process, and then gives up the grant that the manager wants back.
    pub fn evict(&mut self, slot: u32, within: Duration) {
        let Some(Leave { reason, .. }) = self.leave(slot).cloned() else { return };
        self.stop(slot, within, &reason);
        self.containers.entry(slot).and_modify(|victim| victim.yielding = true);
    }

    pub fn handle_agent_lost(&mut self, node: NodeId) {
        let Some(agent) = self.agents.remove(&node) else { return };
        if self.containers.values().any(|container| container.grant.node == node) {
            self.open_agent(node, agent.address, agent.failures + 1);
        } else {
            self.actions.push(Action::CloseAgent(node));
        }
    }

    pub fn handle_containers(&mut self, node: NodeId, reports: Vec<ContainerReport>, now: Instant) {
        let Some(agent) = self.agents.get_mut(&node) else { return };
        let is_first = !std::mem::replace(&mut agent.in_step, true);
        agent.failures = 0;
        let mut reported = BTreeSet::new();
        for report in reports {
            reported.extend(self.handle_report(report, now));
        }
        if !is_first {
            return;
        }

        // An order may have been lost with the last session, or a process with its host.
        for (&slot, container) in self.containers.iter_mut().filter(|(_, it)| it.grant.node == node)
        {
            if reported.contains(&slot) {
                self.actions.extend(container.stop_order().map(|order| Action::Order(node, order)));
            } else if container.stage == Stage::Unknown {
                (container.stage, container.stopping) = (Stage::Vacant, None);
                container.start_at = Some(now);
            } else if container.stage != Stage::Vacant && container.vacate(now) {
                let exit = Exit { kind: ExitKind::Stopped, reason: "its agent lost it".to_owned() };
                self.changes
                    .push_back((slot, Change::Exited { exit, launches: container.launches }));
            }
        }
    }

    /// Returns the slot, if the report is of its present launch.
    fn handle_report(&mut self, report: ContainerReport, now: Instant) -> Option<u32> {
        // An agent that declines a launch may not know its slot.
        let slot = match self.containers.get(&report.slot) {
            Some(container) if container.grant.id == report.grant => report.slot,
            _ if report.slot != 0 => return None,
            _ => *self.containers.iter().find(|(_, it)| it.grant.id == report.grant)?.0,
        };
        let container = self.containers.get_mut(&slot)?;
        if container.stage == Stage::Unknown {
            container.stage = Stage::Starting;
            container.epoch = Some(report.epoch);
            container.foreign = report.revision != self.revision;
            // Making way for another revision is no restart.
            container.launches = report.restarts + u32::from(!container.foreign);
            if container.foreign {
                container.stopping = Some((GRACE, "its job has been changed".to_owned()));
            }
        }
        if container.epoch != Some(report.epoch) {
            return None;
        }
        match (container.stage, report.state) {
            (Stage::Starting, ContainerState::Running { address, .. }) => {
                container.stage = Stage::Running;
                if container.stopping.is_none() {
                    let (grant, epoch) = (report.grant, report.epoch);
                    let peer = address.map(|address| Peer { address, grant, epoch });
                    self.changes.push_back((slot, Change::Running { peer }));
                }
            }
            (Stage::Starting | Stage::Running, ContainerState::Exited(exit)) => {
                let exited = Change::Exited { exit, launches: container.launches };
                self.changes.extend(container.vacate(now).then_some((slot, exited)));
            }
            _ => {}
        }
        Some(slot)
    }

    /// Launches again in place, with backoff.
    pub fn restart(&mut self, slot: u32, now: Instant) {
        self.containers.entry(slot).and_modify(|container| container.plan_restart(now));
    }

    /// Launches nothing more in the slot's grant, which the job is about to release.
    pub fn retire(&mut self, slot: u32) {
        self.containers.entry(slot).and_modify(|container| container.spent = true);
    }

    /// Has the slot's process, if any, gone `within` that time.
    pub fn stop(&mut self, slot: u32, within: Duration, reason: &str) {
        let Some(container) = self.containers.get_mut(&slot) else { return };
        if container.stage == Stage::Vacant || container.stopping.is_some() {
            return;
        }
        container.stopping = Some((within.saturating_sub(ANSWER_TIME), reason.to_owned()));
        let node = container.grant.node;
        if self.agents[&node].in_step {
            self.actions.extend(container.stop_order().map(|order| Action::Order(node, order)));
        }
    }

    /// Launches what is due, and returns when more will be. `process` is given a slot and how often
    /// it has been started, and may hold it back.
    pub fn decide(
        &mut self,
        role: ContainerRole,
        process: impl Fn(u32, u32) -> Option<Process>,
        now: Instant,
        actions: &mut Vec<Action>,
    ) -> Option<Instant> {
        actions.append(&mut self.actions);
        let would_mix = self.containers.values().any(|container| container.foreign);
        if would_mix || matches!(self.goal, Some(Goal::Stop { .. })) {
            return None;
        }
        let mut wake_at = None;
        for (&slot, container) in &mut self.containers {
            let Some(at) = container.start_at else { continue };
            let node = container.grant.node;
            if container.yielding || container.spent || !self.agents[&node].in_step {
                continue;
            }
            if now < at {
                wake_at = wake_at.into_iter().chain([at]).min();
                continue;
            }
            let restarts = container.launches;
            let Some(process) = process(slot, restarts) else { continue };
            self.epoch.launch += 1;
            let launch =
                Launch { epoch: self.epoch, revision: self.revision, role, restarts, process };
            actions.push(Action::Order(node, Order::Launch { grant: container.grant.id, launch }));
            container.stage = Stage::Starting;
            container.epoch = Some(self.epoch);
            container.launched_at = now;
            container.launches += 1;
            container.start_at = None;
        }
        wake_at
    }
}
