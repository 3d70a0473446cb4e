//! What the manager waits for from this node, and the lease that the node waits for from it.

use std::time::Duration;

use squall_protocol::JobId;
use squall_protocol::agent::{AgentUpdate, LEASE, Standing, Uptime};
use squall_protocol::container::NodeGrant;

use super::{Action, Reconciler};

/// A singleton is not started on a lease that has less than this left.
const LEAST_LEASE: Duration = Duration::from_secs(1);

/// The fetching of a successor's artifacts.
pub struct Prefetch {
    revision: u32,
    outcome: Option<Result<(), String>>,
}

impl Reconciler {
    /// Call before each event.
    pub fn set_uptime(&mut self, uptime: Uptime) {
        self.uptime = uptime;
    }

    /// Whether the node has any singleton's grant.
    pub fn needs_lease(&self) -> bool {
        !self.leased.is_empty()
    }

    /// To be sent with each heartbeat, and as soon as the node comes to need a lease.
    pub fn lease_request(&self) -> Option<AgentUpdate> {
        self.needs_lease().then_some(AgentUpdate::Renew(self.uptime))
    }

    pub(super) fn renew_lease(&mut self, asked_at: Uptime) {
        let until = asked_at.min(self.uptime) + LEASE;
        if until > self.lease_until {
            self.lease_until = until;
            self.actions.push_back(Action::Lease { until });
        }
    }

    pub(super) fn has_lease(&self) -> bool {
        self.uptime + LEAST_LEASE <= self.lease_until
    }

    /// To be sent at the start of a session, and whenever it has changed.
    pub fn standing(&self) -> Standing {
        let fetched = (self.prefetches.iter())
            .filter_map(|(job, it)| Some((*job, (it.revision, it.outcome.clone()?))));
        let gone = (self.lingering.iter().copied())
            .filter(|id| !self.grants.contains_key(id) && !self.containers.contains_key(id));
        Standing { fetched: fetched.collect(), gone: gone.collect() }
    }

    pub fn fetched(&mut self, job: JobId, revision: u32, outcome: Result<(), String>) {
        if let Some(prefetch) = self.prefetches.get_mut(&job).filter(|it| it.revision == revision) {
            prefetch.outcome = Some(outcome);
        }
    }

    pub(super) fn prefetch_for(&mut self, grant: &NodeGrant) {
        let Some((revision, artifacts)) = grant.successor.clone() else {
            return self.forget_prefetch(grant.job);
        };
        if self.prefetches.get(&grant.job).is_none_or(|it| it.revision != revision) {
            self.prefetches.insert(grant.job, Prefetch { revision, outcome: None });
            let (job, tenant) = (grant.job, grant.tenant.clone());
            self.actions.push_back(Action::Prefetch { job, tenant, revision, artifacts });
        }
    }

    pub(super) fn forget_prefetch(&mut self, job: JobId) {
        if self.prefetches.remove(&job).is_some() {
            self.actions.push_back(Action::ForgetPrefetch(job));
        }
    }
}
