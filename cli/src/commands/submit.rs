//! `submit`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use futures::future::try_join_all;
use serde_json::json;
use squall_client::{Client, Error};
use squall_protocol::job::{JobRef, JobState, JobStatus};
use squall_protocol::units::parse_duration;
use squall_protocol::{JobId, Refusal, TenantName, manager};

use super::status::{outcome, status_json};
use super::trouble::Commentary;
use crate::flags::{Source, Tenant};
use crate::package::{self, Options, Package};
use crate::{login, output, process};

/// A wait for a job outlasts a restart of the managers.
const WAITING_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    owner: Tenant,
    /// Higher goes first within the tenant [default: the job's own]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Wait until it ends, and exit 1 unless it succeeded
    #[arg(long)]
    wait: bool,
    /// Wait until it runs, and exit 1 if that takes longer than this
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait_ready: Option<Duration>,
}

impl Submit {
    pub fn execute(self, context: Option<&str>, json: bool) -> Result<()> {
        let options = Options { priority: self.priority, ..self.source.options() };
        let package = package::prepare(&self.source.job, &options)?;
        process::run_client(login::connected(context, async |client| {
            let (job, id) = send(client, self.owner.tenant.clone(), package).await?;
            if !json {
                output::line(format_args!("Submitted {}.", job.name))?;
            }
            if self.wait || self.wait_ready.is_some() {
                self.follow(client, job, id, json).await
            } else if json {
                output::json(&json!({"id": id, "name": job.name}))
            } else {
                Ok(())
            }
        }))
    }

    async fn follow(&self, client: &Client, job: JobRef, id: JobId, json: bool) -> Result<()> {
        let client = client.clone().with_patience(WAITING_PATIENCE);
        let mut watch = Commentary::on_failures_and_waiting(client.watch(job));
        let mut status = watch.next().await?;
        let mut in_time = true;
        if let Some(limit) = self.wait_ready {
            let ready = until(&mut watch, &mut status, id, |state| state != JobState::Pending);
            match tokio::time::timeout(limit, ready).await {
                Ok(watched) => watched?,
                Err(_) => in_time = false,
            }
        }
        if self.wait && in_time {
            until(&mut watch, &mut status, id, JobState::has_ended).await?;
        }
        if json {
            output::json(&status_json(&status))?;
        }
        ensure!(in_time, "the time is up, and {}\nThe job stays submitted.", outcome(&status));
        if matches!(status.summary.state, JobState::Failed | JobState::Killed) {
            bail!(outcome(&status));
        }
        output::note(outcome(&status));
        Ok(())
    }
}

async fn until(
    watch: &mut Commentary,
    status: &mut JobStatus,
    id: JobId,
    reached: impl Fn(JobState) -> bool,
) -> Result<()> {
    loop {
        let job = &status.summary;
        ensure!(job.id == id, "{} ended unseen, and another job has taken its name", job.name);
        if reached(job.state) {
            return Ok(());
        }
        *status = watch.next().await?;
    }
}

/// Uploads only if the cluster lacks a blob, so that a program it has seen costs one round trip.
pub async fn send(
    client: &Client,
    tenant: Option<TenantName>,
    package: Package,
) -> Result<(JobRef, JobId)> {
    let Package { name, spec, platform, blobs, .. } = package;
    let job = JobRef { tenant, name };
    let call = manager::Submit { job: job.clone(), spec, platform };
    let id = match client.call(call.clone()).await {
        Err(Error::Refused(Refusal::NotFound(_))) => {
            let tenant = job.tenant.as_ref();
            try_join_all(blobs.iter().map(|blob| client.upload(tenant, blob.hash, &blob.file)))
                .await?;
            client.call(call).await?
        }
        submitted => submitted?,
    };
    Ok((job, id))
}
