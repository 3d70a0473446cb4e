//! `cluster` and `recover`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use serde_json::json;
use squall_client::Client;
use squall_console::views;
use squall_protocol::ManagerId;
use squall_protocol::cluster::{RemoveManager, ShowAuthority};
use squall_protocol::manager::{DescribeCluster, ManagerInfo};
use squall_protocol::units::format_size;
use squall_resource_manager::admin_config;
use squall_resource_manager::recovery::{self, Recovered};
use squall_transport::to_pem;

use crate::output::{self, note, time};

#[derive(Subcommand)]
pub enum Command {
    /// List the managers, and show which one leads
    Status,
    /// Take a manager out of the cluster for good, whether it is running or not
    RemoveManager {
        /// As `cluster status` shows it
        id: u64,
    },
    /// Save the cluster's state, artifacts and keys to a file
    Backup { file: PathBuf },
    /// Print the certificate of the cluster's authority, for HTTPS clients to trust
    Certificate,
}

impl Command {
    pub async fn execute(self, client: &Client, json: bool) -> Result<()> {
        match self {
            Self::Status => status(client, json).await?,
            Self::Certificate => output::line(to_pem(&client.call(ShowAuthority).await?))?,
            Self::RemoveManager { id } => {
                client.call(RemoveManager { manager: ManagerId(id) }).await?;
                note(format_args!("Removed manager {id}."));
            }
            Self::Backup { file } => {
                let bytes = client.backup(&file).await?;
                note(format_args!(
                    "Wrote {} ({}). It holds the cluster's keys and secrets: keep it private.",
                    file.display(),
                    format_size(bytes)
                ));
                if json {
                    output::json(&json!({"file": file.to_string_lossy(), "size": bytes}))?;
                }
            }
        }
        Ok(())
    }
}

async fn status(client: &Client, json: bool) -> Result<()> {
    let cluster = client.call(DescribeCluster).await?;
    if json {
        return output::json(&json!(views::Cluster::from(cluster)));
    }
    let rows = cluster.managers.into_iter().map(|manager| {
        let role = match manager {
            ManagerInfo { leader: true, .. } => "leader",
            ManagerInfo { voter: true, .. } => "follower",
            _ => "joining",
        };
        let reachable = if manager.reachable { "yes" } else { "no" };
        [manager.id.to_string(), manager.address, role.into(), reachable.into()]
    });
    output::table(["ID", "ADDRESS", "ROLE", "REACHABLE"], rows)
}

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true))]
pub struct Recover {
    /// The manager's directory
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// Write a new admin's login to DIR/admin.yaml; the manager may be running
    #[arg(long, group = "what")]
    admin: bool,
    /// Make this stopped manager the only one, when most of the others are lost for good
    #[arg(long, group = "what")]
    new_cluster: bool,
    /// Make the only manager out of a backup, in an empty directory
    #[arg(long, group = "what", value_name = "FILE")]
    from: Option<PathBuf>,
}

impl Recover {
    pub fn execute(self) -> Result<()> {
        match &self.from {
            Some(backup) => describe(recovery::from_backup(&self.data, backup)?),
            None if self.new_cluster => describe(recovery::new_cluster(&self.data)?),
            None => recovery::admin(&self.data)?,
        }
        note(format_args!("An admin's login is in {}.", admin_config(&self.data).display()));
        Ok(())
    }
}

fn describe(Recovered { as_of, jobs, nodes, missing }: Recovered) {
    let as_of = as_of.map(|at| format!(" as of {}", time(at))).unwrap_or_default();
    note(format_args!("Recovered the cluster{as_of} (jobs: {jobs}, nodes: {nodes})."));
    for hash in missing {
        note(format_args!("warning: artifact {hash} is missing: submit its job again"));
    }
    note(
        "Make sure that the old managers are stopped. Then start this one, at an address that one \
         of them had if you can, and add others with new tokens.",
    );
}
