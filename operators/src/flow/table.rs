//! A persistent aggregate: one bolt with managed state, and an input for each stream that updates
//! or queries it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::ensure;
use serde::Serialize;
use serde::de::DeserializeOwned;
use squall_topology::{Bolt, Feed, Grouping, Output, Record, Result, Row, Source, State};
use squall_topology::{States, Streams, Topology, Tuple};

use super::step::{MakeNext, Out, Parser, fields};
use super::stream::{Stage, Stream};
use super::{Aggregator, Flow};
use crate::Group;

type Make<T> = Arc<dyn Fn() -> T + Send + Sync>;
/// With the fields that it must have.
type Input = (Source, Grouping, &'static [&'static str]);
type Listener<V> = Box<dyn FnMut(Group<V>, &mut Output) -> Result<()>>;
type Query<V> = Box<dyn FnMut(Row, &mut Cells<V>, &mut Output) -> Result<()>>;

/// Each key's aggregate so far. See [`Grouped::query`](super::Grouped::query) to look keys up.
pub struct Table<V> {
    flow: Flow,
    draft: Rc<RefCell<Draft<V>>>,
}

struct Draft<V> {
    name: String,
    tasks: u32,
    /// Those that update it, and then one for each of `queries`.
    inputs: Vec<Input>,
    queries: Vec<Make<Query<V>>>,
    streams: Vec<(Arc<str>, &'static [&'static str])>,
    on_update: Vec<Make<Listener<V>>>,
    on_end: Vec<Make<Listener<V>>>,
}

impl<V: Default + Serialize + DeserializeOwned + 'static> Table<V> {
    /// The update is not boxed, since it runs for every tuple.
    fn new<Update: FnMut(Row, &mut Cells<V>, &mut Output) -> Result<()> + 'static>(
        flow: &Flow,
        name: &str,
        tasks: u32,
        inputs: Vec<Input>,
        update: impl Fn() -> Update + Send + Sync + 'static,
    ) -> Self {
        let (name, (queries, streams, on_update, on_end)) = (name.to_owned(), Default::default());
        let draft = Draft { name, tasks, inputs, queries, streams, on_update, on_end };
        let draft = Rc::new(RefCell::new(draft));
        let finished = draft.clone();
        flow.defer(move |topology| finished.borrow().add_to(topology, update));
        Self { flow: flow.clone(), draft }
    }

    pub(super) fn of_items<T: Record, A: Aggregator<T, Value = V>>(
        flow: &Flow,
        name: &str,
        tasks: u32,
        sources: &[Source],
        grouping: &Grouping,
        aggregator: A,
    ) -> Self {
        let aggregator = Arc::new(aggregator);
        Self::new(flow, name, tasks, inputs::<T>(sources, grouping), move || {
            let (aggregator, mut parser) = (aggregator.clone(), Parser::default());
            move |row: Row, cells: &mut Cells<V>, out: &mut Output| {
                let item = parser.parse::<T>(row)?;
                cells.update(out, |value| aggregator.add(value, &item))
            }
        })
    }

    pub(super) fn of_partials<T: Record, A: Aggregator<T, Value = V>>(
        flow: &Flow,
        name: &str,
        tasks: u32,
        source: Source,
        grouping: &Grouping,
        aggregator: Arc<A>,
    ) -> Self {
        Self::new(flow, name, tasks, vec![(source, grouping.clone(), &[])], move || {
            let aggregator = aggregator.clone();
            move |row: Row, cells: &mut Cells<V>, out: &mut Output| {
                let partial = rmp_serde::from_slice(row.field_at(row.width() - 1)?)?;
                cells.update(out, |value| aggregator.merge(value, &partial))
            }
        })
    }
}

fn inputs<T: Record>(sources: &[Source], grouping: &Grouping) -> Vec<Input> {
    sources.iter().map(|source| (source.clone(), grouping.clone(), fields::<T>())).collect()
}

impl<V: 'static> Table<V> {
    /// A key's aggregate, each time that it changes.
    pub fn updates<U: Record>(
        &self,
        emit: impl Fn(Group<V>, &mut Out<U>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.branch(|draft, next| draft.on_update.push(listener(emit, next)))
    }

    /// Every key's aggregate, when the job ends.
    pub fn totals<U: Record>(
        &self,
        emit: impl Fn(Group<V>, &mut Out<U>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.branch(|draft, next| draft.on_end.push(listener(emit, next)))
    }

    pub(super) fn add_query<T: Record, U: Record>(
        &self,
        sources: Vec<Source>,
        grouping: Grouping,
        step: impl Fn(&T::At<'_>, Option<&V>, &mut Out<U>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        let step = Arc::new(step);
        self.branch(move |draft, next: MakeNext<U>| {
            let query: Make<Query<V>> = Arc::new(move || {
                let (step, mut next, mut parser) = (step.clone(), next(), Parser::default());
                Box::new(move |row: Row, cells: &mut Cells<V>, out: &mut Output| {
                    let (item, value) = (parser.parse::<T>(row)?, cells.state.get(out.key()));
                    next.lend(out, |out| step(&item, value, out))
                })
            });
            draft.inputs.extend(inputs::<T>(&sources, &grouping));
            draft.queries.extend(sources.iter().map(|_| query.clone()));
        })
    }

    /// Steps that are fused into the table's bolt, and emit on a stream of their own.
    fn branch<U: Record>(
        &self,
        attach: impl FnOnce(&mut Draft<V>, MakeNext<U>) + 'static,
    ) -> Stream<U> {
        let (draft, tasks) = (self.draft.clone(), self.draft.borrow().tasks);
        let stream: Arc<str> = self.flow.next_name().into();
        let name = stream.clone();
        let close = move |stage: Stage, fields: &'static [&'static str], next: MakeNext<U>| {
            assert!(
                stage.event_time.is_none(),
                "`shuffle` what leaves a table before giving it an event time"
            );
            let mut draft = draft.borrow_mut();
            if stage.tasks != tasks {
                draft.tasks = stage.tasks;
            }
            draft.streams.push((name, fields));
            attach(&mut draft, next);
            draft.name.clone()
        };
        Stream::leaving(self.flow.clone(), tasks, Some(stream), Box::new(close))
    }
}

fn listener<V: 'static, U: Record>(
    emit: impl Fn(Group<V>, &mut Out<U>) -> Result<()> + Send + Sync + 'static,
    next: MakeNext<U>,
) -> Make<Listener<V>> {
    let emit = Arc::new(emit);
    Arc::new(move || {
        let (emit, mut next) = (emit.clone(), next());
        Box::new(move |group: Group<V>, out: &mut Output| next.lend(out, |out| emit(group, out)))
    })
}

impl<V: Serialize + DeserializeOwned + 'static> Draft<V> {
    fn add_to<Update: FnMut(Row, &mut Cells<V>, &mut Output) -> Result<()> + 'static>(
        &self,
        topology: &mut Topology,
        update: impl Fn() -> Update + Send + Sync + 'static,
    ) {
        let (reads, queries) =
            (Vec::from_iter(self.inputs.iter().map(|it| it.2)), self.queries.clone());
        let (on_update, on_end) = (self.on_update.clone(), self.on_end.clone());
        let mut bolt = topology.bolt(&self.name, move || TableBolt {
            reads: reads.clone(),
            updates: (queries.len()..reads.len()).map(|_| update()).collect(),
            queries: queries.iter().map(|make| make()).collect(),
            cells: Cells {
                state: State::default(),
                on_update: on_update.iter().map(|make| make()).collect(),
            },
            on_end: on_end.iter().map(|make| make()).collect(),
        });
        bolt.parallelism(self.tasks);
        self.inputs
            .iter()
            .for_each(|(source, grouping, ..)| _ = bolt.input(source.clone(), grouping.clone()));
        self.streams.iter().for_each(|(stream, fields)| _ = bolt.stream_fields(stream, fields));
    }
}

struct Cells<V> {
    state: State<V>,
    on_update: Vec<Listener<V>>,
}

impl<V: Default> Cells<V> {
    #[inline(always)]
    fn update(&mut self, out: &mut Output, change: impl FnOnce(&mut V)) -> Result<()> {
        // A closure of its own gives this caller its own copy of the search, which is then inlined.
        #[allow(clippy::redundant_closure)]
        let value = self.state.entry_or(out.key(), || V::default());
        change(value);
        if self.on_update.is_empty() { Ok(()) } else { announce(&mut self.on_update, value, out) }
    }
}

#[inline(never)]
fn announce<V>(listeners: &mut [Listener<V>], value: &V, out: &mut Output) -> Result<()> {
    out.key().to_owned().with(|key| {
        listeners
            .iter_mut()
            .try_for_each(|listener| listener(Group { key, window: None, value }, out))
    })
}

struct TableBolt<V, Update> {
    reads: Vec<&'static [&'static str]>,
    updates: Vec<Update>,
    queries: Vec<Query<V>>,
    cells: Cells<V>,
    on_end: Vec<Listener<V>>,
}

impl<V: Serialize + DeserializeOwned + 'static, Update> Bolt for TableBolt<V, Update>
where
    Update: FnMut(Row, &mut Cells<V>, &mut Output) -> Result<()> + 'static,
{
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        let width = |feed: &Feed| feed.key().map(<[_]>::len);
        for ((reads, fields), feed) in self.reads.iter().zip(streams.inputs()).zip(streams.feeds())
        {
            let missing = reads.iter().find(|name| !fields.iter().any(|field| field == *name));
            ensure!(
                missing.is_none(),
                "`{}` has no field `{}`",
                feed.component,
                missing.unwrap_or(&"")
            );
            ensure!(
                width(feed) == width(&streams.feeds()[0]),
                "a query must be grouped by as many fields as its table"
            );
        }
        Ok(())
    }

    fn state(&mut self, states: &mut States) {
        states.add("values", &mut self.cells.state);
    }

    #[inline(always)]
    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        let input = out.origin().input;
        match self.updates.get_mut(input) {
            Some(update) => update(row, &mut self.cells, out),
            None => self.queries[input - self.updates.len()](row, &mut self.cells, out),
        }
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        for listener in &mut self.on_end {
            for (key, value) in self.cells.state.iter() {
                key.with(|key| listener(Group { key, window: None, value }, out))?;
            }
        }
        Ok(())
    }
}
