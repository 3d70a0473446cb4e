//! Hands out the room that is free.

use std::mem::take;
use std::time::Instant;

use squall_protocol::{GrantId, JobId, NodeId, Resources};

use super::claims::{Claim, Purpose};
use super::job::Step;
use super::{Placed, Scheduler, Seat};

/// With more freed nodes than this, trying a parked job costs less than checking each of them.
const MAX_NODES_TO_CHECK: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    Quota,
    Room,
}

/// Room for one container.
#[derive(Clone, Copy, Debug)]
pub struct Spot {
    pub node: NodeId,
    pub size: Resources,
    pub master: bool,
}

impl Scheduler {
    /// Returns whether everything that fits has been placed.
    pub(super) fn serve(&mut self, now: Instant, limit: usize) -> bool {
        self.serve_claims(now);
        self.wake_parked();
        let mut granted: usize = self.decided.placed.iter().map(|placed| placed.seats.len()).sum();
        while let Some(id) = self.tenants.next_job(self.nodes.most_free()) {
            if granted >= limit {
                return false;
            }
            let step = self.jobs[&id].step().expect("a queued job has a step");
            match self.find_spots(id, step) {
                Ok(spots) => {
                    granted += spots.len();
                    self.grant(id, spots, now);
                }
                Err(obstacle) => {
                    self.dequeue(id);
                    self.parked.insert(id, obstacle);
                }
            }
        }
        true
    }

    fn wake_parked(&mut self) {
        let freed = take(&mut self.freed);
        if freed.is_empty() {
            return;
        }
        let may_fit = |id: JobId, obstacle: Obstacle| {
            let job = &self.jobs[&id];
            let Some(step) = job.step() else { return false };
            let helps = |node: &NodeId| {
                self.nodes.get(*node).is_some_and(|node| {
                    step.master.is_some_and(|master| master.fits_in(node.free()))
                        || step.each.fits_in(node.free())
                            && job.siting(false).selector.matches(&node.spec)
                })
            };
            let room = obstacle == Obstacle::Quota
                || freed.len() > MAX_NODES_TO_CHECK
                || freed.iter().any(helps);
            match self.tenants.limiting(job.leaf, step.total()) {
                None => room,
                // It will have to be parked for its quota instead, or it would miss this room.
                Some(_) => room && obstacle == Obstacle::Room,
            }
        };
        let woken = self.parked.iter().filter(|&(&id, &obstacle)| may_fit(id, obstacle));
        for id in woken.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.requeue(id);
        }
    }

    /// Finds room for a whole step, and changes nothing.
    pub(super) fn find_spots(&mut self, id: JobId, step: Step) -> Result<Vec<Spot>, Obstacle> {
        if self.tenants.limiting(self.jobs[&id].leaf, step.total()).is_some() {
            return Err(Obstacle::Quota);
        }
        // Whichever goes first may take the only room that the other fits.
        let master_last = self.try_spots(id, step, step.count);
        master_last
            .or_else(|| step.master.and_then(|_| self.try_spots(id, step, 0)))
            .ok_or(Obstacle::Room)
    }

    fn try_spots(&mut self, id: JobId, step: Step, master_at: u32) -> Option<Vec<Spot>> {
        let job = self.jobs.get_mut(&id).expect("the job is known");
        let count = u64::from(step.count) + u64::from(step.master.is_some());
        let mut spots = Vec::new();
        for index in 0..count {
            let master_size = step.master.filter(|_| index == u64::from(master_at));
            let (master, size) = (master_size.is_some(), master_size.unwrap_or(step.each));
            let siting = job.siting(master);
            let found = self.nodes.find(&siting.selector, job.leaf, size, siting.spread.as_ref());
            let Some(node) = found else { break };
            spots.push(Spot { node, size, master });
            if count == 1 {
                return Some(spots);
            }
            self.nodes.hold(node, size, job.leaf);
            if let Some(spread) = job.spread_mut().filter(|_| !master) {
                spread.add(&self.nodes[node].spec);
            }
        }
        for spot in &spots {
            self.nodes.release(spot.node, spot.size);
            if let Some(spread) = job.spread_mut().filter(|_| !spot.master) {
                spread.remove(&self.nodes[spot.node].spec);
            }
        }
        (spots.len() as u64 == count).then_some(spots)
    }

    /// Grants the spots. If one is a master's, the others are held until that master asks.
    pub(super) fn grant(&mut self, id: JobId, mut spots: Vec<Spot>, now: Instant) {
        let job = &self.jobs[&id];
        let master = spots.iter().position(|spot| spot.master).map(|at| spots.swap_remove(at));
        let nodes_and_slots: Vec<(NodeId, u32)> = match master {
            Some(master) => vec![(master.node, 0)],
            None => {
                let slots = job.wanted.iter().flat_map(|wanted| wanted.missing.values().copied());
                spots.iter().map(|spot| spot.node).zip(slots).collect()
            }
        };
        let seats = (self.next_grant.0..).zip(nodes_and_slots);
        let placed = Placed {
            job: id,
            master: master.is_some(),
            each: job.size(master.is_some()),
            seats: seats
                .map(|(id, (node, slot))| Seat { grant: GrantId(id), slot, node })
                .collect(),
        };
        self.grant_added(&placed);
        self.decided.placed.push(placed);
        if master.is_some() && !spots.is_empty() {
            self.stake(id, Claim::new(Purpose::Start, spots, now + Claim::START_TIME));
        }
    }
}
