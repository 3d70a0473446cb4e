//! `state`.

mod export;
pub mod served;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use squall_app_master::Stored;
use squall_client::Client;
use squall_console::views;
use squall_protocol::job::JobRef;
use squall_protocol::manager::{ListState, ReadState, RemoveState};
use squall_protocol::master::Record;
use squall_protocol::units::format_size;
use squall_protocol::{Name, TenantName};
use squall_state::{Bucket, Checkpoint};

use crate::flags::Job;
use crate::output::{self, time};

#[derive(Subcommand)]
pub enum Command {
    /// List the state of running jobs, and what ended ones have left
    List {
        /// Only this tenant's [default: all that you may see]
        #[arg(long, value_name = "T")]
        tenant: Option<TenantName>,
    },
    /// Print each key of a job's last checkpoint, as a line of JSON
    Export(Job),
    /// Delete the state that an ended job has left
    Remove(Job),
}

impl Command {
    pub async fn execute(self, client: &Client, json: bool) -> Result<()> {
        match self {
            Self::List { tenant } => list(client, tenant, json).await,
            Self::Export(job) => export::export(client, job.into()).await,
            Self::Remove(job) => {
                let job = JobRef::from(job);
                let objects = Objects::find(client, &job).await;
                client.call(RemoveState { job }).await?;
                if let Some(objects) = objects {
                    objects.delete().await;
                }
                Ok(())
            }
        }
    }
}

fn bucket_of(record: &Record) -> Option<String> {
    Stored::decode(&record.bytes).ok()?.bucket().map(str::to_owned)
}

/// A job's state in a bucket, which stays there when the cluster forgets it.
pub struct Objects(String, TenantName, Name);

impl Objects {
    pub async fn find(client: &Client, job: &JobRef) -> Option<Self> {
        let (tenant, record) = client.call(ReadState { job: job.clone() }).await.ok()?;
        Some(Self(bucket_of(&record)?, tenant, job.name.clone()))
    }

    /// Call once the job has ended. The managers have no keys to a bucket, so this uses the caller's.
    pub async fn delete(self) {
        let Self(url, tenant, name) = self;
        let number = output::now();
        let nothing = Checkpoint { number, ..Checkpoint::default() };
        let emptied = async { Bucket::open(&url, &tenant, &name)?.collect(&nothing).await };
        if let Err(error) = emptied.await {
            output::note(format_args!(
                "warning: the objects under {url}/{tenant}/@{name} remain, until you or the next \
                 job of that name delete them: {error:#}"
            ));
        }
    }
}

async fn list(client: &Client, tenant: Option<TenantName>, json: bool) -> Result<()> {
    output::list(
        json,
        &client.call(ListState { tenant }).await?,
        |it| json!(views::State::from(it)),
        ["NAME", "TENANT", "SIZE", "WRITTEN", "RUNNING"],
        |it| {
            let running = if it.in_use { "yes" } else { "no" }.into();
            [
                it.name.to_string(),
                it.tenant.to_string(),
                format_size(it.bytes),
                time(it.written),
                running,
            ]
        },
    )
}
