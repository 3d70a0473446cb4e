//! Tuples by column.

use super::Span;
use super::column::{Column, Kind};
use crate::value::{Slot, ValueRef};
use crate::{Row, Tuple};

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
        let columns = self.columns.iter().map(|column| OVERHEAD + column.bytes());
        OVERHEAD + size_of_val(&self.spans[..]) + columns.sum::<usize>()
    }

    /// The memory that it holds on to.
    pub fn capacity(&self) -> usize {
        let columns = self.columns.iter().map(Column::capacity);
        self.spans.capacity() * size_of::<Span>() + columns.sum::<usize>()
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

    /// The column's slots and its long values, if it has only text.
    #[inline(always)]
    pub(crate) fn texts(&self, column: usize) -> Option<(&[Slot], &[u8])> {
        (self.columns[column].kind == Kind::Text).then(|| self.raw(column))
    }

    /// As [`Self::texts`], for a column that is known to have only text.
    #[inline(always)]
    pub(crate) fn raw(&self, column: usize) -> (&[Slot], &[u8]) {
        let Column { slots, long_values, .. } = &self.columns[column];
        (slots, long_values)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tuple_is_not_charged_for_the_padding_of_its_text() {
        let mut batch = Batch::default();
        batch.reset(3);
        assert_eq!(batch.push(&("x", "y".repeat(20), 7)), 1 + (4 + 1) + (4 + 20) + 8);
    }
}
