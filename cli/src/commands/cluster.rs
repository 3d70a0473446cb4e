//! `cluster status` and `audit`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use squall_client::Client;
use squall_protocol::TenantName;
use squall_protocol::manager::{DescribeCluster, ManagerInfo, ReadAudit};

use crate::output::{self, or_dash, time};

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// List the managers, and show which one leads
    Status,
}

pub async fn managers(client: &Client, json: bool) -> Result<()> {
    let managers = client.call(DescribeCluster).await?.managers;
    if json {
        let object = |ManagerInfo { id, address, leader, voter }| json!({"id": id, "address": address, "leader": leader, "voter": voter});
        let managers: Vec<_> = managers.into_iter().map(object).collect();
        return output::json(&json!({"managers": managers}));
    }
    let rows = managers.into_iter().map(|manager| {
        let role = match manager {
            ManagerInfo { leader: true, .. } => "leader",
            ManagerInfo { voter: true, .. } => "follower",
            _ => "joining",
        };
        [manager.id.to_string(), manager.address, role.into()]
    });
    output::table(["ID", "ADDRESS", "ROLE"], rows)
}

pub async fn audit(client: &Client, tenant: Option<TenantName>, json: bool) -> Result<()> {
    output::list(
        json,
        &client.call(ReadAudit { tenant }).await?,
        |it| json!({"at": time(it.at), "who": it.who, "tenant": it.tenant, "action": it.action}),
        ["TIME", "WHO", "TENANT", "ACTION"],
        |it| [time(it.at), it.who.clone(), or_dash(it.tenant.as_ref()), it.action.clone()],
    )
}
