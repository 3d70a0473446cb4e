//! `submit`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::json;
use squall_client::{Client, WAITING_PATIENCE, check_is_same};
use squall_console::views::Submitted;
use squall_protocol::job::{FIRST_REVISION, JobRef, JobState, JobStatus};
use squall_protocol::manager::{self, ManagerCall};
use squall_protocol::units::parse_duration;
use squall_protocol::{Call, JobId, TenantName};

use super::changes::{Patience, await_change};
use super::status::{outcome, status_json};
use super::trouble::Commentary;
use crate::flags::{Source, Tenant};
use crate::package::{self, Options, Package};
use crate::{login, output, process};

#[derive(Args)]
#[command(mut_arg("deadline", |deadline| deadline.requires("update")))]
pub struct Submit {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    owner: Tenant,
    /// Higher goes first within the tenant [default: the job's own]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// If the job is running, replace it, and roll back unless the new build comes up
    #[arg(long)]
    update: bool,
    /// Drop the state that is kept under its name, and start with none
    #[arg(long)]
    fresh: bool,
    #[command(flatten)]
    patience: Patience,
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
            let send = async |client: &Client| self.send(client, package).await;
            let (job, revised) = crate::progress::uploading(client, send).await?;
            let manager::Revised { job: id, revision } = revised;
            if revision > FIRST_REVISION {
                let status = await_change(client, job.clone(), revised, json).await?;
                note_kept_layout(&status);
            } else if !json {
                output::line(format_args!("Submitted {}.", job.name))?;
            }
            if self.wait || self.wait_ready.is_some() {
                self.follow(client, job, id, json).await
            } else if json {
                output::json(&json!(Submitted::new(&job.name, id, revision)))
            } else {
                Ok(())
            }
        }))
    }

    async fn send(&self, client: &Client, package: Package) -> Result<(JobRef, manager::Revised)> {
        let (tenant, fresh) = (self.owner.tenant.clone(), self.fresh);
        let (job, revised) = if self.update {
            let patience = self.patience.deadline;
            let update =
                |submit| manager::Update { submit: manager::Submit { fresh, ..submit }, patience };
            send_as(client, tenant, package, update).await?
        } else {
            let submit = |submit| manager::Submit { fresh, ..submit };
            let (job, id) = send_as(client, tenant, package, submit).await?;
            (job, manager::Revised { job: id, revision: FIRST_REVISION })
        };
        if revised.revision == FIRST_REVISION && !fresh {
            note_kept_state(client, &job).await;
        }
        Ok((job, revised))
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
        if status.summary.state.has_failed() {
            bail!(outcome(&status));
        }
        output::note(outcome(&status));
        Ok(())
    }
}

/// The job has been stored, so a failure to look is no failure of the command.
async fn note_kept_state(client: &Client, job: &JobRef) {
    let Ok(status) = client.call(manager::Status { job: job.clone(), watch: false }).await else {
        return;
    };
    if let Some(written) = status.resumes_from {
        output::note(format_args!(
            "{} starts from the state that was stored under its name at {}. To start with none, submit it with --fresh.",
            job.name,
            output::time(written)
        ));
    }
}

fn note_kept_layout(status: &JobStatus) {
    let (name, layout) = (&status.summary.name, status.revisions.layout.to_string());
    if !layout.is_empty() {
        output::note(format_args!(
            "It keeps what was set by rebalancing ({layout}). To drop that: squall rebalance {name} --reset"
        ));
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
        check_is_same(job, id)?;
        if reached(job.state) {
            return Ok(());
        }
        *status = watch.next().await?;
    }
}

pub async fn send(
    client: &Client,
    tenant: Option<TenantName>,
    package: Package,
) -> Result<(JobRef, JobId)> {
    send_as(client, tenant, package, |submit| submit).await
}

async fn send_as<C: Call<Service = ManagerCall>>(
    client: &Client,
    tenant: Option<TenantName>,
    package: Package,
    call: impl FnOnce(manager::Submit) -> C,
) -> Result<(JobRef, C::Reply)> {
    let Package { name, spec, platform, blobs, .. } = package;
    let job = JobRef { tenant, name };
    let call = call(manager::Submit { job: job.clone(), spec, platform, fresh: false });
    let blobs = Vec::from_iter(blobs.iter().map(|blob| (blob.hash, &*blob.file)));
    let reply = client.call_with_blobs(call, job.tenant.as_ref(), &blobs).await?;
    Ok((job, reply))
}
