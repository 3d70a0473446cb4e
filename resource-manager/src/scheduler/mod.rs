//! Decides who gets how much, and where. It does no I/O and reads no clock.
//!
//! Feed it nodes, tenants, jobs, asks and existing grants, then call [`Scheduler::schedule`] after
//! each change and at [`Decisions::wake_at`]. A decision takes effect here at once, so propose
//! decisions in the order given, and undo a refused placement with [`Scheduler::grant_ended`].

mod claims;
mod job;
mod ledger;
mod nodes;
mod placing;
mod planning;
mod preemption;
mod reasons;
mod revising;
mod room;
mod tenants;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::take;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use squall_protocol::agent::NodeSpec;
use squall_protocol::job::JobSpec;
use squall_protocol::master::Ask;
use squall_protocol::tenant::Quota;
use squall_protocol::{GrantId, JobId, NodeId, Resources, TenantName};

use self::claims::Claim;
use self::job::{Job, Patience, Siting, Wanted};
use self::ledger::Grant;
use self::nodes::Nodes;
use self::placing::Obstacle;
use self::preemption::Warning;
pub use self::revising::suits;
use self::tenants::Tenants;

/// Why a grant ends that its master no longer asks for.
pub const RELEASED: &str = "released by its master";

/// A review looks at every waiting job, so reviews are spaced by how many there are.
const REVIEW_INTERVAL: Duration = Duration::from_millis(50);
const REVIEW_INTERVAL_PER_JOB: Duration = Duration::from_micros(500);

/// Grants to one job, to be applied all or none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placed {
    pub job: JobId,
    pub master: bool,
    pub each: Resources,
    pub seats: Vec<Seat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub grant: GrantId,
    /// 0 for a master.
    pub slot: u32,
    pub node: NodeId,
}

#[derive(Debug, Default)]
pub struct Decisions {
    /// To be ended before `placed` is applied. A job that loses its master waits for a new one.
    pub revoked: Vec<(GrantId, String)>,
    pub placed: Vec<Placed>,
    /// The jobs whose [`Scheduler::preemptions`] have changed.
    pub warned: Vec<JobId>,
    pub wake_at: Option<Instant>,
}

pub struct Scheduler {
    tenants: Tenants,
    nodes: Nodes,
    jobs: BTreeMap<JobId, Job>,
    grants: HashMap<GrantId, Grant>,
    next_grant: GrantId,

    /// Every job with a next step. Each is queued, parked or a claimant.
    waiting: BTreeMap<JobId, Patience>,
    /// Jobs that did not fit, and are left alone until that may have changed.
    parked: BTreeMap<JobId, Obstacle>,
    claims: BTreeMap<JobId, Claim>,
    warnings: BTreeMap<JobId, Vec<Warning>>,

    /// The nodes that have gained room since the last pass.
    freed: BTreeSet<NodeId>,
    /// Whether quotas or nodes have changed since the last pass.
    reshaped: bool,
    changes: u64,
    changes_reviewed: u64,
    next_review: Option<Instant>,

    decided: Decisions,
    warned: BTreeSet<JobId>,
}

impl Scheduler {
    /// `next_grant` is the lowest id that has never been granted.
    pub fn new(next_grant: GrantId) -> Self {
        Self {
            tenants: Tenants::new(),
            nodes: Nodes::default(),
            jobs: BTreeMap::new(),
            grants: HashMap::new(),
            next_grant,
            waiting: BTreeMap::new(),
            parked: BTreeMap::new(),
            claims: BTreeMap::new(),
            warnings: BTreeMap::new(),
            freed: BTreeSet::new(),
            reshaped: false,
            changes: 0,
            changes_reviewed: 0,
            next_review: None,
            decided: Decisions::default(),
            warned: BTreeSet::new(),
        }
    }

    pub fn set_tenant(&mut self, name: &TenantName, quota: &Quota) {
        self.tenants.set(name, quota);
        self.reshaped = true;
    }

    /// The tenant must have no jobs and no children.
    pub fn remove_tenant(&mut self, name: &TenantName) {
        let leaf = self.tenants.leaf(name);
        self.nodes.disown(leaf);
        self.tenants.remove(name);
        self.reshaped = true;
    }

    /// Adds, updates or reopens a node. `owner` is the tenant that a node which does not isolate
    /// is already bound to.
    pub fn set_node(&mut self, id: NodeId, spec: &NodeSpec, owner: Option<&TenantName>) {
        if self.nodes.get(id).is_some_and(|node| node.spec != *spec) {
            self.close_node(id);
        }
        let owner = owner.map(|name| self.tenants.leaf(name));
        self.nodes.set(id, spec, owner);
        self.reshaped = true;
    }

    /// Places nothing more on a node. Its grants stay.
    pub fn close_node(&mut self, id: NodeId) {
        self.drop_claims_on(id);
        self.nodes.change(id, |node| (node.open, node.expected) = (false, false));
        self.reshaped = true;
    }

    /// Closes a node that is open but for its agent's session. No job is refused for want of it.
    pub fn expect_node(&mut self, id: NodeId) {
        if self.nodes.get(id).is_some_and(|node| node.open) {
            self.close_node(id);
            self.nodes.change(id, |node| node.expected = true);
        }
    }

    /// Forgets a node and its grants.
    pub fn remove_node(&mut self, id: NodeId) {
        self.close_node(id);
        for job in self.nodes.get(id).map(|node| node.jobs.clone()).unwrap_or_default() {
            let job = &self.jobs[&job];
            let master = job.master.filter(|&(_, node)| node == id).map(|(grant, _)| grant);
            let others = job.by_node.get(&id).into_iter().flatten().copied();
            for grant in others.chain(master).collect::<Vec<_>>() {
                self.grant_ended(grant);
            }
        }
        self.nodes.remove(id);
    }

    /// While the job has no master, it waits for one.
    pub fn add_job(&mut self, id: JobId, tenant: &TenantName, spec: &JobSpec, platform: &str) {
        let leaf = self.tenants.leaf(tenant);
        self.jobs.entry(id).or_insert_with(|| Job::new(leaf, spec, platform));
        self.requeue(id);
    }

    /// Forgets a job and its grants.
    pub fn remove_job(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else { return };
        for grant in job.grants() {
            self.grant_ended(grant);
        }
        self.drop_claim(id);
        self.set_won(id, Resources::ZERO);
        self.dequeue(id);
        self.waiting.remove(&id);
        self.warned.remove(&id);
        self.jobs.remove(&id);
    }

    /// Takes a master's whole wish, and returns the grants that end because of it, with reasons.
    pub fn set_ask(&mut self, id: JobId, ask: Ask, give_up: &[GrantId]) -> Vec<(GrantId, String)> {
        let Some(job) = self.jobs.get(&id).filter(|job| job.master.is_some()) else {
            return Vec::new();
        };
        let mut positions = HashMap::with_capacity(ask.slots.len());
        for (position, &slot) in ask.slots.iter().enumerate() {
            positions.entry(slot).or_insert(position);
        }
        let give_up: BTreeSet<_> = give_up.iter().collect();
        let resized = ask.each != job.each;
        let resited = job.wanted.as_ref().is_some_and(|wanted| wanted.placement != ask.placement);
        let mut ended = Vec::new();
        for (slot, &grant) in &job.slots {
            if give_up.contains(&grant) {
                ended.push((grant, self.why_given_up(grant)));
            } else if resized || !positions.contains_key(slot) {
                ended.push((grant, RELEASED.to_owned()));
            }
        }
        for &(grant, _) in &ended {
            self.grant_ended(grant);
        }
        if resited {
            self.drop_claim(id);
        }

        let job = self.jobs.get_mut(&id).expect("checked above");
        let siting = match job.wanted.take() {
            Some(wanted) if !resited => wanted.siting,
            _ => {
                let mut siting = Siting::new(&job.platform, &ask.placement);
                if let Some(spread) = &mut siting.spread {
                    for (&node, grants) in &job.by_node {
                        grants.iter().for_each(|_| spread.add(&self.nodes[node].spec));
                    }
                }
                siting
            }
        };
        let missing = positions.iter().filter(|(slot, _)| !job.slots.contains_key(slot));
        let missing = missing.map(|(&slot, &position)| (position, slot)).collect();
        job.each = ask.each;
        job.wanted =
            Some(Wanted { gang: ask.gang, placement: ask.placement, siting, positions, missing });
        self.requeue(id);
        ended
    }

    /// Makes about `limit` grants at most. If more are possible, it asks to be woken at once.
    pub fn schedule(&mut self, now: Instant, limit: usize) -> Decisions {
        if take(&mut self.reshaped) {
            self.reshape();
        }
        self.enforce_warnings(now);
        let mut finished = self.serve(now, limit);
        if finished && self.review_at(now).is_some_and(|at| at <= now) {
            self.review(now);
            finished = self.serve(now, limit);
        }

        let claims = self.claims.values().map(|claim| claim.until);
        let warnings = self.warnings.values().filter_map(|warnings| warnings.first());
        let deadlines = claims.chain(warnings.map(|warning| warning.deadline));
        // A lone master that has just been warned goes in the next pass, since revocations come first.
        let unfinished = !finished || !self.freed.is_empty() || !self.warned.is_empty();
        Decisions {
            warned: take(&mut self.warned).into_iter().collect(),
            wake_at: deadlines.chain(self.review_at(now)).chain(unfinished.then_some(now)).min(),
            ..take(&mut self.decided)
        }
    }

    /// Shares are fractions of the cluster, so every waiting job takes its place afresh.
    fn reshape(&mut self) {
        self.tenants.settle(self.nodes.in_service().map(|node| node.spec.capacity).sum());
        self.changes += 1;
        for claim in self.claims.values_mut() {
            claim.worth_trying = true;
        }
        for id in self.waiting.keys().copied().collect::<Vec<_>>() {
            self.requeue(id);
        }
    }

    fn review_at(&self, now: Instant) -> Option<Instant> {
        (self.changes != self.changes_reviewed).then(|| self.next_review.unwrap_or(now))
    }

    /// Makes room for the jobs that free room could not serve.
    fn review(&mut self, now: Instant) {
        self.changes_reviewed = self.changes;
        let jobs = self.waiting.len() as u32;
        self.next_review = Some(now + REVIEW_INTERVAL + REVIEW_INTERVAL_PER_JOB * jobs);
        self.enforce_maxima(now);
        self.reclaim_guarantees(now);
        self.reserve_for_the_overtaken(now);
        self.break_deadlock(now);
    }
}
