//! The replicated state of the cluster. It does no I/O and reads no clock, so every manager that
//! applies the same entries holds the same state. Every history in it is bounded.

mod access;
mod audit;
mod blobs;
mod command;
mod grants;
mod jobs;
mod nodes;
mod records;
mod recovery;
mod requests;
mod revisions;
mod singletons;
mod tenants;
#[cfg(test)]
pub mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_protocol::{CredentialId, GrantId, JobId, NodeId, TenantName, TokenId, UnixMillis};

pub use access::{Credential, FIRST_ADMIN, FIRST_MANAGER, Token, removed, revoked};
pub use blobs::{Blob, BlobId, hashes};
pub use command::{Change, Command, Ending, Outcome, Proposal};
pub use grants::{CONTAINERS_REMEMBERED, Grant, Observed};
pub use jobs::{EndedJob, Job};
pub use nodes::Node;
pub use records::Saved;
pub use recovery::leap;
pub use revisions::{CHANGES_REMEMBERED, Stage, Underway, Verdict};
pub use singletons::Lingering;
pub use tenants::Tenant;

/// Others read the fields; only [`State::apply`] and [`State::recover`] write them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub tenants: BTreeMap<TenantName, Tenant>,
    pub jobs: BTreeMap<JobId, Job>,
    pub ended_jobs: BTreeMap<JobId, EndedJob>,
    pub grants: BTreeMap<GrantId, Grant>,
    pub lingering: BTreeMap<GrantId, Lingering>,
    pub nodes: BTreeMap<NodeId, Node>,
    pub tokens: BTreeMap<TokenId, Token>,
    pub credentials: BTreeMap<CredentialId, Credential>,
    pub blobs: BTreeMap<BlobId, Blob>,
    pub last: LastIds,
    node_names: BTreeMap<squall_protocol::Name, NodeId>,
    audit: audit::AuditLog,
    requests: requests::Requests,
}

/// The latest id of each kind. None is ever reused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LastIds {
    pub job: u64,
    pub grant: u64,
    pub node: u64,
    pub manager: u64,
    pub token: u64,
    pub credential: u64,
    pub blob: u64,
}

fn next(last: &mut u64) -> u64 {
    *last += 1;
    *last
}

pub fn after(at: UnixMillis, wait: Duration) -> UnixMillis {
    at.saturating_add(wait.as_millis().try_into().unwrap_or(u64::MAX))
}

/// The entry being applied.
struct Step {
    at: UnixMillis,
    by: Option<audit::Author>,
    changes: Vec<Change>,
}

/// A new cluster: the tenant `default`, the first manager and the first admin.
impl Default for State {
    fn default() -> Self {
        let mut state = Self {
            tenants: BTreeMap::from([(TenantName::default(), Tenant::default())]),
            jobs: BTreeMap::new(),
            ended_jobs: BTreeMap::new(),
            grants: BTreeMap::new(),
            lingering: BTreeMap::new(),
            nodes: BTreeMap::new(),
            tokens: BTreeMap::new(),
            credentials: BTreeMap::new(),
            blobs: BTreeMap::new(),
            last: LastIds::default(),
            node_names: BTreeMap::new(),
            audit: audit::AuditLog::default(),
            requests: requests::Requests::default(),
        };
        state.admit_founders("first-admin");
        state
    }
}

impl State {
    /// A refused proposal changes nothing.
    pub fn apply(&mut self, proposal: Proposal) -> (Outcome, Vec<Change>) {
        let Proposal { at, request, by, command } = proposal;
        if let Some(answer) = request.and_then(|request| self.requests.answer(request)) {
            return (Ok(answer), Vec::new());
        }
        let by = match by.map(|credential| self.author(credential)).transpose() {
            Ok(by) => by,
            Err(refusal) => return (Err(refusal), Vec::new()),
        };
        let mut step = Step { at, by, changes: Vec::new() };
        let outcome = self.execute(&mut step, command);
        if let (Some(request), Ok(answer)) = (request, &outcome) {
            self.requests.remember(request, *answer);
        }
        (outcome, step.changes)
    }

    fn execute(&mut self, step: &mut Step, command: Command) -> Outcome {
        match command {
            Command::CreateToken { name, role, uses, ttl, secret_hash } => {
                return self.create_token(step, name, role, uses, ttl, secret_hash);
            }
            Command::Redeem { token, key_hash, valid_until } => {
                return self.redeem(step, token, key_hash, valid_until);
            }
            Command::ReserveBlob { tenant, hash, bytes } => {
                return self.reserve_blob(step, tenant, hash, bytes);
            }
            Command::Submit { tenant, name, spec, platform, fresh } => {
                return self.submit(step, tenant, name, *spec, platform, fresh);
            }
            Command::WriteRecord { job, attempt, record } => {
                return self.write_record(step, job, attempt, record);
            }
            Command::Update { tenant, name, spec, platform, fresh, patience } => {
                return self.update(step, (tenant, name), (*spec, platform), fresh, patience);
            }
            Command::Rebalance { job, layout, reset, patience } => {
                return self.rebalance(step, job, (layout, reset), patience);
            }
            Command::Rescale { job, attempt, layout } => {
                return self.rescale(step, job, attempt, layout);
            }
            Command::Rollback { job, patience } => return self.roll_back(step, job, patience),
            Command::Advance { job, revision, verdict } => {
                self.advance(step, job, revision, verdict)?
            }
            Command::DrainNode { node, within } => self.drain_node(step, &node, within)?,
            Command::RemoveNode(node) => self.remove_node(step, &node)?,
            Command::StoreState { job, blob } => self.store_state(step, job, blob)?,
            Command::RemoveState { tenant, name } => self.remove_state(step, tenant, name)?,
            Command::ForgetLingering(gone) => self.forget_lingering(step, gone),
            Command::Renew { credential, valid_until } => self.renew(credential, valid_until)?,
            Command::RevokeToken(token) => self.revoke_token(step, token)?,
            Command::RemoveManager(manager) => self.remove_manager(step, manager)?,
            Command::NoteBackup => self.audit.record(step, None, "made a backup".to_owned()),
            Command::SetTenants { changes, reset } => self.set_tenants(step, changes, reset)?,
            Command::RemoveTenant(tenant) => self.remove_tenant(step, tenant)?,
            Command::SetSecret { tenant, name, value } => {
                self.set_secret(step, tenant, name, value)?;
            }
            Command::RemoveSecret { tenant, name } => self.remove_secret(step, tenant, name)?,
            Command::StoreBlob(blob) => self.store_blob(step, blob)?,
            Command::AbandonBlob(blob) => self.abandon_blob(step, blob),
            Command::SetActive { job, active } => self.set_active(step, job, active)?,
            Command::Kill { job, wait } => self.kill(step, job, wait),
            Command::RegisterNode { node, spec } => self.register_node(step, node, spec),
            Command::LoseNode(node) => self.lose_node(step, node, "went silent"),
            Command::Place(placements) => placements.iter().for_each(|new| self.place(step, new)),
            Command::EndGrants(endings) => {
                for Ending { grant, reason, observed } in endings {
                    self.end_grant(step, grant, reason.into(), observed);
                }
            }
            Command::NoteExit { job, grant, exit } => self.note_exit(step, job, grant, exit),
            Command::SetReady { job, ready } => self.set_ready(step, job, ready),
            Command::RestartMaster { job, attempt, cause } => {
                self.restart_master(step, job, attempt, cause)?;
            }
            Command::EndJob { job, revision, state, reason, report, containers } => {
                if revision.is_none() || revision == self.jobs.get(&job).map(|job| job.revision) {
                    self.end_job(step, job, state, reason, report, containers);
                }
            }
            Command::Sweep => {
                self.sweep_access(step);
                self.sweep_blobs(step);
                self.sweep_nodes(step);
            }
        }
        Ok(0)
    }
}
