//! What the leader decides, and all that it knows beyond the replicated state: sessions, asks,
//! liveness and reports. Events and the time go in; commands to propose and topics to wake come
//! out. A new leader starts afresh from the state, with every timer at zero.

mod changes;
mod drains;
mod jobs;
mod leases;
mod nodes;
mod status;
mod takeover;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::{Duration, Instant};

use squall_protocol::{CredentialId, Epoch, GrantId, JobId, NodeId, UnixMillis};

pub use self::jobs::MasterSession;
use crate::scheduler::{Placed, Scheduler, Seat};
use crate::state::{Change, Command, Ending, Observed, State};

/// One round of scheduling holds up everything else, so it is kept short.
const GRANTS_PER_ROUND: usize = 4096;
/// Each may carry a few KiB of words, and an entry must fit a frame.
const ENDINGS_PER_ENTRY: usize = 256;
/// A node that is silent for this long is lost, unless the manager is told otherwise.
pub const DEFAULT_LOST_AFTER: Duration = Duration::from_secs(5);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub unix: UnixMillis,
}

/// Something that a task waits for. Waking says only that it should look again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    /// [`Leader::decide`] is due.
    Decisions,
    Node(NodeId),
    Master(JobId),
    Status(JobId),
    /// Why jobs wait, which anything in the cluster can change.
    Queue,
    Credential(CredentialId),
    Blobs,
    /// This manager has begun to lead.
    Leadership,
}

/// Tells a session from the one that replaced it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionId(pub u64);

pub struct Leader {
    began: Instant,
    unheard: takeover::Unheard,
    lost_after: Duration,
    scheduler: Scheduler,
    /// Those that are not lost.
    nodes: BTreeMap<NodeId, nodes::NodeWatch>,
    jobs: BTreeMap<JobId, jobs::JobWatch>,
    observed: BTreeMap<GrantId, (Epoch, Observed)>,
    job_timers: BTreeSet<(Instant, JobId)>,
    /// When each node's lease was last renewed, while that may still hold.
    leased: BTreeMap<NodeId, Instant>,
    /// Those that were all that was left of their jobs on a draining node, at the last roll call.
    masters_to_move: BTreeSet<GrantId>,
    next_roll_call: Instant,
    next_sweep: Instant,
    next_round: Option<Instant>,
    outbox: Vec<Command>,
    wakes: BTreeSet<Topic>,
}

impl Leader {
    pub fn new(state: &State, now: Now) -> Self {
        let mut leader = Self {
            began: now.instant,
            unheard: takeover::Unheard::all_of(state),
            lost_after: DEFAULT_LOST_AFTER,
            scheduler: Scheduler::new(GrantId(state.last.grant + 1)),
            nodes: BTreeMap::new(),
            jobs: BTreeMap::new(),
            observed: BTreeMap::new(),
            job_timers: BTreeSet::new(),
            leased: BTreeMap::new(),
            masters_to_move: BTreeSet::new(),
            next_roll_call: now.instant,
            next_sweep: now.instant + SWEEP_INTERVAL,
            next_round: Some(now.instant),
            outbox: Vec::new(),
            wakes: BTreeSet::new(),
        };
        for (name, tenant) in &state.tenants {
            leader.scheduler.set_tenant(name, &tenant.quota);
        }
        state.nodes.keys().for_each(|node| leader.node_changed(state, *node, now));
        state.jobs.keys().for_each(|job| leader.job_submitted(state, *job, now));
        for (&id, grant) in &state.grants {
            leader.scheduler.grant_added(&Placed {
                job: grant.job,
                master: grant.slot.is_none(),
                each: grant.resources,
                seats: vec![Seat { grant: id, slot: grant.slot.unwrap_or(0), node: grant.node }],
            });
        }
        // Their uploads went to the last leader.
        let unfinished = state.blobs.iter().filter(|(_, blob)| !blob.stored);
        unfinished.for_each(|(id, _)| leader.propose(Command::AbandonBlob(*id)));
        leader
    }

    pub fn with_lost_after(self, lost_after: Duration) -> Self {
        Self { lost_after, ..self }
    }

    /// Call for each change, in order, with the state as it is after that change's entry.
    pub fn handle_change(&mut self, state: &State, change: Change, now: Now) {
        self.note_change(state, &change, now);
        match change {
            Change::Tenant(name) => {
                match state.tenants.get(&name) {
                    Some(tenant) => self.scheduler.set_tenant(&name, &tenant.quota),
                    None => self.scheduler.remove_tenant(&name),
                }
                // Their volumes may have changed.
                let jobs = state.tenants.get(&name).into_iter().flat_map(|t| t.jobs.values());
                jobs.for_each(|job| self.announce_grants(state, *job));
            }
            Change::Node(node) => self.node_changed(state, node, now),
            Change::Submitted(job) => self.job_submitted(state, job, now),
            Change::Job(job) => return self.job_changed(state, job, now),
            Change::Successor(job) => {
                self.announce_grants(state, job);
                return self.job_changed(state, job, now);
            }
            Change::Revised(job) => self.job_revised(state, job, now),
            Change::Lingering(old) => self.lingering_changed(state, &old),
            Change::MasterRestarted(job) => return self.master_launched(state, job, now),
            Change::JobEnded(job) => self.job_ended(job),
            Change::History(job) => return self.wake(Topic::Status(job)),
            Change::Granted(id) => {
                let grant = state.grants[&id];
                self.announce_grant(grant.node, id, nodes::News::Granted);
                if grant.slot.is_none() {
                    self.master_launched(state, grant.job, now);
                    self.announce_grants(state, grant.job);
                }
                return self.wake_job(grant.job);
            }
            Change::NotGranted(id) => self.scheduler.grant_ended(id),
            Change::GrantEnded { id, grant, reason } => {
                self.scheduler.grant_ended(id);
                self.observed.remove(&id);
                self.watch(grant.job).change.exits.remove(&id);
                self.wake(Topic::Node(grant.node));
                self.announce_grant(grant.node, id, nodes::News::Ended(reason));
                if grant.slot.is_none() {
                    self.master_gone(state, grant.job, now);
                }
                self.wake_job(grant.job);
            }
            Change::Blob(_) | Change::Revoked(_) => return,
        }
        self.reschedule(now);
    }

    /// The commands to commit, in order, before this is called again. The scheduler already counts
    /// on them: if any may have been lost, start again with a new `Leader`.
    pub fn decide(&mut self, state: &State, now: Now) -> Vec<Command> {
        self.call_roll(state, now);
        self.run_job_timers(state, now);
        if now.instant >= self.next_sweep {
            self.next_sweep = now.instant + SWEEP_INTERVAL;
            self.propose(Command::Sweep);
        }
        if self.next_round.is_some_and(|due| due <= now.instant) {
            let decisions = self.scheduler.schedule(now.instant, GRANTS_PER_ROUND);
            self.next_round = decisions.wake_at;
            self.end_grants(decisions.revoked);
            if !decisions.placed.is_empty() {
                self.propose(Command::Place(decisions.placed));
            }
            decisions.warned.into_iter().for_each(|job| self.wake_job(job));
            self.wake(Topic::Queue);
        }
        self.wakes.remove(&Topic::Decisions);
        mem::take(&mut self.outbox)
    }

    /// When [`Self::decide`] is due, if nothing happens first.
    pub fn next_deadline(&self) -> Instant {
        let is_idle = self.nodes.is_empty() && self.jobs.is_empty();
        let roll_call = (!is_idle).then_some(self.next_roll_call);
        let job = self.job_timers.first().map(|(due, _)| *due);
        [roll_call, job, self.next_round].into_iter().flatten().fold(self.next_sweep, Instant::min)
    }

    pub fn take_wakes(&mut self) -> BTreeSet<Topic> {
        mem::take(&mut self.wakes)
    }

    pub fn propose(&mut self, command: Command) {
        self.outbox.push(command);
        self.wake(Topic::Decisions);
    }

    fn end_grants(&mut self, grants: Vec<(GrantId, String)>) {
        for (grant, reason) in grants {
            let observed = self.observed.get(&grant).map(|(_, observed)| observed.clone());
            let ending = Ending { grant, reason, observed };
            match self.outbox.last_mut() {
                Some(Command::EndGrants(batch)) if batch.len() < ENDINGS_PER_ENTRY => {
                    batch.push(ending);
                }
                _ => self.propose(Command::EndGrants(vec![ending])),
            }
        }
    }

    fn reschedule(&mut self, now: Now) {
        self.next_round = Some(now.instant);
        self.wake(Topic::Decisions);
    }

    fn wake(&mut self, topic: Topic) {
        self.wakes.insert(topic);
    }

    fn wake_job(&mut self, job: JobId) {
        self.wakes.extend([Topic::Master(job), Topic::Status(job)]);
    }
}
