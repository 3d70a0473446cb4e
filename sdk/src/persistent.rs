//! The aggregates of streams and windows, kept in an outside store.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{bail, ensure};
use squall_connectors::remote::{Fold, KeyValueStore, Persistent, Template};
use squall_operators::flow::{Aggregator, Stream};
use squall_operators::{Aggregate, Measure, Measures, Windows};
use squall_topology::{FromRow, Grouping, Record, Result, Row, Streams, TaskContext, Value};

/// Ends a [`Stream`] in a [`Persistent`] aggregate.
pub trait PersistentAggregate<T: Record> {
    /// Groups by the fields in `key`, such as `count:{word}`, and keeps each aggregate under it.
    fn persistent_aggregate<S: KeyValueStore + Clone + Send + Sync>(
        self,
        name: &str,
        store: S,
        key: &str,
        aggregator: impl Aggregator<T>,
    );
}

impl<T: Record> PersistentAggregate<T> for Stream<T> {
    fn persistent_aggregate<S: KeyValueStore + Clone + Send + Sync>(
        self,
        name: &str,
        store: S,
        key: &str,
        aggregator: impl Aggregator<T>,
    ) {
        let (key, aggregator) = (Template::new(key), Arc::new(aggregator));
        let fields = Vec::from_iter(key.fields().into_iter().map(str::to_owned));
        let grouping = if fields.is_empty() { Grouping::Global } else { Grouping::Fields(fields) };
        self.repartition(grouping).into_bolt(name, move || {
            Persistent::new(store.clone(), key.clone(), Aggregated::<T, _>::new(aggregator.clone()))
        });
    }
}

/// An [`Aggregator`] whose value is stored as its JSON.
pub struct Aggregated<T, A> {
    aggregator: Arc<A>,
    /// For each input, where the fields of `T` are.
    columns: Vec<Vec<usize>>,
    items: PhantomData<T>,
}

impl<T: Record, A: Aggregator<T>> Aggregated<T, A> {
    pub fn new(aggregator: Arc<A>) -> Self {
        Self { aggregator, columns: Vec::new(), items: PhantomData }
    }

    fn locate(fields: &[String]) -> Result<Vec<usize>> {
        let place = |name: &&str| match fields.iter().position(|field| field == name) {
            Some(place) => Ok(place),
            None => bail!("an input has no field `{name}`, only {}", fields.join(", ")),
        };
        <T::At<'static>>::READS.iter().map(place).collect()
    }
}

impl<T: Record, A: Aggregator<T>> Fold for Aggregated<T, A> {
    type Partial = A::Value;

    fn check(&self, streams: &Streams) -> Result<()> {
        streams.inputs().iter().try_for_each(|fields| Self::locate(fields).map(drop))
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        let inputs = context.component().inputs.iter();
        let columns = inputs.map(|input| Self::locate(&context.plan().source(input).1.fields));
        self.columns = columns.collect::<Result<_>>()?;
        Ok(())
    }

    #[inline]
    fn add(&mut self, partial: &mut A::Value, row: Row, from: usize) -> Result<()> {
        self.aggregator.add(partial, &FromRow::from_row(row, &self.columns[from])?);
        Ok(())
    }

    fn merge(&mut self, stored: Option<Value>, partial: &A::Value) -> Result<Value> {
        let stored = stored.map(|stored| serde_json::from_str(&stored.to_string()));
        let mut value = stored.transpose()?.unwrap_or_default();
        self.aggregator.merge(&mut value, partial);
        Ok(Value::from_json(&serde_json::to_string(&value)?)?)
    }
}

/// Named [`Measure`]s, stored as an object such as `{"orders": 2, "total": 9.5}`.
#[derive(Clone, Debug)]
pub struct Measured {
    named: Vec<(String, Measure)>,
    measures: Measures,
}

impl Measured {
    pub fn new(named: impl IntoIterator<Item = (impl Into<String>, Measure)>) -> Self {
        let named = Vec::from_iter(named.into_iter().map(|(name, measure)| (name.into(), measure)));
        Self { measures: Measures::new(named.clone()), named }
    }
}

impl Fold for Measured {
    type Partial = <Measures as Aggregate>::Value;

    fn check(&self, streams: &Streams) -> Result<()> {
        let has_mean = self.named.iter().any(|(_, measure)| matches!(measure, Measure::Mean(_)));
        ensure!(!has_mean, "a stored mean cannot be added to: keep a sum and a count");
        self.measures.declare(&Windows::counted(1, 1), &mut streams.clone())
    }

    fn describe(&self) -> String {
        self.measures.describe()
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        self.measures.prepare(context)
    }

    #[inline]
    fn add(&mut self, partial: &mut Self::Partial, row: Row, from: usize) -> Result<()> {
        self.measures.add(partial, row, from)
    }

    /// Members of other names stay, so that a job can drop a measure and lose nothing.
    fn merge(&mut self, stored: Option<Value>, partial: &Self::Partial) -> Result<Value> {
        let Value::Map(mut members) = stored.unwrap_or(Value::Map(Vec::new())) else {
            bail!("its value is not an object");
        };
        let mut totals = Self::Partial::with_capacity(self.named.len());
        for (name, measure) in &self.named {
            let place = members.iter().position(|(key, _)| key == name);
            totals.push(match (measure, place.map_or(Value::Null, |at| members.remove(at).1)) {
                (Measure::Count, Value::Int(count)) => (count, Value::Null),
                (_, total @ Value::Null)
                | (Measure::List(_), total @ Value::List(_))
                | (Measure::Sum(_), total @ (Value::Int(_) | Value::Float(_)))
                | (
                    Measure::Min(_) | Measure::Max(_),
                    total @ (Value::Int(_) | Value::Float(_) | Value::Text(_)),
                ) => (0, total),
                _ => bail!("its `{name}` is of another kind"),
            });
        }
        self.measures.merge(&mut totals, partial);
        members.extend(self.named.iter().zip(totals).map(|((name, measure), (count, total))| {
            (name.clone(), if *measure == Measure::Count { Value::Int(count) } else { total })
        }));
        Ok(Value::Map(members))
    }
}
