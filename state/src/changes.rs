//! What one task has changed since its last checkpoint, gathered with as little work as can be.

use std::hint::black_box;

use crate::Entry;

#[derive(Debug, Default)]
pub struct Changes {
    tables: Vec<String>,
    /// Keys and values, one after another.
    bytes: Vec<u8>,
    entries: Vec<Place>,
}

#[derive(Debug)]
struct Place {
    start: usize,
    /// The first bytes of the key, which sort as it does.
    prefix: u64,
    key_bytes: u32,
    value_bytes: Option<u32>,
    table: u16,
    group: u16,
}

impl Changes {
    /// Each key comes once, or always with the same value.
    pub fn push(&mut self, Entry { table, group, key, value }: Entry) {
        if self.tables.last().is_none_or(|last| last != table) {
            self.tables.push(table.to_owned());
        }
        let (start, table) = (self.bytes.len(), self.tables.len() as u16 - 1);
        let (key_bytes, value_bytes) = (key.len() as u32, value.map(|value| value.len() as u32));
        let (mut prefix, known) = ([0; 8], key.len().min(8));
        prefix[..known].copy_from_slice(&key[..known]);
        let prefix = u64::from_be_bytes(prefix);
        self.entries.push(Place { start, prefix, key_bytes, value_bytes, table, group });
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value.unwrap_or_default());
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// In the order of a segment.
    pub(crate) fn sorted(&mut self) -> impl Iterator<Item = Entry<'_>> {
        let (tables, bytes, entries) = (&self.tables, &self.bytes, &mut self.entries);
        let entry = |place: &Place| {
            let (key, rest) = bytes[place.start..].split_at(place.key_bytes as usize);
            let value = place.value_bytes.map(|length| &rest[..length as usize]);
            Entry { table: &tables[usize::from(place.table)], group: place.group, key, value }
        };
        // Only keys that start alike are looked at, which would miss the cache.
        let rank = |table| tables.iter().filter(|other| *other < table).count() as u128;
        let ranks = Vec::from_iter(tables.iter().map(rank));
        let rough = |place: &Place| {
            let rank = ranks[usize::from(place.table)];
            rank << 80 | u128::from(place.group) << 64 | u128::from(place.prefix)
        };
        entries.sort_unstable_by_key(rough);
        for alike in entries.chunk_by_mut(|one, other| rough(one) == rough(other)) {
            alike.sort_unstable_by_key(|place| entry(place).key);
        }
        entries.dedup_by(|one, other| {
            rough(one) == rough(other) && entry(one).key == entry(other).key
        });
        entries.chunks(64).flat_map(move |chunk| {
            // They lie all over the buffer, and loads in a row wait for memory only once.
            black_box(chunk.iter().fold(0, |all, it| all ^ bytes.get(it.start).unwrap_or(&0)));
            chunk.iter().map(entry)
        })
    }
}
