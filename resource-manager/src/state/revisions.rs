//! Changes to a live job. One waits for the master to hand over, is switched to, and is then on
//! trial until it is kept or rolled back. Each of these steps is one entry.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_protocol::job::{
    ChangeKind, ChangePhase, FIRST_REVISION, JobChange, JobSpec, Layout, Revisions,
};
use squall_protocol::limits::MAX_LABEL_BYTES;
use squall_protocol::{JobId, Name, Refusal, TenantName, UnixMillis};

use super::{Change, Job, Outcome, State, Step, after};
use crate::format::encoded_len;
use crate::scheduler::suits;
use crate::words::clip;

pub const CHANGES_REMEMBERED: usize = 8;
const AUTOSCALE_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Underway {
    pub revision: u32,
    pub stage: Stage,
    /// Of this stage.
    pub deadline: UnixMillis,
    patience: Duration,
    /// Whether the new revision starts with an empty record.
    fresh: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Waiting {
        successor: JobSpec,
    },
    Trial {
        fallback: JobSpec,
    },
    /// Nothing is left to fall back on, so a rollback cannot loop.
    RollingBack,
}

/// What the leader has decided of a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Switch,
    Decline(String),
    Keep,
    RollBack(String),
    Restored,
}

impl Job {
    /// The revision that waits for the master to hand over.
    pub fn successor(&self) -> Option<(u32, &JobSpec)> {
        match &self.underway {
            Some(Underway { revision, stage: Stage::Waiting { successor }, .. }) => {
                Some((*revision, successor))
            }
            _ => None,
        }
    }

    /// What ran before the revision on trial, and may still be running.
    pub fn fallback(&self) -> Option<&JobSpec> {
        match &self.underway {
            Some(Underway { stage: Stage::Trial { fallback }, .. }) => Some(fallback),
            _ => None,
        }
    }

    /// Whether a revision that a change has switched to is yet to settle.
    pub fn is_switching(&self) -> bool {
        self.underway.is_some() && self.successor().is_none()
    }

    /// Whether no change is under way but one that its master asked for, which would give way.
    pub fn is_open_to_change(&self) -> bool {
        self.underway.is_none() || self.last_changed_itself()
    }

    fn last_changed_itself(&self) -> bool {
        self.changes.last().is_some_and(|change| change.kind == ChangeKind::Autoscale)
    }

    /// All that it runs or could return to. Each holds a reference to its artifacts.
    pub fn specs(&self) -> impl Iterator<Item = &JobSpec> {
        let successor = self.successor().map(|(_, spec)| spec);
        [Some(&self.spec), successor, self.fallback(), self.previous.as_ref()].into_iter().flatten()
    }

    pub fn revisions(&self) -> Revisions {
        let (layout, changes) = (self.spec.layout.clone(), self.changes.clone());
        Revisions { current: self.revision, layout, changes }
    }

    /// An update keeps the layout, but a number of workers that it changes wins over a rebalance.
    pub fn updated(&self, spec: JobSpec) -> JobSpec {
        let mut layout = self.spec.layout.clone();
        layout.workers.take_if(|_| spec.smallest_unit.count != self.spec.smallest_unit.count);
        JobSpec { layout, ..spec }
    }

    pub fn rebalanced(&self, wanted: Layout, reset: bool) -> JobSpec {
        let mut layout = if reset { Layout::default() } else { self.spec.layout.clone() };
        layout.workers = wanted.workers.or(layout.workers);
        layout.parallelism.extend(wanted.parallelism);
        JobSpec { layout, ..self.spec.clone() }
    }

    /// A declined change has used its number up too.
    fn next_revision(&self) -> u32 {
        self.changes.last().map_or(0, |change| change.revision).max(self.revision) + 1
    }

    fn note_phase(&mut self, phase: ChangePhase) {
        self.changes.last_mut().expect("a change is under way").phase = phase;
    }

    fn note_failure(&mut self, phase: ChangePhase, reason: String) {
        let change = self.changes.last_mut().expect("a change is under way");
        (change.phase, change.reason) = (phase, reason);
    }
}

fn check_layout(spec: JobSpec) -> Result<JobSpec, Refusal> {
    if encoded_len(&spec.layout) > MAX_LABEL_BYTES {
        let text = "the job has too many overrides: drop the earlier ones with --reset";
        return Err(Refusal::Limit(text.to_owned()));
    }
    Ok(spec)
}

impl State {
    pub fn live_job_named(&self, tenant: &TenantName, name: &Name) -> Option<(JobId, &Job)> {
        let id = self.job_named(tenant, name).ok()?;
        Some((id, self.jobs.get(&id)?))
    }

    /// The job, unless it has ended or is ending.
    pub fn job_to_change(&self, id: JobId) -> Result<&Job, Refusal> {
        self.jobs.get(&id).filter(|job| job.kill.is_none()).ok_or_else(|| {
            Refusal::Conflict("the job has ended or is ending: submit it again".to_owned())
        })
    }

    /// Answers with the revision, as do `rebalance` and `roll_back`.
    pub(super) fn update(
        &mut self,
        step: &mut Step,
        (tenant, name): (TenantName, Name),
        (spec, platform): (JobSpec, String),
        fresh: bool,
        patience: Duration,
    ) -> Outcome {
        let live = self.live_job_named(&tenant, &name).filter(|(_, job)| job.kill.is_none());
        let Some((id, job)) = live else {
            return self
                .submit(step, tenant, name, spec, platform, fresh)
                .map(|_| FIRST_REVISION.into());
        };
        if job.platform != platform {
            return Err(Refusal::Conflict(format!(
                "job {name} runs on {}, and the update is built for {platform}: build it for the \
                 same, or kill the job and submit it again",
                job.platform
            )));
        }
        let revision =
            self.begin_change(step, id, ChangeKind::Update, job.updated(spec), patience)?;
        self.job_mut(id).underway.as_mut().expect("just begun").fresh = fresh;
        Ok(revision)
    }

    pub(super) fn rebalance(
        &mut self,
        step: &mut Step,
        id: JobId,
        (layout, reset): (Layout, bool),
        patience: Duration,
    ) -> Outcome {
        let spec = check_layout(self.job_to_change(id)?.rebalanced(layout, reset))?;
        self.begin_change(step, id, ChangeKind::Rebalance, spec, patience)
    }

    pub(super) fn rescale(
        &mut self,
        step: &mut Step,
        id: JobId,
        attempt: u32,
        layout: Layout,
    ) -> Outcome {
        let job = self.job_to_change(id)?;
        if job.attempt != attempt || job.underway.is_some() {
            return Err(Refusal::Conflict("the job is being changed already".to_owned()));
        }
        let mut numbers = layout.to_string();
        clip(&mut numbers, 200);
        let spec = check_layout(job.rebalanced(layout, false))?;
        let revision =
            self.begin_change(step, id, ChangeKind::Autoscale, spec, AUTOSCALE_PATIENCE)?;
        let job = &self.jobs[&id];
        let action =
            format!("began to autoscale job {} to revision {revision}: {numbers}", job.name);
        self.audit.record_by_master(step, job, action);
        Ok(revision)
    }

    pub(super) fn roll_back(&mut self, step: &mut Step, id: JobId, patience: Duration) -> Outcome {
        let job = self.job_to_change(id)?;
        let fallback = job.fallback().filter(|_| !job.is_open_to_change());
        let Some(spec) = fallback.or(job.previous.as_ref()).cloned() else {
            self.check_at_rest(job)?;
            return Err(Refusal::Conflict(format!(
                "job {} has no earlier revision to return to",
                job.name
            )));
        };
        if fallback.is_none() {
            return self.begin_change(step, id, ChangeKind::Rollback, spec, patience);
        }
        // A revision on trial is not asked to hand over: it may be the very thing that is wrong.
        let by = step.by.as_ref().map_or("hand".to_owned(), |by| by.name.clone());
        self.advance(step, id, job.revision, Verdict::RollBack(format!("stopped by {by}")))?;
        let job = &self.jobs[&id];
        self.audit.record(step, Some(&job.tenant), format!("rolled back job {}", job.name));
        Ok(job.revision.into())
    }

    fn check_at_rest(&self, job: &Job) -> Result<(), Refusal> {
        let advice = match job.underway.as_ref().map(|underway| &underway.stage) {
            None | Some(Stage::RollingBack) => return Ok(()),
            _ if job.is_open_to_change() => return Ok(()),
            Some(Stage::Waiting { .. }) => "wait until that is over",
            Some(Stage::Trial { .. }) => {
                "wait until that is over, or end it with `squall rollback`"
            }
        };
        let change = job.changes.last().expect("a change is under way");
        Err(Refusal::Conflict(format!("job {} is being changed ({change}): {advice}", job.name)))
    }

    fn begin_change(
        &mut self,
        step: &mut Step,
        id: JobId,
        kind: ChangeKind,
        successor: JobSpec,
        patience: Duration,
    ) -> Outcome {
        let job = &self.jobs[&id];
        self.check_at_rest(job)?;
        self.check_supplies(&job.tenant, &job.name, &successor)?;
        let (tenant, revision) = (job.tenant.clone(), job.next_revision());
        let action = format!("began the {kind} of job {} to revision {revision}", job.name);
        self.audit.record(step, Some(&tenant), action);
        self.reference_artifacts(step.at, &tenant, &successor.artifacts, 1);
        if self.jobs[&id].last_changed_itself() {
            self.settle_change(step, id, &format!("it gave way to the {kind}"));
        }
        let job = self.job_mut(id);
        if job.underway.is_some() {
            job.note_phase(ChangePhase::RolledBack);
        }
        if job.changes.len() == CHANGES_REMEMBERED {
            job.changes.remove(0);
        }
        let (phase, reason) = (ChangePhase::Waiting, String::new());
        job.changes.push(JobChange { revision, kind, phase, reason });
        let (stage, deadline) = (Stage::Waiting { successor }, after(step.at, patience));
        job.underway = Some(Underway { revision, stage, deadline, patience, fresh: false });
        step.changes.push(Change::Successor(id));
        Ok(revision.into())
    }

    /// Refused if the change has moved on since the leader decided.
    pub(super) fn advance(
        &mut self,
        step: &mut Step,
        id: JobId,
        revision: u32,
        verdict: Verdict,
    ) -> Result<(), Refusal> {
        let moved_on = || Refusal::Conflict("the change has moved on".to_owned());
        let job = self.jobs.get_mut(&id).ok_or_else(moved_on)?;
        let underway = job.underway.take_if(|it| it.revision == revision).ok_or_else(moved_on)?;
        let Underway { stage, deadline, patience, fresh, .. } = underway;
        let mut unsaved = None;
        let next = |stage| {
            Some(Underway { revision, stage, deadline: after(step.at, patience), patience, fresh })
        };
        let (dropped, change) = match (stage, verdict) {
            (Stage::Waiting { successor }, Verdict::Switch) => {
                let fallback = mem::replace(&mut job.spec, successor);
                (job.revision, job.underway) = (revision, next(Stage::Trial { fallback }));
                job.note_phase(ChangePhase::Trial);
                job.set_aside = fresh.then(|| mem::take(&mut job.saved));
                let fallback = job.fallback().expect("just set").clone();
                self.switch(step, id, &fallback);
                return Ok(());
            }
            (Stage::Trial { fallback }, Verdict::RollBack(reason)) => {
                let failed = mem::replace(&mut job.spec, fallback);
                job.revision = job.next_revision();
                unsaved = job.set_aside.take().map(|saved| mem::replace(&mut job.saved, saved));
                // A job that was not running before has nothing to be restored to.
                job.underway = next(Stage::RollingBack).filter(|_| job.ready);
                let phase =
                    if job.ready { ChangePhase::RollingBack } else { ChangePhase::RolledBack };
                job.note_failure(phase, reason);
                self.switch(step, id, &failed);
                (Some(failed), Change::Job(id))
            }
            (Stage::Waiting { successor }, Verdict::Decline(reason)) => {
                job.note_failure(ChangePhase::Declined, reason);
                (Some(successor), Change::Successor(id))
            }
            (Stage::Trial { fallback }, Verdict::Keep) => {
                job.note_phase(ChangePhase::Done);
                unsaved = job.set_aside.take();
                // `rollback` undoes what a person did, however often the job has scaled since.
                match job.last_changed_itself() {
                    true => (Some(fallback), Change::Job(id)),
                    false => (job.previous.replace(fallback), Change::Job(id)),
                }
            }
            (Stage::RollingBack, Verdict::Restored) => {
                job.note_phase(ChangePhase::RolledBack);
                (None, Change::Job(id))
            }
            (stage, _) => {
                job.underway = Some(Underway { revision, stage, deadline, patience, fresh });
                return Err(moved_on());
            }
        };
        let tenant = self.jobs[&id].tenant.clone();
        self.release_blobs(step, &tenant, unsaved.unwrap_or_default().blobs);
        if let Some(dropped) = dropped {
            self.reference_artifacts(step.at, &tenant, &dropped.artifacts, -1);
        }
        step.changes.push(change);
        Ok(())
    }

    /// Starts the master of the job's new spec, and keeps every grant that suits that spec.
    fn switch(&mut self, step: &mut Step, id: JobId, before: &JobSpec) {
        step.changes.push(Change::Revised(id));
        let job = &self.jobs[&id];
        let reason: Arc<str> = format!("replaced by revision {}", job.revision).into();
        let unsuitable = job.grants.values().copied().filter(|id| {
            let grant = &self.grants[id];
            !suits(&job.spec, grant.slot.is_none(), grant.resources, &self.nodes[&grant.node].spec)
        });
        for grant in unsuitable.collect::<Vec<_>>() {
            if before.singleton {
                self.linger(step, grant);
            }
            self.end_grant(step, grant, reason.clone(), None);
        }
        let job = self.job_mut(id);
        if job.master_grant().is_some() {
            job.attempt += 1;
            job.planned_attempts += 1;
            job.master_restarted_for.clear();
            step.changes.push(Change::MasterRestarted(id));
        }
    }

    /// A job that is ending changes no further.
    pub(super) fn settle_change(&mut self, step: &mut Step, id: JobId, why: &str) {
        let Some(underway) = &self.jobs[&id].underway else { return };
        let verdict = match underway.stage {
            Stage::Waiting { .. } => Verdict::Decline(why.to_owned()),
            Stage::Trial { .. } => Verdict::Keep,
            Stage::RollingBack => Verdict::Restored,
        };
        self.advance(step, id, underway.revision, verdict).expect("the verdict fits the stage");
    }
}
