//! An index of free room, which finds a node for a container in about logarithmic time.

use squall_protocol::{NodeId, Resources};

/// A binary tree over some nodes. Each entry has the most of each resource that is free beneath it.
pub struct RoomTree {
    members: Vec<NodeId>,
    /// The root is at 1, and the children of `i` are at `2i` and `2i + 1`.
    most: Vec<Resources>,
}

impl RoomTree {
    pub fn new(members: Vec<(NodeId, Resources)>) -> Self {
        let most = vec![Resources::ZERO; 2 * members.len().next_power_of_two()];
        let mut tree = Self { members: members.iter().map(|&(id, _)| id).collect(), most };
        for (position, (_, free)) in members.into_iter().enumerate() {
            tree.set(position, free);
        }
        tree
    }

    pub fn members(&self) -> &[NodeId] {
        &self.members
    }

    pub fn most(&self) -> Resources {
        self.most[1]
    }

    pub fn set(&mut self, position: usize, free: Resources) {
        let mut at = self.most.len() / 2 + position;
        self.most[at] = free;
        while at > 1 {
            at /= 2;
            self.most[at] = self.most[2 * at].zip(self.most[2 * at + 1], u64::max);
        }
    }

    /// An accepted node with room for `size`, leaning to the one with room for most copies of it.
    pub fn find(&self, size: Resources, accept: &impl Fn(NodeId) -> bool) -> Option<NodeId> {
        self.search(1, size, accept)
    }

    fn search(
        &self,
        at: usize,
        size: Resources,
        accept: &impl Fn(NodeId) -> bool,
    ) -> Option<NodeId> {
        if !size.fits_in(self.most[at]) {
            return None;
        }
        if let Some(position) = at.checked_sub(self.most.len() / 2) {
            return self.members.get(position).copied().filter(|&id| accept(id));
        }
        let copies = |at: usize| size.copies_in(self.most[at]);
        let first = 2 * at + usize::from(copies(2 * at + 1) > copies(2 * at));
        self.search(first, size, accept).or_else(|| self.search(first ^ 1, size, accept))
    }
}
