//! A topology's shape, and how it has fared over the last few seconds.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::UnixMillis;

/// The gauge in which a spout says how many messages it has yet to read.
pub const LAG: &str = "lag";
/// A task that is busy for this much of its time, in percent, holds its topology back.
const SATURATED: u8 = 80;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub components: BTreeMap<String, ComponentFigures>,
    /// The last that the present master has stored.
    pub checkpoint: Option<CheckpointFigures>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ComponentFigures {
    /// Empty for a spout, and only for a spout.
    pub inputs: Vec<Edge>,
    /// The sum of its tasks' rates, and the highest of their shares of time.
    pub load: Load,
    /// In order. Empty where a report has no room for them.
    pub tasks: Vec<Load>,
    /// A spout's, from emit to ack.
    pub latency: Option<Latency>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub from: String,
    pub stream: String,
    pub grouping: String,
    /// Tuples taken in, each second.
    pub rate: f32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// These three are each second's.
    pub emitted: f32,
    pub acked: f32,
    pub failed: f32,
    /// The percentage of its time in which it could take no more work: Storm's capacity.
    pub busy: u8,
    /// The percentage in which it waited for a receiver to make room.
    pub blocked: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Latency {
    pub mean: Duration,
    pub p50: Duration,
    pub p95: Duration,
    pub p99: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointFigures {
    pub stored: UnixMillis,
    /// From its barrier until it was stored.
    pub took: Duration,
    pub bytes: u64,
}

impl Load {
    pub fn include(&mut self, task: &Self) {
        self.emitted += task.emitted;
        self.acked += task.acked;
        self.failed += task.failed;
        self.busy = self.busy.max(task.busy);
        self.blocked = self.blocked.max(task.blocked);
    }
}

impl ComponentFigures {
    pub fn is_spout(&self) -> bool {
        self.inputs.is_empty()
    }
}

impl Figures {
    /// The busiest saturated bolt, or else the busiest saturated spout.
    pub fn bottleneck(&self) -> Option<&str> {
        let saturated = self.components.iter().filter(|(_, it)| it.load.busy >= SATURATED);
        saturated.max_by_key(|(_, it)| (!it.is_spout(), it.load.busy)).map(|(name, _)| &**name)
    }
}
