//! What a new leader has yet to hear from those who reported to the last.

use std::collections::BTreeSet;
use std::time::Duration;

use squall_protocol::{JobId, NodeId};

use super::{Leader, Now};
use crate::state::State;

/// Agents and masters get this long to report to a new leader, before it goes on without them.
pub const REPORTING_TIME: Duration = Duration::from_secs(5);

pub struct Unheard {
    pub nodes: BTreeSet<NodeId>,
    /// The master of a job that is not ready may have nothing to report.
    pub masters: BTreeSet<JobId>,
}

impl Unheard {
    pub fn all_of(state: &State) -> Self {
        let running =
            state.jobs.iter().filter(|(_, job)| job.ready && job.master_grant().is_some());
        Self {
            nodes: state.nodes.keys().copied().collect(),
            masters: running.map(|(id, _)| *id).collect(),
        }
    }
}

impl Leader {
    /// Whether the job's status or logs would lack what its agents or its master are about to say.
    pub fn awaits_reports(&self, state: &State, id: JobId, now: Now) -> bool {
        if now.instant >= self.began + REPORTING_TIME {
            return false;
        }
        let grants = state.jobs.get(&id).into_iter().flat_map(|job| job.grants.values());
        let past = state.history(id).into_iter().flat_map(|history| &history.nodes);
        let mut nodes = grants.map(|grant| &state.grants[grant].node).chain(past);
        self.unheard.masters.contains(&id) && state.jobs.contains_key(&id)
            || nodes.any(|node| self.unheard.nodes.contains(node) && self.nodes.contains_key(node))
    }
}
