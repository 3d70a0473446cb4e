//! Keyed windows, aggregated as tuples arrive. They are managed state, so each input is acked at once.

mod join;
mod measures;
mod panes;
mod shape;

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use squall_topology::value::{Cell, Pack, Packer, ToValue};
use squall_topology::{Bolt, Clock, Counter, END_OF_TIME, FromRow, Key, Mismatch, Output, Result};
use squall_topology::{Row, State, States, Streams, TaskContext, Timer};

pub use self::join::Join;
pub use self::measures::{Measure, Measures};
use self::panes::Panes;
pub use self::shape::Windows;
use self::shape::{MAX_TIME, Time};
use crate::Group;

/// Where a tuple goes whose window has closed. It has the fields of the bolt's inputs, or if those
/// differ, `source` and `tuple`.
pub const LATE_STREAM: &str = "late";

/// What is worked out for each window. Run it with [`Windowed`].
#[allow(unused_variables)]
pub trait Aggregate: 'static {
    type Input<'a>: FromRow<'a>;
    type Value: Default + Clone + Serialize + DeserializeOwned + 'static;

    /// Declares what `emit` emits, unless the topology does so.
    fn declare(&self, windows: &Windows, streams: &mut Streams) -> Result<()> {
        Ok(())
    }

    /// Part of the name of the state. Change it when stored values would come to mean something else.
    fn describe(&self) -> String {
        String::new()
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        Ok(())
    }

    /// `from` is the tuple's place among the bolt's inputs. An error fails the tuple, and must
    /// leave the value as it was.
    fn add(&mut self, value: &mut Self::Value, input: Self::Input<'_>, from: usize) -> Result<()>;

    /// Adds what another part of the window holds.
    fn merge(&mut self, value: &mut Self::Value, other: &Self::Value);

    /// Runs once for each key and window that has any tuple.
    fn emit(&mut self, group: Group<Self::Value>, out: &mut Output) -> Result<()>;
}

/// The bolt that runs an [`Aggregate`] over the windows of each key that it is grouped by. When the
/// input ends, so do the windows that are open.
pub struct Windowed<A: Aggregate> {
    windows: Windows,
    aggregate: A,
    state: State<Panes<A::Value>>,
    /// Of each input, for windows of event time.
    time_columns: Vec<usize>,
    late: Late,
}

#[derive(Default)]
struct Late {
    count: Counter,
    is_read: bool,
    /// The inputs' components, if their fields differ.
    sources: Option<Vec<String>>,
}

/// A typed tuple, and the row that it came from.
pub struct WithRow<'a, T>(T, Row<'a>);

impl<'a, T: FromRow<'a>> FromRow<'a> for WithRow<'a, T> {
    const READS: &'static [&'static str] = T::READS;

    #[inline(always)]
    fn from_row(row: Row<'a>, columns: &[usize]) -> Result<Self, Mismatch> {
        Ok(Self(T::from_row(row, columns)?, row))
    }
}

impl<A: Aggregate> Windowed<A> {
    pub fn new(windows: Windows, aggregate: A) -> Self {
        let (state, time_columns, late) = Default::default();
        Self { windows, aggregate, state, time_columns, late }
    }

    fn clock(&self) -> Clock {
        if self.windows.time == Time::Processing { Clock::Processing } else { Clock::Event }
    }

    /// Emits the key's windows that end by that time, and sets a timer for the next.
    fn close(&mut self, key: Key, time: i64, out: &mut Output) -> Result<()> {
        let (shape, clock, timed) =
            (self.windows.shape, self.clock(), self.windows.time != Time::Count);
        let Some(panes) = self.state.get_mut(key) else { return Ok(()) };
        panes.close(shape, time, |window, values| {
            let Some(first) = values.next() else { return Ok(()) };
            let mut merged = None;
            for value in values {
                self.aggregate.merge(merged.get_or_insert_with(|| first.clone()), value);
            }
            let (window, value) = (timed.then_some(window), merged.as_ref().unwrap_or(first));
            self.aggregate.emit(Group { key, window, value }, out)
        })?;
        match panes.next_end(shape) {
            Some(end) if timed => out.set_timer_for(key, clock, end),
            Some(_) => {}
            None => drop(self.state.remove(key)),
        }
        Ok(())
    }

    #[cold]
    fn set_aside(&self, row: Row, out: &mut Output) {
        self.late.count.add(1);
        match &self.late.sources {
            _ if !self.late.is_read => out.report(
                format!(
                    "a tuple came after its window had closed, and no bolt reads the stream `late`: \
                     read it, or raise the event time's `max_lag`. The watermark is {}",
                    out.watermark()
                ),
                Some(row.to_string()),
            ),
            Some(sources) => {
                let source = sources[out.origin().input].as_str();
                out.stream(LATE_STREAM).emit((source, AsMap(row)));
            }
            None => out.stream(LATE_STREAM).emit(row),
        }
    }
}

impl<A: Aggregate> Bolt for Windowed<A> {
    type Input<'a> = WithRow<'a, A::Input<'a>>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.windows.check()?;
        if let Time::Event(field) = &self.windows.time {
            let inputs = streams.inputs().to_vec();
            for (fields, feed) in inputs.iter().zip(streams.feeds()) {
                let source = &feed.component;
                ensure!(
                    fields.contains(field),
                    "`{source}` has no field `{field}`, only {}",
                    fields.join(", ")
                );
                ensure!(
                    feed.timed,
                    "nothing closes its windows: give `{source}`, or a component before it, an `event_time`"
                );
                if let Some(other) = feed.time_field.as_ref().filter(|other| *other != field) {
                    bail!(
                        "its windows go by `{field}`, and the watermark of `{source}` by `{other}`: \
                         name one field in both"
                    );
                }
            }
            match inputs.first().filter(|first| inputs.iter().all(|fields| fields == *first)) {
                Some(fields) => streams.fields(LATE_STREAM, fields),
                None => streams.fields(LATE_STREAM, &["source", "tuple"]),
            };
        }
        self.aggregate.declare(&self.windows, streams)
    }

    fn state(&mut self, states: &mut States) {
        states.add(
            format!("{} {}", self.windows, self.aggregate.describe()).trim_end(),
            &mut self.state,
        );
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        if let Time::Event(field) = &self.windows.time {
            let (plan, bolt) = (context.plan(), context.component());
            let sources = Vec::from_iter(bolt.inputs.iter().map(|input| plan.source(input)));
            self.time_columns = columns_of(context, field).into_iter().flatten().collect();
            let alike = sources.iter().all(|(_, stream)| stream.fields == sources[0].1.fields);
            let stream = bolt.streams.iter().position(|stream| stream.name == LATE_STREAM);
            let own = plan.component_index(context.task());
            self.late = Late {
                count: context.counter("late"),
                is_read: stream.is_some_and(|stream| plan.readers(own, stream).next().is_some()),
                sources: (!alike).then(|| sources.iter().map(|(it, _)| it.name.clone()).collect()),
            };
        }
        self.aggregate.prepare(context)
    }

    #[inline]
    fn execute(&mut self, WithRow(input, row): Self::Input<'_>, out: &mut Output) -> Result<()> {
        let (shape, from) = (self.windows.shape, out.origin().input);
        let time = match &self.windows.time {
            Time::Processing => Some(out.unix_millis()),
            Time::Count => None,
            Time::Event(field) => {
                let time = row.value_at(self.time_columns[from]).unix_millis();
                let Some(time) = time.filter(|time| (-MAX_TIME..MAX_TIME).contains(time)) else {
                    bail!(
                        "`{field}` is not a time: give milliseconds since 1970, or RFC 3339 text"
                    );
                };
                if shape.is_late(time, out.watermark()) {
                    self.set_aside(row, out);
                    return Ok(());
                }
                Some(time)
            }
        };
        let panes = self.state.entry(out.key());
        let (counted, time) = (time.is_none(), time.unwrap_or(panes.seen));
        let sooner = match panes.latest_at(shape, time) {
            Some(value) => self.aggregate.add(value, input, from).map(|()| false)?,
            None => {
                let mut value = A::Value::default();
                if let Err(error) = self.aggregate.add(&mut value, input, from) {
                    panes.is_empty().then(|| self.state.remove(out.key()));
                    return Err(error);
                }
                panes.add(shape, time, value, |value, other| self.aggregate.merge(value, other))
            }
        };
        if counted {
            panes.seen += 1;
            if shape.first_end(time) == time + 1 {
                let key = out.key().to_owned();
                return out.of_state(|out| key.with(|key| self.close(key, time + 1, out)));
            }
        } else if sooner {
            let end = panes.next_end(shape).context("a pane was just added")?;
            out.set_timer(self.clock(), end);
        }
        Ok(())
    }

    fn timer(&mut self, timer: &Timer, out: &mut Output) -> Result<()> {
        let time = if timer.clock == Clock::Event { out.watermark() } else { out.unix_millis() };
        timer.key.with(|key| self.close(key, time, out))
    }

    fn watermark(&mut self, out: &mut Output) -> Result<()> {
        if out.watermark() < END_OF_TIME {
            return Ok(());
        }
        let last_end = |panes: &Panes<_>| match self.windows.time {
            Time::Count => self.windows.shape.first_end(panes.seen - 1),
            _ => END_OF_TIME,
        };
        for (key, end) in
            Vec::from_iter(self.state.iter().map(|(key, it)| (key.clone(), last_end(it))))
        {
            key.with(|key| self.close(key, end, out).map(|()| drop(self.state.remove(key))))?;
        }
        Ok(())
    }
}

/// A whole row as one value.
struct AsMap<'a>(Row<'a>);

impl ToValue for AsMap<'_> {
    fn cell(&self) -> Cell<'_> {
        Cell::Nested(self)
    }
}

impl Pack for AsMap<'_> {
    fn pack(&self, packer: &mut Packer) {
        packer.map(self.0.entries());
    }
}

/// Where a field is in each of a bolt's inputs.
fn columns_of(context: &TaskContext, field: &str) -> Vec<Option<usize>> {
    let inputs = context.component().inputs.iter();
    inputs
        .map(|input| context.plan().source(input).1.fields.iter().position(|it| it == field))
        .collect()
}
