//! The nodes, what is on them, and the search for one with room.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use squall_protocol::agent::NodeSpec;
use squall_protocol::{JobId, NodeId, Resources};

use super::room::RoomTree;
use super::tenants::QueueId;

/// Selectors come from users, so the indexes kept for them are bounded.
const MAX_VIEWS: usize = 1024;

/// Which nodes a container can run on.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Selector {
    /// `None` is any.
    pub platform: Option<String>,
    pub labels: BTreeMap<String, String>,
}

impl Selector {
    pub fn matches(&self, node: &NodeSpec) -> bool {
        self.platform.as_ref().is_none_or(|platform| *platform == node.platform)
            && self.labels.iter().all(|(key, value)| node.labels.get(key) == Some(value))
    }
}

/// How a job's containers lie across nodes, or across the values of a label.
#[derive(Clone, Debug)]
pub struct Spread {
    key: String,
    counts: BTreeMap<String, u32>,
}

impl Spread {
    pub fn over(key: &str) -> Self {
        Self { key: key.to_owned(), counts: BTreeMap::new() }
    }

    /// The nodes that lack the label count as one more value of it.
    fn value<'a>(&self, node: &'a NodeSpec) -> &'a str {
        match self.key.as_str() {
            "node" => node.name.as_str(),
            key => node.labels.get(key).map_or("", String::as_str),
        }
    }

    fn count(&self, node: &NodeSpec) -> u32 {
        self.counts.get(self.value(node)).copied().unwrap_or(0)
    }

    pub fn add(&mut self, node: &NodeSpec) {
        *self.counts.entry(self.value(node).to_owned()).or_default() += 1;
    }

    pub fn remove(&mut self, node: &NodeSpec) {
        let value = self.value(node);
        match self.counts.get_mut(value) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.counts.remove(value)),
        }
    }
}

pub struct Node {
    pub spec: NodeSpec,
    pub open: bool,
    /// Closed only until its agent has a session, so it still counts as part of the cluster.
    pub expected: bool,
    /// The only tenant that a node which does not isolate serves.
    pub owner: Option<QueueId>,
    /// The tenant that room is held for. It stands in for the owner until there is one.
    pub holder: Option<QueueId>,
    pub used: Resources,
    /// The part of `used` that has been told to leave.
    pub leaving: Resources,
    /// Room that is claimed but not yet granted.
    pub held: Resources,
    pub jobs: BTreeSet<JobId>,
    /// The views that hold this node, and where.
    positions: Vec<(usize, usize)>,
}

impl Node {
    pub fn free(&self) -> Resources {
        if self.open { self.spec.capacity - (self.used + self.held) } else { Resources::ZERO }
    }

    /// Whether there is room once every preemption and claim here has run its course.
    pub fn will_fit(&self, size: Resources) -> bool {
        (self.used - self.leaving + self.held + size).fits_in(self.spec.capacity)
    }

    pub fn serves(&self, leaf: QueueId) -> bool {
        self.open && self.admits(leaf)
    }

    pub fn admits(&self, leaf: QueueId) -> bool {
        let holder = self.holder.filter(|_| self.held != Resources::ZERO);
        self.spec.isolates || self.owner.or(holder).is_none_or(|only| only == leaf)
    }
}

/// The nodes that match one selector.
struct View {
    room: RoomTree,
    /// How many values each spreading key has among them.
    values: BTreeMap<String, usize>,
}

#[derive(Default)]
pub struct Nodes {
    nodes: BTreeMap<NodeId, Node>,
    /// Built on first use, and dropped when a node comes, goes or changes.
    views: Vec<View>,
    view_ids: BTreeMap<Selector, usize>,
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[&id]
    }
}

impl Nodes {
    pub fn get(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values()
    }

    /// Those that are open, or expected to be.
    pub fn in_service(&self) -> impl Iterator<Item = &Node> {
        self.iter().filter(|node| node.open || node.expected)
    }

    pub fn set(&mut self, id: NodeId, spec: &NodeSpec, owner: Option<QueueId>) {
        if self.get(id).is_none_or(|node| node.spec != *spec) {
            self.drop_views();
        }
        self.nodes.entry(id).or_insert_with(|| Node {
            spec: spec.clone(),
            open: true,
            expected: false,
            owner,
            holder: None,
            used: Resources::ZERO,
            leaving: Resources::ZERO,
            held: Resources::ZERO,
            jobs: BTreeSet::new(),
            positions: Vec::new(),
        });
        self.change(id, |node| {
            node.spec = spec.clone();
            (node.open, node.expected) = (true, false);
            node.owner = owner.or(node.owner.filter(|_| !node.jobs.is_empty()));
        });
    }

    pub fn remove(&mut self, id: NodeId) {
        self.drop_views();
        self.nodes.remove(&id);
    }

    pub fn disown(&mut self, leaf: QueueId) {
        for node in self.nodes.values_mut() {
            node.owner.take_if(|owner| *owner == leaf);
        }
    }

    /// Changes a node, if it is known, and keeps the indexes true.
    pub fn change(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        let Some(node) = self.nodes.get_mut(&id) else { return };
        let before = node.free();
        change(node);
        if node.free() != before {
            for &(view, position) in &node.positions {
                self.views[view].room.set(position, node.free());
            }
        }
    }

    pub fn hold(&mut self, id: NodeId, size: Resources, leaf: QueueId) {
        self.change(id, |node| {
            node.held += size;
            node.holder = Some(leaf);
        });
    }

    pub fn release(&mut self, id: NodeId, size: Resources) {
        self.change(id, |node| node.held -= size);
    }

    /// The most of each resource that any one node has free.
    pub fn most_free(&mut self) -> Resources {
        let view = self.view(&Selector::default());
        self.views[view].room.most()
    }

    /// A node with room now. With a spread, one of those where the job has fewest containers.
    pub fn find(
        &mut self,
        selector: &Selector,
        leaf: QueueId,
        size: Resources,
        spread: Option<&Spread>,
    ) -> Option<NodeId> {
        let view = self.view(selector);
        let (nodes, View { room, values }) = (&self.nodes, &mut self.views[view]);
        let any = room.find(size, &|id| nodes[&id].serves(leaf))?;
        let Some(spread) = spread else { return Some(any) };
        let crowd = spread.count(&nodes[&any].spec);
        if crowd == 0 {
            return Some(any);
        }

        let values = *values.entry(spread.key.clone()).or_insert_with(|| {
            let values = room.members().iter().map(|id| spread.value(&nodes[id].spec));
            values.collect::<BTreeSet<_>>().len()
        });
        let unused = (spread.counts.len() < values).then_some(0);
        let lower = spread.counts.values().copied().filter(|&count| count < crowd);
        let levels: BTreeSet<u32> = lower.chain(unused).collect();
        let better = levels.into_iter().find_map(|level| {
            room.find(size, &|id| {
                nodes[&id].serves(leaf) && spread.count(&nodes[&id].spec) <= level
            })
        });
        better.or(Some(any))
    }

    fn view(&mut self, selector: &Selector) -> usize {
        if let Some(&view) = self.view_ids.get(selector) {
            return view;
        }
        if self.views.len() == MAX_VIEWS {
            self.drop_views();
        }
        let view = self.views.len();
        let mut members = Vec::new();
        for (&id, node) in self.nodes.iter_mut().filter(|(_, node)| selector.matches(&node.spec)) {
            node.positions.push((view, members.len()));
            members.push((id, node.free()));
        }
        self.views.push(View { room: RoomTree::new(members), values: BTreeMap::new() });
        self.view_ids.insert(selector.clone(), view);
        view
    }

    fn drop_views(&mut self) {
        if !self.views.is_empty() {
            self.views.clear();
            self.view_ids.clear();
            self.nodes.values_mut().for_each(|node| node.positions.clear());
        }
    }
}
