//! How jobs and their components have fared over the last two seconds or so.

use std::collections::BTreeMap;

use serde::Serialize;
use squall_protocol::figures::{self, CheckpointFigures, ComponentFigures, Figures, LAG};
use squall_protocol::job::{ComponentStats, JobDigest};
use utoipa::ToSchema;

use super::{Job, time};

#[derive(Serialize, ToSchema)]
pub struct Component {
    pub tasks: u32,
    /// These three are totals.
    pub emitted: u64,
    pub acked: u64,
    pub failed: u64,
    /// Its own, summed over its tasks.
    pub metrics: BTreeMap<String, f64>,
    /// Empty for a spout.
    pub inputs: Vec<Edge>,
    /// The sum of its tasks' rates, and the highest of their shares of time.
    pub load: Load,
    pub task_loads: Vec<Load>,
    /// Its busiest task's rate over the mean. 1 is even.
    pub skew: Option<f64>,
    /// A spout's, from emit to ack.
    pub latency: Option<Latency>,
    /// The messages that a spout has yet to read, if it can tell.
    pub lag: Option<f64>,
}

#[derive(Serialize, ToSchema)]
pub struct Edge {
    from: String,
    stream: String,
    grouping: String,
    /// Tuples each second.
    rate: f64,
}

#[derive(Serialize, ToSchema)]
pub struct Load {
    /// These three are each second's.
    pub emitted: f64,
    pub acked: f64,
    pub failed: f64,
    /// The share of its time, from 0 to 1, in which it could take no more work.
    pub capacity: f64,
    /// The share in which it waited for a receiver to make room.
    pub blocked: f64,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
pub struct Latency {
    pub mean: f64,
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
}

#[derive(Serialize, ToSchema)]
pub struct Checkpoint {
    stored: String,
    took: f64,
    size: u64,
}

fn rounded(number: f32) -> f64 {
    (f64::from(number) * 100.0).round() / 100.0
}

impl Component {
    pub fn all(
        stats: &BTreeMap<String, ComponentStats>,
        figures: &Figures,
    ) -> BTreeMap<String, Self> {
        let unknown = ComponentFigures::default();
        let view = |(name, stats): (&String, _)| {
            (name.clone(), Self::of(stats, figures.components.get(name).unwrap_or(&unknown)))
        };
        stats.iter().map(view).collect()
    }

    fn of(stats: &ComponentStats, figures: &ComponentFigures) -> Self {
        let edge = |figures::Edge { from, stream, grouping, rate }| Edge {
            from,
            stream,
            grouping,
            rate: rounded(rate),
        };
        let work = |it: &figures::Load| match figures.is_spout() {
            true => it.emitted,
            false => it.acked + it.failed,
        };
        let most = figures.tasks.iter().map(work).fold(0.0, f32::max);
        let mean = work(&figures.load) / figures.tasks.len() as f32;
        Self {
            tasks: stats.tasks,
            emitted: stats.emitted,
            acked: stats.acked,
            failed: stats.failed,
            metrics: stats.metrics.clone(),
            inputs: figures.inputs.iter().cloned().map(edge).collect(),
            load: (&figures.load).into(),
            task_loads: figures.tasks.iter().map(Load::from).collect(),
            skew: (most > 0.0).then(|| rounded(most / mean)),
            latency: figures.latency.map(Latency::from),
            lag: stats.metrics.get(LAG).copied().filter(|_| figures.is_spout()),
        }
    }
}

impl From<&figures::Load> for Load {
    fn from(load: &figures::Load) -> Self {
        let [emitted, acked, failed] = [load.emitted, load.acked, load.failed].map(rounded);
        let [capacity, blocked] = [load.busy, load.blocked].map(|it| f64::from(it) / 100.0);
        Self { emitted, acked, failed, capacity, blocked }
    }
}

impl From<figures::Latency> for Latency {
    fn from(it: figures::Latency) -> Self {
        let [mean, p50, p95, p99] = [it.mean, it.p50, it.p95, it.p99].map(|it| it.as_secs_f64());
        Self { mean, p50, p95, p99 }
    }
}

impl From<CheckpointFigures> for Checkpoint {
    fn from(it: CheckpointFigures) -> Self {
        Self { stored: time(it.stored), took: it.took.as_secs_f64(), size: it.bytes }
    }
}

/// The figures of a job's spouts, taken together. All are `null` for a job that is no topology.
#[derive(Serialize, ToSchema)]
pub struct Flow {
    /// Messages each second.
    pub acked: Option<f64>,
    pub failed: Option<f64>,
    /// That of its slowest spout.
    pub latency: Option<Latency>,
    pub lag: Option<f64>,
}

impl Flow {
    pub fn of(components: &BTreeMap<String, Component>) -> Self {
        let spouts = || components.values().filter(|component| component.inputs.is_empty());
        let sum = |of: fn(&Component) -> Option<f64>| spouts().filter_map(of).reduce(|a, b| a + b);
        Self {
            acked: sum(|it| Some(it.load.acked)),
            failed: sum(|it| Some(it.load.failed)),
            latency: spouts().filter_map(|it| it.latency).max_by(|a, b| a.p99.total_cmp(&b.p99)),
            lag: sum(|it| it.lag),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Activity {
    #[serde(flatten)]
    pub job: Job,
    pub restarts: u64,
    pub flow: Flow,
    pub bottleneck: Option<String>,
}

impl From<&JobDigest> for Activity {
    fn from(digest: &JobDigest) -> Self {
        Self {
            job: (&digest.summary).into(),
            restarts: digest.restarts,
            flow: Flow::of(&Component::all(&digest.components, &digest.figures)),
            bottleneck: digest.figures.bottleneck().map(str::to_owned),
        }
    }
}
