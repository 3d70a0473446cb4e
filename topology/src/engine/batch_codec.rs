//! A batch on the wire: its buffers as they lie in memory, each after its length. Only workers of
//! one build exchange these.

use bytemuck::Pod;

use super::batch::{Batch, Column, Kind};
use crate::value::packed::is_one_value;

const KINDS: [Kind; 5] = [Kind::Int, Kind::Float, Kind::Text, Kind::Bytes, Kind::Packed];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a malformed batch")]
pub struct MalformedBatch;

impl Batch {
    pub fn encode(&self, out: &mut Vec<u8>) {
        put(out, &[self.seed, self.rows.into()]);
        put(out, &self.spans);
        for column in &self.columns {
            out.push(column.kind as u8);
            match column.kind {
                Kind::Int | Kind::Float => put(out, &column.numbers),
                Kind::Text => {
                    put(out, &column.offsets);
                    put(out, column.text.as_bytes());
                }
                Kind::Bytes | Kind::Packed => {
                    put(out, &column.offsets);
                    put(out, &column.bytes);
                }
            }
        }
    }

    /// Refills this batch, with every check that reading it relies on.
    pub fn decode(&mut self, mut bytes: &[u8], width: usize) -> Result<(), MalformedBatch> {
        self.reset(width);
        let whole = self.fill(&mut bytes).is_some() && bytes.is_empty();
        if whole && self.spans_are_ordered() { Ok(()) } else { Err(MalformedBatch) }
    }

    fn fill(&mut self, bytes: &mut &[u8]) -> Option<()> {
        let [seed, rows] = bytemuck::try_pod_read_unaligned::<[u64; 2]>(take(bytes)?).ok()?;
        (self.seed, self.rows) = (seed, rows.try_into().ok()?);
        take_into(bytes, &mut self.spans)?;
        self.columns.iter_mut().try_for_each(|column| column.fill(bytes, rows as usize))
    }

    /// Neighbouring spans cover the same rows, or do not overlap.
    fn spans_are_ordered(&self) -> bool {
        let in_range = self.spans.iter().all(|span| span.start < span.end && span.end <= self.rows);
        in_range
            && self.spans.array_windows().all(|[first, second]| {
                first.end <= second.start || (first.start, first.end) == (second.start, second.end)
            })
    }
}

impl Column {
    fn fill(&mut self, bytes: &mut &[u8], rows: usize) -> Option<()> {
        self.kind = *KINDS.get(usize::from(*bytes.split_off_first()?))?;
        if let Kind::Int | Kind::Float = self.kind {
            take_into(bytes, &mut self.numbers)?;
            return (self.numbers.len() == rows).then_some(());
        }
        let values = take_into(bytes, &mut self.offsets).and_then(|()| take(bytes));
        let values = values.filter(|values| {
            self.offsets.len() == rows + 1
                && self.offsets[0] == 0
                && self.offsets[rows] as usize == values.len()
                && self.offsets.is_sorted()
        });
        let valid = values.and_then(|values| self.fill_values(values));
        if valid.is_none() {
            *self = Self::default();
        }
        valid
    }

    fn fill_values(&mut self, values: &[u8]) -> Option<()> {
        let valid = if self.kind == Kind::Text {
            self.text.push_str(str::from_utf8(values).ok()?);
            self.text.is_ascii()
                || self.offsets.iter().all(|&offset| self.text.is_char_boundary(offset as usize))
        } else {
            self.bytes.extend_from_slice(values);
            let is_value =
                |&[start, end]: &[u32; 2]| is_one_value(&values[start as usize..end as usize], 0);
            self.kind == Kind::Bytes || self.offsets.array_windows().all(is_value)
        };
        valid.then_some(())
    }
}

fn put<T: Pod>(out: &mut Vec<u8>, items: &[T]) {
    out.extend_from_slice(&(size_of_val(items) as u32).to_le_bytes());
    out.extend_from_slice(bytemuck::cast_slice(items));
}

fn take<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
    bytes.split_off(..length as usize)
}

fn take_into<T: Pod>(bytes: &mut &[u8], items: &mut Vec<T>) -> Option<()> {
    let source = take(bytes).filter(|source| source.len().is_multiple_of(size_of::<T>()))?;
    items.clear();
    items.extend(source.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>));
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Value;

    fn value() -> impl Strategy<Value = Value> {
        let plain = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::Bool),
            any::<i64>().prop_map(Value::Int),
            any::<u64>().prop_map(|low| Value::BigInt((u128::from(low) + (1 << 64)).to_string())),
            (-1e300..1e300).prop_map(Value::Float),
            ".{0,20}".prop_map(Value::Text),
            any::<Vec<u8>>().prop_map(Value::Bytes),
        ];
        plain.prop_recursive(3, 12, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::List),
                prop::collection::vec((".{0,3}", inner), 0..4).prop_map(Value::Map),
            ]
        })
    }

    /// One column of each kind.
    fn rows() -> impl Strategy<Value = Vec<[Value; 3]>> {
        let row = (any::<i64>(), ".{0,20}", value());
        prop::collection::vec(row.prop_map(|(int, text, any)| [int.into(), text.into(), any]), 1..8)
    }

    fn encode(rows: &[[Value; 3]]) -> Vec<u8> {
        let mut bytes = Vec::new();
        Batch::of_rows(3, rows).encode(&mut bytes);
        bytes
    }

    fn read(batch: &Batch) -> Vec<[Value; 3]> {
        let row = |row| [0, 1, 2].map(|column| batch.value(column, row).to_value());
        (0..batch.rows()).map(row).collect()
    }

    proptest! {
        #[test]
        fn every_value_crosses_the_wire_unchanged(first in rows(), second in rows()) {
            let mut reused = Batch::default();
            for rows in [first, second] {
                reused.decode(&encode(&rows), 3).unwrap();
                prop_assert_eq!(read(&reused), rows);
            }
        }

        #[test]
        fn a_damaged_batch_is_refused_or_readable(
            rows in rows(), at in any::<prop::sample::Index>(), byte in any::<u8>(),
        ) {
            let mut bytes = encode(&rows);
            let at = at.index(bytes.len());
            let mut batch = Batch::default();
            prop_assert_eq!(batch.decode(&bytes[..at], 3), Err(MalformedBatch));
            bytes[at] = byte;
            if batch.decode(&bytes, 3).is_ok() {
                prop_assert_eq!(read(&batch).len(), rows.len());
            }
        }
    }
}
