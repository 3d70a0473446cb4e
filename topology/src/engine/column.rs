//! One field of a batch's tuples.

use crate::value::packed::{Packer, unpack};
use crate::value::{Cell, Slot, ValueRef};

/// What a value nested too deeply counts as: more than any tuple may have.
pub(super) const TOO_DEEP: usize = 1 << 40;
const LENGTH_BYTES: usize = 4;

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

/// While its kind is `Text`, the value of every slot is UTF-8.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Column {
    pub kind: Kind,
    pub numbers: Vec<u64>,
    pub slots: Vec<Slot>,
    /// Those that are packed or too long for their slots, in order of row.
    pub long_values: Vec<u8>,
}

impl Column {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.numbers[..]) + size_of_val(&self.slots[..]) + self.long_values.len()
    }

    pub fn capacity(&self) -> usize {
        self.numbers.capacity() * size_of::<u64>()
            + self.slots.capacity() * size_of::<Slot>()
            + self.long_values.capacity()
    }

    #[inline(always)]
    #[allow(unsafe_code)]
    pub fn get(&self, row: usize) -> ValueRef<'_> {
        // Few enough cases for plain branches, which cost less than a jump table.
        match self.kind {
            // SAFETY: text comes in only as `&str`, from another text column, or through the
            // checks of `Batch::decode`.
            Kind::Text => ValueRef::Text(unsafe { str::from_utf8_unchecked(self.raw(row)) }),
            Kind::Int => ValueRef::Int(self.numbers[row] as i64),
            _ => self.get_other(row),
        }
    }

    #[inline(never)]
    fn get_other(&self, row: usize) -> ValueRef<'_> {
        match self.kind {
            Kind::Float => ValueRef::Float(f64::from_bits(self.numbers[row])),
            Kind::Bytes => ValueRef::Bytes(self.raw(row)),
            _ => unpack(&mut self.raw(row)).expect("it was validated on arrival"),
        }
    }

    #[inline(always)]
    fn raw(&self, row: usize) -> &[u8] {
        self.slots[row].value(&self.long_values)
    }

    /// Returns what the value counts for in the size of its tuple, which leaves out any padding.
    #[inline(always)]
    pub fn push(&mut self, cell: Cell) -> usize {
        match (cell, self.kind) {
            (Cell::Plain(ValueRef::Text(text)), Kind::Text) => self.push_raw(text.as_bytes()),
            (Cell::Plain(ValueRef::Bytes(bytes)), Kind::Bytes) => self.push_raw(bytes),
            (Cell::Plain(ValueRef::Int(int)), Kind::Int) => self.push_number(int as u64),
            (Cell::Plain(ValueRef::Float(float)), Kind::Float) => self.push_number(float.to_bits()),
            (Cell::Plain(ValueRef::Text(text)), _) => self.push_other_text(text),
            _ => self.push_other(cell),
        }
    }

    /// Takes no [`Cell`], which every text would then be stored in on its way past.
    #[cold]
    #[inline(never)]
    fn push_other_text(&mut self, text: &str) -> usize {
        self.push_other(Cell::Plain(ValueRef::Text(text)))
    }

    #[inline(always)]
    fn push_number(&mut self, bits: u64) -> usize {
        self.numbers.push(bits);
        size_of::<u64>()
    }

    #[inline(always)]
    fn push_raw(&mut self, value: &[u8]) -> usize {
        if value.len() > Slot::CAPACITY {
            return self.push_long(value);
        }
        self.slots.push_mut(Slot::EMPTY).fill(value);
        LENGTH_BYTES + value.len()
    }

    #[inline(never)]
    fn push_long(&mut self, value: &[u8]) -> usize {
        let start = self.long_values.len();
        self.long_values.extend_from_slice(value);
        self.close_long(start)
    }

    #[inline(always)]
    fn close_long(&mut self, start: usize) -> usize {
        let range = start..self.long_values.len();
        self.slots.push(Slot::long(range.clone()));
        LENGTH_BYTES + range.len()
    }

    /// The first value sets the column's kind, and a value of another kind makes it packed.
    #[inline(never)]
    fn push_other(&mut self, cell: Cell) -> usize {
        let rows = self.numbers.len() + self.slots.len();
        if rows == 0 {
            self.long_values.clear();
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
        let start = self.long_values.len();
        let mut packer = Packer::new(&mut self.long_values);
        packer.cell(cell);
        let too_deep = packer.too_deep;
        let bytes = self.close_long(start);
        if too_deep { TOO_DEEP } else { bytes }
    }

    /// Fills an empty column with these rows of `source`.
    pub fn gather(&mut self, source: &Self, rows: &[u32]) {
        self.kind = source.kind;
        if let Kind::Int | Kind::Float = source.kind {
            return pick(&source.numbers, rows, &mut self.numbers);
        }
        pick(&source.slots, rows, &mut self.slots);
        if source.long_values.is_empty() {
            return;
        }
        // Values that lie one after another are copied together.
        let mut run = 0..0;
        for slot in self.slots.iter_mut().filter(|slot| !slot.is_short()) {
            let range = slot.range();
            if range.start != run.end {
                self.long_values.extend_from_slice(&source.long_values[run]);
                run = range.start..range.start;
            }
            let start = self.long_values.len() + (run.end - run.start);
            *slot = Slot::long(start..start + (range.end - range.start));
            run.end = range.end;
        }
        self.long_values.extend_from_slice(&source.long_values[run]);
    }

    pub fn truncate(&mut self, rows: usize) {
        self.numbers.truncate(rows);
        self.slots.truncate(rows);
        let last_long = self.slots.iter().rfind(|slot| !slot.is_short());
        self.long_values.truncate(last_long.map_or(0, |slot| slot.range().end));
    }
}

fn pick<T: Copy>(source: &[T], rows: &[u32], out: &mut Vec<T>) {
    out.extend(rows.iter().map(move |&row| source[row as usize]));
}
