//! Works out which containers would have to end for a step to fit, and where it would then go.
//!
//! A plan is drawn on the real sums, so that each choice sees those before it, and then undone.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use squall_protocol::{JobId, NodeId, Resources};

use super::Scheduler;
use super::job::Step;
use super::placing::Spot;
use super::tenants::QueueId;

/// How often a plan of many steps looks again at who has borrowed most.
const RANKINGS_PER_PLAN: usize = 16;

/// One container. Which of the job's containers on that node is for its master to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Victim {
    pub job: JobId,
    pub node: NodeId,
    pub master: bool,
}

/// Which containers a plan may count on.
#[derive(Clone, Copy)]
pub enum Rule {
    /// Those on borrowed room, for a job of this leaf that stays within a guarantee.
    Borrowers { leaf: QueueId },
    /// Smaller ones, of jobs that come after this one and have had turnover since it began to wait.
    Overtakers { job: JobId, since: u64, total: Resources },
    /// Any.
    OverMaximum,
}

#[derive(Default)]
pub struct Plan {
    /// Step after step.
    pub spots: Vec<Spot>,
    pub victims: Vec<Victim>,
}

/// The jobs that a plan may take from, first victims first, and the nodes left to try.
struct Candidates {
    jobs: Vec<JobId>,
    /// The next is last.
    nodes: Vec<NodeId>,
}

struct Planner<'a> {
    scheduler: &'a mut Scheduler,
    rule: Rule,
    plan: Plan,
}

impl Scheduler {
    /// Plans as many as it can of `steps` steps, and changes nothing.
    pub(super) fn plan(&mut self, id: JobId, step: Step, steps: usize, rule: Rule) -> Option<Plan> {
        let leaf = self.jobs[&id].leaf;
        let mut planner = Planner { scheduler: self, rule, plan: Plan::default() };
        let mut candidates = Candidates { jobs: Vec::new(), nodes: Vec::new() };
        let mut planned = 0;
        while planned < steps {
            planner.scheduler.tenants.count(leaf, |tally| tally.held += step.total());
            if planned % steps.div_ceil(RANKINGS_PER_PLAN) == 0 {
                candidates = planner.candidates();
            }
            let fits = planner
                .attempt(|planner| planner.add_step(id, step, &mut candidates, false))
                || planner.attempt(|planner| {
                    candidates = planner.candidates();
                    planner.add_step(id, step, &mut candidates, true)
                });
            planned += 1;
            if !fits {
                break;
            }
        }
        let plan = planner.finish();
        self.tenants.count(leaf, |tally| tally.held -= step.total() * planned as u64);
        Some(plan).filter(|plan| !plan.spots.is_empty())
    }

    /// Chooses the containers that must go to bring a tenant under its maximum.
    pub(super) fn plan_shrinking(&mut self, id: QueueId) -> Vec<Victim> {
        let mut planner =
            Planner { scheduler: self, rule: Rule::OverMaximum, plan: Plan::default() };
        let jobs = planner.candidates().jobs;
        // Claims need no preemption, and are dropped by the caller.
        let held = planner.scheduler.tenants[id].tally.held;
        planner.shrink(id, held, &jobs, true);
        planner.finish().victims
    }

    /// Whether a job of this leaf would stay within some guarantee with `more`.
    pub(super) fn is_entitled(&self, leaf: QueueId, more: Resources) -> bool {
        self.tenants.path(leaf).any(|id| {
            let queue = &self.tenants[id];
            queue.guarantee != Resources::ZERO
                && (queue.tally.eventual() + more).fits_in(queue.guarantee)
        })
    }
}

impl Planner<'_> {
    fn allows(&self, id: JobId, master: bool) -> bool {
        let Scheduler { jobs, tenants, .. } = &*self.scheduler;
        let job = &jobs[&id];
        match self.rule {
            Rule::OverMaximum => true,
            Rule::Borrowers { leaf } => {
                let Some((ours, theirs)) = tenants.rivals(leaf, job.leaf) else { return false };
                let (ours, theirs) = (&tenants[ours], &tenants[theirs]);
                // What a tenant won within its guarantee is never taken back, so preemption ends.
                let left = job.staying() + job.size(true) - job.size(master);
                let keeps_its_winnings =
                    job.won.fits_in(left) || !theirs.tally.won.fits_in(theirs.guarantee);
                ours.tally.eventual().fits_in(ours.guarantee)
                    && keeps_its_winnings
                    && tenants.branch(job.leaf, leaf).all(|id| tenants[id].is_borrowing())
            }
            Rule::Overtakers { job: waiter, since, total } => {
                let comes_after = || match tenants.rivals(jobs[&waiter].leaf, job.leaf) {
                    Some((ours, theirs)) => tenants.rank(ours) <= tenants.rank(theirs),
                    None => self.scheduler.turn(waiter) < self.scheduler.turn(id),
                };
                // A master with work still to start will not end while room is withheld.
                let will_end = !master || job.step().is_none();
                job.turnover > since && !total.fits_in(job.each) && will_end && comes_after()
            }
        }
    }

    /// The heaviest borrower first, and within it the lowest priority and then the newest job.
    fn order(&self, id: JobId) -> impl Ord + use<> {
        let job = &self.scheduler.jobs[&id];
        (Reverse(self.scheduler.tenants.excess(job.leaf).to_bits()), job.priority, Reverse(id))
    }

    fn candidates(&self) -> Candidates {
        let all = &self.scheduler.jobs;
        let started = all.iter().filter(|(_, job)| job.master.is_some() || !job.slots.is_empty());
        let mut jobs: Vec<_> =
            started.map(|(&id, _)| id).filter(|&id| self.allows(id, false)).collect();
        jobs.sort_by_cached_key(|&id| self.order(id));
        let mut seen = BTreeSet::new();
        let mut nodes: Vec<_> = (jobs.iter().map(|id| &all[id]))
            .flat_map(|job| job.by_node.keys().copied().chain(job.master.map(|(_, node)| node)))
            .filter(|&node| seen.insert(node))
            .collect();
        nodes.reverse();
        Candidates { jobs, nodes }
    }

    /// Keeps what `draw` adds to the plan only if it succeeds.
    fn attempt(&mut self, draw: impl FnOnce(&mut Self) -> bool) -> bool {
        let (spots, victims) = (self.plan.spots.len(), self.plan.victims.len());
        let succeeded = draw(self);
        if !succeeded {
            self.undo_from(spots, victims);
        }
        succeeded
    }

    fn undo_from(&mut self, spots: usize, victims: usize) -> Plan {
        let undone = Plan {
            spots: self.plan.spots.split_off(spots),
            victims: self.plan.victims.split_off(victims),
        };
        for spot in &undone.spots {
            self.scheduler.nodes.release(spot.node, spot.size);
        }
        for &victim in &undone.victims {
            self.scheduler.set_leaving(victim, false);
        }
        undone
    }

    fn finish(mut self) -> Plan {
        self.undo_from(0, 0)
    }

    fn add_step(
        &mut self,
        id: JobId,
        step: Step,
        candidates: &mut Candidates,
        masters: bool,
    ) -> bool {
        let leaf = self.scheduler.jobs[&id].leaf;
        let path: Vec<_> = self.scheduler.tenants.path(leaf).collect();
        let within_quota =
            path.into_iter().all(|id| self.shrink(id, Resources::ZERO, &candidates.jobs, masters));
        if matches!(self.rule, Rule::Borrowers { .. })
            && !self.scheduler.is_entitled(leaf, Resources::ZERO)
        {
            return false;
        }
        // A node that cannot be cleared for one size may do for the other.
        let mut for_master = step.master.map(|size| (size, candidates.nodes.clone()));
        within_quota
            && (0..step.count)
                .all(|_| self.add_spot(id, step.each, false, &mut candidates.nodes, masters))
            && for_master
                .as_mut()
                .is_none_or(|(size, nodes)| self.add_spot(id, *size, true, nodes, masters))
    }

    /// Takes containers anywhere beneath a queue, until it is within its maximum plus `slack`.
    fn shrink(&mut self, queue: QueueId, slack: Resources, jobs: &[JobId], masters: bool) -> bool {
        let is_over = |planner: &Self| {
            let queue = &planner.scheduler.tenants[queue];
            !queue.tally.eventual().fits_in(queue.max + slack)
        };
        for master in [false, true].into_iter().filter(|&master| masters || !master) {
            for &id in jobs {
                if !is_over(self) {
                    return true;
                }
                let job = &self.scheduler.jobs[&id];
                if !self.scheduler.tenants.is_within(job.leaf, queue) {
                    continue;
                }
                if master {
                    self.take_master(id);
                    continue;
                }
                for node in job.by_node.keys().copied().collect::<Vec<_>>() {
                    while is_over(self) && self.take(id, node) {}
                }
            }
        }
        !is_over(self)
    }

    fn add_spot(
        &mut self,
        id: JobId,
        size: Resources,
        master: bool,
        candidates: &mut Vec<NodeId>,
        masters: bool,
    ) -> bool {
        let Scheduler { jobs, nodes, .. } = &mut *self.scheduler;
        let leaf = jobs[&id].leaf;
        let selector = jobs[&id].siting(master).selector.clone();
        let free = nodes.find(&selector, leaf, size, None);
        let suits = |planner: &Self, node: NodeId| {
            let node = &planner.scheduler.nodes[node];
            node.serves(leaf) && selector.matches(&node.spec) && size.fits_in(node.spec.capacity)
        };
        let just_cleared = (self.plan.victims.last().map(|victim| victim.node))
            .filter(|&node| suits(self, node) && self.scheduler.nodes[node].will_fit(size));

        let mut found = just_cleared.or(free);
        while found.is_none() {
            let Some(&node) = candidates.last() else { return false };
            if suits(self, node) && self.attempt(|planner| planner.clear(node, size, masters)) {
                found = Some(node);
            } else {
                candidates.pop();
            }
        }
        let node = found.expect("the loop ends when it is found");
        self.scheduler.nodes.hold(node, size, leaf);
        self.plan.spots.push(Spot { node, size, master });
        true
    }

    /// Takes containers from one node until `size` fits there.
    fn clear(&mut self, node: NodeId, size: Resources, masters: bool) -> bool {
        let fits = |planner: &Self| planner.scheduler.nodes[node].will_fit(size);
        let mut jobs: Vec<_> = self.scheduler.nodes[node].jobs.iter().copied().collect();
        jobs.sort_by_cached_key(|&id| self.order(id));
        let first = self.plan.victims.len();
        for &id in &jobs {
            while !fits(self) && self.take(id, node) {}
        }
        for &id in jobs.iter().filter(|_| masters) {
            if !fits(self) && self.scheduler.jobs[&id].master.is_some_and(|(_, at)| at == node) {
                self.take_master(id);
            }
        }
        if !fits(self) {
            return false;
        }

        // A large victim late in the order may have made earlier ones needless.
        for at in (first..self.plan.victims.len()).rev() {
            let victim = self.plan.victims[at];
            let job = &self.scheduler.jobs[&victim.job];
            if !job.master_is_leaving && self.scheduler.nodes[node].will_fit(size + job.each) {
                self.scheduler.set_leaving(victim, false);
                self.plan.victims.remove(at);
            }
        }
        true
    }

    fn take(&mut self, job: JobId, node: NodeId) -> bool {
        let allowed = self.scheduler.jobs[&job].staying_on(node) > 0 && self.allows(job, false);
        if allowed {
            self.add_victim(Victim { job, node, master: false });
        }
        allowed
    }

    /// A master goes only with all the rest of its job.
    fn take_master(&mut self, id: JobId) {
        let job = &self.scheduler.jobs[&id];
        let Some((_, node)) = job.master.filter(|_| !job.master_is_leaving) else { return };
        let nodes: Vec<_> = job.by_node.keys().copied().collect();
        self.attempt(|planner| {
            for node in nodes {
                while planner.take(id, node) {}
            }
            let job = &planner.scheduler.jobs[&id];
            let allowed = job.leaving == job.slots.len() && planner.allows(id, true);
            if allowed {
                planner.add_victim(Victim { job: id, node, master: true });
            }
            allowed
        });
    }

    fn add_victim(&mut self, victim: Victim) {
        self.scheduler.set_leaving(victim, true);
        self.plan.victims.push(victim);
    }
}
