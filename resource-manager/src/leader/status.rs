//! Jobs as people see them.

use squall_protocol::container::ContainerState;
use squall_protocol::job::{
    ChangePhase, JobChange, JobDigest, JobReport, JobSpec, JobStatus, JobSummary,
};
use squall_protocol::limits::MAX_FRAME_BYTES;
use squall_protocol::{JobId, Name, Refusal, TenantName};

use super::Leader;
use super::jobs::Master;
use crate::state::State;
use crate::words::clip;

/// The reasons in one reply share this much, so that it fits a frame however many there are.
const WORDS_BYTES: usize = MAX_FRAME_BYTES / 4;

impl Leader {
    /// Refuses a job that its tenant's maximum would never let start.
    pub fn check_fit(
        &self,
        tenant: &TenantName,
        name: &Name,
        spec: &JobSpec,
    ) -> Result<(), Refusal> {
        self.scheduler.why_never_fits(tenant, spec).map_or(Ok(()), |why| {
            Err(Refusal::Limit(format!("job {name} could never start: {why}")))
        })
    }

    /// The latest job of each name in that tenant and beneath it, or in all.
    pub fn list_jobs(&self, state: &State, within: Option<&TenantName>) -> Vec<JobSummary> {
        let ids = state.tenants_within(within).flat_map(|(_, tenant)| tenant.jobs.values());
        let mut jobs: Vec<_> = ids
            .map(|id| match state.jobs.get(id) {
                Some(_) => self.summary(state, *id),
                None => state.ended_jobs[id].summary.clone(),
            })
            .collect();
        let each = WORDS_BYTES / jobs.len().max(1);
        jobs.iter_mut().for_each(|job| clip(&mut job.reason, each));
        jobs
    }

    pub fn status(&self, state: &State, id: JobId) -> Result<JobStatus, Refusal> {
        let history = state.history(id).ok_or_else(|| {
            Refusal::NotFound("the job has ended, and has since been forgotten".to_owned())
        })?;
        let mut status = match state.jobs.get(&id) {
            Some(job) => {
                let live = job.grants.values().map(|grant| {
                    let observed = self.observed.get(grant).map(|(_, observed)| observed);
                    state.container_status(&state.grants[grant], observed)
                });
                let report = self.jobs[&id].report.clone();
                JobStatus {
                    summary: self.summary(state, id),
                    containers: live.collect(),
                    report,
                    revisions: job.revisions(),
                    resumes_from: job.resumes_from,
                }
            }
            None => {
                let job = &state.ended_jobs[&id];
                let (summary, report) = (job.summary.clone(), job.report.clone());
                JobStatus {
                    summary,
                    containers: Vec::new(),
                    report,
                    revisions: job.revisions.clone(),
                    resumes_from: job.resumes_from,
                }
            }
        };
        let ended = history.containers.iter().rev().map(|(_, container)| container.clone());
        status.containers.extend(ended);
        let each = WORDS_BYTES / status.containers.len().max(1);
        for container in &mut status.containers {
            clip(&mut container.reason, each);
            if let Some(ContainerState::Exited(exit)) = &mut container.state {
                clip(&mut exit.reason, each);
            }
        }
        Ok(status)
    }

    pub fn digest(&self, state: &State, summary: JobSummary) -> JobDigest {
        let live = state.jobs.contains_key(&summary.id).then(|| self.status(state, summary.id));
        let (containers, JobReport { components, mut figures, .. }) =
            live.and_then(Result::ok).map(|it| (it.containers, it.report)).unwrap_or_default();
        figures.components.values_mut().for_each(|component| component.tasks.clear());
        let restarts = containers.iter().map(|it| u64::from(it.restarts)).sum();
        JobDigest { summary, restarts, components, figures }
    }

    fn summary(&self, state: &State, id: JobId) -> JobSummary {
        let (job, watch) = (&state.jobs[&id], &self.jobs[&id]);
        let mut reasons = Vec::new();
        reasons.extend(job.kill.as_ref().map(|kill| format!("{}, and draining", kill.reason)));
        // A rollback is news until the next change, since the job is not what was last asked for.
        let is_news =
            |it: &&JobChange| !matches!(it.phase, ChangePhase::Done | ChangePhase::Declined);
        reasons.extend(job.changes.last().filter(is_news).map(JobChange::to_string));
        if state.awaits_old_copy(job) {
            reasons.push("waiting until an earlier copy of this singleton is gone".to_owned());
        }
        reasons.extend(self.scheduler.why_waiting(id));
        let restarted_for = &job.master_restarted_for;
        if let Master::BackingOff { cause, .. } = &watch.master {
            reasons.push(format!("its master will be started again, after it ended: {cause}"));
        } else if (job.master_grant().is_none() || !job.ready) && !restarted_for.is_empty() {
            reasons.push(format!("its last master ended: {restarted_for}"));
        }
        if !watch.report.note.is_empty() && job.master_grant().is_some() {
            reasons.push(watch.report.note.clone());
        }
        if reasons.is_empty() && !job.ready {
            reasons.push("starting".to_owned());
        }
        job.summary(id, reasons.join("; "))
    }
}
