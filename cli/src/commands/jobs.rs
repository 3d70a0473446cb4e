//! `activate`, `deactivate`, `kill` and `tap`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use squall_client::{Client, Error};
use squall_protocol::Refusal;
use squall_protocol::job::JobRef;
use squall_protocol::manager::{self, SetActive};
use squall_protocol::units::parse_duration;

use crate::flags::Job;
use crate::output;

pub async fn set_active(client: &Client, job: JobRef, active: bool) -> Result<()> {
    Ok(client.call(SetActive { job, active }).await?)
}

#[derive(Args)]
pub struct Kill {
    #[command(flatten)]
    job: Job,
    /// The longest it may drain
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    wait: Duration,
    /// Delete its state too, which is otherwise kept for the next job of its name
    #[arg(long)]
    purge: bool,
}

impl Kill {
    /// Returns once the job has ended, so that its name is free.
    pub async fn execute(self, client: &Client) -> Result<()> {
        let job = JobRef::from(self.job);
        let mut watch = client.watch(job.clone());
        let mut now = watch.next().await?.summary;
        let id = now.id;
        client.call(manager::Kill { job: job.clone(), wait: self.wait }).await?;
        let removed = match self.purge {
            false => None,
            true => match super::state::remove(client, job).await {
                Err(Error::Refused(Refusal::NotFound(_))) => None,
                removed => Some(removed?),
            },
        };
        while now.id == id && !now.state.has_ended() {
            now = watch.next().await?.summary;
        }
        if let Some(removed) = removed {
            removed.empty_bucket().await;
        }
        output::note(format_args!("{} has ended.", now.name));
        Ok(())
    }
}

#[derive(Args)]
pub struct Tap {
    #[command(flatten)]
    job: Job,
    /// The spout or bolt
    component: String,
    /// Stop after this many tuples [default: go on until Ctrl-C]
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
}

impl Tap {
    pub async fn execute(self, client: &Client) -> Result<()> {
        let call = manager::Tap { job: self.job.into(), component: self.component };
        let mut session = client.open(call).await?;
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            let Some(tuple) = session.replies.next().await? else { break };
            output::line(tuple)?;
        }
        Ok(())
    }
}
