//! Takes a change to a job from each stage to the next.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use squall_protocol::container::{Exit, ExitKind};
use squall_protocol::job::JobSpec;
use squall_protocol::master::Successor;
use squall_protocol::{GrantId, JobId, Refusal};

use super::jobs::{Master, is_own_fault, time_until};
use super::takeover::REPORTING_TIME;
use super::{Leader, Now};
use crate::state::{Command, Job, Stage, State, Underway, Verdict};

/// A revision passes its trial once it has been ready for this long, with no crash.
pub const PROVEN_AFTER: Duration = Duration::from_secs(2);
/// It fails once one of its containers has crashed this often.
pub const MAX_TRIAL_CRASHES: u32 = 3;

/// What the leader has heard of the job's present revision, and of its successor.
#[derive(Default)]
pub struct ChangeWatch {
    /// A verdict has been proposed, and not yet applied.
    pub decided: bool,
    pub hand_over: Option<(u32, Result<(), String>)>,
    /// Since when the present master has said that it is ready, with no crash.
    pub steady_since: Option<Instant>,
    /// What its master said on finishing. A verdict that is on its way may yet replace the revision.
    pub succeeded: Option<String>,
    pub exits: BTreeMap<GrantId, u32>,
    last_crash: Option<String>,
    keeps_crashing: bool,
}

impl Leader {
    /// Refuses a change that could only stop a running job.
    pub fn check_change(&self, id: JobId, job: &Job, spec: &JobSpec) -> Result<(), Refusal> {
        let nodes = || self.scheduler.why_nodes_cannot_run(id, spec).filter(|_| job.ready);
        let why = self.scheduler.why_never_fits(&job.tenant, spec).or_else(nodes);
        why.map_or(Ok(()), |why| {
            Err(Refusal::Limit(format!("job {} could not run after this change: {why}", job.name)))
        })
    }

    pub(super) fn job_revised(&mut self, state: &State, id: JobId, now: Now) {
        let job = &state.jobs[&id];
        self.watch(id).start_afresh();
        self.watch(id).ending = false;
        // The state has ended those that it knows. Others are placed, and yet to be applied.
        let ended = self.scheduler.revise_job(id, &job.spec, now.instant);
        let reason = format!("replaced by revision {}", job.revision);
        self.end_grants(ended.into_iter().map(|grant| (grant, reason.clone())).collect());
        self.announce_grants(state, id);
        self.job_changed(state, id, now);
    }

    /// A container of the job's present revision has ended.
    pub(super) fn count_exit(&mut self, state: &State, grant: GrantId, exit: &Exit, now: Now) {
        let id = state.grants[&grant].job;
        if state.jobs[&id].fallback().is_none() || !is_own_fault(exit) {
            return;
        }
        let change = &mut self.watch(id).change;
        let exits = change.exits.entry(grant).or_default();
        *exits += 1;
        // A task may succeed at its third try, but a service that keeps ending does not work.
        let is_clean = exit.kind == ExitKind::Code(0);
        change.keeps_crashing |= *exits >= MAX_TRIAL_CRASHES + u32::from(is_clean);
        if !is_clean || *exits > 1 {
            change.last_crash = Some(exit.reason.clone());
            change.steady_since = change.steady_since.map(|_| now.instant);
        }
        self.review(state, id, now);
    }

    /// Proposes the next step if it is due, and otherwise returns when to look again.
    pub(super) fn review_change(&mut self, state: &State, id: JobId, now: Now) -> Option<Instant> {
        let job = &state.jobs[&id];
        let underway = job.underway.as_ref().filter(|_| !self.jobs[&id].change.decided)?;
        match self.judge(state, id, underway, now) {
            Ok(verdict) => {
                self.watch(id).change.decided = true;
                self.propose(Command::Advance { job: id, revision: underway.revision, verdict });
                None
            }
            Err(later) => Some(later),
        }
    }

    fn judge(&self, state: &State, id: JobId, it: &Underway, now: Now) -> Result<Verdict, Instant> {
        let (job, watch) = (&state.jobs[&id], &self.jobs[&id]);
        let deadline =
            (now.instant + time_until(it.deadline, now)).max(self.began + REPORTING_TIME);
        let at = |due: Instant, verdict| if due <= now.instant { Ok(verdict) } else { Err(due) };
        let change = &watch.change;
        match it.stage {
            Stage::Waiting { .. } => {
                let answer = change.hand_over.as_ref().filter(|(of, _)| *of == it.revision);
                let can_answer = job.ready
                    && job.master_grant().is_some()
                    && matches!(watch.master, Master::Running)
                    && watch.failure.is_none();
                match (answer, self.why_not_fetched(state, id, it.revision)) {
                    (Some((_, Ok(()))), _) => Ok(Verdict::Switch),
                    (Some((_, Err(why))), _) => Ok(Verdict::Decline(why.clone())),
                    (None, Some(why)) => Ok(Verdict::Decline(why)),
                    (None, None) if can_answer => at(deadline, Verdict::Switch),
                    (None, None) => Ok(Verdict::Switch),
                }
            }
            Stage::Trial { .. } => {
                let crash = change.last_crash.as_deref().unwrap_or_default();
                if let Some(failure) = &watch.failure {
                    Ok(Verdict::RollBack(failure.clone()))
                } else if change.keeps_crashing {
                    Ok(Verdict::RollBack(format!("it kept crashing: {crash}")))
                } else if let Some(since) = change.steady_since {
                    at(deadline.min(since + PROVEN_AFTER), Verdict::Keep)
                } else if now.instant < deadline {
                    Err(deadline)
                } else {
                    let waits_for = self.scheduler.why_waiting(id).unwrap_or_default();
                    let causes =
                        ["it was not ready in time", &waits_for, &watch.report.note, crash];
                    let causes: Vec<_> = causes.into_iter().filter(|it| !it.is_empty()).collect();
                    Ok(Verdict::RollBack(causes.join("; ")))
                }
            }
            Stage::RollingBack if change.steady_since.is_some() => Ok(Verdict::Restored),
            Stage::RollingBack => at(deadline, Verdict::Restored),
        }
    }

    /// How each of the job's nodes has fared with that revision's artifacts, if it has said.
    fn fetches<'a>(
        &'a self,
        state: &'a State,
        id: JobId,
        revision: u32,
    ) -> impl Iterator<Item = (GrantId, Option<&'a Result<(), String>>)> {
        state.jobs[&id].grants.values().map(move |grant| {
            let fetch =
                self.nodes.get(&state.grants[grant].node).and_then(|it| it.fetched.get(&id));
            (*grant, fetch.filter(|(of, _)| *of == revision).map(|(_, outcome)| outcome))
        })
    }

    fn why_not_fetched(&self, state: &State, id: JobId, revision: u32) -> Option<String> {
        self.fetches(state, id, revision).find_map(|(grant, outcome)| {
            let node = &state.nodes[&state.grants[&grant].node].spec.name;
            Some(format!("node {node} cannot take its files: {}", outcome?.as_ref().err()?))
        })
    }

    pub(super) fn successor(&self, state: &State, id: JobId) -> Option<Successor> {
        let job = &state.jobs[&id];
        let (revision, spec) = job.successor()?;
        Some(Successor {
            revision,
            layout: spec.layout.clone(),
            unit: spec.unit(),
            outline: spec.outline.clone(),
            same_build: JobSpec { layout: job.spec.layout.clone(), ..spec.clone() } == job.spec,
            fetched: self.fetches(state, id, revision).all(|(_, it)| it == Some(&Ok(()))),
        })
    }
}
