use std::cmp::Ordering;

use anyhow::{Context, bail, ensure};
use squall_topology::{Bolt, DEFAULT_STREAM, Output, Result, Row, Streams, Value, ValueRef};

use crate::columns::Columns;
use crate::numbers::read_number;

/// Passes on the tuples whose field meets every test.
#[derive(Clone, Debug)]
pub struct Filter {
    field: Columns,
    tests: Vec<Test>,
}

/// Numbers compare by value, so `1` equals `1.0`, and so does text that spells it, as in a CSV file.
/// Null contains nothing and is within no bound, and blank text is within none that is a number.
/// Any other value of the wrong type for its bound fails the tuple.
#[derive(Clone, Debug)]
pub enum Test {
    OneOf(Vec<Value>),
    NoneOf(Vec<Value>),
    Contains(String),
    AtLeast(Value),
    AtMost(Value),
}

impl Filter {
    pub fn new(field: &str, tests: impl IntoIterator<Item = Test>) -> Self {
        Self { field: Columns::new([field]), tests: tests.into_iter().collect() }
    }
}

impl Bolt for Filter {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        let fields = streams.inputs().first().cloned().unwrap_or_default();
        streams.fields(DEFAULT_STREAM, &fields);
        let alike = streams.common_fields().is_some();
        ensure!(alike, "a filter's inputs must have the same fields, in the same order");
        self.field.check(streams)
    }

    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        let column = self.field.of(row, out)?[0];
        for test in &self.tests {
            let met = test.is_met_by(row.value_at(column));
            if !met.with_context(|| format!("field `{}`", row.names()[column]))? {
                return Ok(());
            }
        }
        out.emit(row);
        Ok(())
    }
}

impl Test {
    fn is_met_by(&self, value: ValueRef) -> Result<bool> {
        let equal =
            |other| compare(value, other).map_or_else(|| same(value, other), Ordering::is_eq);
        let order = |bound| {
            let order = compare(value, bound);
            order
                .with_context(|| format!("cannot compare {} with the filter's bound", value.kind()))
        };
        Ok(match (self, value) {
            (Self::OneOf(values), _) => values.iter().any(equal),
            (Self::NoneOf(values), _) => !values.iter().any(equal),
            (_, ValueRef::Null) => false,
            (Self::Contains(part), ValueRef::Text(text)) => text.contains(part),
            (Self::Contains(_), _) => bail!("expected text, found {}", value.kind()),
            (_, ValueRef::Float(float)) if float.is_nan() => false,
            (Self::AtLeast(bound) | Self::AtMost(bound), ValueRef::Text(text))
                if text.trim().is_empty() && !matches!(bound, Value::Text(_)) =>
            {
                false
            }
            (Self::AtLeast(bound), _) => order(bound)?.is_ge(),
            (Self::AtMost(bound), _) => order(bound)?.is_le(),
        })
    }
}

fn compare(value: ValueRef, other: &Value) -> Option<Ordering> {
    let number = |value| match value {
        ValueRef::Int(int) => Some(int as f64),
        ValueRef::BigInt(digits) => digits.parse().ok(),
        ValueRef::Float(float) => Some(float),
        _ => None,
    };
    match (value, other) {
        (ValueRef::Text(text), Value::Text(other)) => Some(text.cmp(other)),
        (ValueRef::Text(text), _) => compare(read_number(text)?, other),
        (ValueRef::Int(int), Value::Int(other)) => Some(int.cmp(other)),
        (ValueRef::BigInt(digits), Value::BigInt(other)) => {
            let size = (digits.len(), digits).cmp(&(other.len(), other));
            Some(match (digits.starts_with('-'), other.starts_with('-')) {
                (false, false) => size,
                (true, true) => size.reverse(),
                (negative, other) => other.cmp(&negative),
            })
        }
        (_, Value::Int(other)) => number(value)?.partial_cmp(&(*other as f64)),
        (_, Value::BigInt(other)) => number(value)?.partial_cmp(&other.parse().ok()?),
        (_, Value::Float(other)) => number(value)?.partial_cmp(other),
        _ => None,
    }
}

/// For values that have no order.
fn same(value: ValueRef, other: &Value) -> bool {
    match (value, other) {
        (ValueRef::Text(text), Value::Bool(flag)) => {
            text.trim().eq_ignore_ascii_case(if *flag { "true" } else { "false" })
        }
        (ValueRef::Text(_), _) => false,
        _ => value.to_value() == *other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_compare_by_value_and_other_types_do_not_mix() {
        let met = |test: Test, value| test.is_met_by(value).ok();
        assert_eq!(met(Test::OneOf(vec![1.into()]), ValueRef::Float(1.0)), Some(true));
        assert_eq!(met(Test::NoneOf(vec![Value::Null]), ValueRef::Null), Some(false));
        assert_eq!(met(Test::AtLeast(i64::MAX.into()), ValueRef::Int(i64::MAX - 1)), Some(false));
        let big = Value::BigInt("-18446744073709551616".into());
        assert_eq!(met(Test::AtLeast(big), ValueRef::BigInt("-18446744073709551617")), Some(false));
        assert_eq!(met(Test::AtMost(2.into()), ValueRef::Null), Some(false));
        assert_eq!(met(Test::AtMost(2.into()), ValueRef::Text("one")), None);
    }

    #[test]
    fn text_meets_a_number_or_a_bool_that_it_spells() {
        let met = |test: Test, text| test.is_met_by(ValueRef::Text(text)).unwrap();
        for five in ["5", " 5", "5.0", "05"] {
            assert!(
                met(Test::OneOf(vec![5.into()]), five) && !met(Test::NoneOf(vec![5.into()]), five)
            );
        }
        assert!(
            !met(Test::OneOf(vec![5.into()]), "five") && !met(Test::OneOf(vec!["5".into()]), "05")
        );
        assert!(met(Test::AtLeast(9.into()), "10") && !met(Test::AtMost(9.into()), ""));
        assert!(met(Test::OneOf(vec![true.into()]), "TRUE"));
    }
}
