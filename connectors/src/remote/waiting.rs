//! A lookup's batch.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::HashMap;
use squall_topology::value::{Cell, ToValue};
use squall_topology::{Tuple, Value, ValueRef};

use super::Answer;

/// The tuples behind a key that the cache did not have.
#[derive(Default)]
pub struct Waiting {
    pub(super) wanted: Vec<Wanted>,
    /// Those of every tuple, in a row, and the text that they refer to.
    values: Vec<Stowed>,
    text: String,
    /// The keys to ask for, as parts of `key_bytes`, and the place of each by its hash.
    keys: Vec<Range<usize>>,
    key_bytes: Vec<u8>,
    places: HashMap<u64, usize>,
    pub(super) answers: Vec<Answer>,
}

pub(super) enum Wanted {
    Known(Option<Vec<Value>>),
    Asked(usize),
}

enum Stowed {
    Text(Range<usize>),
    Other(Value),
}

impl Waiting {
    pub(super) fn ask(&mut self, key: &[u8]) -> Wanted {
        let (hash, next) = (self.places.hasher().hash_one(key), self.keys.len());
        let place = *self.places.entry(hash).or_insert(next);
        if self.keys.get(place).is_some_and(|known| self.key_bytes[known.clone()] == *key) {
            return Wanted::Asked(place);
        }
        self.keys.push(self.key_bytes.len()..self.key_bytes.len() + key.len());
        self.key_bytes.extend_from_slice(key);
        Wanted::Asked(next)
    }

    pub(super) fn keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.keys.iter().map(|key| &self.key_bytes[key.clone()])
    }

    pub(super) fn tuple(&self, index: usize) -> impl Tuple {
        let width = self.values.len() / self.wanted.len();
        StowedTuple(&self.values[index * width..][..width], &self.text)
    }

    /// Returns about how many bytes it takes.
    #[inline]
    pub(super) fn stow(&mut self, value: ValueRef) -> usize {
        let start = self.text.len();
        self.values.push(match value {
            ValueRef::Text(text) => {
                self.text += text;
                Stowed::Text(start..self.text.len())
            }
            other => Stowed::Other(other.to_value()),
        });
        match value {
            ValueRef::Text(text) => text.len(),
            ValueRef::Bytes(bytes) => bytes.len(),
            ValueRef::List(_) | ValueRef::Map(_) => value.to_string().len(),
            _ => size_of::<Value>(),
        }
    }
}

struct StowedTuple<'a>(&'a [Stowed], &'a str);

impl Tuple for StowedTuple<'_> {
    #[inline]
    fn width(&self) -> usize {
        self.0.len()
    }

    #[inline]
    fn cell(&self, index: usize) -> Cell<'_> {
        match &self.0[index] {
            Stowed::Text(range) => Cell::Plain(ValueRef::Text(&self.1[range.clone()])),
            Stowed::Other(value) => value.cell(),
        }
    }
}
