use std::marker::PhantomData;
use std::sync::Arc;

use squall_topology::{Bolt, DEFAULT_STREAM, Grouping, Output, Record, Result, Source};

use super::combine::Combine;
use super::gather::{Gather, REQUEST_FIELD};
use super::step::{MakeNext, Next, Out, fields};
use super::stream::{Stage, Stream};
use super::table::Table;
use super::{Aggregator, Flow, Function};
use crate::{Aggregate, Group, Join, Windowed, Windows};

/// A stream whose tuples go to tasks by a key.
#[must_use = "nothing runs unless it is aggregated"]
pub struct Grouped<T: Record> {
    flow: Flow,
    sources: Vec<Source>,
    key: Vec<String>,
    /// Of the stage before, and of the keyed one.
    senders: u32,
    tasks: u32,
    items: PhantomData<T>,
}

impl<T: Record> Grouped<T> {
    pub(super) fn new(flow: Flow, sources: Vec<Source>, key: &[&str], senders: u32) -> Self {
        let tasks = if key.is_empty() { 1 } else { senders };
        let key = key.iter().map(|&field| field.to_owned()).collect();
        Self { flow, sources, key, senders, tasks, items: PhantomData }
    }

    pub fn parallelism(self, tasks: u32) -> Self {
        Self { tasks, ..self }
    }

    /// Keeps each key's aggregate in managed state, under this name.
    pub fn aggregate<A: Aggregator<T>>(self, name: &str, aggregator: A) -> Table<A::Value> {
        Table::of_items::<T, A>(
            &self.flow,
            name,
            self.tasks,
            &self.sources,
            &self.grouping(),
            aggregator,
        )
    }

    /// As [`Self::aggregate`], but each task first aggregates a few milliseconds of its own
    /// tuples. That pays where a few keys are hot, or the network is slow.
    pub fn combine<A: Aggregator<T>>(self, name: &str, aggregator: A) -> Table<A::Value> {
        let (aggregator, combiner) = (Arc::new(aggregator), format!("{name}-combiner"));
        let (shared, key) = (aggregator.clone(), self.key.clone());
        let stage = Stage { name: None, tasks: self.senders, event_time: None };
        let make = move || Combine::<T, A>::new(shared.clone(), &key);
        stage.apply(
            &mut self.flow.topology().bolt(&combiner, make),
            &self.sources,
            &Grouping::LocalOrShuffle,
        );
        Table::of_partials::<T, A>(
            &self.flow,
            name,
            self.tasks,
            combiner.as_str().into(),
            &self.grouping(),
            aggregator,
        )
    }

    /// Looks each tuple's key up in a table, beside its state. It sees updates before they commit.
    pub fn query<U: Record, V: 'static>(
        self,
        table: &Table<V>,
        step: impl Fn(&T::At<'_>, Option<&V>, &mut Out<U>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        table.add_query::<T, U>(self.sources.clone(), self.grouping(), step)
    }

    /// Aggregates each key's windows. Late tuples leave on the stream `late` of the bolt `name`.
    pub fn window<U: Record, A: Aggregator<T>>(
        self,
        name: &str,
        windows: Windows,
        aggregator: A,
        emit: impl Fn(Group<A::Value>, &mut Out<U>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        let shared = Arc::new((aggregator, emit));
        self.lead_into(name, None, move |next: &MakeNext<U>| {
            Windowed::new(windows.clone(), Typed(shared.clone(), next(), PhantomData::<T>))
        })
    }

    /// Aggregates each key of a request, once all of the request's tuples have come. The key starts
    /// with `request`. If that is all of it, a request that has no tuples gets the default value.
    pub fn gather<U: Record, A: Aggregator<T>>(
        self,
        function: &Function,
        name: &str,
        aggregator: A,
        emit: impl Fn(Group<A::Value>, &mut Out<U>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        let whole = self.key == [REQUEST_FIELD];
        let round = (function.next_round(), if whole { self.grouping() } else { Grouping::All });
        let shared = Gather::<T, U, A, _>::shared(aggregator, emit);
        self.lead_into(name, Some(round), move |next: &MakeNext<U>| {
            Gather::<T, U, A, _>::new(shared.clone(), whole, next())
        })
    }

    /// Joins the tuples of both that share a key and a window. Each field of `U` is taken from this
    /// stream, or else from the other.
    pub fn join<U: Record>(
        self,
        other: Grouped<impl Record>,
        name: &str,
        windows: Windows,
    ) -> Stream<U> {
        self.join_by(Join::inner(fields::<U>()), other, name, windows)
    }

    /// As [`Self::join`], and a tuple of this stream with no match has nulls for the other's fields.
    pub fn left_join<U: Record>(
        self,
        other: Grouped<impl Record>,
        name: &str,
        windows: Windows,
    ) -> Stream<U> {
        self.join_by(Join::inner(fields::<U>()).left(), other, name, windows)
    }

    fn join_by<U: Record, R: Record>(
        self,
        join: Join,
        other: Grouped<R>,
        name: &str,
        windows: Windows,
    ) -> Stream<U> {
        let (flow, tasks, sides) =
            (self.flow.clone(), self.tasks, [self.into_side(), other.into_side()]);
        let mut topology = flow.topology();
        let mut bolt = topology.bolt(name, move || Windowed::new(windows.clone(), join.clone()));
        sides
            .into_iter()
            .for_each(|(source, grouping)| _ = bolt.parallelism(tasks).input(source, grouping));
        flow.read(name).parallelism(tasks)
    }

    /// Each input of a join is a side, so merged streams first pass through one stage.
    fn into_side(mut self) -> (Source, Grouping) {
        if self.sources.len() > 1 {
            let merged = Stream::<T>::reading(self.flow.clone(), std::mem::take(&mut self.sources));
            self.sources = merged.parallelism(self.senders).filter(|_| true).group_by(&[]).sources;
        }
        (self.sources.remove(0), self.grouping())
    }

    fn grouping(&self) -> Grouping {
        if self.key.is_empty() { Grouping::Global } else { Grouping::Fields(self.key.clone()) }
    }

    /// A stage that starts with a keyed bolt.
    fn lead_into<U: Record, B: Bolt>(
        self,
        name: &str,
        last_input: Option<(Source, Grouping)>,
        make: impl Fn(&MakeNext<U>) -> B + Send + Sync + 'static,
    ) -> Stream<U> {
        let (flow, name, grouping) = (self.flow.clone(), name.to_owned(), self.grouping());
        let Self { sources, tasks, .. } = self;
        let own = flow.clone();
        let close = move |stage: Stage, fields: &'static [&'static str], next: MakeNext<U>| {
            let mut topology = own.topology();
            let mut bolt = topology.bolt(&name, move || make(&next));
            stage.apply(bolt.stream_fields(DEFAULT_STREAM, fields), &sources, &grouping);
            if let Some((source, grouping)) = last_input {
                bolt.input(source, grouping);
            }
            name
        };
        Stream::leaving(flow, tasks, None, Box::new(close))
    }
}

struct Typed<T, U: Record, A, F>(Arc<(A, F)>, Next<U>, PhantomData<T>);

impl<T: Record, U: Record, A: Aggregator<T>, F> Aggregate for Typed<T, U, A, F>
where
    F: Fn(Group<A::Value>, &mut Out<U>) -> Result<()> + 'static,
{
    type Input<'a> = T::At<'a>;
    type Value = A::Value;

    #[inline]
    fn add(&mut self, value: &mut A::Value, input: T::At<'_>, _: usize) -> Result<()> {
        self.0.0.add(value, &input);
        Ok(())
    }

    fn merge(&mut self, value: &mut A::Value, other: &A::Value) {
        self.0.0.merge(value, other);
    }

    fn emit(&mut self, group: Group<A::Value>, out: &mut Output) -> Result<()> {
        self.1.lend(out, |out| (self.0.1)(group, out))
    }
}
