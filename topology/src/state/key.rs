//! The keys of managed state. Their bytes are stored, so they must be the same in every release.
//!
//! A key that is one text is its UTF-8. Any other starts with a byte that UTF-8 never uses, and
//! goes on with its values, packed.

use std::fmt;
use std::sync::Arc;

use crate::plan::Plan;
use crate::value::packed::List;
use crate::value::{Cell, Pack, Packer, key};
use crate::{Row, TaskId, Tuple, Value, ValueRef};

/// Its group follows from its values.
const ROUTED: u8 = 0xff;
/// Its group comes next, in two bytes.
const PINNED: u8 = 0xfe;
const SHORT_BYTES: usize = 16;

/// What a [`State`](crate::State) is looked up by. It comes from [`Output::key`](crate::Output),
/// so state always moves to the task that its tuples go to. It displays as a JSON list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a>(#[doc(hidden)] pub &'a [u8]);

impl<'a> Key<'a> {
    pub fn values(self) -> impl Iterator<Item = ValueRef<'a>> {
        let (text, packed) = match self.0 {
            [ROUTED, packed @ ..] | [PINNED, _, _, packed @ ..] => (None, packed),
            text => (str::from_utf8(text).ok().map(ValueRef::Text), &[][..]),
        };
        text.into_iter().chain(List(packed))
    }

    pub fn to_owned(self) -> OwnedKey {
        Print::of(self).to_owned()
    }

    pub(super) fn is_pinned(self) -> bool {
        self.0.first() == Some(&PINNED)
    }

    pub(crate) fn group(self) -> u16 {
        match *self.0 {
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
    Short { length: u8, words: [u64; 2] },
    Long(Arc<[u8]>),
}

impl OwnedKey {
    /// Lends the key.
    pub fn with<T>(&self, borrow: impl FnOnce(Key) -> T) -> T {
        match &self.0 {
            Stored::Short { length, words } => {
                let length = usize::from(*length);
                borrow(Key(&bytes_of(*words, length)[..length]))
            }
            Stored::Long(bytes) => borrow(Key(bytes)),
        }
    }

    pub fn values(&self) -> Vec<Value> {
        self.with(|key| key.values().map(ValueRef::to_value).collect())
    }

    #[inline(always)]
    pub(super) fn print(&self) -> Print<'_> {
        match &self.0 {
            &Stored::Short { length, words } => Print::Short { length, words },
            Stored::Long(bytes) => Print::Long(bytes),
        }
    }

    #[inline(always)]
    pub(super) fn is(&self, print: Print) -> bool {
        self.print() == print
    }
}

/// A key in the form that is quickest to hash and compare: most are short, and take two words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Print<'a> {
    Short { length: u8, words: [u64; 2] },
    Long(&'a [u8]),
}

impl<'a> Print<'a> {
    #[inline(always)]
    pub fn of(Key(bytes): Key<'a>) -> Self {
        match bytes.len() {
            0 => Self::Short { length: 0, words: [0; 2] },
            1..=SHORT_BYTES => Self::Short { length: bytes.len() as u8, words: key::words(bytes) },
            _ => Self::Long(bytes),
        }
    }

    pub fn to_owned(self) -> OwnedKey {
        OwnedKey(match self {
            Self::Short { length, words } => Stored::Short { length, words },
            Self::Long(bytes) => Stored::Long(bytes.into()),
        })
    }
}

/// Undoes [`key::words`].
fn bytes_of([front, back]: [u64; 2], length: usize) -> [u8; SHORT_BYTES] {
    let mut bytes = [0; SHORT_BYTES];
    if length >= 4 {
        let (step, last) = (length / 8 * 4, length - 4);
        for (at, word) in [(0, front >> 32), (step, front), (last, back >> 32), (last - step, back)]
        {
            bytes[at..at + 4].copy_from_slice(&(word as u32).to_le_bytes());
        }
    } else if length > 0 {
        [bytes[0], bytes[length / 2], bytes[length - 1], ..] = front.to_le_bytes();
    }
    bytes
}

/// Random, so that no input can be made to collide.
#[derive(Clone, Copy)]
pub(super) struct Seeds([u64; 3]);

impl Seeds {
    pub fn random() -> Self {
        Self(rand::random())
    }

    #[inline(always)]
    pub fn hash(self, print: Print) -> u64 {
        match print {
            Print::Short { length, words: [front, back] } => {
                let mixed = key::fold(front ^ self.0[0], back ^ self.0[1]);
                key::fold(mixed ^ u64::from(length), self.0[2] | 1)
            }
            Print::Long(bytes) => xxhash_rust::xxh3::xxh3_64_with_seed(bytes, self.0[0]),
        }
    }
}

/// Makes a task's keys.
pub(crate) struct Keys {
    /// For each input that is routed by key, where the key's fields are.
    columns: Vec<Option<Vec<usize>>>,
    /// Those of the input at hand, if that is one field.
    pub(super) only_column: Option<usize>,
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
        Self { columns: columns.collect(), only_column: None, own_group, fixed: None, bytes }
    }

    pub fn turn_to(&mut self, input: usize) {
        self.only_column = match self.columns[input].as_deref() {
            Some(&[column]) => Some(column),
            _ => None,
        };
    }

    pub fn is_keyed(&self, input: usize) -> bool {
        self.columns[input].is_some()
    }

    /// The key by which the row was routed.
    #[inline(always)]
    pub fn routed<'a>(&'a mut self, at_hand: Option<(Row<'a>, usize)>) -> Key<'a> {
        if let (Some(column), Some((row, _))) = (self.only_column, at_hand)
            && let ValueRef::Text(text) = row.value_at(column)
        {
            return Key(text.as_bytes());
        }
        self.encode(at_hand)
    }

    #[inline(never)]
    fn encode(&mut self, at_hand: Option<(Row, usize)>) -> Key<'_> {
        self.bytes.clear();
        let routed = at_hand.and_then(|(row, input)| Some((row, self.columns[input].as_ref()?)));
        if let Some(fixed) = &self.fixed {
            fixed.with(|key| self.bytes.extend_from_slice(key.0));
        } else if let Some((row, columns)) = routed {
            self.bytes.push(ROUTED);
            let mut packer = Packer::new(&mut self.bytes);
            columns.iter().for_each(|&column| Canonical(row.value_at(column)).pack(&mut packer));
        } else {
            return self.pinned(self.own_group, &[0i64; 0]);
        }
        Key(&self.bytes)
    }

    pub fn pinned(&mut self, group: u16, values: &impl Tuple) -> Key<'_> {
        self.bytes.clear();
        self.bytes.push(PINNED);
        self.bytes.extend(group.to_le_bytes());
        let mut packer = Packer::new(&mut self.bytes);
        for index in 0..values.width() {
            values.cell(index).view(|value| Canonical(value).pack(&mut packer));
        }
        Key(&self.bytes)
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
            let key = Key(&letters[..length]);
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
            assert_eq!(Key(&routed(&one)).group(), key::group(key::extend(0, other.cell())));
        }
    }

    #[test]
    fn stored_keys_never_change() {
        assert_eq!(routed(&42.into()), [0xff, 3, 42, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!((Key(b"storm").group(), Key(&[0xfe, 7, 1]).group()), (45781, 263));
    }
}
