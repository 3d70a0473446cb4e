//! One grant, and the process in it.

use std::time::{Duration, Instant};

use squall_protocol::Epoch;
use squall_protocol::agent::Order;
use squall_protocol::master::Grant;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A process that lasts this long is not in a crash loop.
pub const STEADY_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// An earlier master may have launched something here, and the agent has yet to say.
    Unknown,
    Vacant,
    /// Ordered, and not yet known to run.
    Starting,
    Running,
}

/// The manager wants a grant back.
#[derive(Clone, Debug)]
pub struct Leave {
    pub by: Instant,
    pub reason: String,
    /// Its node is being emptied, so there may be room elsewhere.
    pub draining: bool,
}

pub struct Container {
    pub grant: Grant,
    pub stage: Stage,
    /// Of the last launch.
    pub epoch: Option<Epoch>,
    pub launched_at: Instant,
    pub launches: u32,
    /// When to launch next.
    pub start_at: Option<Instant>,
    /// Exits in a row, each soon after its launch.
    pub quick_exits: u32,
    /// The grace and the reason, if the process has been told to stop.
    pub stopping: Option<(Duration, String)>,
    /// Its last process was told to stop, which is no reason to hold back the next.
    pub excused: bool,
    /// Its process is of another revision.
    pub foreign: bool,
    pub leave: Option<Leave>,
    /// The grant is to be given up, in answer to a preemption.
    pub yielding: bool,
    /// The job has no more use for the grant.
    pub spent: bool,
}

impl Container {
    pub fn new(grant: Grant, stage: Stage, now: Instant) -> Self {
        Self {
            grant,
            stage,
            epoch: None,
            launched_at: now,
            launches: 0,
            start_at: (stage == Stage::Vacant).then_some(now),
            quick_exits: 0,
            stopping: None,
            excused: false,
            foreign: false,
            leave: None,
            yielding: false,
            spent: false,
        }
    }

    /// Returns whether the process was the master's concern.
    pub fn vacate(&mut self, now: Instant) -> bool {
        (self.stage, self.excused) = (Stage::Vacant, self.stopping.take().is_some());
        let foreign = std::mem::take(&mut self.foreign);
        if foreign {
            (self.start_at, self.excused) = (Some(now), false);
        }
        !foreign
    }

    pub fn stop_order(&self) -> Option<Order> {
        let (grace, reason) = self.stopping.clone()?;
        Some(Order::Stop { grant: self.grant.id, epoch: self.epoch?, grace, reason })
    }

    /// At once the first time. After that, launches are spaced further and further apart.
    pub fn plan_restart(&mut self, now: Instant) {
        if std::mem::take(&mut self.excused) {
            self.start_at = Some(now);
            return;
        }
        if now - self.launched_at >= STEADY_AFTER {
            self.quick_exits = 0;
        }
        let spacing = match self.quick_exits {
            0 => Duration::ZERO,
            exits => (FIRST_BACKOFF * (1 << (exits - 1).min(16))).min(LONGEST_BACKOFF),
        };
        self.quick_exits += 1;
        self.start_at = Some(now.max(self.launched_at + spacing));
    }
}
