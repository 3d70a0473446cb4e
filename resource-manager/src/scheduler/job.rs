//! What one job holds and wants.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use squall_protocol::job::JobSpec;
use squall_protocol::master::Placement;
use squall_protocol::{GrantId, NodeId, Resources};

use super::nodes::{Selector, Spread};
use super::tenants::{QueueId, Size, Turn};

/// The least that can be granted to a job next: all of it or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// With a master, the other containers are not granted yet. Their room is held.
    pub master: Option<Resources>,
    pub each: Resources,
    pub count: u32,
}

impl Step {
    pub fn first(spec: &JobSpec) -> Self {
        let unit = spec.unit();
        Self { master: Some(spec.master_resources), each: unit.each, count: unit.count }
    }

    pub fn total(self) -> Resources {
        self.master.unwrap_or_default() + self.each * self.count.into()
    }

    pub fn size(self) -> Size {
        let each = self.each * self.count.min(1).into();
        Size { total: self.total(), largest: each.zip(self.master.unwrap_or_default(), u64::max) }
    }
}

/// Where containers of one kind may go.
pub struct Siting {
    pub selector: Selector,
    pub spread: Option<Spread>,
}

impl Siting {
    pub fn new(platform: &str, placement: &Placement) -> Self {
        Self {
            selector: Selector {
                platform: Some(platform.to_owned()),
                labels: placement.labels.clone(),
            },
            spread: placement.spread.as_deref().map(Spread::over),
        }
    }
}

/// The slots that a master wants.
pub struct Wanted {
    pub gang: bool,
    pub placement: Placement,
    pub siting: Siting,
    /// Each slot's position in the ask.
    pub positions: HashMap<u32, usize>,
    /// The slots with no grant, by position.
    pub missing: BTreeMap<usize, u32>,
}

/// How long a job has gone unserved, which decides when room is reserved for it.
#[derive(Clone, Copy)]
pub struct Patience {
    /// On the scheduler's count of changes.
    pub since: u64,
    pub lapsed_reservations: u32,
    pub rests_until: Option<Instant>,
}

pub struct Job {
    pub leaf: QueueId,
    pub priority: i32,
    pub platform: String,
    /// The master and the smallest unit.
    pub first_step: Step,
    pub master_siting: Siting,
    pub unit_siting: Siting,

    pub master: Option<(GrantId, NodeId)>,
    /// The size of every container but the master.
    pub each: Resources,
    pub slots: BTreeMap<u32, GrantId>,
    pub by_node: BTreeMap<NodeId, BTreeSet<GrantId>>,
    /// `None` until the master has asked.
    pub wanted: Option<Wanted>,
    pub held_back: bool,

    /// How many containers have been told to leave each node.
    pub leaving_by_node: BTreeMap<NodeId, usize>,
    pub leaving: usize,
    pub master_is_leaving: bool,
    /// What the job won by preemption, and still has.
    pub won: Resources,

    /// Where the job stands in its tenant's queue, if it does.
    pub queued: Option<(Turn, Size)>,
    /// When a container last started or ended, on the scheduler's count of changes.
    pub turnover: u64,
}

impl Job {
    pub fn new(leaf: QueueId, spec: &JobSpec, platform: &str) -> Self {
        Self {
            leaf,
            priority: spec.priority,
            platform: platform.to_owned(),
            first_step: Step::first(spec),
            master_siting: Siting::new(platform, &Placement::default()),
            unit_siting: Siting::new(platform, &spec.smallest_unit.placement),
            master: None,
            each: Resources::ZERO,
            slots: BTreeMap::new(),
            by_node: BTreeMap::new(),
            wanted: None,
            held_back: false,
            leaving_by_node: BTreeMap::new(),
            leaving: 0,
            master_is_leaving: false,
            won: Resources::ZERO,
            queued: None,
            turnover: 0,
        }
    }

    pub fn step(&self) -> Option<Step> {
        if self.master.is_none() {
            // Containers that outlived their master are the unit already.
            let count = if self.slots.is_empty() { self.first_step.count } else { 0 };
            return Some(Step { count, ..self.first_step });
        }
        let wanted = self.wanted.as_ref().filter(|_| !self.master_is_leaving && !self.held_back)?;
        let count = if wanted.gang { wanted.missing.len() } else { wanted.missing.len().min(1) };
        (count > 0).then_some(Step { master: None, each: self.each, count: count as u32 })
    }

    /// How many steps of the present size the job is short of.
    pub fn steps_wanted(&self) -> usize {
        match &self.wanted {
            Some(wanted) if !wanted.gang => wanted.missing.len(),
            _ => 1,
        }
    }

    pub fn siting(&self, master: bool) -> &Siting {
        match &self.wanted {
            _ if master => &self.master_siting,
            Some(wanted) => &wanted.siting,
            None => &self.unit_siting,
        }
    }

    /// All that decides where a step fits.
    pub fn shape(&self, step: Step) -> (QueueId, Step, Selector) {
        (self.leaf, step, self.siting(false).selector.clone())
    }

    pub fn spread_mut(&mut self) -> Option<&mut Spread> {
        let siting =
            self.wanted.as_mut().map_or(&mut self.unit_siting, |wanted| &mut wanted.siting);
        siting.spread.as_mut()
    }

    pub fn size(&self, master: bool) -> Resources {
        if master { self.first_step.master.unwrap_or_default() } else { self.each }
    }

    /// Without the master.
    pub fn used(&self) -> Resources {
        self.each * self.slots.len() as u64
    }

    /// Without the master.
    pub fn staying(&self) -> Resources {
        self.each * (self.slots.len() - self.leaving) as u64
    }

    pub fn staying_on(&self, node: NodeId) -> usize {
        self.by_node.get(&node).map_or(0, BTreeSet::len)
            - self.leaving_by_node.get(&node).unwrap_or(&0)
    }

    /// The master's comes last.
    pub fn grants(&self) -> Vec<GrantId> {
        self.slots.values().copied().chain(self.master.map(|(grant, _)| grant)).collect()
    }
}
