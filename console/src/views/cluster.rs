//! Managers, nodes and tenants.

use std::collections::BTreeMap;

use serde::Serialize;
use squall_protocol::access::{self, Role};
use squall_protocol::manager::{ClusterInfo, ManagerInfo, NodeInfo, NodeState};
use squall_protocol::tenant::TenantInfo;
use squall_protocol::{Name, TenantName};
use utoipa::ToSchema;

use super::{Resources, limited, time};

/// What a token may do.
#[derive(Serialize, ToSchema)]
pub struct Rights {
    /// `null` for all tenants.
    tenant: Option<String>,
    pub read_only: bool,
}

impl From<Role> for Rights {
    fn from(role: Role) -> Self {
        let read_only = !matches!(role, Role::Admin | Role::User(_));
        let tenant = match role {
            Role::User(tenant) | Role::Viewer(tenant) => Some(tenant.to_string()),
            _ => None,
        };
        Self { tenant, read_only }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Cluster {
    managers: Vec<Manager>,
}

#[derive(Serialize, ToSchema)]
struct Manager {
    id: u64,
    address: String,
    leader: bool,
    voter: bool,
    reachable: bool,
}

impl From<ClusterInfo> for Cluster {
    fn from(cluster: ClusterInfo) -> Self {
        let view = |ManagerInfo { id, address, leader, voter, reachable }| Manager {
            id: id.0,
            address,
            leader,
            voter,
            reachable,
        };
        Self { managers: cluster.managers.into_iter().map(view).collect() }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Node {
    name: String,
    /// `ready`, `draining` or `lost`.
    state: &'static str,
    version: String,
    address: String,
    platform: String,
    isolates: bool,
    capacity: Resources,
    used: Resources,
    containers: u32,
    labels: BTreeMap<String, String>,
    volumes: Vec<String>,
    drain_deadline: Option<String>,
}

pub fn node_state_name(state: &NodeState) -> &'static str {
    match state {
        NodeState::Ready => "ready",
        NodeState::Draining => "draining",
        NodeState::Lost => "lost",
    }
}

impl From<&NodeInfo> for Node {
    fn from(node @ NodeInfo { spec, .. }: &NodeInfo) -> Self {
        Self {
            name: spec.name.to_string(),
            state: node_state_name(&node.state),
            version: spec.release.clone(),
            address: spec.address.clone(),
            platform: spec.platform.clone(),
            isolates: spec.isolates,
            capacity: spec.capacity.into(),
            used: node.used.into(),
            containers: node.containers,
            labels: spec.labels.clone(),
            volumes: spec.volumes.iter().map(Name::to_string).collect(),
            drain_deadline: node.drain_deadline.map(time),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Tenant {
    name: String,
    guarantee: Resources,
    max: Resources,
    used: Resources,
    weight: f64,
    storage: Option<u64>,
    storage_used: u64,
    jobs: u32,
    max_jobs: u32,
    volumes: Vec<String>,
    request_rate: u32,
    max_upload: Option<u64>,
}

impl From<&TenantInfo> for Tenant {
    fn from(it @ TenantInfo { quota, .. }: &TenantInfo) -> Self {
        Self {
            name: it.name.to_string(),
            guarantee: quota.guarantee.into(),
            max: quota.max.into(),
            used: it.used.into(),
            weight: quota.weight(),
            storage: limited(quota.storage_bytes),
            storage_used: it.storage_used_bytes,
            jobs: it.jobs,
            max_jobs: quota.max_jobs,
            volumes: quota.volumes.iter().map(Name::to_string).collect(),
            request_rate: quota.requests_per_second,
            max_upload: limited(quota.max_upload_bytes),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Secret {
    name: String,
}

impl From<&Name> for Secret {
    fn from(name: &Name) -> Self {
        Self { name: name.to_string() }
    }
}

#[derive(Serialize, ToSchema)]
pub struct AuditEntry {
    at: String,
    who: String,
    tenant: Option<String>,
    action: String,
}

impl From<&access::AuditEntry> for AuditEntry {
    fn from(it: &access::AuditEntry) -> Self {
        let tenant = it.tenant.as_ref().map(TenantName::to_string);
        Self { at: time(it.at), who: it.who.clone(), tenant, action: it.action.clone() }
    }
}
