//! Leases, under which singletons run, and knowing when an old copy is gone.
//!
//! An agent counts its lease from when it asked, which is before we granted it, and before any
//! later leader began. So once a lease has passed since both, the node runs no singleton.

use std::time::Duration;

use squall_protocol::agent::{LEASE, Uptime};
use squall_protocol::{GrantId, NodeId, Refusal};

use super::{Leader, Now, SessionId, Topic};
use crate::state::{Command, Lingering, State};

/// For clocks that run at different rates, and for the kill to take effect.
pub const LEASE_MARGIN: Duration = Duration::from_secs(1);

impl Leader {
    /// Call only once a quorum has confirmed, after the request arrived, that this manager leads.
    pub fn renew_lease(
        &mut self,
        node: NodeId,
        session: SessionId,
        asked_at: Uptime,
        now: Now,
    ) -> Result<(), Refusal> {
        self.session_of(node, session)?.lease = Some(asked_at);
        self.leased.insert(node, now.instant);
        self.wake(Topic::Node(node));
        Ok(())
    }

    pub(super) fn lingering_changed(&mut self, state: &State, old: &Lingering) {
        self.wake(Topic::Node(old.node));
        if let Some((id, job)) = state.live_job_named(&old.tenant, &old.job) {
            self.scheduler.hold_back(id, state.awaits_old_copy(job));
            self.wake(Topic::Status(id));
        }
    }

    /// An agent speaks only for its own node.
    pub(super) fn note_gone(&mut self, state: &State, node: NodeId, mut gone: Vec<GrantId>) {
        gone.retain(|grant| state.lingering.get(grant).is_some_and(|old| old.node == node));
        self.forget_lingering(gone);
    }

    pub(super) fn review_leases(&mut self, state: &State, now: Now) {
        let may_hold = |granted| now.instant < granted + LEASE + LEASE_MARGIN;
        self.leased.retain(|_, granted| may_hold(*granted));
        if !may_hold(self.began) {
            let gone =
                state.lingering.iter().filter(|(_, old)| !self.leased.contains_key(&old.node));
            self.forget_lingering(gone.map(|(grant, _)| *grant).collect());
        }
    }

    fn forget_lingering(&mut self, gone: Vec<GrantId>) {
        if !gone.is_empty() {
            self.propose(Command::ForgetLingering(gone));
        }
    }
}
