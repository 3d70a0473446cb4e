//! Singletons whose grants have ended, and which may still be running.

use serde::{Deserialize, Serialize};
use squall_protocol::{GrantId, Name, NodeId, TenantName};

use super::{Change, Job, State, Step};

/// It goes by name, so that it holds back the same job submitted again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lingering {
    pub tenant: TenantName,
    pub job: Name,
    pub node: NodeId,
}

impl State {
    /// Whether the job must wait for an earlier copy to be gone, before it is granted more.
    pub fn awaits_old_copy(&self, job: &Job) -> bool {
        self.lingering.values().any(|old| old.job == job.name && old.tenant == job.tenant)
    }

    /// Call before a singleton's grant ends. A master is no copy of its job.
    pub(super) fn linger(&mut self, step: &mut Step, id: GrantId) {
        let Some(grant) = self.grants.get(&id).filter(|grant| grant.slot.is_some()) else { return };
        let job = &self.jobs[&grant.job];
        let old = Lingering { tenant: job.tenant.clone(), job: job.name.clone(), node: grant.node };
        if self.lingering.insert(id, old.clone()).is_none() {
            step.changes.push(Change::Lingering(old));
        }
    }

    pub(super) fn forget_lingering(&mut self, step: &mut Step, gone: Vec<GrantId>) {
        let gone = gone.iter().filter_map(|grant| self.lingering.remove(grant));
        step.changes.extend(gone.map(Change::Lingering));
    }
}
