//! Tuples by column.

use std::ops::Range;

use super::Span;
use crate::value::packed::{Packer, unpack};
use crate::value::{Cell, ValueRef};
use crate::{Row, Tuple};

/// What a value nested too deeply counts as: more than any tuple may have.
pub(super) const TOO_DEEP: usize = 1 << 40;

/// The unit of queues, wake-ups and the wire.
#[derive(Debug, Default, PartialEq)]
pub struct Batch {
    pub(super) rows: u32,
    pub(super) columns: Vec<Column>,
    /// Edge ids are derived from this. Fresh for each batch, so also for each receiver.
    pub(super) seed: u64,
    /// In order of row. Rows that no span covers are untracked.
    pub(super) spans: Vec<Span>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    Int,
    Float,
    Text,
    Bytes,
    /// Each value has its own tag.
    #[default]
    Packed,
}

#[derive(Debug, PartialEq)]
pub(super) struct Column {
    pub kind: Kind,
    pub numbers: Vec<u64>,
    /// Where each value of `text` or `bytes` starts, and where the last one ends.
    pub offsets: Vec<u32>,
    pub text: String,
    pub bytes: Vec<u8>,
}

impl Batch {
    /// Untracked rows, each of `width` values.
    pub fn of_rows(width: usize, rows: &[impl Tuple]) -> Self {
        let mut batch = Self::default();
        batch.reset(width);
        rows.iter().for_each(|row| _ = batch.push(row));
        batch
    }

    pub fn rows(&self) -> usize {
        self.rows as usize
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// What it costs in credit: the same on both sides of the wire.
    pub fn bytes(&self) -> usize {
        const OVERHEAD: usize = 128;
        let column = |column: &Column| {
            let Column { numbers, offsets, text, bytes, .. } = column;
            OVERHEAD + numbers.len() * 8 + offsets.len() * 4 + text.len() + bytes.len()
        };
        OVERHEAD + size_of_val(&self.spans[..]) + self.columns.iter().map(column).sum::<usize>()
    }

    /// The memory that it holds on to.
    pub fn capacity(&self) -> usize {
        let column = |column: &Column| {
            let Column { numbers, offsets, text, bytes, .. } = column;
            numbers.capacity() * 8 + offsets.capacity() * 4 + text.capacity() + bytes.capacity()
        };
        self.spans.capacity() * size_of::<Span>() + self.columns.iter().map(column).sum::<usize>()
    }

    #[inline(always)]
    pub fn row<'a>(&'a self, names: &'a [String], index: usize) -> Row<'a> {
        Row { batch: self, names, index }
    }

    /// The roots of its tracked rows.
    pub fn roots(&self) -> impl Iterator<Item = super::Root> {
        self.spans.iter().map(|span| span.root)
    }

    #[inline(always)]
    pub(crate) fn value(&self, column: usize, row: usize) -> ValueRef<'_> {
        self.columns[column].get(row)
    }

    /// The UTF-8 of those rows, if the column has only text.
    #[inline(always)]
    pub(crate) fn texts(
        &self,
        column: usize,
        rows: Range<u32>,
    ) -> Option<impl Iterator<Item = &[u8]>> {
        let Column { kind: Kind::Text, offsets, text, .. } = &self.columns[column] else {
            return None;
        };
        let ends = offsets[rows.start as usize..=rows.end as usize].array_windows();
        Some(ends.map(|&[start, end]| &text.as_bytes()[start as usize..end as usize]))
    }

    /// Empties it, and keeps its buffers.
    pub(super) fn reset(&mut self, width: usize) {
        self.columns.resize_with(width, Column::default);
        self.truncate(0);
        self.spans.clear();
    }

    pub(super) fn truncate(&mut self, rows: u32) {
        self.rows = rows;
        self.columns.iter_mut().for_each(|column| column.truncate(rows as usize));
    }

    /// Becomes a copy of these rows of `source`.
    pub(super) fn gather(&mut self, source: &Self, rows: &[u32]) {
        self.reset(source.width());
        self.rows = rows.len() as u32;
        for (column, source) in self.columns.iter_mut().zip(&source.columns) {
            column.gather(source, rows);
        }
    }

    /// Returns the bytes that the row takes.
    #[inline(always)]
    pub(super) fn push(&mut self, tuple: &impl Tuple) -> usize {
        let columns = &mut self.columns[..tuple.width()];
        let mut bytes = 1;
        for (index, column) in columns.iter_mut().enumerate() {
            bytes += column.push(tuple.cell(index));
        }
        self.rows += 1;
        bytes
    }
}

impl Default for Column {
    fn default() -> Self {
        let (kind, numbers, text, bytes) = Default::default();
        Self { kind, numbers, offsets: vec![0], text, bytes }
    }
}

impl Column {
    #[inline(always)]
    fn get(&self, row: usize) -> ValueRef<'_> {
        // Few enough cases for plain branches, which cost less than a jump table.
        match self.kind {
            Kind::Text => ValueRef::Text(&self.text[self.range(row)]),
            Kind::Int => ValueRef::Int(self.numbers[row] as i64),
            _ => self.get_other(row),
        }
    }

    #[inline(never)]
    fn get_other(&self, row: usize) -> ValueRef<'_> {
        match self.kind {
            Kind::Float => ValueRef::Float(f64::from_bits(self.numbers[row])),
            Kind::Bytes => ValueRef::Bytes(&self.bytes[self.range(row)]),
            _ => unpack(&mut &self.bytes[self.range(row)]).expect("it was validated on arrival"),
        }
    }

    #[inline(always)]
    fn range(&self, row: usize) -> Range<usize> {
        let ends = &self.offsets[row..row + 2];
        ends[0] as usize..ends[1] as usize
    }

    #[inline(always)]
    fn push(&mut self, cell: Cell) -> usize {
        match (cell, self.kind) {
            (Cell::Plain(ValueRef::Text(text)), Kind::Text) => {
                push_text(&mut self.text, text);
                self.offsets.push(self.text.len() as u32);
                text.len() + 4
            }
            (Cell::Plain(ValueRef::Bytes(bytes)), Kind::Bytes) => {
                self.bytes.extend_from_slice(bytes);
                self.offsets.push(self.bytes.len() as u32);
                bytes.len() + 4
            }
            (Cell::Plain(ValueRef::Int(int)), Kind::Int) => {
                self.numbers.push(int as u64);
                8
            }
            (Cell::Plain(ValueRef::Float(float)), Kind::Float) => {
                self.numbers.push(float.to_bits());
                8
            }
            _ => self.push_other(cell),
        }
    }

    /// The first value sets the column's kind, and a value of another kind makes it packed.
    #[inline(never)]
    fn push_other(&mut self, cell: Cell) -> usize {
        let rows = self.numbers.len() + self.offsets.len() - 1;
        if rows == 0 {
            self.kind = match cell {
                Cell::Plain(ValueRef::Int(_)) => Kind::Int,
                Cell::Plain(ValueRef::Float(_)) => Kind::Float,
                Cell::Plain(ValueRef::Text(_)) => Kind::Text,
                Cell::Plain(ValueRef::Bytes(_)) => Kind::Bytes,
                _ => Kind::Packed,
            };
            if self.kind != Kind::Packed {
                return self.push(cell);
            }
        }
        if self.kind != Kind::Packed {
            let typed = std::mem::take(self);
            for row in 0..rows {
                self.pack(Cell::Plain(typed.get(row)));
            }
        }
        self.pack(cell)
    }

    fn pack(&mut self, cell: Cell) -> usize {
        let start = self.bytes.len();
        let mut packer = Packer::new(&mut self.bytes);
        packer.cell(cell);
        let too_deep = packer.too_deep;
        self.offsets.push(self.bytes.len() as u32);
        if too_deep { TOO_DEEP } else { self.bytes.len() - start + 4 }
    }

    fn gather(&mut self, source: &Self, rows: &[u32]) {
        self.kind = source.kind;
        match source.kind {
            Kind::Int | Kind::Float => {
                self.numbers.extend(rows.iter().map(|&row| source.numbers[row as usize]));
            }
            Kind::Bytes | Kind::Packed => {
                source.gather_values(&source.bytes, rows, &mut self.offsets, &mut self.bytes);
            }
            Kind::Text => {
                let mut bytes = std::mem::take(&mut self.text).into_bytes();
                source.gather_values(source.text.as_bytes(), rows, &mut self.offsets, &mut bytes);
                // SAFETY: the bytes are whole values of a text column, one after another.
                #[allow(unsafe_code)]
                let text = unsafe { String::from_utf8_unchecked(bytes) };
                self.text = text;
            }
        }
    }

    fn gather_values(
        &self,
        values: &[u8],
        rows: &[u32],
        offsets: &mut Vec<u32>,
        out: &mut Vec<u8>,
    ) {
        const SHORT: usize = 16;
        if let (Some(&first), true) = (rows.first(), rows.array_windows().all(|[a, b]| a + 1 == *b))
        {
            let ends = &self.offsets[first as usize..][..=rows.len()];
            offsets.extend(ends[1..].iter().map(|end| end - ends[0]));
            return out.extend_from_slice(&values[ends[0] as usize..ends[rows.len()] as usize]);
        }
        let mut end = 0;
        offsets.extend(rows.iter().map(|&row| {
            end += self.range(row as usize).len();
            end as u32
        }));
        out.reserve(end + SHORT);
        for (&row, &end) in rows.iter().zip(&offsets[1..]) {
            let range = self.range(row as usize);
            // Copying too much and cutting it back takes no branch on the length.
            match values[range.start..].first_chunk::<SHORT>() {
                Some(padded) if range.len() <= SHORT => out.extend_from_slice(padded),
                _ => out.extend_from_slice(&values[range]),
            }
            out.truncate(end as usize);
        }
    }

    fn truncate(&mut self, rows: usize) {
        self.numbers.truncate(rows);
        self.offsets.truncate(rows + 1);
        let end = self.offsets[self.offsets.len() - 1] as usize;
        self.text.truncate(end);
        self.bytes.truncate(end);
    }
}

/// `push_str`, but a short text is copied as overlapping pieces of a fixed size. That saves a call
/// to `memcpy`, whose branches on the length are mostly mispredicted for words and keys.
#[inline(always)]
#[allow(unsafe_code)]
fn push_text(column: &mut String, text: &str) {
    let (source, length) = (text.as_bytes(), text.len());
    if !(1..=16).contains(&length) {
        return column.push_str(text);
    }
    // SAFETY: nothing is left in the vector but what it had, followed by all of `text`.
    let bytes = unsafe { column.as_mut_vec() };
    bytes.reserve(16);
    let spare = &mut bytes.spare_capacity_mut()[..16];
    let mut copy =
        |at: usize, size| _ = spare[at..at + size].write_copy_of_slice(&source[at..at + size]);
    if length >= 4 {
        let step = length / 8 * 4;
        [0, step, length - 4 - step, length - 4].into_iter().for_each(|at| copy(at, 4));
    } else {
        [0, length / 2, length - 1].into_iter().for_each(|at| copy(at, 1));
    }
    // SAFETY: the pieces cover the first `length` bytes of the spare capacity.
    unsafe { bytes.set_len(bytes.len() + length) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_of_every_short_length_is_copied_whole() {
        let (letters, mut column, mut expected) =
            ("abcdefghijklmnopqrst", String::new(), String::new());
        for length in 0..letters.len() {
            push_text(&mut column, &letters[..length]);
            expected.push_str(&letters[..length]);
        }
        assert_eq!(column, expected);
    }
}
