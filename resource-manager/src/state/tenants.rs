//! The tree of tenants, with their quotas and secrets.

use std::collections::{BTreeMap, VecDeque};
use std::iter;

use serde::{Deserialize, Serialize};
use squall_protocol::access::Hidden;
use squall_protocol::limits::MAX_VOLUMES;
use squall_protocol::tenant::{Quota, QuotaChange, TenantInfo};
use squall_protocol::units::format_size;
use squall_protocol::{BlobHash, JobId, Name, Refusal, Resources, TenantName};

use super::{BlobId, Change, Saved, State, Step};

const MAX_TENANTS: usize = 5000;
const MAX_SECRETS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tenant {
    pub quota: Quota,
    /// With the tenants beneath.
    pub used: Resources,
    /// With the tenants beneath.
    pub storage_used_bytes: u64,
    pub live_jobs: u32,
    /// The latest job of each name, live or ended.
    pub jobs: BTreeMap<Name, JobId>,
    /// Oldest first.
    pub(super) ended_jobs: VecDeque<JobId>,
    pub secrets: BTreeMap<Name, Hidden>,
    pub blobs: BTreeMap<BlobHash, BlobId>,
    /// What ended jobs have left for the next of their names.
    pub kept: BTreeMap<Name, Saved>,
}

impl Tenant {
    pub fn info(&self, name: &TenantName) -> TenantInfo {
        TenantInfo {
            name: name.clone(),
            quota: self.quota.clone(),
            used: self.used,
            storage_used_bytes: self.storage_used_bytes,
            jobs: self.live_jobs,
        }
    }
}

/// The tenant, then its parent, and so on.
pub fn lineage(tenant: &TenantName) -> impl Iterator<Item = TenantName> + use<> {
    iter::successors(Some(tenant.clone()), TenantName::parent)
}

fn changed(mut quota: Quota, change: QuotaChange) -> Quota {
    fn set<T>(field: &mut T, value: Option<T>) {
        if let Some(value) = value {
            *field = value;
        }
    }
    set(&mut quota.guarantee.millicores, change.guarantee_millicores);
    set(&mut quota.guarantee.memory_bytes, change.guarantee_memory_bytes);
    set(&mut quota.max.millicores, change.max_millicores);
    set(&mut quota.max.memory_bytes, change.max_memory_bytes);
    set(&mut quota.weight_milli, change.weight_milli);
    set(&mut quota.storage_bytes, change.storage_bytes);
    set(&mut quota.max_jobs, change.max_jobs);
    set(&mut quota.requests_per_second, change.requests_per_second);
    set(&mut quota.max_upload_bytes, change.max_upload_bytes);
    set(&mut quota.volumes, change.volumes);
    quota
}

fn check_quota(name: &TenantName, quota: &Quota) -> Result<(), Refusal> {
    let promised = [quota.guarantee.millicores, quota.guarantee.memory_bytes];
    let problem = if promised.contains(&u64::MAX) {
        "its guarantee cannot be unlimited".to_owned()
    } else if !quota.guarantee.fits_in(quota.max) {
        format!("its guarantee ({}) is above its maximum ({})", quota.guarantee, quota.max)
    } else if quota.weight_milli == 0 {
        "its weight must be at least 0.001".to_owned()
    } else if quota.requests_per_second == 0 {
        "its request rate must be at least 1 a second".to_owned()
    } else if quota.volumes.len() > MAX_VOLUMES {
        format!("it can have at most {MAX_VOLUMES} volumes")
    } else {
        return Ok(());
    };
    Err(Refusal::Invalid(format!("cannot set tenant {name}: {problem}")))
}

fn describe(quota: &Quota) -> String {
    let volumes: Vec<_> = quota.volumes.iter().map(Name::as_str).collect();
    format!(
        "guarantee {}; max {}; weight {}; storage {}; jobs {}; requests {}/s; upload {}; \
         volumes [{}]",
        quota.guarantee,
        quota.max,
        quota.weight(),
        format_size(quota.storage_bytes),
        quota.max_jobs,
        quota.requests_per_second,
        format_size(quota.max_upload_bytes),
        volumes.join(", "),
    )
}

fn no_such_tenant(name: &TenantName) -> Refusal {
    Refusal::NotFound(format!(
        "there is no tenant {name}: see `squall tenant list`, or create it with `squall tenant set`"
    ))
}

impl State {
    pub fn tenant(&self, name: &TenantName) -> Result<&Tenant, Refusal> {
        self.tenants.get(name).ok_or_else(|| no_such_tenant(name))
    }

    pub(super) fn tenant_mut(&mut self, name: &TenantName) -> &mut Tenant {
        self.tenants.get_mut(name).expect("a tenant outlives its children, jobs and blobs")
    }

    /// The tenant and those beneath it; with `None`, all.
    pub fn tenants_within<'a>(
        &'a self,
        root: Option<&'a TenantName>,
    ) -> impl Iterator<Item = (&'a TenantName, &'a Tenant)> {
        self.tenants.iter().filter(move |(name, _)| root.is_none_or(|root| root.contains(name)))
    }

    pub(super) fn set_tenants(
        &mut self,
        step: &mut Step,
        changes: Vec<(TenantName, QuotaChange)>,
        reset: bool,
    ) -> Result<(), Refusal> {
        // A parent sorts before its children, and so is announced first.
        let mut quotas = BTreeMap::new();
        for (name, change) in changes {
            for missing in lineage(&name).filter(|name| !self.tenants.contains_key(name)) {
                quotas.entry(missing).or_default();
            }
            let current = quotas.get(&name).or_else(|| Some(&self.tenants.get(&name)?.quota));
            let quota = changed(current.filter(|_| !reset).cloned().unwrap_or_default(), change);
            check_quota(&name, &quota)?;
            quotas.insert(name, quota);
        }
        let new = quotas.keys().filter(|name| !self.tenants.contains_key(name)).count();
        if self.tenants.len() + new > MAX_TENANTS {
            return Err(Refusal::Limit(format!("a cluster has at most {MAX_TENANTS} tenants")));
        }
        for (name, quota) in quotas {
            self.audit.record(
                step,
                Some(&name),
                format!("set tenant {name}: {}", describe(&quota)),
            );
            self.tenants.entry(name.clone()).or_default().quota = quota;
            step.changes.push(Change::Tenant(name));
        }
        Ok(())
    }

    pub(super) fn remove_tenant(
        &mut self,
        step: &mut Step,
        name: TenantName,
    ) -> Result<(), Refusal> {
        let tenant = self.tenant(&name)?;
        let child = self.tenants_within(Some(&name)).find(|(other, _)| **other != name);
        let obstacle = match (child, tenant.live_jobs) {
            _ if name == TenantName::default() => "it is where admins' jobs go".to_owned(),
            (Some((child, _)), _) => format!("remove {child} first"),
            (None, 0) => String::new(),
            (None, jobs) => format!("kill its jobs first ({jobs} have not ended)"),
        };
        if !obstacle.is_empty() {
            return Err(Refusal::Conflict(format!("cannot remove tenant {name}: {obstacle}")));
        }
        let blobs: Vec<_> = tenant.blobs.values().copied().collect();
        for job in tenant.kept.keys().cloned().collect::<Vec<_>>() {
            self.take_kept(&name, &job);
        }
        for blob in blobs {
            self.delete_blob(step, blob);
        }
        for job in self.tenants.remove(&name).expect("found above").ended_jobs {
            self.ended_jobs.remove(&job);
        }
        for node in self.nodes.values_mut() {
            node.sole_tenant.take_if(|served| *served == name);
        }
        // Otherwise its users would be let into a later tenant of the same name.
        self.revoke_tokens_of(step, &name);
        self.audit.adopt_entries_of(&name);
        self.audit.record(step, Some(&name), format!("removed tenant {name}"));
        step.changes.push(Change::Tenant(name));
        Ok(())
    }

    pub(super) fn set_secret(
        &mut self,
        step: &mut Step,
        tenant: TenantName,
        name: Name,
        value: Hidden,
    ) -> Result<(), Refusal> {
        let secrets = &self.tenant(&tenant)?.secrets;
        if secrets.len() >= MAX_SECRETS && !secrets.contains_key(&name) {
            return Err(Refusal::Limit(format!(
                "tenant {tenant} has its limit of {MAX_SECRETS} secrets: remove one first"
            )));
        }
        self.audit.record(step, Some(&tenant), format!("set secret {name}"));
        self.tenant_mut(&tenant).secrets.insert(name, value);
        Ok(())
    }

    pub(super) fn remove_secret(
        &mut self,
        step: &mut Step,
        tenant: TenantName,
        name: Name,
    ) -> Result<(), Refusal> {
        self.tenant(&tenant)?;
        self.tenant_mut(&tenant).secrets.remove(&name).ok_or_else(|| {
            Refusal::NotFound(format!(
                "tenant {tenant} has no secret {name}: see `squall secret list`"
            ))
        })?;
        self.audit.record(step, Some(&tenant), format!("removed secret {name}"));
        Ok(())
    }
}
