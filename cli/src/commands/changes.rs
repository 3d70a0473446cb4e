//! `rebalance` and `rollback`, and waiting for what becomes of any change.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args};
use squall_client::{Client, Concluded};
use squall_protocol::job::{JobRef, JobStatus, Layout};
use squall_protocol::manager::{self, Revised};
use squall_protocol::units::parse_duration;

use super::status::{indented, outcome, status_json};
use crate::flags::{self, Job};
use crate::output;

#[derive(Args)]
pub struct Patience {
    /// How long the job has to hand over, and then the new revision to become ready
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse_duration)]
    pub deadline: Duration,
}

#[derive(Args)]
#[command(group(ArgGroup::new("layout").required(true).multiple(true)))]
pub struct Rebalance {
    #[command(flatten)]
    job: Job,
    /// The number of workers, or of a command job's tasks
    #[arg(long, group = "layout", value_name = "N", value_parser = count)]
    workers: Option<u32>,
    /// The number of a component's tasks; may be repeated
    #[arg(long, group = "layout", value_name = "COMPONENT=N", value_parser = parallelism)]
    parallelism: Vec<(String, u32)>,
    /// First drop what earlier rebalances have set
    #[arg(long, group = "layout")]
    reset: bool,
    #[command(flatten)]
    patience: Patience,
}

fn count(text: &str) -> Result<u32> {
    text.parse().ok().filter(|count| *count > 0).context("write a whole number, 1 or more")
}

fn parallelism(text: &str) -> Result<(String, u32)> {
    let (component, tasks) = flags::pair(text)?;
    Ok((component, count(&tasks)?))
}

impl Rebalance {
    pub async fn execute(self, client: &Client, json: bool) -> Result<()> {
        let Self { job, workers, parallelism, reset, patience } = self;
        let (job, patience) = (JobRef::from(job), patience.deadline);
        let layout = Layout { workers, parallelism: parallelism.into_iter().collect() };
        let call = manager::Rebalance { job: job.clone(), layout, reset, patience };
        conclude(client, job, client.call(call).await?, json).await
    }
}

#[derive(Args)]
pub struct Rollback {
    #[command(flatten)]
    job: Job,
    #[command(flatten)]
    patience: Patience,
}

impl Rollback {
    pub async fn execute(self, client: &Client, json: bool) -> Result<()> {
        let (job, patience) = (JobRef::from(self.job), self.patience.deadline);
        let revised = client.call(manager::Rollback { job: job.clone(), patience }).await?;
        conclude(client, job, revised, json).await
    }
}

async fn conclude(client: &Client, job: JobRef, revised: Revised, json: bool) -> Result<()> {
    let status = await_change(client, job, revised, json).await?;
    if json { output::json(&status_json(&status)) } else { Ok(()) }
}

/// Says how the change ended, and fails unless the job has that revision.
pub async fn await_change(
    client: &Client,
    job: JobRef,
    revised: Revised,
    json: bool,
) -> Result<JobStatus> {
    let (name, revision) = (job.name.clone(), revised.revision);
    let Concluded { status, failed } = client.await_change(job, revised).await?;
    let Some(change) = failed else {
        if !json {
            output::line(format_args!("{name} is at revision {revision}."))?;
        }
        return Ok(status);
    };
    if json {
        output::json(&status_json(&status))?;
    }
    ensure!(!status.summary.state.has_ended(), outcome(&status));
    bail!("{}\n{name} goes on as it was.", indented(&change.to_string(), 2))
}
