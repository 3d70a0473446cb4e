//! The hosts that run containers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_protocol::agent::NodeSpec;
use squall_protocol::manager::{NodeInfo, NodeState};
use squall_protocol::{GrantId, Name, NodeId, Refusal, Resources, TenantName, UnixMillis};

use super::{Change, State, Step, after};

const LOST_NODE_LISTED_FOR: Duration = Duration::from_secs(7 * 86_400);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub spec: NodeSpec,
    pub lost_at: Option<UnixMillis>,
    /// Set from `drain` until `undrain`, also past the deadline and while the node is lost.
    pub drain_deadline: Option<UnixMillis>,
    /// The one tenant that a node without isolation serves, once it has served any.
    pub sole_tenant: Option<TenantName>,
    pub used: Resources,
    pub grants: BTreeSet<GrantId>,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.lost_at.is_none()
    }

    pub fn info(&self) -> NodeInfo {
        NodeInfo {
            spec: self.spec.clone(),
            state: match (self.lost_at, self.drain_deadline) {
                (Some(_), _) => NodeState::Lost,
                (None, Some(_)) => NodeState::Draining,
                (None, None) => NodeState::Ready,
            },
            drain_deadline: self.drain_deadline,
            used: self.used,
            containers: self.grants.len() as u32,
        }
    }
}

impl State {
    pub fn node_named(&self, name: &Name) -> Result<NodeId, Refusal> {
        self.node_names.get(name).copied().ok_or_else(|| {
            Refusal::NotFound(format!("there is no node {name}: see `squall node list`"))
        })
    }

    pub(super) fn drain_node(
        &mut self,
        step: &mut Step,
        name: &Name,
        within: Option<Duration>,
    ) -> Result<(), Refusal> {
        let id = self.node_named(name)?;
        let node = self.nodes.get_mut(&id).expect("it has a name");
        node.drain_deadline = within.map(|within| after(step.at, within));
        let verb = if within.is_some() { "drained" } else { "undrained" };
        self.audit.record(step, None, format!("{verb} node {name}"));
        step.changes.push(Change::Node(id));
        Ok(())
    }

    pub(super) fn remove_node(&mut self, step: &mut Step, name: &Name) -> Result<(), Refusal> {
        let id = self.node_named(name)?;
        let node = &self.nodes[&id];
        if node.is_ready() && (node.drain_deadline.is_none() || !node.grants.is_empty()) {
            return Err(Refusal::Conflict(format!(
                "node {name} is in use: run `squall node drain {name}` first"
            )));
        }
        self.audit.record(step, None, format!("removed node {name}"));
        self.revoke_agent(step, id);
        self.forget_node(step, id);
        Ok(())
    }

    pub(super) fn register_node(&mut self, step: &mut Step, id: NodeId, mut spec: NodeSpec) {
        spec.name = self.claim_node_name(step, id, spec.name);
        let node = self.nodes.entry(id).or_insert_with(|| Node {
            spec: spec.clone(),
            lost_at: None,
            drain_deadline: None,
            sole_tenant: None,
            used: Resources::ZERO,
            grants: BTreeSet::new(),
        });
        if !node.used.fits_in(spec.capacity)
            || node.spec.platform != spec.platform
            || node.spec.isolates != spec.isolates
        {
            let reason = format!(
                "node {} came back smaller, or with other isolation or platform",
                spec.name
            );
            self.clear_node(step, id, reason);
        }
        let node = self.nodes.get_mut(&id).expect("inserted above");
        node.sole_tenant.take_if(|_| spec.isolates);
        node.lost_at = None;
        self.node_names.remove(&node.spec.name);
        self.node_names.insert(spec.name.clone(), id);
        node.spec = spec;
        step.changes.push(Change::Node(id));
    }

    /// A lost node gives its name up. Beside a ready one, the newcomer gets a number after its own.
    fn claim_node_name(&mut self, step: &mut Step, id: NodeId, wanted: Name) -> Name {
        let stem: String = wanted.as_str().chars().take(40).collect();
        let numbered = (id.0..).map(|number| format!("{stem}-{number}").parse().expect("valid"));
        for name in std::iter::once(wanted).chain(numbered) {
            match self.node_names.get(&name).copied().filter(|holder| *holder != id) {
                Some(holder) if self.nodes[&holder].is_ready() => continue,
                Some(holder) => self.forget_node(step, holder),
                None => {}
            }
            return name;
        }
        unreachable!("there are more numbers than nodes")
    }

    pub(super) fn lose_node(&mut self, step: &mut Step, id: NodeId, how: &str) {
        let Some(node) = self.nodes.get_mut(&id).filter(|node| node.is_ready()) else { return };
        node.lost_at = Some(step.at);
        let reason = format!("node {} was lost: it {how}", node.spec.name);
        self.clear_node(step, id, reason);
        step.changes.push(Change::Node(id));
    }

    fn clear_node(&mut self, step: &mut Step, id: NodeId, reason: String) {
        let reason: Arc<str> = reason.into();
        for grant in self.nodes[&id].grants.clone() {
            self.end_grant(step, grant, reason.clone(), None);
        }
    }

    fn forget_node(&mut self, step: &mut Step, id: NodeId) {
        let node = self.nodes.remove(&id).expect("the caller found it");
        self.node_names.remove(&node.spec.name);
        step.changes.push(Change::Node(id));
    }

    pub(super) fn sweep_nodes(&mut self, step: &mut Step) {
        let long_lost = self.nodes.iter().filter(|(_, node)| {
            node.lost_at.is_some_and(|lost_at| step.at >= after(lost_at, LOST_NODE_LISTED_FOR))
        });
        for id in long_lost.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.forget_node(step, id);
        }
    }
}
