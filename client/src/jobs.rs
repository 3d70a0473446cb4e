//! What takes more than one call to do to a job.

use std::path::Path;
use std::time::Duration;

use futures::future::try_join_all;
use squall_protocol::job::{ChangePhase, JobChange, JobDigest, JobRef, JobStatus, JobSummary};
use squall_protocol::manager::{Kill, ManagerCall, RemoveState, Revised, Survey};
use squall_protocol::{BlobHash, Call, JobId, Refusal, TenantName};

use crate::{Client, Error, Result};

/// A wait for a job outlasts a restart of the managers.
pub const WAITING_PATIENCE: Duration = Duration::from_secs(120);

/// What has become of an update, a rebalance or a rollback.
pub struct Concluded {
    pub status: JobStatus,
    /// The change, unless the job now has its revision.
    pub failed: Option<JobChange>,
}

/// Refuses the status of a later job of the same name.
pub fn check_is_same(job: &JobSummary, id: JobId) -> Result<()> {
    if job.id == id {
        return Ok(());
    }
    let text = format!("{} ended unseen, and another job has taken its name", job.name);
    Err(Refusal::Conflict(text).into())
}

impl Client {
    /// Uploads only if the cluster lacks a blob, so that a program it has seen costs one round trip.
    pub async fn call_with_blobs<C: Call<Service = ManagerCall>>(
        &self,
        call: C,
        tenant: Option<&TenantName>,
        blobs: &[(BlobHash, &Path)],
    ) -> Result<C::Reply> {
        match self.call(call.clone()).await {
            Err(Error::Refused(Refusal::NotFound(_))) => {
                let uploads =
                    Vec::from_iter(blobs.iter().map(|it| self.upload(tenant, it.0, it.1)));
                try_join_all(uploads).await?;
                self.call(call).await
            }
            settled => settled,
        }
    }

    /// Returns once the job has ended, so that its name is free. `purge` deletes its state.
    pub async fn kill(&self, job: JobRef, wait: Duration, purge: bool) -> Result<()> {
        let mut watch = self.watch(job.clone());
        let mut now = watch.next().await?.summary;
        let id = now.id;
        self.call(Kill { job: job.clone(), wait }).await?;
        if purge {
            match self.call(RemoveState { job }).await {
                Err(Error::Refused(Refusal::NotFound(_))) => {}
                removed => removed?,
            }
        }
        while now.id == id && !now.state.has_ended() {
            now = watch.next().await?.summary;
        }
        Ok(())
    }

    pub async fn await_change(&self, job: JobRef, revised: Revised) -> Result<Concluded> {
        let Revised { job: id, revision } = revised;
        let mut watch = self.clone().with_patience(WAITING_PATIENCE).watch(job);
        loop {
            let status = watch.next().await?;
            check_is_same(&status.summary, id)?;
            // A rollback during a trial makes a revision, but is part of the change that it ends.
            let change = status.revisions.changes.iter().rfind(|it| it.revision <= revision);
            let change = change.ok_or_else(|| {
                Refusal::Conflict(format!("{} has been changed again since", status.summary.name))
            })?;
            if change.phase.is_over() {
                let is_made = change.phase == ChangePhase::Done || change.revision < revision;
                let failed =
                    (!is_made || status.summary.state.has_failed()).then(|| change.clone());
                return Ok(Concluded { status, failed });
            }
        }
    }

    /// Hands `take` the latest job of each name, one at a time, since together they can be large.
    pub async fn survey(
        &self,
        tenant: Option<TenantName>,
        mut take: impl FnMut(JobDigest),
    ) -> Result<()> {
        let mut session = self.open(Survey { tenant }).await?;
        while let Some(digest) = session.replies.next().await? {
            take(digest);
        }
        Ok(())
    }
}
