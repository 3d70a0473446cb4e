//! Submitting jobs and looking at them.

use std::pin::pin;
use std::time::Duration;

use squall_protocol::job::{JobRef, JobSummary};
use squall_protocol::manager::{ListJobs, ReadRecord, Status, Submit, Survey, WriteRecord};
use squall_protocol::{JobId, Refusal, TenantName};
use squall_transport::Result;
use tokio::time::sleep;

use super::Exchange;
use super::pace::Pace;
use crate::leader::Topic;
use crate::state::Command;

/// Why a job waits can change with every round of scheduling, and is slow to work out.
const QUEUE_NEWS_DELAY: Duration = Duration::from_millis(250);
/// Thousands of agents report to a new leader, so those who wait are not woken by each.
const REPORTS_CHECK: Duration = Duration::from_millis(20);

impl Exchange<'_> {
    pub(super) async fn find_job(&self, job: JobRef) -> Result<JobId, Refusal> {
        self.server.confirm_leadership().await?;
        self.server.replica.read().state.job_named(&self.caller.tenant(job.tenant), &job.name)
    }

    /// For calls that are answered from what agents and masters report, or relayed to them.
    pub(super) async fn find_reported_job(&self, job: JobRef) -> Result<JobId, Refusal> {
        let job = self.find_job(job).await?;
        self.await_reports(job).await.map(|()| job)
    }

    async fn await_reports(&self, job: JobId) -> Result<(), Refusal> {
        let replica = &self.server.replica;
        while replica.lead(|leader, state, now| Ok(leader.awaits_reports(state, job, now)))? {
            sleep(REPORTS_CHECK).await;
        }
        Ok(())
    }

    pub(super) async fn submit(&mut self, call: Submit) -> Result<()> {
        let Submit { job, spec, platform, fresh } = call;
        let (tenant, name, spec) = (self.caller.tenant(job.tenant), job.name, Box::new(spec));
        self.server.replica.lead(|leader, _, _| leader.check_fit(&tenant, &name, &spec))?;
        self.server.check_artifacts(&tenant, &spec).await?;
        let id = self.commit(Command::Submit { tenant, name, spec, platform, fresh }).await?;
        self.sender.reply::<Submit>(&JobId(id)).await
    }

    async fn summaries(&self, tenant: Option<TenantName>) -> Result<Vec<JobSummary>, Refusal> {
        self.server.confirm_leadership().await?;
        let within = self.caller.scope(tenant);
        self.server.replica.lead(|leader, state, _| {
            within.as_ref().map(|tenant| state.tenant(tenant)).transpose()?;
            Ok(leader.list_jobs(state, within.as_ref()))
        })
    }

    pub(super) async fn list_jobs(&mut self, ListJobs { tenant }: ListJobs) -> Result<()> {
        let jobs = self.summaries(tenant).await?;
        self.sender.reply::<ListJobs>(&jobs).await
    }

    pub(super) async fn survey(&mut self, Survey { tenant }: Survey) -> Result<()> {
        for summary in self.summaries(tenant).await? {
            if !summary.state.has_ended() {
                self.await_reports(summary.id).await?;
            }
            let digest =
                self.server.replica.lead(|leader, state, _| Ok(leader.digest(state, summary)));
            self.sender.reply::<Survey>(&digest?).await?;
        }
        Ok(())
    }

    pub(super) async fn status(&mut self, Status { job, watch }: Status) -> Result<()> {
        let _counted = self.server.limits.open_watch(self.caller.tenant(job.tenant.clone()))?;
        let job = self.find_reported_job(job).await?;
        let replica = &self.server.replica;
        let (mut changes, mut queue) =
            (replica.subscribe(Topic::Status(job)), replica.subscribe(Topic::Queue));
        let mut abandoned = pin!(self.sender.abandoned());
        let (mut pace, mut sent) = (Pace::new(), None);
        loop {
            let status =
                pace.work(|| replica.lead(|leader, state, _| leader.status(state, job)))?;
            if sent.as_ref() != Some(&status) {
                self.sender.reply::<Status>(&status).await?;
            }
            if !watch || status.summary.state.has_ended() {
                return Ok(());
            }
            let may_be_waiting = !status.summary.reason.is_empty();
            sent = Some(status);
            let queue_moved = async {
                sleep(QUEUE_NEWS_DELAY).await;
                queue.woken().await;
            };
            tokio::select! {
                () = changes.woken() => pace.rest().await,
                () = queue_moved, if may_be_waiting => {}
                () = &mut abandoned => return Ok(()),
            }
        }
    }

    pub(super) async fn read_record(&mut self) -> Result<()> {
        let job = self.caller.job();
        self.read::<ReadRecord>(|state| match state.jobs.get(&job) {
            Some(job) => Ok(job.saved.record.clone()),
            None => Err(Refusal::Stale("the job has ended".to_owned())),
        })
        .await
    }

    pub(super) async fn write_record(&mut self, call: WriteRecord) -> Result<()> {
        let WriteRecord { attempt, record } = call;
        let version =
            self.commit(Command::WriteRecord { job: self.caller.job(), attempt, record }).await?;
        self.sender.reply::<WriteRecord>(&version).await
    }
}
