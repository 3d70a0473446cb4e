//! Room that is held for a job, on nodes and in its tenant's quota, before it is granted.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use squall_protocol::{JobId, NodeId, Resources};

use super::Scheduler;
use super::job::{Patience, Step};
use super::placing::Spot;
use super::planning::Rule;

/// The first reservation for a step lasts this long. Each that lapses doubles the next.
const RESERVATION_TIME: Duration = Duration::from_secs(5);
/// Reservations hold at most this share of the cluster, unless there is only one.
const MAX_RESERVED_SHARE: f64 = 0.1;
/// Bounds the work of one review.
const MAX_FAILED_PLANS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A new master has yet to ask for its smallest unit. Without this, masters could fill a quota.
    Start,
    /// Borrowers have been told to leave.
    Reclaim(Step),
    /// Room builds up as smaller containers end.
    Reserve(Step),
    /// A job's new revision has yet to get containers in place of those that did not suit it.
    Revise,
}

pub struct Claim {
    pub purpose: Purpose,
    pub spots: Vec<Spot>,
    pub until: Instant,
    /// Whether its job or the quotas have changed since it was last tried.
    pub worth_trying: bool,
}

impl Claim {
    pub const START_TIME: Duration = Duration::from_secs(10);

    pub fn new(purpose: Purpose, spots: Vec<Spot>, until: Instant) -> Self {
        Self { purpose, spots, until, worth_trying: true }
    }

    pub fn total(&self) -> Resources {
        self.spots.iter().map(|spot| spot.size).sum()
    }

    pub fn is_reservation(&self) -> bool {
        matches!(self.purpose, Purpose::Reserve(_))
    }
}

fn reservation_time(patience: &Patience) -> Duration {
    RESERVATION_TIME * (1 << patience.lapsed_reservations.min(16))
}

impl Scheduler {
    pub(super) fn stake(&mut self, id: JobId, claim: Claim) {
        let leaf = self.jobs[&id].leaf;
        for spot in &claim.spots {
            self.nodes.hold(spot.node, spot.size, leaf);
        }
        let total = claim.total();
        self.tenants.count(leaf, |tally| tally.held += total);
        self.claims.insert(id, claim);
        self.dequeue(id);
    }

    /// Sets a claim aside, unseen by other jobs. It must be staked again or abandoned.
    pub(super) fn lift(&mut self, id: JobId) -> Option<Claim> {
        let claim = self.claims.remove(&id)?;
        for spot in &claim.spots {
            self.nodes.release(spot.node, spot.size);
        }
        let total = claim.total();
        self.tenants.count(self.jobs[&id].leaf, |tally| tally.held -= total);
        Some(claim)
    }

    pub(super) fn abandon(&mut self, id: JobId, claim: &Claim) {
        self.freed.extend(claim.spots.iter().map(|spot| spot.node));
        if matches!(claim.purpose, Purpose::Reclaim(_)) {
            self.withdraw_warnings(id);
        }
        self.requeue(id);
    }

    pub(super) fn drop_claim(&mut self, id: JobId) {
        if let Some(claim) = self.lift(id) {
            self.abandon(id, &claim);
        }
    }

    pub(super) fn claimants(&self, wanted: impl Fn(&Claim) -> bool) -> Vec<JobId> {
        self.claims.iter().filter(|(_, claim)| wanted(claim)).map(|(&id, _)| id).collect()
    }

    pub(super) fn drop_claims_on(&mut self, node: NodeId) {
        for id in self.claimants(|claim| claim.spots.iter().any(|spot| spot.node == node)) {
            self.drop_claim(id);
        }
    }

    pub(super) fn serve_claims(&mut self, now: Instant) {
        let freed = !self.freed.is_empty();
        let due = |claim: &Claim| {
            claim.worth_trying || claim.until <= now || freed && claim.purpose != Purpose::Start
        };
        for id in self.claimants(due) {
            let Some(mut claim) = self.lift(id) else { continue };
            let job = &self.jobs[&id];
            let (step, has_asked) = (job.step(), job.wanted.is_some());
            let settled = match claim.purpose {
                Purpose::Start if !has_asked => false,
                Purpose::Start => {
                    self.place_step(id, now);
                    true
                }
                Purpose::Reclaim(planned) | Purpose::Reserve(planned) if step != Some(planned) => {
                    true
                }
                Purpose::Reclaim(step) => self.place_reclaimed(id, step, &mut claim, now),
                Purpose::Reserve(_) => self.place_step(id, now),
                Purpose::Revise => self.place_revised(id, &claim, now),
            };
            if !settled && now < claim.until {
                self.stake(id, Claim { worth_trying: false, ..claim });
                continue;
            }
            if !settled
                && claim.is_reservation()
                && let Some(patience) = self.waiting.get_mut(&id)
            {
                // The containers that it counted on have stayed, so they are not counted on again.
                patience.since = self.changes;
                patience.rests_until = Some(now + reservation_time(patience));
                patience.lapsed_reservations += 1;
            }
            self.abandon(id, &claim);
        }
    }

    pub(super) fn place_step(&mut self, id: JobId, now: Instant) -> bool {
        let spots = self.jobs[&id].step().and_then(|step| self.find_spots(id, step).ok());
        spots.map(|spots| self.grant(id, spots, now)).is_some()
    }

    /// Grants each step whose victims have left. Returns whether the claim has served its purpose.
    fn place_reclaimed(&mut self, id: JobId, step: Step, claim: &mut Claim, now: Instant) -> bool {
        let spots_per_step = step.count as usize + usize::from(step.master.is_some());
        let mut unserved = Vec::new();
        for spots in claim.spots.chunks(spots_per_step) {
            if self.jobs[&id].step() == Some(step) && self.are_vacant(id, step, spots) {
                self.freed.extend(spots.iter().map(|spot| spot.node));
                self.grant(id, spots.to_vec(), now);
                self.set_won(id, self.jobs[&id].won + step.total());
            } else {
                unserved.extend(spots);
            }
        }
        claim.spots = unserved;
        claim.spots.is_empty() || self.jobs[&id].step() != Some(step)
    }

    /// Other claims do not count here: each was planned so that all fit in the end.
    fn are_vacant(&self, id: JobId, step: Step, spots: &[Spot]) -> bool {
        let leaf = self.jobs[&id].leaf;
        let mut needed = BTreeMap::<NodeId, Resources>::new();
        for spot in spots {
            *needed.entry(spot.node).or_default() += spot.size;
        }
        let mut queues = self.tenants.path(leaf).map(|id| &self.tenants[id]);
        queues.all(|queue| (queue.tally.used + step.total()).fits_in(queue.max))
            && needed.into_iter().all(|(node, size)| {
                let node = &self.nodes[node];
                node.serves(leaf) && (node.used + size).fits_in(node.spec.capacity)
            })
    }

    /// Holds room for steps that smaller containers keep getting ahead of, longest wait first.
    pub(super) fn reserve_for_the_overtaken(&mut self, now: Instant) {
        let mut waiting: Vec<_> = self.waiting.iter().map(|(&id, &wait)| (id, wait)).collect();
        waiting.sort_by_key(|(_, patience)| patience.since);
        let Some(&(_, Patience { since: earliest, .. })) = waiting.first() else { return };
        let movers =
            self.jobs.values().filter(|job| job.turnover > earliest && !job.slots.is_empty());
        let movers: Vec<_> = movers.map(|job| (job.turnover, job.each)).collect();
        let reservations = self.claims.values().filter(|claim| claim.is_reservation());
        let mut reserved: Resources = reservations.map(Claim::total).sum();

        // Where a step has failed, the same step of a job that has waited less would too.
        let mut hopeless = BTreeMap::new();
        for (id, patience) in waiting {
            let job = &self.jobs[&id];
            let Some(step) = job.step() else { continue };
            let total = step.total();
            let eligible = !self.claims.contains_key(&id)
                && patience.rests_until.is_none_or(|until| until <= now)
                && (reserved == Resources::ZERO
                    || self.tenants.share(reserved + total) <= MAX_RESERVED_SHARE)
                && movers.iter().any(|&(at, each)| at > patience.since && !total.fits_in(each));
            if !eligible {
                continue;
            }
            let shape = (job.shape(step), job.priority, job.used());
            if hopeless.values().any(|failed| *failed == shape) {
                continue;
            }
            let rule = Rule::Overtakers { job: id, since: patience.since, total };
            if let Some(plan) = self.plan(id, step, 1, rule) {
                let until = now + reservation_time(&patience);
                self.stake(id, Claim::new(Purpose::Reserve(step), plan.spots, until));
                reserved += total;
            } else if hopeless.len() < MAX_FAILED_PLANS {
                hopeless.insert(id, shape);
            } else {
                // These sit out for a while, so that later reviews reach the others.
                for id in hopeless.into_keys() {
                    let rest = Some(now + RESERVATION_TIME);
                    self.waiting.entry(id).and_modify(|patience| patience.rests_until = rest);
                }
                return;
            }
        }
    }
}
