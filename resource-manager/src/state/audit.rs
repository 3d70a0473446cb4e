//! Who changed what.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use squall_protocol::access::{AuditEntry, Role};
use squall_protocol::{CredentialId, Refusal, TenantName};

use super::{Job, State, Step, next, revoked};

const ENTRIES_REMEMBERED: usize = 2000;
/// How the name of such an author starts. A person's has no space before its role.
const MASTER: &str = "master of job ";

/// Entries are kept by their author's tenant, so that a busy tenant pushes out only its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AuditLog {
    last: u64,
    by_author: BTreeMap<Option<TenantName>, VecDeque<(u64, AuditEntry)>>,
}

pub struct Author {
    pub credential: CredentialId,
    pub name: String,
    tenant: Option<TenantName>,
}

impl AuditLog {
    pub(super) fn record(&mut self, step: &Step, tenant: Option<&TenantName>, action: String) {
        let Some(author) = &step.by else { return };
        let who = author.name.clone();
        self.push(
            author.tenant.clone(),
            AuditEntry { at: step.at, who, tenant: tenant.cloned(), action },
        );
    }

    pub(super) fn record_by_master(&mut self, step: &Step, job: &Job, action: String) {
        let (who, tenant) = (format!("{MASTER}{}", job.name), Some(job.tenant.clone()));
        self.push(tenant.clone(), AuditEntry { at: step.at, who, tenant, action });
    }

    fn push(&mut self, authors: Option<TenantName>, entry: AuditEntry) {
        let entries = self.by_author.entry(authors).or_default();
        // A master acts unattended, and must not push out the record of what people did.
        if entries.len() == ENTRIES_REMEMBERED {
            let by_master = entries.iter().position(|(_, it)| it.who.starts_with(MASTER));
            entries.remove(by_master.filter(|at| *at < ENTRIES_REMEMBERED * 9 / 10).unwrap_or(0));
        }
        entries.push_back((next(&mut self.last), entry));
    }

    /// What a removed tenant's users did is kept with what the admins did.
    pub(super) fn adopt_entries_of(&mut self, tenant: &TenantName) {
        let orphans = self.by_author.remove(&Some(tenant.clone())).unwrap_or_default();
        let entries = self.by_author.entry(None).or_default();
        entries.extend(orphans);
        entries.make_contiguous().sort_by_key(|(sequence, _)| *sequence);
        entries.drain(..entries.len().saturating_sub(ENTRIES_REMEMBERED));
    }
}

impl State {
    pub(super) fn author(&self, id: CredentialId) -> Result<Author, Refusal> {
        let credential = self.credentials.get(&id).ok_or_else(revoked)?;
        let (role, tenant) = match &credential.role {
            Role::Manager(manager) => (format!("manager {manager}"), None),
            Role::Agent(node) => (format!("agent {node}"), None),
            Role::Admin => ("admin".to_owned(), None),
            Role::Observer => ("viewer of all".to_owned(), None),
            Role::User(tenant) => (format!("user of {tenant}"), Some(tenant.clone())),
            Role::Viewer(tenant) => (format!("viewer of {tenant}"), Some(tenant.clone())),
        };
        let name = match credential.token {
            Some(token) => match &self.tokens[&token].name {
                Some(name) => format!("{name} ({role}, token {token})"),
                None => format!("{role} (token {token})"),
            },
            None => role,
        };
        Ok(Author { credential: id, name, tenant })
    }

    /// The latest entries about a tenant and those beneath it, or about anything. Oldest first.
    pub fn audit_entries(&self, about: Option<&TenantName>) -> Vec<AuditEntry> {
        let is_about = |entry: &AuditEntry| {
            about.is_none_or(|about| entry.tenant.as_ref().is_some_and(|of| about.contains(of)))
        };
        let mut entries: Vec<_> =
            self.audit.by_author.values().flatten().filter(|(_, entry)| is_about(entry)).collect();
        entries.sort_unstable_by_key(|(sequence, _)| *sequence);
        let latest = &entries[entries.len().saturating_sub(2 * ENTRIES_REMEMBERED)..];
        latest.iter().map(|(_, entry)| entry.clone()).collect()
    }
}
