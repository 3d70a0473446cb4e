//! A cluster in miniature. It keeps books of its own, and checks every decision against them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use squall_protocol::agent::NodeSpec;
use squall_protocol::job::{JobSpec, Unit};
use squall_protocol::master::{Ask, Placement};
use squall_protocol::tenant::Quota;
use squall_protocol::{BlobHash, GrantId, JobId, NodeId, Resources, TenantName};

use crate::scheduler::{Placed, Scheduler, Seat};

pub const PLATFORM: &str = "x86_64-linux";

pub fn size(cores: f64, gibibytes: f64) -> Resources {
    Resources::new((cores * 1000.0).round() as u64, (gibibytes * f64::from(1 << 30)) as u64)
}

/// With a GiB to each.
pub fn cores(cores: f64) -> Resources {
    size(cores, cores)
}

pub fn guaranteed(guarantee: Resources) -> Quota {
    Quota { guarantee, ..Quota::default() }
}

pub fn capped(max: Resources) -> Quota {
    Quota { max, ..Quota::default() }
}

#[derive(Clone, Debug)]
pub struct Wish {
    pub tenant: TenantName,
    pub priority: i32,
    pub master: Resources,
    pub each: Resources,
    pub count: u32,
    pub gang: bool,
    pub placement: Placement,
    /// Whether its master answers a warning.
    pub obliging: bool,
}

/// Its master takes no room, which keeps the sums round.
pub fn tasks(tenant: &str, count: u32, each: Resources) -> Wish {
    Wish {
        tenant: tenant.parse().unwrap(),
        priority: 0,
        master: Resources::ZERO,
        each,
        count,
        gang: false,
        placement: Placement::default(),
        obliging: true,
    }
}

impl Wish {
    pub fn with_master(self) -> Self {
        Self { master: cores(0.1), ..self }
    }

    pub fn gang(self) -> Self {
        Self { gang: true, ..self }
    }

    pub fn spec(&self) -> JobSpec {
        let count = if self.gang { self.count } else { 1 };
        let unit = Unit { each: self.each, count, placement: self.placement.clone() };
        let plain = JobSpec::plain(BlobHash([0; 32]), unit);
        JobSpec { priority: self.priority, master_resources: self.master, ..plain }
    }
}

pub struct Job {
    pub wish: Wish,
    pub unfinished: BTreeSet<u32>,
    pub master: Option<Seat>,
    pub seats: BTreeMap<u32, Seat>,
}

pub struct Node {
    pub spec: NodeSpec,
    pub open: bool,
    pub owner: Option<TenantName>,
    pub used: Resources,
}

pub struct World {
    pub scheduler: Scheduler,
    pub now: Instant,
    pub wake_at: Option<Instant>,
    pub nodes: BTreeMap<NodeId, Node>,
    pub quotas: BTreeMap<TenantName, Quota>,
    pub jobs: BTreeMap<JobId, Job>,
    /// The job and the reason of each grant taken or given up.
    pub preempted: Vec<(JobId, String)>,
    next_id: u64,
    next_grant: GrantId,
}

impl World {
    pub fn new(capacities: &[Resources]) -> Self {
        let mut world = Self {
            scheduler: Scheduler::new(GrantId(1)),
            now: Instant::now(),
            wake_at: None,
            nodes: BTreeMap::new(),
            quotas: BTreeMap::new(),
            jobs: BTreeMap::new(),
            preempted: Vec::new(),
            next_id: 0,
            next_grant: GrantId(1),
        };
        for &capacity in capacities {
            world.add_node(capacity, |_| {});
        }
        world
    }

    pub fn add_node(&mut self, capacity: Resources, change: impl FnOnce(&mut NodeSpec)) -> NodeId {
        self.next_id += 1;
        let id = NodeId(self.next_id);
        let mut spec = NodeSpec {
            name: format!("node-{id}").parse().unwrap(),
            address: String::new(),
            capacity,
            labels: BTreeMap::new(),
            volumes: BTreeSet::new(),
            isolates: true,
            release: String::new(),
            platform: PLATFORM.into(),
        };
        change(&mut spec);
        self.scheduler.set_node(id, &spec, None);
        self.nodes.insert(id, Node { spec, open: true, owner: None, used: Resources::ZERO });
        id
    }

    pub fn set_open(&mut self, id: NodeId, open: bool) {
        let node = self.nodes.get_mut(&id).unwrap();
        node.open = open;
        match open {
            true => self.scheduler.set_node(id, &node.spec, node.owner.as_ref()),
            false => self.scheduler.close_node(id),
        }
    }

    pub fn remove_node(&mut self, id: NodeId) {
        self.scheduler.remove_node(id);
        self.nodes.remove(&id);
        for job in self.jobs.values_mut() {
            job.master.take_if(|seat| seat.node == id);
            job.seats.retain(|_, seat| seat.node != id);
        }
    }

    pub fn set_tenant(&mut self, name: &str, quota: Quota) {
        let name = name.parse().unwrap();
        self.scheduler.set_tenant(&name, &quota);
        self.quotas.insert(name, quota);
    }

    pub fn submit(&mut self, wish: Wish) -> JobId {
        self.next_id += 1;
        let id = JobId(self.next_id);
        self.scheduler.add_job(id, &wish.tenant, &wish.spec(), PLATFORM);
        let unfinished = (0..wish.count).collect();
        self.jobs.insert(id, Job { wish, unfinished, master: None, seats: BTreeMap::new() });
        id
    }

    pub fn start(&mut self, wish: Wish) -> JobId {
        let id = self.submit(wish);
        self.run();
        id
    }

    pub fn kill(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        for seat in job.seats.values().copied().chain(job.master).collect::<Vec<_>>() {
            self.forget(id, seat.grant);
        }
        self.scheduler.remove_job(id);
        self.jobs.remove(&id);
    }

    /// The oldest task that the job is running ends, and with the last the job does.
    pub fn finish_one(&mut self, id: JobId) {
        let job = self.jobs.get_mut(&id).unwrap();
        let oldest = job.seats.values().min_by_key(|seat| seat.grant);
        let Some(seat) = oldest.filter(|_| job.master.is_some()) else { return };
        job.unfinished.remove(&seat.slot);
        if job.unfinished.is_empty() { self.kill(id) } else { self.ask(id, &[]) }
    }

    pub fn ask(&mut self, id: JobId, give_up: &[GrantId]) {
        let Job { wish, unfinished, .. } = &self.jobs[&id];
        let slots = unfinished.iter().copied().collect();
        let ask =
            Ask { each: wish.each, slots, gang: wish.gang, placement: wish.placement.clone() };
        for (grant, reason) in self.scheduler.set_ask(id, ask, give_up) {
            self.forget(id, grant);
            self.preempted.extend(give_up.contains(&grant).then_some((id, reason)));
        }
    }

    fn forget(&mut self, id: JobId, grant: GrantId) {
        let job = self.jobs.get_mut(&id).unwrap();
        let (seat, size) = match job.master.take_if(|seat| seat.grant == grant) {
            Some(seat) => (seat, job.wish.master),
            None => {
                let mut seats = job.seats.extract_if(.., |_, seat| seat.grant == grant);
                (seats.next().expect("only live grants end").1, job.wish.each)
            }
        };
        self.nodes.get_mut(&seat.node).unwrap().used -= size;
    }

    /// A new leader builds its scheduler from what is replicated, and the masters ask again.
    pub fn change_leader(&mut self) {
        self.scheduler = Scheduler::new(self.next_grant);
        self.quotas.iter().for_each(|(name, quota)| self.scheduler.set_tenant(name, quota));
        for (&id, node) in &self.nodes {
            self.scheduler.set_node(id, &node.spec, node.owner.as_ref());
            if !node.open {
                self.scheduler.close_node(id);
            }
        }
        for (&id, Job { wish, master, seats, .. }) in &self.jobs {
            self.scheduler.add_job(id, &wish.tenant, &wish.spec(), PLATFORM);
            let others = (false, wish.each, seats.values().copied().collect());
            for (master, each, seats) in [(true, wish.master, Vec::from_iter(*master)), others] {
                self.scheduler.grant_added(&Placed { job: id, master, each, seats });
            }
        }
        self.jobs.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.ask(id, &[]));
    }

    /// Lets the scheduler and the masters answer each other, while no time passes.
    pub fn run(&mut self) {
        for _ in 0..10_000 {
            let decisions = self.scheduler.schedule(self.now, 1000);
            self.wake_at = decisions.wake_at;
            let is_quiet = decisions.placed.is_empty() && decisions.warned.is_empty();
            for (grant, reason) in decisions.revoked {
                self.revoke(grant, reason);
            }
            decisions.placed.iter().for_each(|placed| self.apply(placed));
            for placed in decisions.placed.iter().filter(|placed| placed.master) {
                self.ask(placed.job, &[]);
            }
            decisions.warned.into_iter().for_each(|id| self.oblige(id));
            if is_quiet && self.wake_at.is_none_or(|at| at > self.now) {
                return;
            }
        }
        panic!("the scheduler is spinning");
    }

    fn revoke(&mut self, grant: GrantId, reason: String) {
        let holds = |job: &Job| job.seats.values().chain(&job.master).any(|it| it.grant == grant);
        let (&id, job) = self.jobs.iter().find(|(_, job)| holds(job)).expect("it is live");
        let is_master = job.master.is_some_and(|seat| seat.grant == grant);
        assert!(!is_master || job.seats.is_empty(), "a master goes last");
        self.forget(id, grant);
        self.preempted.push((id, reason));
    }

    fn oblige(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id).filter(|job| job.wish.obliging) else { return };
        let mut victims = Vec::new();
        for preemption in self.scheduler.preemptions(id, self.now) {
            let here = job.seats.values().filter(|seat| seat.node == preemption.node);
            victims.extend(here.take(preemption.containers as usize).map(|seat| seat.grant));
        }
        if !victims.is_empty() {
            self.ask(id, &victims);
        }
    }

    fn apply(&mut self, placed: &Placed) {
        let job = self.jobs.get_mut(&placed.job).unwrap();
        let tenant = job.wish.tenant.clone();
        for &seat in &placed.seats {
            assert!(seat.grant >= self.next_grant, "a grant id is reused");
            self.next_grant = GrantId(seat.grant.0 + 1);
            let node = self.nodes.get_mut(&seat.node).unwrap();
            node.used += placed.each;
            assert!(node.used.fits_in(node.spec.capacity), "a node is over-committed");
            assert!(node.open && node.spec.platform == PLATFORM);
            if !node.spec.isolates {
                assert_eq!(*node.owner.get_or_insert(tenant.clone()), tenant);
            }
            if placed.master {
                assert!(job.master.replace(seat).is_none(), "a second master");
            } else {
                assert!(has_labels(&node.spec, &job.wish.placement));
                assert!(job.unfinished.contains(&seat.slot), "a slot that nobody asked for");
                assert!(job.seats.insert(seat.slot, seat).is_none(), "a surplus container");
            }
        }
        if job.wish.gang && !placed.master {
            assert_eq!(job.seats.len(), job.unfinished.len(), "part of a gang");
        }
        for (name, quota) in self.quotas.iter().filter(|(name, _)| name.contains(&tenant)) {
            let unlimited = quota.max == Resources::UNLIMITED;
            assert!(
                unlimited || self.used_by(name).fits_in(quota.max),
                "{name} is past its maximum"
            );
        }
    }

    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        self.run();
        while let Some(at) = self.wake_at.filter(|&at| at <= end) {
            self.now = at;
            self.run();
        }
        self.now = end;
    }

    /// Lets time pass until the scheduler wants no more waking, which it must come to.
    pub fn settle(&mut self) {
        self.run();
        for _ in 0..500 {
            let Some(at) = self.wake_at else { return };
            self.now = at;
            self.run();
        }
        panic!("the scheduler does not settle: {:?}", self.preempted.last());
    }

    pub fn used_by(&self, tenant: &TenantName) -> Resources {
        let jobs = self.jobs.values().filter(|job| tenant.contains(&job.wish.tenant));
        jobs.map(|job| {
            job.wish.each * job.seats.len() as u64 + job.wish.master * job.master.is_some().into()
        })
        .sum()
    }

    pub fn running(&self, id: JobId) -> usize {
        self.jobs[&id].seats.len()
    }

    pub fn why(&self, id: JobId) -> String {
        self.scheduler.why_waiting(id).expect("the job waits")
    }
}

pub fn has_labels(node: &NodeSpec, placement: &Placement) -> bool {
    placement.labels.iter().all(|(key, value)| node.labels.get(key) == Some(value))
}
