//! Takes room back: warns masters, and revokes what they do not give up in time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use squall_protocol::master::Preemption;
use squall_protocol::{GrantId, JobId, Resources};

use super::Scheduler;
use super::claims::{Claim, Purpose};
use super::job::Step;
use super::planning::{Rule, Victim};
use super::tenants::ROOT;

/// How long a master has to give up its victims.
pub const GRACE: Duration = Duration::from_secs(2);

/// A job's warnings are kept oldest first.
pub struct Warning {
    pub victim: Victim,
    pub deadline: Instant,
    pub reason: Arc<str>,
    /// The job that the room is for, if any.
    claimant: Option<JobId>,
}

impl Scheduler {
    /// What a job's master must give up.
    pub fn preemptions(&self, job: JobId, now: Instant) -> Vec<Preemption> {
        let mut by_node = BTreeMap::new();
        let warnings = self.warnings.get(&job).into_iter().flatten();
        for warning in warnings.filter(|warning| !warning.victim.master) {
            let node = warning.victim.node;
            let preemption = by_node.entry(node).or_insert_with(|| Preemption {
                node,
                containers: 0,
                within: warning.deadline.saturating_duration_since(now),
                reason: warning.reason.to_string(),
                draining: false,
            });
            preemption.containers += 1;
        }
        by_node.into_values().collect()
    }

    pub(super) fn why_given_up(&self, grant: GrantId) -> String {
        let victim = self.grants[&grant].as_victim();
        let mut warnings = self.warnings.get(&victim.job).into_iter().flatten();
        let warning = warnings.find(|warning| warning.victim == victim);
        warning.map_or("preempted", |warning| &warning.reason).to_owned()
    }

    fn warn(&mut self, victims: Vec<Victim>, claimant: Option<JobId>, reason: &str, now: Instant) {
        let reason: Arc<str> = format!("preempted: {reason}").into();
        for victim in victims {
            self.set_leaving(victim, true);
            let warning =
                Warning { victim, deadline: now + GRACE, reason: reason.clone(), claimant };
            self.warnings.entry(victim.job).or_default().push(warning);
            self.warned.insert(victim.job);
            if victim.master {
                self.requeue(victim.job);
            }
        }
    }

    /// A container has ended, which answers a warning if there is one for its node.
    pub(super) fn heed_warning(&mut self, victim: Victim) {
        let Some(warnings) = self.warnings.get_mut(&victim.job) else { return };
        let Some(at) = warnings.iter().position(|warning| warning.victim == victim) else { return };
        warnings.remove(at);
        if warnings.is_empty() {
            self.warnings.remove(&victim.job);
        }
        self.set_leaving(victim, false);
        self.warned.insert(victim.job);
    }

    /// Spares a claimant's victims, except those whose room another claim has come to count on.
    pub(super) fn withdraw_warnings(&mut self, claimant: JobId) {
        for (id, mut warnings) in std::mem::take(&mut self.warnings) {
            warnings.retain_mut(|warning| {
                let is_spared = warning.claimant.take_if(|it| *it == claimant).is_some()
                    && self.could_stay(warning.victim);
                if is_spared {
                    self.set_leaving(warning.victim, false);
                    self.warned.insert(id);
                    self.requeue(id);
                }
                !is_spared
            });
            if !warnings.is_empty() {
                self.warnings.insert(id, warnings);
            }
        }
    }

    fn could_stay(&self, victim: Victim) -> bool {
        let job = &self.jobs[&victim.job];
        let size = job.size(victim.master);
        let mut queues = self.tenants.path(job.leaf).map(|id| &self.tenants[id]);
        self.nodes[victim.node].will_fit(size)
            && queues.all(|queue| (queue.tally.eventual() + size).fits_in(queue.max))
    }

    pub(super) fn enforce_warnings(&mut self, now: Instant) {
        for id in self.warnings.keys().copied().collect::<Vec<_>>() {
            while let Some(warning) = self.warnings.get(&id).and_then(|warnings| warnings.first()) {
                let (job, victim) = (&self.jobs[&id], warning.victim);
                // A master has nothing to wait for once the rest of its job has gone.
                if now < warning.deadline && !job.slots.is_empty() {
                    break;
                }
                let grants = match victim.master {
                    true => job.grants(),
                    false => job.by_node[&victim.node].last().copied().into_iter().collect(),
                };
                let reason = warning.reason.to_string();
                for grant in grants {
                    self.grant_ended(grant);
                    self.decided.revoked.push((grant, reason.clone()));
                }
            }
        }
    }

    /// Brings tenants under maxima that have been lowered, deepest first.
    pub(super) fn enforce_maxima(&mut self, now: Instant) {
        for id in self.tenants.ids().collect::<Vec<_>>().into_iter().rev() {
            let queue = &self.tenants[id];
            if queue.tally.staying().fits_in(queue.max) {
                continue;
            }
            let reason = format!("tenant {} is over its maximum of {}", queue.name, queue.max);
            for claimant in self.claimants(|_| true) {
                if self.tenants.is_within(self.jobs[&claimant].leaf, id) {
                    self.drop_claim(claimant);
                }
            }
            let victims = self.plan_shrinking(id);
            self.warn(victims, None, &reason, now);
        }
    }

    /// Preempts borrowers for the jobs that a guarantee covers, if those then fit.
    pub(super) fn reclaim_guarantees(&mut self, now: Instant) {
        let mut waiting: Vec<_> = self.waiting.keys().map(|&id| self.turn(id)).collect();
        waiting.sort();
        // A guarantee outranks a reservation.
        let reservations = self.claimants(Claim::is_reservation).into_iter();
        let lifted: Vec<_> = reservations.filter_map(|id| Some((id, self.lift(id)?))).collect();

        let mut claimed_nodes = BTreeSet::new();
        // Jobs of one shape in one tenant fare alike, so a failed plan is not drawn again.
        let mut hopeless = Vec::new();
        for id in waiting.into_iter().map(|turn| turn.job) {
            let job = &self.jobs[&id];
            let Some(step) = job.step() else { continue };
            if self.claims.contains_key(&id) || !self.is_entitled(job.leaf, step.total()) {
                continue;
            }
            let (leaf, steps) = (job.leaf, job.steps_wanted());
            let shape = job.shape(step);
            if hopeless.contains(&shape) {
                continue;
            }
            let Some(plan) = self.plan(id, step, steps, Rule::Borrowers { leaf }) else {
                hopeless.push(shape);
                continue;
            };
            claimed_nodes.extend(plan.spots.iter().map(|spot| spot.node));
            self.stake(id, Claim::new(Purpose::Reclaim(step), plan.spots, now + GRACE));
            let reason = "the room was borrowed, and another tenant's guarantee needs it back";
            self.warn(plan.victims, Some(id), reason, now);
        }

        for (id, claim) in lifted {
            if self.claims.contains_key(&id)
                || claim.spots.iter().any(|spot| claimed_nodes.contains(&spot.node))
            {
                self.abandon(id, &claim);
            } else {
                self.stake(id, claim);
            }
        }
    }

    /// Admission keeps masters from filling a quota or the cluster, but either can shrink later.
    /// When only masters are left and they are in a unit's way, the newest goes back to waiting.
    pub(super) fn break_deadlock(&mut self, now: Instant) {
        for id in self.waiting.keys().rev().copied().collect::<Vec<_>>() {
            let job = &self.jobs[&id];
            let Some((_, node)) = job.master.filter(|_| job.slots.is_empty()) else { continue };
            let unit = Step { master: None, ..job.first_step };
            let limiting = self.tenants.limiting(job.leaf, unit.total());
            let tally = self.tenants[limiting.unwrap_or(ROOT)].tally;
            let only_masters = tally.used == tally.masters
                && tally.masters != job.size(true)
                && tally.held + tally.leaving == Resources::ZERO;
            // A master that asks for more than it was admitted for would only be admitted again.
            let asks_for_its_unit =
                job.step() == Some(unit) && job.siting(false).selector == job.unit_siting.selector;
            let may_get_room =
                || limiting.is_none() && self.nodes.in_service().any(|node| node.expected);
            if only_masters
                && asks_for_its_unit
                && !may_get_room()
                && self.find_spots(id, unit).is_err()
            {
                let victim = Victim { job: id, node, master: true };
                return self.warn(
                    vec![victim],
                    None,
                    "only masters were left, with no room to run anything",
                    now,
                );
            }
        }
    }
}
