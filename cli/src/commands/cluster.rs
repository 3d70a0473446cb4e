//! `node list`, `cluster status` and `audit`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;
use squall_client::Client;
use squall_protocol::TenantName;
use squall_protocol::manager::{
    DescribeCluster, ListNodes, ManagerInfo, NodeInfo, NodeState, ReadAudit,
};
use squall_protocol::units::{format_cpu, format_size};

use crate::output::{self, or_dash, resources, time};

#[derive(Subcommand)]
pub enum NodeCommand {
    /// List the nodes, with what they offer and what is in use
    List,
}

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// List the managers, and show which one leads
    Status,
}

pub async fn nodes(client: &Client, json: bool) -> Result<()> {
    let state = |node: &NodeInfo| match node.state {
        NodeState::Ready => "ready",
        NodeState::Lost => "lost",
    };
    output::list(
        json,
        &client.call(ListNodes).await?,
        |node @ NodeInfo { spec, .. }| {
            json!({
                "name": spec.name, "state": state(node), "version": spec.release,
                "address": spec.address, "platform": spec.platform, "isolates": spec.isolates,
                "capacity": resources(spec.capacity), "used": resources(node.used),
                "containers": node.containers, "labels": spec.labels, "volumes": spec.volumes,
            })
        },
        [
            "NAME",
            "STATE",
            "ADDRESS",
            "CPU",
            "MEMORY",
            "CONTAINERS",
            "ISOLATES",
            "VERSION",
            "LABELS",
        ],
        |node @ NodeInfo { spec, used, .. }| {
            let labels: Vec<_> = spec.labels.iter().map(|(k, v)| format!("{k}={v}")).collect();
            let all = spec.capacity;
            [
                spec.name.to_string(),
                state(node).into(),
                spec.address.clone(),
                format!("{}/{}", format_cpu(used.millicores), format_cpu(all.millicores)),
                format!("{}/{}", format_size(used.memory_bytes), format_size(all.memory_bytes)),
                node.containers.to_string(),
                if spec.isolates { "yes" } else { "no" }.into(),
                spec.release.clone(),
                labels.join(","),
            ]
        },
    )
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
