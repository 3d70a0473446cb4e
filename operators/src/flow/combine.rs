use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use squall_topology::{
    Bolt, DEFAULT_STREAM, Output, Picked, Record, Result, State, States, Streams, Value,
};

use super::Aggregator;
use super::step::fields;

/// How long a combiner holds its partial values, and how many at most.
const COMBINE_FOR: Duration = Duration::from_millis(20);
const MAX_PARTIALS: usize = 1 << 16;
const PARTIAL_FIELD: &str = "$partial";

/// Aggregates a little of each key before the tuples cross the network.
pub(super) struct Combine<T: Record, A: Aggregator<T>> {
    aggregator: Arc<A>,
    key: Vec<String>,
    columns: Vec<usize>,
    /// It is state so that it outlives a panic, and it is always empty in a checkpoint.
    partials: State<A::Value>,
    items: PhantomData<T>,
}

impl<T: Record, A: Aggregator<T>> Combine<T, A> {
    pub fn new(aggregator: Arc<A>, key: &[String]) -> Self {
        let columns =
            key.iter().filter_map(|name| fields::<T>().iter().position(|it| it == name)).collect();
        Self {
            aggregator,
            key: key.to_vec(),
            columns,
            partials: State::default(),
            items: PhantomData,
        }
    }
}

impl<T: Record, A: Aggregator<T>> Bolt for Combine<T, A> {
    type Input<'a> = T::At<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        ensure!(
            self.columns.len() == self.key.len(),
            "it is grouped by a field that its tuples lack"
        );
        streams.fields(DEFAULT_STREAM, &[&self.key[..], &[PARTIAL_FIELD.to_owned()]].concat());
        Ok(())
    }

    fn state(&mut self, states: &mut States) {
        states.add("$partials", &mut self.partials);
    }

    fn execute(&mut self, item: T::At<'_>, out: &mut Output) -> Result<()> {
        if self.partials.is_empty() {
            out.wake_after(COMBINE_FOR);
        }
        self.aggregator.add(self.partials.entry(out.key_of(Picked(&item, &self.columns))), &item);
        if self.partials.len() < MAX_PARTIALS { Ok(()) } else { out.of_state(|out| self.wake(out)) }
    }

    fn wake(&mut self, out: &mut Output) -> Result<()> {
        // Taken whole, since a removal that was noted would be stored for nothing.
        for (key, partial) in std::mem::take(&mut self.partials).iter() {
            let partial =
                rmp_serde::to_vec_named(partial).context("cannot encode a partial value")?;
            out.emit([key.values(), vec![Value::Bytes(partial)]].concat());
        }
        Ok(())
    }

    fn checkpoint(&mut self, _: u64, out: &mut Output) -> Result<()> {
        self.wake(out)
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        self.wake(out)
    }
}
