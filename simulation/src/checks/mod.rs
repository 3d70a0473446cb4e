//! The invariants, checked as things happen by a judge who sees everything.

mod messages;
mod processes;
mod recovery;
mod state;

use std::collections::{BTreeMap, BTreeSet};

use squall_protocol::container::Process;
use squall_protocol::job::{JobSpec, JobState};
use squall_protocol::{JobId, RequestId};
use squall_resource_manager::state::{Change, Command, Proposal, State, Verdict};

pub use self::recovery::why_unsettled;
pub use self::state::check_reasons;
use crate::blueprint::{Blueprint, Work};

/// How often each thing of note happened.
pub type Tally = BTreeMap<&'static str, u64>;

#[derive(Default)]
pub struct Judge {
    /// After every committed entry.
    pub state: State,
    /// Those committed since the trace last took them.
    pub entries: Vec<Command>,
    pub tally: Tally,
    pub blueprints: Vec<Blueprint>,
    /// The requests that have applied, and their answers.
    applied: BTreeMap<RequestId, u64>,
    processes: processes::Processes,
    messages: messages::Messages,
    /// The jobs that have had a process crash, and so may fail.
    crashed: BTreeSet<JobId>,
}

impl Judge {
    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn blueprint(&self, process: &Process) -> &Blueprint {
        &self.blueprints[Blueprint::number_of(process)]
    }

    pub fn note_crash(&mut self, job: JobId) {
        self.crashed.insert(job);
    }

    pub fn commit(&mut self, proposal: &Proposal) {
        self.count("entries committed");
        self.entries.push(proposal.command.clone());
        let is_stale = match proposal.command {
            Command::WriteRecord { job, attempt, .. }
            | Command::RestartMaster { job, attempt, .. } => {
                self.state.jobs.get(&job).is_none_or(|job| job.attempt != attempt)
            }
            _ => false,
        };
        let ending = match proposal.command {
            Command::EndJob { job, .. } => {
                self.state.jobs.get(&job).map(|it| (job, it.spec.clone()))
            }
            _ => None,
        };
        let (outcome, changes) = self.state.apply(proposal.clone());
        if let Some(&first) = proposal.request.and_then(|id| self.applied.get(&id)) {
            assert_eq!((outcome, changes), (Ok(first), Vec::new()), "a write applied twice");
            return self.count("writes retried after they had applied");
        }
        assert!(!is_stale || outcome.is_err(), "stale epoch: {:?} applied", proposal.command);
        match (&proposal.command, &outcome) {
            (Command::Advance { verdict: Verdict::Keep, .. }, Ok(_)) => self.count("changes kept"),
            (Command::Advance { verdict: Verdict::RollBack(_), .. }, Ok(_)) => {
                self.count("changes rolled back")
            }
            (Command::DrainNode { within: Some(_), .. }, Ok(_)) => self.count("nodes drained"),
            _ => {}
        }
        self.applied.extend(proposal.request.zip(outcome.ok()));
        if let Some((job, spec)) = ending.filter(|(job, _)| !self.state.jobs.contains_key(job)) {
            self.check_ending(job, &spec);
        }
        for change in &changes {
            self.check_change(change);
        }
        if !changes.is_empty() {
            state::check_sums(&self.state);
            state::check_blobs(&self.state);
        }
    }

    fn check_change(&mut self, change: &Change) {
        match change {
            Change::Granted(id) => state::check_maxima(&self.state, self.state.grants[id].job),
            Change::GrantEnded { id, reason, .. } => {
                assert!(!reason.is_empty(), "no reason in words for the end of grant {id}");
                if reason.starts_with("preempted") {
                    self.count("grants preempted");
                }
            }
            Change::MasterRestarted(_) => self.count("masters restarted"),
            Change::Node(id) if self.state.nodes.get(id).is_some_and(|node| !node.is_ready()) => {
                self.count("nodes lost");
            }
            _ => {}
        }
    }

    fn check_ending(&mut self, id: JobId, spec: &JobSpec) {
        let summary = &self.state.ended_jobs[&id].summary;
        let (state, reason) = (summary.state, summary.reason.clone());
        if state == JobState::Succeeded {
            let blueprint = self.blueprint(&spec.master);
            let count = match blueprint.work {
                Work::Batch { .. } => Some(blueprint.count_under(&spec.layout).into()),
                _ => blueprint.messages(),
            };
            let count = count.unwrap_or_else(|| panic!("job {id} succeeded, and has no end"));
            self.check_output(&summary.name, blueprint, count);
            return self.count("jobs succeeded");
        }
        assert!(!reason.is_empty(), "no reason in words for the end of job {id}");
        if state == JobState::Failed {
            assert!(self.crashed.contains(&id), "job {id} failed, and nothing crashed: {reason}");
        }
        self.count(if state == JobState::Failed { "jobs failed" } else { "jobs killed" });
    }

    pub fn write_acknowledged(&mut self, id: RequestId, answer: u64) {
        assert_eq!(self.applied.get(&id), Some(&answer), "an acknowledged write is not in the log");
        self.count("writes acknowledged");
    }

    pub fn check_replica(&self, state: &State) {
        assert!(*state == self.state, "replicas disagree:\n{state:?}\n{:?}", self.state);
    }

    /// It may have come by a snapshot, and must have every acknowledged write.
    pub fn check_new_leader(&mut self, state: &State) {
        self.check_replica(state);
        self.count("leaders elected");
    }
}
