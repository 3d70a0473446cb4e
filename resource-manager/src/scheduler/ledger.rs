//! Keeps the sums of nodes, tenants and jobs in step with the grants.

use std::cmp::Reverse;

use squall_protocol::{GrantId, JobId, NodeId, Resources};

use super::job::{Job, Patience};
use super::planning::Victim;
use super::tenants::Turn;
use super::{Placed, Scheduler, Seat};

#[derive(Clone, Copy)]
pub struct Grant {
    pub job: JobId,
    pub node: NodeId,
    /// `None` for a master.
    pub slot: Option<u32>,
}

impl Grant {
    pub fn as_victim(self) -> Victim {
        Victim { job: self.job, node: self.node, master: self.slot.is_none() }
    }
}

impl Scheduler {
    /// Counts grants that exist already. Their job and nodes must be known.
    pub fn grant_added(&mut self, placed: &Placed) {
        if !self.jobs.contains_key(&placed.job) {
            return;
        }
        for &seat in &placed.seats {
            self.next_grant = self.next_grant.max(GrantId(seat.grant.0 + 1));
            if !self.grants.contains_key(&seat.grant) && self.nodes.get(seat.node).is_some() {
                self.add_grant(placed, seat);
            }
        }
        self.waiting.remove(&placed.job);
        self.requeue(placed.job);
    }

    fn add_grant(&mut self, placed: &Placed, seat: Seat) {
        let job = self.jobs.get_mut(&placed.job).expect("the caller checked");
        if placed.master {
            job.master = Some((seat.grant, seat.node));
        } else {
            job.each = placed.each;
            job.slots.insert(seat.slot, seat.grant);
            job.by_node.entry(seat.node).or_default().insert(seat.grant);
            if let Some(wanted) = &mut job.wanted {
                if let Some(position) = wanted.positions.get(&seat.slot) {
                    wanted.missing.remove(position);
                }
                if let Some(spread) = &mut wanted.siting.spread {
                    spread.add(&self.nodes[seat.node].spec);
                }
            }
        }
        self.changes += 1;
        job.turnover = self.changes;

        let size = job.size(placed.master);
        self.nodes.change(seat.node, |node| {
            node.used += size;
            node.jobs.insert(placed.job);
            if !node.spec.isolates {
                node.owner.get_or_insert(job.leaf);
            }
        });
        self.tenants.count(job.leaf, |tally| {
            tally.used += size;
            tally.masters += size * placed.master.into();
        });
        let slot = (!placed.master).then_some(seat.slot);
        self.grants.insert(seat.grant, Grant { job: placed.job, node: seat.node, slot });
    }

    /// Frees a grant's room. If its slot is still wanted, that waits again.
    pub fn grant_ended(&mut self, id: GrantId) {
        let Some(grant) = self.grants.remove(&id) else { return };
        let master = grant.slot.is_none();
        self.heed_warning(grant.as_victim());
        if master {
            self.drop_claim(grant.job);
        }

        let job = self.jobs.get_mut(&grant.job).expect("a grant's job is known");
        if let Some(slot) = grant.slot {
            job.slots.remove(&slot);
            let neighbours = job.by_node.entry(grant.node).or_default();
            neighbours.remove(&id);
            if neighbours.is_empty() {
                job.by_node.remove(&grant.node);
            }
            if let Some(wanted) = &mut job.wanted {
                wanted
                    .missing
                    .extend(wanted.positions.get(&slot).map(|&position| (position, slot)));
                if let Some(spread) = &mut wanted.siting.spread {
                    spread.remove(&self.nodes[grant.node].spec);
                }
            }
        } else {
            job.master = None;
            job.wanted = None;
        }
        self.changes += 1;
        job.turnover = self.changes;

        let size = job.size(master);
        let remains = job.by_node.contains_key(&grant.node)
            || job.master.is_some_and(|(_, node)| node == grant.node);
        self.nodes.change(grant.node, |node| {
            node.used -= size;
            if !remains {
                node.jobs.remove(&grant.job);
            }
        });
        self.tenants.count(job.leaf, |tally| {
            tally.used -= size;
            tally.masters -= size * master.into();
        });
        let used = job.used() + job.size(true) * job.master.is_some().into();
        let won = job.won.zip(used, u64::min);
        self.set_won(grant.job, won);
        self.freed.insert(grant.node);
        self.requeue(grant.job);
    }

    pub(super) fn job_mut(&mut self, id: JobId) -> &mut Job {
        self.jobs.get_mut(&id).expect("the job is known")
    }

    pub(super) fn set_won(&mut self, id: JobId, won: Resources) {
        let job = self.job_mut(id);
        let (leaf, before) = (job.leaf, std::mem::replace(&mut job.won, won));
        self.tenants.count(leaf, |tally| tally.won = tally.won - before + won);
    }

    /// Counts one container as about to leave, or as staying after all.
    pub(super) fn set_leaving(&mut self, victim: Victim, leaving: bool) {
        let job = self.job_mut(victim.job);
        if victim.master {
            job.master_is_leaving = leaving;
        } else {
            let here = job.leaving_by_node.entry(victim.node).or_default();
            for count in [&mut *here, &mut job.leaving] {
                *count = if leaving { *count + 1 } else { *count - 1 };
            }
            if *here == 0 {
                job.leaving_by_node.remove(&victim.node);
            }
        }
        let (leaf, size) = (job.leaf, job.size(victim.master));
        let adjust = |sum: Resources| if leaving { sum + size } else { sum - size };
        self.nodes.change(victim.node, |node| node.leaving = adjust(node.leaving));
        self.tenants.count(leaf, |tally| tally.leaving = adjust(tally.leaving));
    }

    pub(super) fn turn(&self, id: JobId) -> Turn {
        let job = &self.jobs[&id];
        let used = if job.master.is_some() { job.used() } else { Resources::ZERO };
        Turn {
            priority: Reverse(job.priority),
            share: self.tenants.share(used).to_bits(),
            needs_master: job.master.is_none(),
            job: id,
        }
    }

    pub(super) fn dequeue(&mut self, id: JobId) {
        self.parked.remove(&id);
        let job = self.job_mut(id);
        if let (leaf, Some((turn, size))) = (job.leaf, job.queued.take()) {
            self.tenants.dequeue(leaf, turn, size);
        }
    }

    /// Files a job where it belongs, after any change to it.
    pub(super) fn requeue(&mut self, id: JobId) {
        self.dequeue(id);
        self.changes += 1;
        let step = self.jobs[&id].step();
        if step.is_some() {
            let fresh = Patience { since: self.changes, lapsed_reservations: 0, rests_until: None };
            self.waiting.entry(id).or_insert(fresh);
        } else {
            self.waiting.remove(&id);
        }
        if let Some(claim) = self.claims.get_mut(&id) {
            claim.worth_trying = true;
        } else if let Some(step) = step {
            let turn = self.turn(id);
            self.job_mut(id).queued = Some((turn, step.size()));
            self.tenants.enqueue(self.jobs[&id].leaf, turn, step.size());
        }
    }
}
