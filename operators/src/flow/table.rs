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
type Input<V> = (Source, Grouping, &'static [&'static str], Make<Port<V>>);
type Listener<V> = Box<dyn FnMut(Group<V>, &mut Output) -> Result<()>>;
type Port<V> = Box<dyn FnMut(Row, &mut Cells<V>, &mut Output) -> Result<()>>;

/// Each key's aggregate so far. See [`Grouped::query`](super::Grouped::query) to look keys up.
pub struct Table<V> {
    flow: Flow,
    draft: Rc<RefCell<Draft<V>>>,
}

struct Draft<V> {
    name: String,
    tasks: u32,
    inputs: Vec<Input<V>>,
    streams: Vec<(Arc<str>, &'static [&'static str])>,
    on_update: Vec<Make<Listener<V>>>,
    on_end: Vec<Make<Listener<V>>>,
}

impl<V: Default + Serialize + DeserializeOwned + 'static> Table<V> {
    pub(super) fn new(flow: &Flow, name: &str, tasks: u32) -> Self {
        let (name, (inputs, streams, on_update, on_end)) = (name.to_owned(), Default::default());
        let draft =
            Rc::new(RefCell::new(Draft { name, tasks, inputs, streams, on_update, on_end }));
        let finished = draft.clone();
        flow.defer(move |topology| finished.borrow().add_to(topology));
        Self { flow: flow.clone(), draft }
    }

    pub(super) fn add_items<T: Record, A: Aggregator<T, Value = V>>(
        &self,
        sources: &[Source],
        grouping: &Grouping,
        aggregator: A,
    ) {
        let aggregator = Arc::new(aggregator);
        self.draft.borrow_mut().add_inputs(
            sources,
            grouping,
            fields::<T>(),
            Arc::new(move || {
                let (aggregator, mut parser) = (aggregator.clone(), Parser::default());
                Box::new(move |row: Row, cells: &mut Cells<V>, out: &mut Output| {
                    let item = parser.parse::<T>(row)?;
                    cells.update(out, |value| aggregator.add(value, &item))
                })
            }),
        );
    }

    pub(super) fn add_partials<T: Record, A: Aggregator<T, Value = V>>(
        &self,
        source: Source,
        grouping: Grouping,
        aggregator: Arc<A>,
    ) {
        self.draft.borrow_mut().add_inputs(
            &[source],
            &grouping,
            &[],
            Arc::new(move || {
                let aggregator = aggregator.clone();
                Box::new(move |row: Row, cells: &mut Cells<V>, out: &mut Output| {
                    let partial = rmp_serde::from_slice(row.field_at(row.width() - 1)?)?;
                    cells.update(out, |value| aggregator.merge(value, &partial))
                })
            }),
        );
    }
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
            draft.add_inputs(
                &sources,
                &grouping,
                fields::<T>(),
                Arc::new(move || {
                    let (step, mut next, mut parser) = (step.clone(), next(), Parser::default());
                    Box::new(move |row: Row, cells: &mut Cells<V>, out: &mut Output| {
                        let (item, value) = (parser.parse::<T>(row)?, cells.state.get(out.key()));
                        next.lend(out, |out| step(&item, value, out))
                    })
                }),
            );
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

impl<V: 'static> Draft<V> {
    fn add_inputs(
        &mut self,
        sources: &[Source],
        grouping: &Grouping,
        reads: &'static [&'static str],
        port: Make<Port<V>>,
    ) {
        self.inputs
            .extend(sources.iter().map(|it| (it.clone(), grouping.clone(), reads, port.clone())));
    }

    fn add_to(&self, topology: &mut Topology)
    where
        V: Serialize + DeserializeOwned,
    {
        let (reads, ports): (Vec<_>, Vec<_>) =
            self.inputs.iter().map(|it| (it.2, it.3.clone())).unzip();
        let (on_update, on_end) = (self.on_update.clone(), self.on_end.clone());
        let mut bolt = topology.bolt(&self.name, move || TableBolt {
            reads: reads.clone(),
            ports: ports.iter().map(|make| make()).collect(),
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
        let value = self.state.entry(out.key());
        change(value);
        for listener in &mut self.on_update {
            out.key()
                .to_owned()
                .with(|key| listener(Group { key, window: None, value: &*value }, out))?;
        }
        Ok(())
    }
}

struct TableBolt<V> {
    reads: Vec<&'static [&'static str]>,
    ports: Vec<Port<V>>,
    cells: Cells<V>,
    on_end: Vec<Listener<V>>,
}

impl<V: Serialize + DeserializeOwned + 'static> Bolt for TableBolt<V> {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        let width = |feed: &Feed| feed.key.as_ref().map(Vec::len);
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

    #[inline]
    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        self.ports[out.origin().input](row, &mut self.cells, out)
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
