//! Plays the manager and one agent to a master, on a clock of its own.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use squall_executor::control::{Directive, WorkerReport};
use squall_protocol::agent::Order;
use squall_protocol::container::{
    ContainerReport, ContainerState, Executable, Exit, ExitKind, Launch, Process,
};
use squall_protocol::job::JobReport;
use squall_protocol::master::{Allocation, Ask, Goal, Grant, MasterUpdate, Preemption, Successor};
use squall_protocol::{GrantId, JobId, NodeId};

use crate::master::{Action, Event, Master, Now, Post};
use crate::record::Stored;

pub const NODE: NodeId = NodeId(1);

pub fn process() -> Process {
    Process {
        executable: Executable::Program,
        args: Vec::new(),
        env: BTreeMap::new(),
        definition: Vec::new(),
    }
}

pub fn post(attempt: u32, revision: u32) -> Post {
    Post { job: JobId(1), attempt, revision, layout: Default::default(), process: process() }
}

pub fn start_of_time() -> Now {
    Now { instant: Instant::now(), unix: 0 }
}

/// What outlives a master.
#[derive(Default)]
pub struct Cluster {
    /// By slot.
    pub grants: BTreeMap<u32, GrantId>,
    pub containers: BTreeMap<u32, ContainerReport>,
    pub record: Vec<u8>,
    /// Each slot's launches.
    pub launches: Vec<(u32, Launch)>,
    /// What each worker last said.
    pub reports: BTreeMap<u32, WorkerReport>,
    granted: u64,
}

impl Cluster {
    pub fn stored(&self) -> Stored {
        Stored::decode(&self.record).unwrap()
    }
}

pub struct Rig<M> {
    master: M,
    pub cluster: Cluster,
    pub now: Now,
    pub wake_at: Option<Instant>,
    pub goal: Goal,
    pub successor: Option<Successor>,
    pub handed_over: Option<Result<(), String>>,
    /// How many grants the manager has room for.
    pub room: usize,
    /// Whether the agent hears orders, and the manager confirms writes.
    pub hears_orders: bool,
    pub confirms_writes: bool,
    pub workers_answer: bool,
    pub ask: Ask,
    pub reports: Vec<JobReport>,
    pub outcome: Option<Result<(), String>>,
    pub directives: Vec<(u32, Directive)>,
}

impl<M: Master> Rig<M> {
    pub fn start(master: M, cluster: Cluster, room: usize) -> Self {
        let mut rig = Self {
            master,
            cluster,
            now: start_of_time(),
            wake_at: None,
            goal: Goal::Active,
            successor: None,
            handed_over: None,
            room,
            hears_orders: true,
            confirms_writes: true,
            workers_answer: true,
            ask: Ask::default(),
            reports: Vec::new(),
            outcome: None,
            directives: Vec::new(),
        };
        rig.allocate(Vec::new());
        rig
    }

    fn allocation(&self, preemptions: Vec<Preemption>) -> Event {
        let grant = |(&slot, &id)| Grant { id, slot, node: NODE, agent: "agent".into() };
        let grants = self.cluster.grants.iter().map(grant).collect();
        Event::Allocation(Allocation {
            goal: self.goal,
            grants,
            preemptions,
            successor: self.successor.clone(),
            on_trial: false,
            managers: Vec::new(),
        })
    }

    pub fn allocate(&mut self, preemptions: Vec<Preemption>) {
        self.send(self.allocation(preemptions));
    }

    pub fn preempt(&mut self, containers: u32) {
        self.room -= containers as usize;
        let within = Duration::from_secs(2);
        self.allocate(vec![Preemption {
            node: NODE,
            containers,
            within,
            reason: "preempted".into(),
            draining: false,
        }]);
    }

    pub fn exit(&mut self, slot: u32, code: i32) {
        let exit = Exit { kind: ExitKind::Code(code), reason: format!("exited with code {code}") };
        let event = self.set_state(slot, ContainerState::Exited(exit));
        self.send(event);
    }

    pub fn set_state(&mut self, slot: u32, state: ContainerState) -> Event {
        let container = self.cluster.containers.get_mut(&slot).unwrap();
        container.state = state;
        Event::Containers(NODE, vec![container.clone()])
    }

    pub fn running(&self) -> Vec<u32> {
        let runs = |it: &&ContainerReport| matches!(it.state, ContainerState::Running { .. });
        self.cluster.containers.values().filter(runs).map(|it| it.slot).collect()
    }

    pub fn pass(&mut self, time: Duration) {
        let end = self.now.instant + time;
        while let Some(at) = self.wake_at.filter(|&at| at <= end) {
            assert!(at > self.now.instant, "the master is spinning");
            self.now.instant = at;
            self.run(Vec::new());
        }
        self.now.instant = end;
    }

    pub fn send(&mut self, event: Event) {
        self.run(vec![event]);
    }

    /// Answers the master until it has no more to say.
    fn run(&mut self, mut events: Vec<Event>) {
        loop {
            events.drain(..).for_each(|event| self.master.handle(event, self.now));
            let mut actions = Vec::new();
            self.wake_at = self.master.decide(self.now, &mut actions);
            events.extend(actions.into_iter().filter_map(|action| self.perform(action)));
            if events.is_empty() {
                return;
            }
        }
    }

    fn perform(&mut self, action: Action) -> Option<Event> {
        match action {
            Action::Update(MasterUpdate::Want { ask, give_up }) => {
                return self.grant(ask, &give_up);
            }
            Action::Update(MasterUpdate::HandOver { outcome, .. }) => {
                self.handed_over = Some(outcome)
            }
            Action::Update(MasterUpdate::Report(report)) => self.reports.push(report),
            Action::Update(MasterUpdate::Finish { succeeded, reason, report }) => {
                self.outcome = Some(if succeeded { Ok(()) } else { Err(reason) });
                self.reports.push(report);
            }
            Action::WriteRecord(record) if self.confirms_writes => {
                self.cluster.record = record.bytes;
                return Some(Event::RecordWritten);
            }
            Action::OpenAgent { .. } => {
                let reports = self.cluster.containers.values().cloned().collect();
                return Some(Event::Containers(NODE, reports));
            }
            Action::Order(_, order) if self.hears_orders => return self.obey(order),
            // A worker reports as soon as it is dialled.
            Action::OpenWorker { slot, peer, .. } if self.workers_answer => {
                let last =
                    self.cluster.reports.get(&slot).filter(|it| it.peers.contains(&peer.epoch));
                return Some(Event::WorkerReport(slot, last.cloned().unwrap_or_default()));
            }
            Action::Direct(slot, directive) => self.directives.push((slot, directive)),
            _ => {}
        }
        None
    }

    fn grant(&mut self, ask: Ask, give_up: &[GrantId]) -> Option<Event> {
        let Cluster { grants, containers, granted, .. } = &mut self.cluster;
        let before = grants.clone();
        grants.retain(|slot, id| ask.slots.contains(slot) && !give_up.contains(id));
        containers.retain(|slot, _| grants.contains_key(slot));
        for &slot in &ask.slots {
            if grants.len() < self.room && !grants.contains_key(&slot) {
                *granted += 1;
                grants.insert(slot, GrantId(*granted));
            }
        }
        self.ask = ask;
        (before != *grants).then(|| self.allocation(Vec::new()))
    }

    fn obey(&mut self, order: Order) -> Option<Event> {
        let (Order::Launch { grant, .. } | Order::Stop { grant, .. }) = order;
        let (&slot, _) = self.cluster.grants.iter().find(|(_, id)| **id == grant)?;
        let state = match order {
            Order::Launch { launch, .. } => {
                let Launch { epoch, revision, role, restarts, .. } = launch;
                let state = ContainerState::Starting;
                let report = ContainerReport {
                    grant,
                    job: JobId(1),
                    slot,
                    role,
                    epoch,
                    revision,
                    restarts,
                    state,
                };
                let last = self.cluster.containers.insert(slot, report);
                assert!(last.is_none_or(
                    |it| it.epoch < epoch && matches!(it.state, ContainerState::Exited(_))
                ));
                self.cluster.launches.push((slot, launch));
                ContainerState::Running { pid: 1, address: Some(format!("worker-{slot}")) }
            }
            Order::Stop { reason, .. } => {
                ContainerState::Exited(Exit { kind: ExitKind::Stopped, reason })
            }
        };
        Some(self.set_state(slot, state))
    }
}
