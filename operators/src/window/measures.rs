//! The usual aggregates, over fields that are named at run time.

use std::cmp::{Ordering, max_by, min_by};

use anyhow::{bail, ensure};
use smallvec::SmallVec;
use squall_topology::{DEFAULT_STREAM, Output, Result, Row, Streams, TaskContext, Value, ValueRef};

use super::shape::Time;
use super::{Aggregate, Windows, columns_of};
use crate::Group;

/// All but `Count` name a field, pass over its nulls, and are null if it has nothing else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Measure {
    Count,
    Sum(String),
    Mean(String),
    /// These two take numbers or text. Any number is less than any text.
    Min(String),
    Max(String),
    List(String),
}

/// Emits the key's fields, then `start` and `end` for a window of time, and then each measure.
#[derive(Clone, Debug)]
pub struct Measures {
    named: Vec<(String, Measure)>,
    /// By measure and by input.
    columns: Vec<Vec<Option<usize>>>,
}

impl Measures {
    pub fn new(named: impl IntoIterator<Item = (impl Into<String>, Measure)>) -> Self {
        let named = named.into_iter().map(|(name, measure)| (name.into(), measure)).collect();
        Self { named, columns: Vec::new() }
    }
}

impl Measure {
    fn field(&self) -> Option<&str> {
        let (Self::Sum(field)
        | Self::Mean(field)
        | Self::Min(field)
        | Self::Max(field)
        | Self::List(field)) = self
        else {
            return None;
        };
        Some(field)
    }

    fn check(&self, value: ValueRef) -> Result<()> {
        let is_number = matches!(value, ValueRef::Null | ValueRef::Int(_) | ValueRef::Float(_));
        match self {
            Self::Sum(field) | Self::Mean(field) if !is_number => {
                bail!("field `{field}`: expected a number of up to 64 bits, found {}", value.kind())
            }
            Self::Min(field) | Self::Max(field)
                if !is_number && !matches!(value, ValueRef::Text(_)) =>
            {
                bail!("field `{field}`: expected a number or text, found {}", value.kind())
            }
            _ => Ok(()),
        }
    }

    /// Folds in so many values, of which `other` is the total.
    fn fold(&self, (count, total): &mut (i64, Value), more: i64, other: Value) {
        *count += more;
        *total = match (self, std::mem::replace(total, Value::Null), other) {
            (_, only, Value::Null) | (_, Value::Null, only) => only,
            (Self::List(_), Value::List(mut items), Value::List(others)) => {
                items.extend(others);
                Value::List(items)
            }
            (Self::Min(_), one, other) => min_by(one, other, compare),
            (Self::Max(_), one, other) => max_by(one, other, compare),
            (_, Value::Int(one), Value::Int(other)) if one.checked_add(other).is_some() => {
                Value::Int(one + other)
            }
            (_, one, other) => Value::Float(float(&one) + float(&other)),
        };
    }
}

fn float(number: &Value) -> f64 {
    match *number {
        Value::Int(int) => int as f64,
        Value::Float(float) => float,
        _ => f64::NAN,
    }
}

fn compare(one: &Value, other: &Value) -> Ordering {
    match (one, other) {
        (Value::Int(one), Value::Int(other)) => one.cmp(other),
        (Value::Text(one), Value::Text(other)) => one.cmp(other),
        _ => float(one).total_cmp(&float(other)),
    }
}

impl Aggregate for Measures {
    type Input<'a> = Row<'a>;
    /// For each measure, how many values it has had, and their total.
    type Value = SmallVec<[(i64, Value); 1]>;

    fn declare(&self, windows: &Windows, streams: &mut Streams) -> Result<()> {
        for field in self.named.iter().filter_map(|(_, measure)| measure.field()) {
            for fields in streams.inputs() {
                let has = fields.iter().any(|name| name == field);
                ensure!(has, "an input has no field `{field}`, only {}", fields.join(", "));
            }
        }
        let mut keys = streams.feeds().iter().map(|feed| feed.key().unwrap_or_default().to_vec());
        let mut fields = keys.next().unwrap_or_default();
        ensure!(
            keys.all(|key| key.len() == fields.len()),
            "its inputs must be grouped by as many fields"
        );
        fields.extend(
            ["start", "end"].map(String::from).into_iter().filter(|_| windows.time != Time::Count),
        );
        fields.extend(self.named.iter().map(|(name, _)| name.clone()));
        streams.fields(DEFAULT_STREAM, &fields);
        Ok(())
    }

    fn describe(&self) -> String {
        let measures = self.named.iter().map(|(_, measure)| match measure {
            Measure::Count => "count".to_owned(),
            Measure::Sum(field) => format!("sum of {field}"),
            Measure::Mean(field) => format!("mean of {field}"),
            Measure::Min(field) => format!("min of {field}"),
            Measure::Max(field) => format!("max of {field}"),
            Measure::List(field) => format!("list of {field}"),
        });
        format!("with {}", Vec::from_iter(measures).join(", "))
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        let columns =
            |(_, measure): &(_, Measure)| measure.field().map(|field| columns_of(context, field));
        self.columns = self.named.iter().map(columns).map(Option::unwrap_or_default).collect();
        Ok(())
    }

    fn add(&mut self, totals: &mut Self::Value, row: Row, from: usize) -> Result<()> {
        let values = self.named.iter().zip(&self.columns).map(|((_, measure), columns)| {
            (
                measure,
                columns.get(from).copied().flatten().map_or(ValueRef::Null, |at| row.value_at(at)),
            )
        });
        values.clone().try_for_each(|(measure, value)| measure.check(value))?;
        if totals.len() != self.named.len() {
            totals.reserve_exact(self.named.len().saturating_sub(totals.len()));
            totals.resize(self.named.len(), (0, Value::Null));
        }
        for ((measure, value), total) in values.zip(totals) {
            match (measure, value) {
                (Measure::Count, _) => total.0 += 1,
                (_, ValueRef::Null) => {}
                (Measure::List(_), _) => {
                    measure.fold(total, 1, Value::List(vec![value.to_value()]))
                }
                _ => measure.fold(total, 1, value.to_value()),
            }
        }
        Ok(())
    }

    fn merge(&mut self, totals: &mut Self::Value, others: &Self::Value) {
        for (((_, measure), total), (count, other)) in self.named.iter().zip(totals).zip(others) {
            measure.fold(total, *count, other.clone());
        }
    }

    fn emit(
        &mut self,
        Group { key, window, value }: Group<Self::Value>,
        out: &mut Output,
    ) -> Result<()> {
        let bounds =
            window.into_iter().flat_map(|window| [window.start, window.end]).map(Value::Int);
        let results =
            self.named.iter().zip(value).map(|((_, measure), (count, total))| match measure {
                Measure::Count => Value::Int(*count),
                Measure::Mean(_) if *count > 0 => Value::Float(float(total) / *count as f64),
                _ => total.clone(),
            });
        out.emit(Vec::from_iter(key.values().map(ValueRef::to_value).chain(bounds).chain(results)));
        Ok(())
    }
}
