//! `activate`, `deactivate`, `kill` and `tap`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use squall_client::Client;
use squall_protocol::job::JobRef;
use squall_protocol::manager::{self, SetActive};
use squall_protocol::units::parse_duration;

use super::state::Objects;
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
    pub async fn execute(self, client: &Client) -> Result<()> {
        let job = JobRef::from(self.job);
        let objects = if self.purge { Objects::find(client, &job).await } else { None };
        client.kill(job.clone(), self.wait, self.purge).await?;
        if let Some(objects) = objects {
            objects.delete().await;
        }
        output::note(format_args!("{} has ended.", job.name));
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
