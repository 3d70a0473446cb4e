use std::sync::Arc;

use squall_topology::{
    Bolt, BoltSettings, DEFAULT_STREAM, EventTime, Grouping, Record, Result, Source,
};

use super::Flow;
use super::grouped::Grouped;
use super::step::{Fused, MakeNext, Next, Out, Then, fields};

/// Tuples of one type, on their way from one step to the next.
///
/// Local steps are fused into one bolt, a stage, until the stream is grouped, repartitioned, merged
/// or forked. A stage has as many tasks as the one before it, unless it is told otherwise.
#[must_use = "nothing runs unless the stream leads to a bolt, an aggregate or `end`"]
pub struct Stream<T: Record> {
    pub(super) flow: Flow,
    pub(super) stage: Stage,
    head: Head<T>,
}

#[derive(Clone)]
pub(super) struct Stage {
    pub name: Option<String>,
    pub tasks: u32,
    pub event_time: Option<EventTime>,
}

/// Given the stage, the fields of its last step and what follows the steps so far, this adds the
/// bolt, and gives its name.
pub(super) type Close<T> = Box<dyn FnOnce(Stage, &'static [&'static str], MakeNext<T>) -> String>;

enum Head<T: Record> {
    /// The stage has no step yet.
    Sources(Vec<Source>, Grouping),
    /// With the name of the stream that it will emit on, unless that is the default.
    Steps(Close<T>, Option<Arc<str>>),
}

impl Stage {
    pub fn apply(&self, bolt: &mut BoltSettings, inputs: &[Source], grouping: &Grouping) {
        bolt.parallelism(self.tasks);
        inputs.iter().for_each(|source| _ = bolt.input(source.clone(), grouping.clone()));
        if let Some(event_time) = &self.event_time {
            bolt.event_time(event_time.clone());
        }
    }
}

impl<T: Record> Stream<T> {
    pub(super) fn reading(flow: Flow, sources: Vec<Source>) -> Self {
        let stage = Stage { name: None, tasks: 1, event_time: None };
        Self { flow, stage, head: Head::Sources(sources, Grouping::Shuffle) }
    }

    /// What a keyed bolt of that many tasks emits.
    pub(super) fn leaving(
        flow: Flow,
        tasks: u32,
        stream: Option<Arc<str>>,
        close: Close<T>,
    ) -> Self {
        Self {
            head: Head::Steps(close, stream),
            ..Self::reading(flow, Vec::new()).parallelism(tasks)
        }
    }

    /// The number of tasks of the stage that the steps around this call are in.
    pub fn parallelism(mut self, tasks: u32) -> Self {
        self.stage.tasks = tasks;
        self
    }

    /// That stage's name, for `status` and `rebalance`. One that aggregates has the aggregate's.
    pub fn named(mut self, name: &str) -> Self {
        self.stage.name = Some(name.to_owned());
        self
    }

    /// Ends the stage, and has the watermark follow a field of what it emits.
    pub fn event_time(self, event_time: EventTime) -> Self {
        let mut stream = self.filter(|_| true);
        stream.stage.event_time = Some(event_time);
        stream.shuffle()
    }

    /// An error fails the tuple that the stage received.
    pub fn try_flat_map<U: Record>(
        self,
        step: impl Fn(&T::At<'_>, &mut Out<U>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        let Self { flow, stage, head } = self;
        let (close, stream) = match head {
            Head::Steps(close, stream) => (close, stream),
            Head::Sources(sources, grouping) => (fuse(flow.clone(), sources, grouping), None),
        };
        let step = Arc::new(step);
        let close: Close<U> = Box::new(move |stage, fields, next| {
            let make = move || Next::<T> {
                step: Some(Box::new(Then(step.clone(), next()))),
                stream: None,
            };
            close(stage, fields, Arc::new(make))
        });
        Stream { flow, stage, head: Head::Steps(close, stream) }
    }

    pub fn flat_map<U: Record>(
        self,
        step: impl Fn(&T::At<'_>, &mut Out<U>) + Send + Sync + 'static,
    ) -> Stream<U> {
        self.try_flat_map(move |item, out| {
            step(item, out);
            Ok(())
        })
    }

    pub fn map<U: Record>(
        self,
        step: impl for<'a, 'b> Fn(&'b T::At<'a>) -> U::At<'b> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.flat_map(move |item, out: &mut Out<U>| out.emit(step(item)))
    }

    pub fn filter(self, keep: impl Fn(&T::At<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.flat_map(move |item, out: &mut Out<T>| {
            if keep(item) {
                out.forward(item);
            }
        })
    }

    /// Keeps the fields that `U` has. This ends the stage, which [`Self::map`] does not.
    pub fn project<U: Record>(self) -> Stream<U> {
        let (Self { flow, stage, .. }, sources, grouping) = self.into_sources();
        Stream { flow, stage, head: Head::Sources(sources, grouping) }.filter(|_| true)
    }

    /// Ends the stage, and sends its tuples to the next by this grouping.
    pub fn repartition(self, grouping: Grouping) -> Self {
        let (stream, sources, _) = self.into_sources();
        Self { head: Head::Sources(sources, grouping), ..stream }
    }

    pub fn shuffle(self) -> Self {
        self.repartition(Grouping::Shuffle)
    }

    /// With no fields, all tuples are one group.
    pub fn group_by(self, fields: &[&str]) -> Grouped<T> {
        let (Self { flow, stage, .. }, sources, _) = self.into_sources();
        Grouped::new(flow, sources, fields, stage.tasks)
    }

    /// The tuples of both.
    pub fn merge(self, other: Self) -> Self {
        let ((stream, mut sources, grouping), (_, others, _)) =
            (self.into_sources(), other.into_sources());
        sources.extend(others);
        Self { head: Head::Sources(sources, grouping), ..stream }
    }

    /// Two streams, each with every tuple.
    pub fn fork(self) -> (Self, Self) {
        let (stream, sources, grouping) = self.into_sources();
        let (flow, stage) = (stream.flow.clone(), stream.stage.clone());
        let other = Self { flow, stage, head: Head::Sources(sources.clone(), grouping.clone()) };
        (Self { head: Head::Sources(sources, grouping), ..stream }, other)
    }

    /// Leads into a bolt that is written by hand, such as a sink. [`Flow::read`] goes on from it.
    pub fn into_bolt<B: Bolt>(self, name: &str, make: impl Fn() -> B + Send + Sync + 'static) {
        let (stream, sources, grouping) = self.into_sources();
        stream.stage.apply(&mut stream.flow.topology().bolt(name, make), &sources, &grouping);
    }

    pub fn for_each(self, step: impl Fn(&T::At<'_>) -> Result<()> + Send + Sync + 'static) {
        self.try_flat_map(move |item, _: &mut Out<T>| step(item)).end();
    }

    /// Adds a line to the answer of the request that each tuple came of.
    pub fn answer(self, line: impl Fn(&T::At<'_>) -> String + Send + Sync + 'static) {
        self.flat_map(move |item, out: &mut Out<T>| out.answer(line(item))).end();
    }

    /// Runs the steps so far, and drops what they emit.
    pub fn end(self) {
        drop(self.sealed());
    }

    fn sealed(self) -> Self {
        let Head::Steps(close, stream) = self.head else { return self };
        let (tasks, tail) = (self.stage.tasks, stream.clone());
        let name = close(
            self.stage,
            fields::<T>(),
            Arc::new(move || Next { step: None, stream: tail.clone() }),
        );
        let source = Source::from((&*name, stream.as_deref().unwrap_or(DEFAULT_STREAM)));
        Self::reading(self.flow, vec![source]).parallelism(tasks)
    }

    /// Ends the stage, and takes the sources out.
    fn into_sources(self) -> (Self, Vec<Source>, Grouping) {
        let mut stream = self.sealed();
        let Head::Sources(sources, grouping) = &mut stream.head else {
            unreachable!("a sealed stream has no steps")
        };
        let (sources, grouping) = (std::mem::take(sources), grouping.clone());
        (stream, sources, grouping)
    }
}

fn fuse<T: Record>(flow: Flow, sources: Vec<Source>, grouping: Grouping) -> Close<T> {
    Box::new(move |stage, fields, first| {
        let name = stage.name.clone().unwrap_or_else(|| flow.next_name());
        let mut topology = flow.topology();
        let mut bolt = topology.bolt(&name, move || Fused(first()));
        stage.apply(bolt.stream_fields(DEFAULT_STREAM, fields), &sources, &grouping);
        name
    })
}
