//! Empties the nodes that are being drained.

use std::collections::{BTreeMap, BTreeSet};

use squall_protocol::NodeId;
use squall_protocol::master::Preemption;

use super::jobs::time_until;
use super::{Leader, Now};
use crate::state::{Job, Node, State};

pub fn why_drained(node: &Node) -> String {
    format!("node {} was drained", node.spec.name)
}

/// What the job's master is asked to move.
pub fn preemptions(state: &State, job: &Job, now: Now) -> impl Iterator<Item = Preemption> + use<> {
    let mut by_node = BTreeMap::<NodeId, Preemption>::new();
    for grant in job.grants.values().map(|id| &state.grants[id]).filter(|it| it.slot.is_some()) {
        let node = &state.nodes[&grant.node];
        let Some(deadline) = node.drain_deadline else { continue };
        let preemption = by_node.entry(grant.node).or_insert_with(|| Preemption {
            node: grant.node,
            containers: 0,
            within: time_until(deadline, now),
            reason: why_drained(node),
            draining: true,
        });
        preemption.containers += 1;
    }
    by_node.into_values()
}

impl Leader {
    /// Ends what has outstayed its deadline, and moves the masters whose jobs have left.
    pub(super) fn review_drains(&mut self, state: &State, now: Now) {
        let (mut ended, mut ready_to_move) = (Vec::new(), BTreeSet::new());
        for (id, node) in &state.nodes {
            let Some(deadline) = node.drain_deadline else { continue };
            if deadline <= now.unix {
                let reason = format!("{}, and the deadline passed", why_drained(node));
                ended.extend(node.grants.iter().map(|grant| (*grant, reason.clone())));
                continue;
            }
            for (&grant, job) in node.grants.iter().map(|id| (id, state.grants[id].job)) {
                let held = &state.jobs[&job];
                let is_last =
                    || held.grants.values().all(|it| *it == grant || state.grants[it].node != *id);
                if held.master_grant() != Some(grant) || held.underway.is_some() || !is_last() {
                    continue;
                }
                // It gets until the next look to finish moving its job.
                ready_to_move.insert(grant);
                if self.masters_to_move.contains(&grant) && self.scheduler.has_room_for_master(job)
                {
                    ended.push((grant, why_drained(node)));
                }
            }
        }
        self.masters_to_move = ready_to_move;
        self.end_grants(ended);
    }
}
