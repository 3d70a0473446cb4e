use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Instant;

use anyhow::Context;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use squall_protocol::drpc::Outcome;
use tokio::sync::oneshot;

use crate::engine::SavedPositions;
use crate::plan::{Component, Plan};
use crate::requests::{Call, MAX_CALLS};
use crate::{Result, TaskId};

/// Further names still count, but are not reported.
const MAX_METRICS: usize = 256;

/// What a task knows of its place in the job. Cheap to clone and to keep.
#[derive(Clone)]
pub struct TaskContext {
    task: TaskId,
    plan: Arc<Plan>,
    waker: Waker,
    metrics: Arc<Mutex<Metrics>>,
    positions: Arc<Mutex<SavedPositions>>,
    calls: Arc<Mutex<VecDeque<Call>>>,
}

#[derive(Default)]
struct Metrics {
    counters: BTreeMap<String, Counter>,
    gauges: BTreeMap<String, Gauge>,
    trouble: Option<String>,
}

impl TaskContext {
    #[doc(hidden)]
    pub fn new(plan: Arc<Plan>, task: TaskId, waker: Waker) -> Self {
        Self {
            task,
            plan,
            waker,
            metrics: Arc::default(),
            positions: Arc::default(),
            calls: Arc::default(),
        }
    }

    pub fn task(&self) -> TaskId {
        self.task
    }

    /// This task's place among its component's, from 0.
    pub fn index(&self) -> usize {
        (self.task - self.component().tasks.start) as usize
    }

    pub fn parallelism(&self) -> usize {
        self.component().tasks.len()
    }

    pub fn component(&self) -> &Component {
        self.plan.component_of(self.task)
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The tasks of a component, as a direct emit needs them. Empty if there is no such component.
    pub fn tasks_of(&self, component: &str) -> std::ops::Range<TaskId> {
        self.plan.component(component).map_or(0..0, |component| component.tasks.clone())
    }

    /// The component and the stream of one of this bolt's inputs.
    pub fn source(&self, input: usize) -> (&str, &str) {
        let (component, stream) = self.plan.source(&self.component().inputs[input]);
        (&component.name, &stream.name)
    }

    /// A value from the job's configuration.
    pub fn config<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.plan.settings.config.get(key);
        value.map(T::deserialize).transpose().with_context(|| format!("configuration `{key}`"))
    }

    /// What a task of this spout last [saved](crate::Spout::save) under that key.
    pub fn position<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let positions = self.positions.lock();
        let position = positions.get(key).and_then(Option::as_deref).map(rmp_serde::from_slice);
        position.transpose().with_context(|| {
            format!("the stored position `{key}` is of another kind: submit the job with --fresh")
        })
    }

    /// The keys of all this spout's positions.
    pub fn position_keys(&self) -> Vec<String> {
        let positions = self.positions.lock();
        positions.iter().filter(|(_, value)| value.is_some()).map(|(key, _)| key.clone()).collect()
    }

    #[doc(hidden)]
    pub fn note_positions(&self, positions: SavedPositions) {
        self.positions.lock().extend(positions);
    }

    /// Queues a call of this spout's function, unless too many wait.
    #[doc(hidden)]
    pub fn put_call(
        &self,
        args: String,
        deadline: Instant,
    ) -> Option<oneshot::Receiver<Option<Outcome>>> {
        let (reply, outcome) = oneshot::channel();
        let mut calls = Some(self.calls.lock()).filter(|calls| calls.len() < MAX_CALLS)?;
        calls.push_back(Call { args, deadline, reply });
        drop(calls);
        self.waker.wake_by_ref();
        Some(outcome)
    }

    pub(crate) fn take_call(&self) -> Option<Call> {
        self.calls.lock().pop_front()
    }

    /// Wakes the task from any thread: a spout's `next` or a bolt's `wake` is then called.
    pub fn waker(&self) -> &Waker {
        &self.waker
    }

    /// Writes to the job's log, where `squall logs --component` finds it.
    pub fn log(&self, message: impl Display) {
        let (name, task) = (&self.component().name, self.task);
        let message = message.to_string();
        let lines = message.lines().map(|line| format!("[{name}:{task}] {line}\n"));
        eprint!("{}", lines.collect::<String>());
    }

    /// A count that `squall status` shows, summed over the component's tasks.
    pub fn counter(&self, name: &str) -> Counter {
        register(&mut self.metrics.lock().counters, name)
    }

    /// A level that `squall status` shows, summed over the component's running tasks.
    pub fn gauge(&self, name: &str) -> Gauge {
        register(&mut self.metrics.lock().gauges, name)
    }

    /// Has `squall status` say why the task is held up, as by a server that does not answer, until
    /// [`Self::clear_trouble`]. Each new cause is also logged.
    pub fn set_trouble(&self, cause: impl Display) {
        let cause = format!("{cause:#}");
        if self.metrics.lock().trouble.replace(cause.clone()).as_ref() != Some(&cause) {
            self.log(cause);
        }
    }

    pub fn clear_trouble(&self) {
        self.metrics.lock().trouble = None;
    }

    #[doc(hidden)]
    pub fn trouble(&self) -> Option<String> {
        self.metrics.lock().trouble.clone()
    }

    #[doc(hidden)]
    pub fn gauge_names(&self) -> Vec<String> {
        self.metrics.lock().gauges.keys().cloned().collect()
    }

    #[doc(hidden)]
    pub fn metrics(&self) -> Vec<(String, f64)> {
        let Metrics { counters, gauges, .. } = &*self.metrics.lock();
        let counters = counters.iter().map(|(name, count)| (name, count.0.load(Relaxed) as f64));
        let gauges =
            gauges.iter().map(|(name, level)| (name, f64::from_bits(level.0.load(Relaxed))));
        counters.chain(gauges).map(|(name, value)| (name.clone(), value)).collect()
    }
}

fn register<M: Clone + Default>(metrics: &mut BTreeMap<String, M>, name: &str) -> M {
    if metrics.len() == MAX_METRICS && !metrics.contains_key(name) {
        return M::default();
    }
    metrics.entry(name.to_owned()).or_default().clone()
}

#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Gauge(Arc<AtomicU64>);

impl Gauge {
    #[inline]
    pub fn set(&self, level: f64) {
        self.0.store(level.to_bits(), Relaxed);
    }
}
