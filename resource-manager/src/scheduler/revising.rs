//! Jobs that change while they run.

use std::time::{Duration, Instant};

use squall_protocol::agent::NodeSpec;
use squall_protocol::job::JobSpec;
use squall_protocol::{GrantId, JobId, Resources};

use super::Scheduler;
use super::claims::{Claim, Purpose};
use super::job::{Siting, Step};
use super::placing::Spot;

/// Outlasts a trial of the usual length, so that a rollback finds its room again.
const ROOM_KEPT_FOR: Duration = Duration::from_secs(75);

/// Whether a grant of that size on that node can serve the job that `spec` describes.
pub fn suits(spec: &JobSpec, master: bool, size: Resources, node: &NodeSpec) -> bool {
    if master {
        return size == spec.master_resources;
    }
    let unit = &spec.smallest_unit;
    let has_label = |(key, value)| node.labels.get(key) == Some(value);
    size == unit.each && unit.placement.labels.iter().all(has_label)
}

impl Scheduler {
    /// Gives a job another spec, and forgets its ask. Returns the grants that end because they do
    /// not suit the spec. Their room is kept for the job, so that a change costs it no place.
    pub fn revise_job(&mut self, id: JobId, spec: &JobSpec, now: Instant) -> Vec<GrantId> {
        let mut spots = Vec::new();
        if let Some(claim) = self.lift(id) {
            self.abandon(id, &claim);
            if claim.purpose == Purpose::Revise {
                spots = claim.spots;
            }
        }
        let mut ended = Vec::new();
        for grant in self.jobs[&id].grants() {
            let held = self.grants[&grant];
            let (node, master) = (held.node, held.slot.is_none());
            let size = self.jobs[&id].size(master);
            if !suits(spec, master, size, &self.nodes[node].spec) {
                self.grant_ended(grant);
                ended.push(grant);
                spots.extend(self.nodes[node].open.then_some(Spot { node, size, master }));
            }
        }

        let job = self.job_mut(id);
        job.priority = spec.priority;
        job.first_step = Step::first(spec);
        job.unit_siting = Siting::new(&job.platform, &spec.smallest_unit.placement);
        job.wanted = None;
        self.requeue(id);
        if !spots.is_empty() {
            self.stake(id, Claim::new(Purpose::Revise, spots, now + ROOM_KEPT_FOR));
        }
        ended
    }

    /// While a job is held back, it can be granted only a master.
    pub fn hold_back(&mut self, id: JobId, held_back: bool) {
        if std::mem::replace(&mut self.job_mut(id).held_back, held_back) != held_back {
            self.requeue(id);
        }
    }

    /// Whether the job's master, were its grant to end, would get another at once.
    pub fn has_room_for_master(&mut self, id: JobId) -> bool {
        let job = &self.jobs[&id];
        self.nodes.find(&job.master_siting.selector, job.leaf, job.size(true), None).is_some()
    }

    /// Serves a revised job ahead of others, once for each container that it gave up. Returns
    /// whether its room need be kept no longer.
    pub(super) fn place_revised(&mut self, id: JobId, claim: &Claim, now: Instant) -> bool {
        let job = &self.jobs[&id];
        if job.step().is_none() {
            return job.wanted.is_some() && !job.held_back;
        }
        (0..claim.spots.len()).take_while(|_| self.place_step(id, now)).count() > 0
    }
}
