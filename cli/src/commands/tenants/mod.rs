//! `tenant`.

mod quota;

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use squall_client::Client;
use squall_console::views;
use squall_protocol::manager::{ListTenants, RemoveTenant, SetTenants};
use squall_protocol::tenant::TenantInfo;
use squall_protocol::units::format_size;
use squall_protocol::{Name, Resources, TenantName};

use crate::output;

#[derive(Subcommand)]
pub enum Command {
    /// Create a tenant, or change the settings that you name
    Set {
        /// Its name, such as ads or ads/reports
        tenant: TenantName,
        #[command(flatten)]
        settings: quota::Settings,
    },
    /// List the tenants, with their quotas and use
    List,
    /// Set every tenant in a YAML file, all or none; settings left out take their defaults
    Apply { file: PathBuf },
    /// Remove a tenant
    Remove { tenant: TenantName },
}

impl Command {
    pub async fn execute(self, client: &Client, json: bool) -> Result<()> {
        match self {
            Self::Set { tenant, settings } => {
                let changes = vec![(tenant, settings.into())];
                Ok(client.call(SetTenants { changes, reset: false }).await?)
            }
            Self::List => list(&client.call(ListTenants).await?, json),
            Self::Apply { file } => {
                let changes = quota::read_file(&file)?;
                Ok(client.call(SetTenants { changes, reset: true }).await?)
            }
            Self::Remove { tenant } => Ok(client.call(RemoveTenant { tenant }).await?),
        }
    }
}

fn list(tenants: &[TenantInfo], json: bool) -> Result<()> {
    let shown = |amount: Resources| match amount {
        Resources::ZERO => "none".to_owned(),
        Resources::UNLIMITED => "unlimited".to_owned(),
        _ => amount.to_string(),
    };
    output::list(
        json,
        tenants,
        |it| json!(views::Tenant::from(it)),
        ["NAME", "GUARANTEE", "MAX", "USED", "WEIGHT", "JOBS", "STORAGE", "VOLUMES"],
        |it @ TenantInfo { quota, .. }| {
            let storage = [it.storage_used_bytes, quota.storage_bytes].map(format_size);
            [
                it.name.to_string(),
                shown(quota.guarantee),
                shown(quota.max),
                shown(it.used),
                quota.weight().to_string(),
                format!("{}/{}", it.jobs, quota.max_jobs),
                storage.join("/"),
                Vec::from_iter(quota.volumes.iter().map(Name::as_str)).join(","),
            ]
        },
    )
}
