//! A batch on the wire: its buffers, each after its length. Only workers of one build exchange these.

use std::mem::replace;

use bytemuck::Pod;
use bytes::{Buf, BufMut};

use super::Batch;
use super::column::{Column, Kind};
use crate::value::Slot;
use crate::value::packed::is_one_value;

const KINDS: [Kind; 5] = [Kind::Int, Kind::Float, Kind::Text, Kind::Bytes, Kind::Packed];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a malformed batch")]
pub struct MalformedBatch;

/// In place of the length of a slot's value.
const LONG: u8 = u8::MAX;
/// A buffer this large is handed over, and not copied.
const HANDED_OVER_BYTES: usize = 16 << 10;

impl Batch {
    /// Adds to the last of the pieces, and adds others. The batch is then good only to be refilled.
    pub fn encode(&mut self, pieces: &mut Vec<Vec<u8>>) {
        let mut out = pieces.pop().unwrap_or_default();
        let is_large = |column: &&Column| column.long_values.len() >= HANDED_OVER_BYTES;
        let handed_over = self.columns.iter().filter(is_large).map(|it| it.long_values.len());
        out.reserve(self.bytes() + self.rows() - handed_over.sum::<usize>());
        out.put_u64_le(self.seed);
        out.put_u32_le(self.rows);
        put(&mut out, &self.spans);
        for column in &mut self.columns {
            out.push(column.kind as u8);
            if let Kind::Int | Kind::Float = column.kind {
                put(&mut out, &column.numbers);
                continue;
            }
            put_slots(&mut out, &column.slots);
            let length = column.long_values.len();
            if length < HANDED_OVER_BYTES {
                put(&mut out, &column.long_values);
            } else {
                out.put_u32_le(length as u32);
                // The next batch is likely to be as large.
                let values =
                    replace(&mut column.long_values, Vec::with_capacity(length + length / 8));
                pieces.extend([std::mem::take(&mut out), values]);
            }
        }
        pieces.extend(Some(out).filter(|out| !out.is_empty()));
        self.truncate(0);
    }

    /// Refills this batch, with every check that reading it relies on.
    pub fn decode(&mut self, mut bytes: impl Buf, width: usize) -> Result<(), MalformedBatch> {
        self.reset(width);
        let whole = self.fill(&mut bytes).is_some() && !bytes.has_remaining();
        if whole && self.spans_are_ordered() { Ok(()) } else { Err(MalformedBatch) }
    }

    fn fill(&mut self, bytes: &mut impl Buf) -> Option<()> {
        let (seed, rows) = (bytes.try_get_u64_le().ok()?, bytes.try_get_u32_le().ok()?);
        take_into(bytes, &mut self.spans)?;
        self.columns.iter_mut().try_for_each(|column| column.fill(bytes, rows as usize))?;
        (self.seed, self.rows) = (seed, rows);
        Some(())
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
    fn fill(&mut self, bytes: &mut impl Buf, rows: usize) -> Option<()> {
        let kind = *KINDS.get(usize::from(bytes.try_get_u8().ok()?))?;
        // Not text until it has been checked.
        self.kind = Kind::Bytes;
        let is_valid = if let Kind::Int | Kind::Float = kind {
            take_into(bytes, &mut self.numbers)?;
            self.numbers.len() == rows
        } else {
            let long_bytes = take_slots(bytes, rows, &mut self.slots)?;
            let length = take_length(bytes).filter(|&length| length == long_bytes)?;
            self.long_values.put(bytes.take(length));
            self.has_values_of(kind)
        };
        is_valid.then(|| self.kind = kind)
    }

    fn has_values_of(&self, kind: Kind) -> bool {
        let Self { slots, long_values, .. } = self;
        let mut values = slots.iter().map(|slot| slot.value(long_values));
        match kind {
            Kind::Text if Slot::have_only_ascii(slots) && long_values.is_ascii() => true,
            Kind::Text => values.all(|value| str::from_utf8(value).is_ok()),
            Kind::Packed => values.all(|value| is_one_value(value, 0)),
            _ => true,
        }
    }
}

/// Without their padding: first a byte for each, which is a short one's length, and then each short
/// one's value or long one's length.
fn put_slots(out: &mut Vec<u8>, slots: &[Slot]) {
    let tag = |slot: &Slot| if slot.is_short() { slot.short().len() as u8 } else { LONG };
    let length_at = out.len();
    out.put_u32_le(0);
    out.extend(slots.iter().map(tag));
    let mut end = out.len();
    out.resize(end + size_of_val(slots), 0);
    for slot in slots {
        // Copying too much takes no branch on the length, and the next value overwrites it.
        out[end..][..size_of::<Slot>()].copy_from_slice(slot.padded());
        end += match slot.is_short() {
            true => slot.short().len(),
            false => {
                out[end..][..4].copy_from_slice(&(slot.range().len() as u32).to_le_bytes());
                4
            }
        };
    }
    out.truncate(end);
    out[length_at..][..4].copy_from_slice(&((end - length_at - 4) as u32).to_le_bytes());
}

/// Returns the bytes that their long values take.
fn take_slots(bytes: &mut impl Buf, rows: usize, slots: &mut Vec<Slot>) -> Option<usize> {
    let length = take_length(bytes)?;
    let all = bytes.copy_to_bytes(length);
    let ((tags, mut rest), mut end) = (all.split_at_checked(rows)?, 0);
    slots.resize(rows, Slot::EMPTY);
    for (slot, &tag) in slots.iter_mut().zip(tags) {
        *slot = if tag == LONG {
            let start = end;
            end += rest.try_get_u32_le().ok()? as usize;
            Slot::long(start..end)
        } else {
            Slot::take(&mut rest, tag.into())?
        };
    }
    rest.is_empty().then_some(end)
}

fn put<T: Pod>(out: &mut Vec<u8>, items: &[T]) {
    out.put_u32_le(size_of_val(items) as u32);
    out.extend_from_slice(bytemuck::cast_slice(items));
}

fn take_length(bytes: &mut impl Buf) -> Option<usize> {
    Some(bytes.try_get_u32_le().ok()? as usize).filter(|&length| length <= bytes.remaining())
}

fn take_into<T: Pod>(bytes: &mut impl Buf, items: &mut Vec<T>) -> Option<()> {
    let length = take_length(bytes).filter(|length| length.is_multiple_of(size_of::<T>()))?;
    items.resize(length / size_of::<T>(), T::zeroed());
    bytes.copy_to_slice(bytemuck::cast_slice_mut(items));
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
        let mut pieces = Vec::new();
        Batch::of_rows(3, rows).encode(&mut pieces);
        pieces.concat()
    }

    fn read(batch: &Batch) -> Vec<[Value; 3]> {
        let row = |row| [0, 1, 2].map(|column| batch.value(column, row).to_value());
        (0..batch.rows()).map(row).collect()
    }

    #[test]
    fn large_values_are_handed_over_and_arrive_cut_anywhere() {
        let long = |letter: &str| Value::from(letter.repeat(HANDED_OVER_BYTES));
        let rows = [[long("雨"), 1.into(), long("b")], ["a".into(), 2.into(), Value::Null]];
        let mut pieces = Vec::new();
        Batch::of_rows(3, &rows).encode(&mut pieces);
        assert_eq!(pieces.len(), 4);
        let (bytes, mut batch) = (pieces.concat(), Batch::default());
        for cut in (0..100).chain((100..bytes.len()).step_by(997)) {
            batch.decode(bytes[..cut].chain(&bytes[cut..]), 3).unwrap();
            assert_eq!(read(&batch), rows);
        }
    }

    proptest! {
        #[test]
        fn every_value_crosses_the_wire_unchanged(first in rows(), second in rows()) {
            let mut reused = Batch::default();
            for rows in [first, second] {
                reused.decode(&encode(&rows)[..], 3).unwrap();
                prop_assert_eq!(read(&reused), rows);
            }
        }

        #[test]
        fn any_choice_of_rows_is_gathered_unchanged(
            rows in rows(), chosen in prop::collection::vec(any::<prop::sample::Index>(), 0..12),
        ) {
            let mut chosen = Vec::from_iter(chosen.iter().map(|it| it.index(rows.len()) as u32));
            chosen.sort();
            let (mut parcel, mut pieces) = (Batch::default(), Vec::new());
            parcel.gather(&Batch::of_rows(3, &rows), &chosen);
            let wanted = Vec::from_iter(chosen.iter().map(|&row| rows[row as usize].clone()));
            prop_assert_eq!(read(&parcel), wanted.clone());
            parcel.encode(&mut pieces);
            parcel.decode(&pieces.concat()[..], 3).unwrap();
            prop_assert_eq!(read(&parcel), wanted);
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
            if batch.decode(&bytes[..], 3).is_ok() {
                prop_assert_eq!(read(&batch).len(), rows.len());
            }
        }
    }
}
