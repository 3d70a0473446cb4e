//! `state`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use squall_client::Client;
use squall_protocol::TenantName;
use squall_protocol::manager::{ListState, RemoveState};
use squall_protocol::units::format_size;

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
            Self::Export(job) => super::export::export(client, job.into()).await,
            Self::Remove(job) => Ok(client.call(RemoveState { job: job.into() }).await?),
        }
    }
}

async fn list(client: &Client, tenant: Option<TenantName>, json: bool) -> Result<()> {
    output::list(
        json,
        &client.call(ListState { tenant }).await?,
        |it| {
            json!({
                "name": it.name, "tenant": it.tenant, "size": it.bytes,
                "written": time(it.written), "running": it.in_use,
            })
        },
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
