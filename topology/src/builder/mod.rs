//! Describing a topology.

mod validate;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

pub use validate::{Problem, Problems};

use crate::engine::{Factory, Program};
use crate::plan::Settings;
use crate::{Bolt, DEFAULT_STREAM, EventTime, FromRow, Grouping, Guarantee, Spout, Streams};

/// A graph of spouts and bolts, with no cycles.
///
/// Each component is given as a function that makes it, which is called once for every task, and
/// again when a task restarts. It should be cheap: open files and connections in `open` or
/// `prepare`.
#[derive(Clone)]
pub struct Topology {
    name: String,
    settings: Settings,
    secrets: Vec<(String, String)>,
    drafts: Vec<Draft>,
}

#[derive(Clone)]
struct Draft {
    name: String,
    factory: Factory,
    /// The fields that the bolt's input type needs.
    reads: &'static [&'static str],
    parallelism: u32,
    bounds: Option<RangeInclusive<u32>>,
    streams: Streams,
    inputs: Vec<(Source, Grouping)>,
    tick: Option<Duration>,
    event_time: Option<EventTime>,
}

/// A component's default stream, as `"name"`, or another of its streams, as `("name", "stream")`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    component: String,
    stream: String,
}

impl From<&str> for Source {
    fn from(component: &str) -> Self {
        (component, DEFAULT_STREAM).into()
    }
}

impl From<(&str, &str)> for Source {
    fn from((component, stream): (&str, &str)) -> Self {
        Self { component: component.to_owned(), stream: stream.to_owned() }
    }
}

impl Topology {
    pub fn new(name: impl Into<String>) -> Self {
        let (settings, secrets, drafts) = Default::default();
        Self { name: name.into(), settings, secrets, drafts }
    }

    pub fn spout<S: Spout>(
        &mut self,
        name: &str,
        make: impl Fn() -> S + Send + Sync + 'static,
    ) -> SpoutSettings<'_> {
        SpoutSettings(self.add(name, Factory::Spout(Arc::new(move || Box::new(make()))), &[]))
    }

    pub fn bolt<B: Bolt>(
        &mut self,
        name: &str,
        make: impl Fn() -> B + Send + Sync + 'static,
    ) -> BoltSettings<'_> {
        let factory = Factory::Bolt(Arc::new(move || Box::new(make())));
        BoltSettings(self.add(name, factory, <B::Input<'static>>::READS))
    }

    /// The number of worker processes. Default: 1.
    pub fn workers(&mut self, workers: u32) -> &mut Self {
        self.settings.workers = workers;
        self
    }

    /// Has the number of workers go from the least to the most of these as the components that
    /// [autoscale](BoltSettings::autoscale) do, as far as the tenant's quota allows.
    pub fn autoscale_workers(&mut self, workers: RangeInclusive<u32>) -> &mut Self {
        self.settings.workers = self.settings.workers.max(*workers.start()).min(*workers.end());
        self.settings.worker_bounds = Some(workers);
        self
    }

    /// What each worker is granted. Default: 1 core and 512 MiB.
    pub fn resources(&mut self, cores: f64, memory_bytes: u64) -> &mut Self {
        self.settings.resources.millicores = (cores * 1000.0).round() as u64;
        self.settings.resources.memory_bytes = memory_bytes;
        self
    }

    /// Places workers only on nodes that have this label.
    pub fn node_label(&mut self, key: &str, value: &str) -> &mut Self {
        self.settings.placement.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Spreads workers over the values of a label. Default: over nodes.
    pub fn spread(&mut self, label: &str) -> &mut Self {
        self.settings.placement.spread = Some(label.to_owned());
        self
    }

    /// A job with a higher priority goes first within its tenant. Default: 0.
    pub fn priority(&mut self, priority: i32) -> &mut Self {
        self.settings.priority = priority;
        self
    }

    pub fn guarantee(&mut self, guarantee: Guarantee) -> &mut Self {
        self.settings.guarantee = guarantee;
        self
    }

    /// Fails a message that has got no further for this long; `None` never does. Waiting in a
    /// queue that moves does not count. Default: 30 s.
    pub fn message_timeout(&mut self, timeout: impl Into<Option<Duration>>) -> &mut Self {
        self.settings.message_timeout = timeout.into();
        self
    }

    /// Caps the messages that each spout task has pending. Below the cap, the number adapts.
    pub fn max_pending(&mut self, messages: usize) -> &mut Self {
        self.settings.max_pending = Some(messages);
        self
    }

    /// A larger tuple fails. Default: 16 MiB.
    pub fn max_tuple_bytes(&mut self, bytes: usize) -> &mut Self {
        self.settings.max_tuple_bytes = bytes;
        self
    }

    /// When one worker dies or a task restarts, starts the whole job afresh. This keeps results
    /// exact where bolts hold them outside managed state and spouts can read their input again.
    pub fn restart_together(&mut self) -> &mut Self {
        self.settings.restart_together = true;
        self
    }

    /// Never runs two copies of a worker, even across a partition. Its workers stop whenever their
    /// node cannot reach a majority of the managers.
    pub fn singleton(&mut self) -> &mut Self {
        self.settings.singleton = true;
        self
    }

    /// How often a job with state takes a checkpoint while tuples flow. Default: 1 s.
    pub fn checkpoint_interval(&mut self, interval: Duration) -> &mut Self {
        self.settings.checkpoint_interval = interval;
        self
    }

    /// Keeps checkpoints under `s3://BUCKET/PREFIX`, and not on the managers. It needs the feature
    /// `s3`, and [secrets](Self::secret) in `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`.
    pub fn state_store(&mut self, url: &str) -> &mut Self {
        self.settings.state_store = Some(url.trim_end_matches('/').to_owned());
        self
    }

    /// Lets this build replace one in which that component, now gone, had state.
    pub fn discard_state(&mut self, component: &str) -> &mut Self {
        self.settings.discarded_state.insert(component.to_owned());
        self
    }

    /// Overrides what `squall rebalance` has changed. A component that has gone is passed over.
    #[doc(hidden)]
    pub fn lay_out(&mut self, layout: &squall_protocol::job::Layout) {
        self.settings.workers = layout.workers.unwrap_or(self.settings.workers);
        for draft in &mut self.drafts {
            draft.parallelism = *layout.parallelism.get(&draft.name).unwrap_or(&draft.parallelism);
        }
    }

    /// Sets a value that every task can read with [`TaskContext::config`](crate::TaskContext).
    pub fn config(&mut self, key: &str, value: impl Into<serde_json::Value>) -> &mut Self {
        self.settings.config.insert(key.to_owned(), value.into());
        self
    }

    /// Puts one of the tenant's secrets in an environment variable of the job's processes.
    pub fn secret(&mut self, variable: &str, secret: &str) -> &mut Self {
        self.secrets.push((variable.to_owned(), secret.to_owned()));
        self
    }

    /// Checks the whole graph, and reports every problem.
    pub fn validate(self) -> Result<Program, Problems> {
        validate::validate(self)
    }

    fn add(&mut self, name: &str, factory: Factory, reads: &'static [&'static str]) -> &mut Draft {
        let (streams, inputs, tick, event_time) = Default::default();
        let name = name.to_owned();
        self.drafts.push_mut(Draft {
            name,
            factory,
            reads,
            parallelism: 1,
            bounds: None,
            streams,
            inputs,
            tick,
            event_time,
        })
    }
}

/// The settings of a spout that was just added.
pub struct SpoutSettings<'a>(&'a mut Draft);

/// The settings and inputs of a bolt that was just added.
pub struct BoltSettings<'a>(&'a mut Draft);

macro_rules! component_settings {
    ($($settings:ident),*) => {$(
        impl $settings<'_> {
            /// The number of tasks. Default: 1.
            pub fn parallelism(&mut self, tasks: u32) -> &mut Self {
                self.0.parallelism = tasks;
                self
            }

            /// Has the number of tasks follow the load, within these bounds. It starts at the
            /// least, or at a [`parallelism`](Self::parallelism) that is given too.
            pub fn autoscale(&mut self, tasks: RangeInclusive<u32>) -> &mut Self {
                self.0.parallelism = self.0.parallelism.max(*tasks.start()).min(*tasks.end());
                self.0.bounds = Some(tasks);
                self
            }

            /// Has the watermark follow a field of its default stream.
            pub fn event_time(&mut self, event_time: EventTime) -> &mut Self {
                self.0.event_time = Some(event_time);
                self
            }

            /// Gives the default stream the fields of `T`.
            pub fn emits<'t, T: FromRow<'t>>(&mut self) -> &mut Self {
                self.stream::<T>(DEFAULT_STREAM)
            }

            /// Declares a stream with the fields of `T`.
            pub fn stream<'t, T: FromRow<'t>>(&mut self, name: &str) -> &mut Self {
                self.stream_fields(name, T::READS)
            }

            /// Declares a stream by the names of its fields.
            pub fn stream_fields(&mut self, name: &str, fields: &[impl AsRef<str>]) -> &mut Self {
                self.0.streams.fields(name, fields);
                self
            }
        }
    )*};
}

component_settings!(SpoutSettings, BoltSettings);

impl BoltSettings<'_> {
    /// Has [`Bolt::tick`] called at this interval.
    pub fn tick(&mut self, interval: Duration) -> &mut Self {
        self.0.tick = Some(interval);
        self
    }

    /// Reads a stream with any grouping.
    pub fn input(&mut self, source: impl Into<Source>, grouping: Grouping) -> &mut Self {
        self.0.inputs.push((source.into(), grouping));
        self
    }

    /// Reads a stream with [`Grouping::Shuffle`].
    pub fn shuffle(&mut self, source: impl Into<Source>) -> &mut Self {
        self.input(source, Grouping::Shuffle)
    }

    /// Reads a stream with [`Grouping::Fields`].
    pub fn fields(&mut self, source: impl Into<Source>, key: &[&str]) -> &mut Self {
        self.input(source, Grouping::Fields(key.iter().map(|&field| field.to_owned()).collect()))
    }

    /// Reads a stream with [`Grouping::Global`].
    pub fn global(&mut self, source: impl Into<Source>) -> &mut Self {
        self.input(source, Grouping::Global)
    }
}
