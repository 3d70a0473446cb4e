//! Aggregates what one request has fanned out to. None of it is checkpointed.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use foldhash::HashMap;
use parking_lot::Mutex;
use squall_topology::{Bolt, Key, Output, OwnedKey, Record, Result, Row, Streams};
use squall_topology::{TaskContext, TaskId, ValueRef};

use super::Aggregator;
use super::step::{Next, Out, Parser};
use crate::Group;

pub const REQUEST_FIELD: &str = "request";
/// Longer than any caller waits. A failed request's last tuples can come after the word to drop it.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(15 * 60);

/// By request: when it was first seen, and each of its keys' values.
type Partials<V> = HashMap<i64, (Instant, HashMap<OwnedKey, V>)>;

pub struct Shared<A, F, V> {
    aggregator: A,
    emit: F,
    /// Its inputs were acked, so what a task holds must outlive a panic over another request.
    left: Mutex<HashMap<TaskId, Partials<V>>>,
}

pub struct Gather<T: Record, U: Record, A: Aggregator<T>, F> {
    shared: Arc<Shared<A, F, A::Value>>,
    /// Whether the key is the request alone.
    whole: bool,
    next: Next<U>,
    task: Option<TaskId>,
    /// For each input but the last, which is the round's.
    parsers: Vec<Parser>,
    partials: Partials<A::Value>,
    next_sweep: Option<Instant>,
    items: PhantomData<T>,
}

impl<T: Record, U: Record, A: Aggregator<T>, F> Gather<T, U, A, F> {
    pub fn shared(aggregator: A, emit: F) -> Arc<Shared<A, F, A::Value>> {
        Arc::new(Shared { aggregator, emit, left: Mutex::default() })
    }

    pub fn new(shared: Arc<Shared<A, F, A::Value>>, whole: bool, next: Next<U>) -> Self {
        let (task, parsers, partials, next_sweep, items) = Default::default();
        Self { shared, whole, next, task, parsers, partials, next_sweep, items }
    }
}

impl<T: Record, U: Record, A: Aggregator<T>, F> Drop for Gather<T, U, A, F> {
    fn drop(&mut self) {
        let partials = std::mem::take(&mut self.partials);
        self.shared.left.lock().extend(self.task.map(|task| (task, partials)));
    }
}

impl<T: Record, U: Record, A: Aggregator<T>, F> Bolt for Gather<T, U, A, F>
where
    F: Fn(Group<A::Value>, &mut Out<U>) -> Result<()> + 'static,
{
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        let first = streams.feeds()[0].grouping.key().and_then(<[_]>::first);
        ensure!(
            first.is_some_and(|field| field == REQUEST_FIELD),
            "what is gathered must be grouped by `{REQUEST_FIELD}` first"
        );
        Ok(())
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        self.parsers.resize_with(context.component().inputs.len() - 1, Parser::default);
        self.partials = self.shared.left.lock().remove(&context.task()).unwrap_or_default();
        self.task = Some(context.task());
        Ok(())
    }

    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        let now = out.now();
        if let Some(parser) = self.parsers.get_mut(out.origin().input) {
            let (item, key) = (parser.parse::<T>(row)?, out.key());
            let Some(ValueRef::Int(request)) = key.values().next() else {
                bail!("`{REQUEST_FIELD}` is not a request's id");
            };
            let (_, values) =
                self.partials.entry(request).or_insert_with(|| (now, HashMap::default()));
            self.shared.aggregator.add(values.entry(key.to_owned()).or_default(), &item);
            return Ok(());
        }
        if self.next_sweep.is_none_or(|due| due <= now) {
            self.partials.retain(|_, (since, _)| now - *since < FORGOTTEN_AFTER);
            self.next_sweep = Some(now + FORGOTTEN_AFTER);
        }
        let mut values = self
            .partials
            .remove(&row.field::<i64>(REQUEST_FIELD)?)
            .map(|it| it.1)
            .unwrap_or_default();
        if !row.field::<bool>("wanted")? {
            return Ok(());
        }
        if self.whole {
            values.entry(out.key().to_owned()).or_default();
        }
        for (key, value) in &values {
            let emit = |key: Key, out: &mut Out<U>| {
                (self.shared.emit)(Group { key, window: None, value }, out)
            };
            self.next.lend(out, |out| key.with(|key| emit(key, out)))?;
        }
        Ok(())
    }
}
