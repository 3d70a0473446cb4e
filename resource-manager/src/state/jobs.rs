//! Jobs, from their submission until they are forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_protocol::access::Hidden;
use squall_protocol::job::{
    FIRST_REVISION, JobChange, JobReport, JobSpec, JobState, JobSummary, Revisions,
};
use squall_protocol::{GrantId, JobId, Name, Refusal, Resources, TenantName, UnixMillis};

use super::blobs::hashes;
use super::grants::History;
use super::{Change, Observed, Outcome, Saved, State, Step, Underway, after, next};

/// The ended jobs that each tenant can list.
const JOBS_REMEMBERED: usize = 1000;
/// Those of them that keep their report and containers.
const JOBS_REMEMBERED_IN_FULL: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub name: Name,
    pub tenant: TenantName,
    pub spec: JobSpec,
    pub revision: u32,
    /// What `rollback` returns to.
    pub previous: Option<JobSpec>,
    pub underway: Option<Underway>,
    /// The latest few, oldest first.
    pub changes: Vec<JobChange>,
    pub platform: String,
    submitted: UnixMillis,
    pub active: bool,
    /// Whether its master last said that its work has started.
    pub ready: bool,
    pub kill: Option<Kill>,
    /// Rises with each master that is launched. Zero before the first.
    pub attempt: u32,
    /// The attempts that began with a revision or were skipped by a recovery, which are not restarts.
    pub planned_attempts: u32,
    pub master_restarted_for: String,
    pub saved: Saved,
    pub resumes_from: Option<UnixMillis>,
    /// What it had saved before a fresh update, until that has passed its trial.
    pub set_aside: Option<Saved>,
    /// By slot; the master's is under `None`.
    pub grants: BTreeMap<Option<u32>, GrantId>,
    pub used: Resources,
    pub history: History,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kill {
    pub deadline: UnixMillis,
    pub reason: String,
    /// Whether its state goes with it.
    pub purge: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EndedJob {
    pub summary: JobSummary,
    pub report: JobReport,
    pub history: History,
    pub revisions: Revisions,
    pub resumes_from: Option<UnixMillis>,
    /// News of an exit can come late, and quote one of these.
    secrets: BTreeSet<Name>,
}

impl Job {
    pub fn master_grant(&self) -> Option<GrantId> {
        self.grants.get(&None).copied()
    }

    pub fn master_restarts(&self) -> u32 {
        self.attempt - 1 - self.planned_attempts
    }

    /// Those of any revision that it runs or has run lately.
    fn secrets(&self) -> BTreeSet<&Name> {
        self.specs().flat_map(|spec| &spec.secrets).collect()
    }

    pub fn summary(&self, id: JobId, reason: String) -> JobSummary {
        JobSummary {
            id,
            name: self.name.clone(),
            tenant: self.tenant.clone(),
            state: match (self.ready, self.active) {
                (_, false) => JobState::Inactive,
                (true, true) => JobState::Running,
                (false, true) => JobState::Pending,
            },
            reason,
            priority: self.spec.priority,
            submitted: self.submitted,
            used: self.used,
        }
    }
}

impl State {
    /// The live jobs that declare the function, newest first.
    pub fn jobs_serving(&self, tenant: &TenantName, function: &str) -> Result<Vec<JobId>, Refusal> {
        let serves =
            |id: &JobId| self.jobs.get(id).is_some_and(|job| job.spec.functions.contains(function));
        let mut jobs = Vec::from_iter(self.tenant(tenant)?.jobs.values().copied().filter(serves));
        jobs.sort_unstable_by(|one, other| other.cmp(one));
        Ok(jobs)
    }

    /// The latest job of that name, live or ended.
    pub fn job_named(&self, tenant: &TenantName, name: &Name) -> Result<JobId, Refusal> {
        self.tenant(tenant)?.jobs.get(name).copied().ok_or_else(|| {
            Refusal::NotFound(format!("tenant {tenant} has no job {name}: see `squall list`"))
        })
    }

    /// The job, if that attempt is the master that it should have.
    pub fn job_at_attempt(&self, id: JobId, attempt: u32) -> Result<&Job, Refusal> {
        match self.jobs.get(&id) {
            Some(job) if job.attempt == attempt && job.master_grant().is_some() => Ok(job),
            Some(_) => Err(Refusal::Stale(format!("master attempt {attempt} has been replaced"))),
            None => Err(Refusal::Stale("the job has ended".to_owned())),
        }
    }

    /// The values of the secrets that a job, live or ended, has declared.
    pub fn secret_values(&self, id: JobId) -> Vec<&Hidden> {
        let (tenant, names) = match (self.jobs.get(&id), self.ended_jobs.get(&id)) {
            (Some(job), _) => (&job.tenant, job.secrets()),
            (None, Some(job)) => (&job.summary.tenant, job.secrets.iter().collect()),
            (None, None) => return Vec::new(),
        };
        names.into_iter().filter_map(|name| self.tenants[tenant].secrets.get(name)).collect()
    }

    pub(super) fn job_mut(&mut self, id: JobId) -> &mut Job {
        self.jobs.get_mut(&id).expect("the caller found it")
    }

    fn check_submission(
        &self,
        owner: &TenantName,
        name: &Name,
        spec: &JobSpec,
    ) -> Result<(), Refusal> {
        let tenant = self.tenant(owner)?;
        if let Some(job) = tenant.jobs.get(name).and_then(|id| self.jobs.get(id)) {
            return Err(Refusal::Conflict(match job.kill {
                Some(_) => format!("job {name} has been killed and is still draining: try again"),
                None => format!(
                    "tenant {owner} already has a job {name}: replace it with --update, kill it, or \
                     choose another --name"
                ),
            }));
        }
        if tenant.live_jobs >= tenant.quota.max_jobs {
            return Err(Refusal::Limit(format!(
                "tenant {owner} has reached its limit of {} jobs: wait for one to end, kill one, \
                 or ask an admin to raise the limit",
                tenant.quota.max_jobs
            )));
        }
        self.check_room_to_keep(owner, name)?;
        self.check_supplies(owner, name, spec)
    }

    pub(super) fn check_supplies(
        &self,
        owner: &TenantName,
        name: &Name,
        spec: &JobSpec,
    ) -> Result<(), Refusal> {
        let tenant = self.tenant(owner)?;
        if let Some(secret) = spec.secrets.iter().find(|name| !tenant.secrets.contains_key(name)) {
            return Err(Refusal::Invalid(format!(
                "job {name} needs the secret {secret}, which tenant {owner} does not have: \
                 run `squall secret set {secret}`"
            )));
        }
        match hashes(&spec.artifacts).find(|hash| self.stored_blob(owner, *hash).is_none()) {
            Some(hash) => Err(Refusal::NotFound(format!("artifact {hash} has not been uploaded"))),
            None => Ok(()),
        }
    }

    pub(super) fn submit(
        &mut self,
        step: &mut Step,
        tenant: TenantName,
        name: Name,
        spec: JobSpec,
        platform: String,
        fresh: bool,
    ) -> Outcome {
        self.check_submission(&tenant, &name, &spec)?;
        let id = JobId(next(&mut self.last.job));
        self.reference_artifacts(step.at, &tenant, &spec.artifacts, 1);
        let mut saved = self.take_kept(&tenant, &name).unwrap_or_default();
        if fresh {
            self.release_blobs(step, &tenant, std::mem::take(&mut saved).blobs);
        }
        let owner = self.tenant_mut(&tenant);
        owner.jobs.insert(name.clone(), id);
        owner.live_jobs += 1;
        self.audit.record(step, Some(&tenant), format!("submitted job {name}"));
        let job = Job {
            name,
            tenant,
            spec,
            revision: FIRST_REVISION,
            previous: None,
            underway: None,
            changes: Vec::new(),
            platform,
            submitted: step.at,
            active: true,
            ready: false,
            kill: None,
            attempt: 0,
            planned_attempts: 0,
            master_restarted_for: String::new(),
            resumes_from: saved.is_resumed_from().then_some(saved.written),
            saved,
            set_aside: None,
            grants: BTreeMap::new(),
            used: Resources::ZERO,
            history: History::default(),
        };
        self.jobs.insert(id, job);
        step.changes.push(Change::Submitted(id));
        Ok(id.0)
    }

    pub(super) fn set_active(
        &mut self,
        step: &mut Step,
        id: JobId,
        active: bool,
    ) -> Result<(), Refusal> {
        self.job_to_change(id)?;
        let job = self.jobs.get_mut(&id).expect("just found");
        job.active = active;
        let verb = if active { "activated" } else { "deactivated" };
        self.audit.record(step, Some(&job.tenant), format!("{verb} job {}", job.name));
        step.changes.push(Change::Job(id));
        Ok(())
    }

    /// Killing again can only bring the deadline forward. Killing an ended job does nothing.
    pub(super) fn kill(&mut self, step: &mut Step, id: JobId, wait: Duration) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let by = step.by.as_ref().map(|by| format!(" by {}", by.name)).unwrap_or_default();
        let deadline = after(step.at, wait);
        let kill =
            job.kill.get_or_insert(Kill { deadline, reason: format!("killed{by}"), purge: false });
        kill.deadline = kill.deadline.min(deadline);
        self.audit.record(step, Some(&job.tenant), format!("killed job {}", job.name));
        self.settle_change(step, id, "the job was killed");
        step.changes.push(Change::Job(id));
    }

    pub(super) fn set_ready(&mut self, step: &mut Step, id: JobId, ready: bool) {
        if let Some(job) = self.jobs.get_mut(&id) {
            job.ready = ready;
            step.changes.push(Change::Job(id));
        }
    }

    pub(super) fn restart_master(
        &mut self,
        step: &mut Step,
        id: JobId,
        attempt: u32,
        cause: String,
    ) -> Result<(), Refusal> {
        self.job_at_attempt(id, attempt)?;
        let job = self.job_mut(id);
        job.attempt += 1;
        job.master_restarted_for = cause;
        step.changes.push(Change::MasterRestarted(id));
        Ok(())
    }

    pub(super) fn end_job(
        &mut self,
        step: &mut Step,
        id: JobId,
        state: JobState,
        reason: String,
        report: JobReport,
        containers: Vec<(GrantId, Observed)>,
    ) {
        let Some(job) = self.jobs.get(&id) else { return };
        let (state, reason) = match &job.kill {
            Some(kill) => (JobState::Killed, kill.reason.clone()),
            None => (state, reason),
        };
        let why: Arc<str> = match state {
            JobState::Killed => format!("the job was {reason}").into(),
            JobState::Succeeded => "the job succeeded".into(),
            _ => "the job failed".into(),
        };
        let mut containers = BTreeMap::from_iter(containers);
        // The master goes last, so that it is among those remembered.
        for grant in job.grants.values().rev().copied().collect::<Vec<_>>() {
            self.end_grant(step, grant, why.clone(), containers.remove(&grant));
        }
        self.settle_change(step, id, &why);
        // The leader must not hear of a change to a job that is no longer there.
        step.changes.retain(|change| !matches!(change, Change::Job(_) | Change::Successor(_)));
        let mut job = self.jobs.remove(&id).expect("found above");
        if state == JobState::Succeeded {
            job.saved.close();
        }
        self.keep_state(step, &mut job);
        for spec in job.specs() {
            self.reference_artifacts(step.at, &job.tenant, &spec.artifacts, -1);
        }
        let (revisions, secrets) = (job.revisions(), job.secrets().into_iter().cloned().collect());
        let summary = JobSummary { state, ..job.summary(id, reason) };
        self.ended_jobs.insert(
            id,
            EndedJob {
                summary,
                report,
                history: job.history,
                revisions,
                resumes_from: job.resumes_from,
                secrets,
            },
        );
        self.remember_ended(&job.tenant, id);
        step.changes.push(Change::JobEnded(id));
    }

    fn remember_ended(&mut self, tenant: &TenantName, id: JobId) {
        let tenant = self.tenants.get_mut(tenant).expect("a tenant outlives its jobs");
        tenant.live_jobs -= 1;
        tenant.ended_jobs.push_back(id);
        if let Some(fading) = tenant.ended_jobs.iter().nth_back(JOBS_REMEMBERED_IN_FULL) {
            let job = self.ended_jobs.get_mut(fading).expect("listed");
            (job.report, job.history.containers, job.revisions.changes, job.secrets) =
                Default::default();
        }
        if tenant.ended_jobs.len() > JOBS_REMEMBERED {
            let oldest = tenant.ended_jobs.pop_front().expect("not empty");
            let name = self.ended_jobs.remove(&oldest).expect("listed").summary.name;
            if tenant.jobs.get(&name) == Some(&oldest) {
                tenant.jobs.remove(&name);
            }
        }
    }
}
