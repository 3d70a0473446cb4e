//! A topology that has been validated. A job's master and workers each derive the same one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use squall_protocol::master::Placement;
use squall_protocol::{Name, Resources};

use crate::Grouping;
use crate::engine::Root;
use crate::value::key::GROUPS;

/// Task ids start at 1 and follow the components' names in order, as in Storm.
pub type TaskId = u32;

pub const MAX_TASKS: u32 = 10_000;
/// Pairs of a sending and a receiving task.
pub const MAX_CHANNELS: u64 = 1_000_000;
/// The most that [`Settings::max_tuple_bytes`] may be.
pub const TUPLE_BYTES_CEILING: usize = 1 << 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Guarantee {
    /// Nothing is tracked: a message counts as acked once emitted.
    AtMostOnce,
    /// A message is acked once every tuple that came of it is.
    #[default]
    AtLeastOnce,
    /// Each message takes effect once on managed state and transactional stores. Any failure rolls
    /// the job back to its last checkpoint, so every spout must be able to rewind.
    ExactlyOnce,
}

/// What applies to the whole job. [`Topology`](crate::Topology) has a method for each.
#[derive(Clone, Debug)]
pub struct Settings {
    pub workers: u32,
    /// Within which the master sets the number of workers.
    pub worker_bounds: Option<RangeInclusive<u32>>,
    /// Of each worker.
    pub resources: Resources,
    pub placement: Placement,
    pub priority: i32,
    pub guarantee: Guarantee,
    pub message_timeout: Option<Duration>,
    pub max_pending: Option<usize>,
    pub max_tuple_bytes: usize,
    pub restart_together: bool,
    pub singleton: bool,
    pub checkpoint_interval: Duration,
    /// `s3://BUCKET/PREFIX`, or `None` for the managers.
    pub state_store: Option<String>,
    /// Components whose stored state an update may leave behind.
    pub discarded_state: BTreeSet<String>,
    pub config: serde_json::Map<String, serde_json::Value>,
    /// By the variable that each is put in.
    pub secrets: BTreeMap<String, Name>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            workers: 1,
            worker_bounds: None,
            resources: Resources::DEFAULT_CONTAINER,
            placement: Placement { spread: Some("node".to_owned()), ..Placement::default() },
            priority: 0,
            guarantee: Guarantee::default(),
            message_timeout: Some(Duration::from_secs(30)),
            max_pending: None,
            max_tuple_bytes: 16 << 20,
            restart_together: false,
            singleton: false,
            checkpoint_interval: Duration::from_secs(1),
            state_store: None,
            discarded_state: BTreeSet::new(),
            config: serde_json::Map::new(),
            secrets: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub name: Name,
    pub settings: Settings,
    /// In order of name.
    pub components: Vec<Component>,
}

#[derive(Clone, Debug, Default)]
pub struct Component {
    pub name: String,
    pub tasks: Range<TaskId>,
    /// Within which the master sets the number of its tasks.
    pub bounds: Option<RangeInclusive<u32>>,
    pub streams: Vec<Stream>,
    /// Empty for a spout, and only for a spout.
    pub inputs: Vec<Input>,
    pub tick: Option<Duration>,
    /// The names of its managed states.
    pub states: Vec<String>,
    /// Whether its state tells its inputs apart by their order.
    pub has_ordered_inputs: bool,
    /// The one whose calls this spout receives.
    pub function: Option<String>,
    pub event_time: Option<EventTime>,
    /// Whether it, or any component upstream, has an event time.
    pub timed: bool,
}

/// Where the watermark of a component's output comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventTime {
    /// Of the default stream. It holds milliseconds since 1970, or RFC 3339 text.
    pub field: String,
    /// How far a tuple may be behind the latest before it, and not be late.
    pub max_lag: Duration,
    /// A source that is silent for this long no longer holds the watermark back.
    pub idle_after: Duration,
    /// A time that is further than this past the host's clock does not move the watermark.
    pub max_ahead: Duration,
}

impl EventTime {
    pub fn new(field: impl Into<String>, max_lag: Duration) -> Self {
        let (idle_after, max_ahead) = (Duration::from_secs(10), Duration::from_secs(3600));
        Self { field: field.into(), max_lag, idle_after, max_ahead }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    pub name: String,
    pub fields: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Input {
    /// An index into [`Plan::components`].
    pub component: usize,
    /// An index into that component's streams.
    pub stream: usize,
    pub grouping: Grouping,
}

/// Carries one input's tuples from one task to another, in order.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct ChannelId {
    pub from: TaskId,
    pub to: TaskId,
    /// An index into the receiver's inputs.
    pub input: usize,
}

impl Component {
    pub fn is_spout(&self) -> bool {
        self.inputs.is_empty()
    }
}

impl Plan {
    pub fn tasks(&self) -> Range<TaskId> {
        1..self.components.last().map_or(1, |last| last.tasks.end)
    }

    /// Whether its tasks take checkpoints together, and go back to the last one together.
    pub fn is_checkpointed(&self) -> bool {
        self.settings.guarantee == Guarantee::ExactlyOnce
            || self.components.iter().any(|component| !component.states.is_empty())
    }

    /// Whether the message is a call of a function.
    #[doc(hidden)]
    pub fn is_request(&self, root: Root) -> bool {
        self.tasks().contains(&root.spout()) && self.component_of(root.spout()).function.is_some()
    }

    /// The key groups that a fields grouping sends to this task.
    pub fn key_groups(&self, task: TaskId) -> Range<u32> {
        let tasks = &self.component_of(task).tasks;
        let first = |task: TaskId| ((task - tasks.start) * GROUPS).div_ceil(tasks.len() as u32);
        first(task)..first(task + 1)
    }

    pub fn spout_tasks(&self) -> impl Iterator<Item = TaskId> {
        self.components.iter().filter(|each| each.is_spout()).flat_map(|each| each.tasks.clone())
    }

    /// The index of a task's component.
    pub fn component_index(&self, task: TaskId) -> usize {
        self.components.partition_point(|component| component.tasks.end <= task)
    }

    /// Panics if there is no such task.
    pub fn component_of(&self, task: TaskId) -> &Component {
        &self.components[self.component_index(task)]
    }

    pub fn component(&self, name: &str) -> Option<&Component> {
        self.components.iter().find(|component| component.name == name)
    }

    pub fn source(&self, input: &Input) -> (&Component, &Stream) {
        let component = &self.components[input.component];
        (component, &component.streams[input.stream])
    }

    /// The bolts that read a stream, each with the index of that input.
    pub fn readers(
        &self,
        component: usize,
        stream: usize,
    ) -> impl Iterator<Item = (&Component, usize)> {
        self.components.iter().flat_map(move |bolt| {
            let reads = move |input: &Input| (input.component, input.stream) == (component, stream);
            let indexes = (0..bolt.inputs.len()).filter(move |&index| reads(&bolt.inputs[index]));
            indexes.map(move |index| (bolt, index))
        })
    }

    pub fn channels_into(&self, to: TaskId) -> impl Iterator<Item = ChannelId> {
        self.component_of(to).inputs.iter().enumerate().flat_map(move |(input, source)| {
            self.components[source.component].tasks.clone().map(move |from| ChannelId {
                from,
                to,
                input,
            })
        })
    }

    pub fn channels(&self) -> impl Iterator<Item = ChannelId> {
        self.tasks().flat_map(|task| self.channels_into(task))
    }
}
