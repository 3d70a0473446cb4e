//! The keys of managed state. Their bytes are stored, so they must be the same in every release.
//!
//! A key that is one text is its UTF-8. Any other starts with a byte that UTF-8 never uses, and
//! goes on with its values, packed.

use std::fmt;
use std::sync::Arc;

use crate::engine::Batch;
use crate::plan::Plan;
use crate::value::packed::List;
use crate::value::{Cell, Pack, Packer, Slot, key};
use crate::{Row, TaskId, Tuple, Value, ValueRef};

/// Its group follows from its values.
const ROUTED: u8 = 0xff;
/// Its group comes next, in two bytes.
const PINNED: u8 = 0xfe;

/// What a [`State`](crate::State) is looked up by. It comes from [`Output::key`](crate::Output),
/// so state always moves to the task that its tuples go to. It displays as a JSON list.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Key<'a> {
    bytes: &'a [u8],
    /// The same if they fit, as most do, in the form that is quickest to hash and compare.
    slot: Slot,
    /// Which of the rows that were [looked ahead to](super::ahead) it may be the key of.
    pub(super) turn: u8,
}

impl PartialEq for Key<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl<'a> Key<'a> {
    #[doc(hidden)]
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        if bytes.len() > Slot::CAPACITY {
            return Self::long(bytes);
        }
        let mut slot = Slot::EMPTY;
        slot.fill(bytes);
        Self { bytes, slot, turn: 0 }
    }

    #[inline(always)]
    fn short(slot: &'a Slot) -> Self {
        Self { bytes: slot.short(), slot: *slot, turn: 0 }
    }

    #[inline(always)]
    fn long(bytes: &'a [u8]) -> Self {
        Self { bytes, slot: Slot::long(0..0), turn: 0 }
    }

    #[inline(always)]
    pub(crate) fn in_slot(slot: &'a Slot, long_values: &'a [u8]) -> Self {
        if slot.is_short() { Self::short(slot) } else { Self::long(&long_values[slot.range()]) }
    }

    #[inline(always)]
    pub(crate) fn of_row(self, row: u32) -> Self {
        Self { turn: row as u8, ..self }
    }

    #[inline(always)]
    pub(crate) fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    pub fn values(self) -> impl Iterator<Item = ValueRef<'a>> {
        let (text, packed) = match self.bytes {
            [ROUTED, packed @ ..] | [PINNED, _, _, packed @ ..] => (None, packed),
            text => (str::from_utf8(text).ok().map(ValueRef::Text), &[][..]),
        };
        text.into_iter().chain(List(packed))
    }

    pub fn to_owned(self) -> OwnedKey {
        OwnedKey(match self.slot.is_short() {
            true => Stored::Short(self.slot),
            false => Stored::Long(self.bytes.into()),
        })
    }

    pub(super) fn is_pinned(self) -> bool {
        self.bytes.first() == Some(&PINNED)
    }

    pub(crate) fn group(self) -> u16 {
        match *self.bytes {
            [PINNED, low, high, ..] => u16::from_le_bytes([low, high]),
            _ => key::group(self.values().fold(0, |hash, it| key::extend(hash, Cell::Plain(it)))),
        }
    }
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Value::List(self.values().map(ValueRef::to_value).collect()).fmt(f)
    }
}

/// A [`Key`] to keep.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnedKey(Stored);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Stored {
    Short(Slot),
    Long(Arc<[u8]>),
}

impl OwnedKey {
    /// Lends the key.
    pub fn with<T>(&self, borrow: impl FnOnce(Key) -> T) -> T {
        borrow(self.key())
    }

    pub fn values(&self) -> Vec<Value> {
        self.with(|key| key.values().map(ValueRef::to_value).collect())
    }

    #[inline(always)]
    pub(super) fn key(&self) -> Key<'_> {
        match &self.0 {
            Stored::Short(slot) => Key::short(slot),
            Stored::Long(bytes) => Key::long(bytes),
        }
    }

    #[inline(always)]
    pub(super) fn is(&self, key: Key) -> bool {
        match &self.0 {
            Stored::Short(slot) => *slot == key.slot,
            Stored::Long(bytes) => **bytes == *key.bytes,
        }
    }
}

/// Random, so that no input can be made to collide.
#[derive(Clone, Copy)]
pub(super) struct Seeds([u64; 2]);

impl Seeds {
    pub fn random() -> Self {
        Self(rand::random())
    }

    #[inline(always)]
    pub fn hash(self, Key { bytes, slot, .. }: Key) -> u64 {
        let [front, back] = slot.halves();
        match slot.is_short() {
            true => key::fold(front ^ self.0[0], back ^ self.0[1]),
            false => hash_long(bytes, self.0[0]),
        }
    }
}

#[inline(never)]
fn hash_long(bytes: &[u8], seed: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(bytes, seed)
}

/// Makes a task's keys.
pub(crate) struct Keys {
    /// For each input that is routed by key, where the key's fields are.
    columns: Vec<Option<Vec<usize>>>,
    /// While a batch is executed whose key is one field of nothing but text: where that is.
    pub text_column: Option<usize>,
    /// The task's first, for what is not routed by key.
    own_group: u16,
    /// The key of the timer that is firing.
    pub fixed: Option<OwnedKey>,
    bytes: Vec<u8>,
}

impl Keys {
    pub fn new(plan: &Plan, task: TaskId) -> Self {
        let columns = plan.component_of(task).inputs.iter().map(|input| {
            let fields = &plan.source(input).1.fields;
            let column = |name| fields.iter().position(|field| field == name);
            Some(input.grouping.state_key()?.iter().filter_map(column).collect())
        });
        let (own_group, bytes) = (plan.key_groups(task).start as u16, Vec::new());
        Self { columns: columns.collect(), text_column: None, own_group, fixed: None, bytes }
    }

    pub fn turn_to(&mut self, input: usize, batch: &Batch) {
        self.text_column = match self.columns[input].as_deref() {
            Some(&[column]) => batch.texts(column).map(|_| column),
            _ => None,
        };
    }

    pub fn is_keyed(&self, input: usize) -> bool {
        self.columns[input].is_some()
    }

    /// The key by which the row was routed.
    #[inline(never)]
    pub fn routed<'a>(&'a mut self, at_hand: Option<(Row<'a>, usize)>) -> Key<'a> {
        self.bytes.clear();
        let routed = at_hand.and_then(|(row, input)| Some((row, self.columns[input].as_ref()?)));
        if let Some(fixed) = &self.fixed {
            self.bytes.extend_from_slice(fixed.key().bytes);
        } else if let Some((row, columns)) = routed {
            if let &[column] = &columns[..]
                && let ValueRef::Text(text) = row.value_at(column)
            {
                return Key::new(text.as_bytes());
            }
            self.bytes.push(ROUTED);
            let mut packer = Packer::new(&mut self.bytes);
            columns.iter().for_each(|&column| Canonical(row.value_at(column)).pack(&mut packer));
        } else {
            return self.pinned(self.own_group, &[0i64; 0]);
        }
        Key::new(&self.bytes)
    }

    pub fn pinned(&mut self, group: u16, values: &impl Tuple) -> Key<'_> {
        self.bytes.clear();
        self.bytes.push(PINNED);
        self.bytes.extend(group.to_le_bytes());
        let mut packer = Packer::new(&mut self.bytes);
        for index in 0..values.width() {
            values.cell(index).view(|value| Canonical(value).pack(&mut packer));
        }
        Key::new(&self.bytes)
    }
}

/// Values that route alike pack alike: `1.0` as `1`, and a map in the order of its keys.
struct Canonical<'a>(ValueRef<'a>);

impl crate::value::ToValue for Canonical<'_> {
    fn cell(&self) -> Cell<'_> {
        Cell::Nested(self)
    }
}

impl Pack for Canonical<'_> {
    fn pack(&self, packer: &mut Packer) {
        match self.0 {
            ValueRef::Float(float) if float.fract() == 0.0 => {
                // Adding zero turns -0.0 into 0.0.
                let digits = format!("{:.0}", float + 0.0);
                let whole = digits.parse().map_or(ValueRef::BigInt(&digits), ValueRef::Int);
                packer.cell(Cell::Plain(whole));
            }
            ValueRef::Float(float) if float.is_nan() => packer.value(&f64::NAN),
            ValueRef::List(items) => packer.list(items.map(Canonical)),
            ValueRef::Map(entries) => {
                let mut entries: Vec<_> = entries.map(|(key, it)| (key, Canonical(it))).collect();
                entries.sort_by_key(|(key, _)| *key);
                packer.map(entries);
            }
            plain => packer.cell(Cell::Plain(plain)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::ToValue;

    fn routed(value: &Value) -> Vec<u8> {
        let mut bytes = vec![ROUTED];
        value.cell().view(|value| Canonical(value).pack(&mut Packer::new(&mut bytes)));
        bytes
    }

    #[test]
    fn a_key_of_any_length_comes_back_whole() {
        let letters: Vec<u8> = (b'a'..=b'z').collect();
        for length in 0..letters.len() {
            let key = Key::new(&letters[..length]);
            key.to_owned().with(|copy| assert_eq!(copy, key));
        }
    }

    #[test]
    fn values_that_route_alike_are_one_key_in_the_group_that_they_route_to() {
        let map = |keys: [&str; 2]| Value::Map(keys.map(|key| (key.into(), 1.0.into())).into());
        let pairs = [
            (Value::Float(-0.0), Value::Int(0)),
            (Value::Float(2f64.powi(70)), Value::BigInt((1u128 << 70).to_string())),
            (Value::List(vec![2.0.into()]), Value::List(vec![2.into()])),
            (map(["a", "b"]), map(["b", "a"])),
        ];
        for (one, other) in pairs {
            assert_eq!(routed(&one), routed(&other));
            assert_eq!(Key::new(&routed(&one)).group(), key::group(key::extend(0, other.cell())));
        }
    }

    #[test]
    fn stored_keys_never_change() {
        assert_eq!(routed(&42.into()), [0xff, 3, 42, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!((Key::new(b"storm").group(), Key::new(&[0xfe, 7, 1]).group()), (45781, 263));
    }
}
