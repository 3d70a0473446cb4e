//! The tree of tenants, and whose turn it is.
//!
//! Each tenant is a queue. The jobs that run directly in it sit in a leaf of their own, beside its
//! child tenants, so that every comparison is between siblings.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::ops::Index;

use squall_protocol::tenant::Quota;
use squall_protocol::{JobId, Resources, TenantName};

pub type QueueId = usize;
pub const ROOT: QueueId = 0;

/// A waiting job's place in its leaf. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    pub priority: Reverse<i32>,
    /// The bits of a non-negative float, which order as it does.
    pub share: u64,
    /// Masters that have nothing to run are served before more masters start.
    pub needs_master: bool,
    pub job: JobId,
}

/// Enough of a job's next step to see that it cannot fit, without visiting the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub total: Resources,
    pub largest: Resources,
}

/// Sums over a queue and all beneath it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub used: Resources,
    /// The part of `used` that is masters.
    pub masters: Resources,
    /// The part of `used` that has been told to leave.
    pub leaving: Resources,
    /// What was won by preemption.
    pub won: Resources,
    /// Room that is claimed but not yet granted.
    pub held: Resources,
}

impl Tally {
    pub fn staying(&self) -> Resources {
        self.used - self.leaving
    }

    /// The use once every preemption and claim has run its course.
    pub fn eventual(&self) -> Resources {
        self.staying() + self.held
    }
}

#[derive(Default)]
pub struct Queue {
    pub name: TenantName,
    pub max: Resources,
    /// What was set, completed by [`Tenants::settle`].
    pub guarantee: Resources,
    pub tally: Tally,
    stated_guarantee: Resources,
    weight: f64,
    parent: Option<QueueId>,
    /// The leaf for the tenant's own jobs comes first.
    children: Vec<QueueId>,
    turns: BTreeSet<Turn>,
    /// The distinct sizes that wait beneath here, with their counts.
    sizes: Vec<(Size, u32)>,
}

impl Queue {
    pub fn headroom(&self) -> Resources {
        self.max - (self.tally.used + self.tally.held)
    }

    pub fn is_borrowing(&self) -> bool {
        !self.tally.staying().fits_in(self.guarantee)
    }
}

/// Orders siblings: those short of their guarantee first, then by weighted dominant share.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Rank {
    has_guarantee_met: bool,
    share: f64,
}

/// Fractions of the cluster's CPU and memory.
type Shares = [f64; 2];

fn shares(amount: Resources, whole: Resources) -> Shares {
    let fraction = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
    [
        fraction(amount.millicores, whole.millicores),
        fraction(amount.memory_bytes, whole.memory_bytes),
    ]
}

fn dominant([cpu, memory]: Shares) -> f64 {
    cpu.max(memory)
}

pub struct Tenants {
    queues: Vec<Queue>,
    vacant: Vec<QueueId>,
    by_name: BTreeMap<TenantName, QueueId>,
    /// The cluster's.
    capacity: Resources,
}

impl Index<QueueId> for Tenants {
    type Output = Queue;

    fn index(&self, id: QueueId) -> &Queue {
        &self.queues[id]
    }
}

impl Tenants {
    pub fn new() -> Self {
        let root = Queue { max: Resources::UNLIMITED, weight: 1.0, ..Queue::default() };
        Self {
            queues: vec![root],
            vacant: Vec::new(),
            by_name: BTreeMap::new(),
            capacity: Resources::ZERO,
        }
    }

    pub fn set(&mut self, name: &TenantName, quota: &Quota) {
        let id = self.find_or_add(name);
        let queue = &mut self.queues[id];
        queue.max = quota.max;
        queue.stated_guarantee = quota.guarantee;
        queue.weight = f64::from(quota.weight_milli.max(1)) / 1000.0;
    }

    pub fn remove(&mut self, name: &TenantName) {
        let Some(id) = self.by_name.remove(name) else { return };
        let queue = std::mem::take(&mut self.queues[id]);
        self.queues[queue.parent.unwrap_or(ROOT)].children.retain(|&child| child != id);
        self.vacant.extend([id, queue.children[0]]);
    }

    /// The leaf for the jobs that run directly in a tenant.
    pub fn leaf(&mut self, name: &TenantName) -> QueueId {
        let id = self.find_or_add(name);
        self.queues[id].children[0]
    }

    pub fn find(&self, name: &TenantName) -> Option<QueueId> {
        self.by_name.get(name).copied()
    }

    pub fn ids(&self) -> impl Iterator<Item = QueueId> {
        self.by_name.values().copied()
    }

    fn find_or_add(&mut self, name: &TenantName) -> QueueId {
        if let Some(id) = self.find(name) {
            return id;
        }
        let parent = name.parent().map_or(ROOT, |parent| self.find_or_add(&parent));
        let id = self.add_queue(name, parent);
        self.add_queue(name, id);
        self.by_name.insert(name.clone(), id);
        id
    }

    fn add_queue(&mut self, name: &TenantName, parent: QueueId) -> QueueId {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.queues.push(Queue::default());
            self.queues.len() - 1
        });
        self.queues[id] = Queue {
            name: name.clone(),
            max: Resources::UNLIMITED,
            weight: 1.0,
            parent: Some(parent),
            ..Queue::default()
        };
        self.queues[parent].children.push(id);
        id
    }

    /// Works out the guarantees in force, after a change of quotas or of the cluster's size.
    pub fn settle(&mut self, capacity: Resources) {
        self.capacity = capacity;
        for child in self.queues[ROOT].children.clone() {
            self.settle_tenant(child);
        }
    }

    /// A parent is guaranteed at least what its children are, and its own jobs get the rest.
    fn settle_tenant(&mut self, id: QueueId) -> Resources {
        let children = self.queues[id].children.clone();
        let promised: Resources = children[1..].iter().map(|&id| self.settle_tenant(id)).sum();
        // A guarantee of one resource is no use without the other, so the same share of it comes too.
        let stated = self.queues[id].stated_guarantee;
        let share = dominant(shares(stated, self.capacity));
        let completed = stated.zip(self.capacity, |stated, whole| match stated {
            0 => (whole as f64 * share).round() as u64,
            _ => stated,
        });
        let guarantee = completed.zip(promised, u64::max).zip(self.queues[id].max, u64::min);
        self.queues[id].guarantee = guarantee;
        self.queues[children[0]].guarantee = guarantee - promised;
        guarantee
    }

    /// A queue and its ancestors, up to the root.
    pub fn path(&self, id: QueueId) -> impl Iterator<Item = QueueId> {
        successors(Some(id), |&id| self.queues[id].parent)
    }

    pub fn is_within(&self, id: QueueId, ancestor: QueueId) -> bool {
        self.path(id).any(|id| id == ancestor)
    }

    /// The part of a leaf's path that another leaf does not share, from the leaf up.
    pub fn branch(&self, leaf: QueueId, other: QueueId) -> impl Iterator<Item = QueueId> {
        self.path(leaf).take_while(move |&id| !self.is_within(other, id))
    }

    /// The siblings at which the paths of two different leaves part.
    pub fn rivals(&self, one: QueueId, other: QueueId) -> Option<(QueueId, QueueId)> {
        self.branch(one, other).last().zip(self.branch(other, one).last())
    }

    /// The nearest tenant whose maximum has no room for this much more.
    pub fn limiting(&self, leaf: QueueId, more: Resources) -> Option<QueueId> {
        self.path(leaf).find(|&id| !more.fits_in(self.queues[id].headroom()))
    }

    fn along(&mut self, leaf: QueueId, mut change: impl FnMut(&mut Queue)) {
        let mut next = Some(leaf);
        while let Some(id) = next {
            change(&mut self.queues[id]);
            next = self.queues[id].parent;
        }
    }

    pub fn count(&mut self, leaf: QueueId, change: impl Fn(&mut Tally)) {
        self.along(leaf, |queue| change(&mut queue.tally));
    }

    pub fn enqueue(&mut self, leaf: QueueId, turn: Turn, size: Size) {
        self.queues[leaf].turns.insert(turn);
        self.along(leaf, |queue| match queue.sizes.iter_mut().find(|(known, _)| *known == size) {
            Some((_, count)) => *count += 1,
            None => queue.sizes.push((size, 1)),
        });
    }

    pub fn dequeue(&mut self, leaf: QueueId, turn: Turn, size: Size) {
        self.queues[leaf].turns.remove(&turn);
        self.along(leaf, |queue| {
            queue.sizes.retain_mut(|(known, count)| {
                *count -= u32::from(*known == size);
                *count > 0
            });
        });
    }

    pub fn share(&self, amount: Resources) -> f64 {
        dominant(shares(amount, self.capacity))
    }

    /// How much a leaf has borrowed, for its tenant's weight.
    pub fn excess(&self, leaf: QueueId) -> f64 {
        let queue = &self.queues[leaf];
        let weight: f64 = self.path(leaf).map(|id| self.queues[id].weight).product();
        self.share(queue.tally.staying() - queue.guarantee) / weight
    }

    /// By what is granted, without claims.
    pub fn rank(&self, id: QueueId) -> Rank {
        let queue = &self.queues[id];
        Self::rank_at(queue, queue.tally.used, self.share(queue.tally.used))
    }

    fn rank_at(queue: &Queue, used: Resources, share: f64) -> Rank {
        if queue.guarantee != Resources::ZERO {
            let met = dominant(shares(used, queue.guarantee));
            if met < 1.0 {
                return Rank { has_guarantee_met: false, share: met };
            }
        }
        Rank { has_guarantee_met: true, share: share / queue.weight }
    }

    /// The job to serve next, given the most of each resource that any node has free.
    pub fn next_job(&self, node_room: Resources) -> Option<JobId> {
        self.contend(ROOT, Resources::UNLIMITED, node_room).0
    }

    /// Hierarchical DRF: a queue's next job, and the shares with which it meets its siblings.
    ///
    /// Children that can still grow count as if each had no more than the neediest of them.
    /// A plain sum would let one greedy child starve its sibling.
    fn contend(
        &self,
        id: QueueId,
        quota: Resources,
        node_room: Resources,
    ) -> (Option<JobId>, Shares) {
        let queue = &self.queues[id];
        let actual = shares(queue.tally.used + queue.tally.held, self.capacity);
        let quota = quota.zip(queue.headroom(), u64::min);
        let may_fit = |size: &Size| size.total.fits_in(quota) && size.largest.fits_in(node_room);
        if !queue.sizes.iter().any(|(size, _)| may_fit(size)) {
            return (None, actual);
        }
        if let Some(turn) = queue.turns.first() {
            return (Some(turn.job), actual);
        }

        let mut best: Option<(Rank, JobId)> = None;
        let mut neediest = f64::INFINITY;
        let (mut blocked, mut growing) = ([0.0; 2], [0.0; 2]);
        for &child in &queue.children {
            let (job, shares) = self.contend(child, quota, node_room);
            let Some(job) = job else {
                blocked = [0, 1].map(|resource| blocked[resource] + shares[resource]);
                continue;
            };
            let child = &self.queues[child];
            let level = dominant(shares) / child.weight;
            neediest = neediest.min(level);
            if level > 0.0 {
                growing = [0, 1].map(|resource| growing[resource] + shares[resource] / level);
            }
            let used = child.tally.used + child.tally.held;
            let contender = (Self::rank_at(child, used, dominant(shares)), job);
            if best.is_none_or(|best| contender < best) {
                best = Some(contender);
            }
        }
        match best {
            Some((_, job)) => (Some(job), [0, 1].map(|r| blocked[r] + growing[r] * neediest)),
            None => (None, actual),
        }
    }
}
