//! Fetches the state of the next tuples into the cache, all at once.
//!
//! A lookup in a large table mostly waits for memory, and one lookup cannot start before the last
//! has ended. Fetches overlap.

use std::ops::Range;

use super::key::{Key, Keys, Print};
use super::{Entry, State};
use crate::engine::Batch;

/// Few enough for their entries to stay in the nearest cache.
pub(crate) const ROWS_AHEAD: u32 = 256;
/// Fewer would not repay asking the bolt for its tables.
pub(crate) const FEWEST_AHEAD: u32 = 8;
/// A smaller table stays in the cache, though other tasks run between its batches.
const LEAST_TABLE_BYTES: usize = 32 << 10;

/// The rows that a bolt is about to execute.
#[doc(hidden)]
pub struct Upcoming<'a> {
    pub(crate) keys: &'a mut Keys,
    pub(crate) batch: &'a Batch,
    pub(crate) names: &'a [String],
    pub(crate) input: usize,
    pub(crate) rows: Range<u32>,
}

impl<V> State<V> {
    pub(super) fn fetch(&self, upcoming: &mut Upcoming) {
        let is_routed = |entry: &Entry<V>| !entry.key.with(|key| key.is_pinned());
        if self.len() * size_of::<Entry<V>>() < LEAST_TABLE_BYTES
            || !self.entries.iter().next().is_some_and(is_routed)
        {
            return;
        }
        let Upcoming { keys, batch, names, input, rows } = upcoming;
        if let Some(texts) = keys.only_column.and_then(|it| batch.texts(it, rows.clone())) {
            return texts.for_each(|text| self.fetch_one(Key(text)));
        }
        for row in rows.clone() {
            self.fetch_one(keys.routed(Some((batch.row(names, row as usize), *input))));
        }
    }

    #[inline(always)]
    fn fetch_one(&self, key: Key) {
        // The first candidate is nearly always the one, and to compare keys would be to wait.
        if let Some(entry) = self.entries.find(self.seeds.hash(Print::of(key)), |_| true) {
            let start = std::ptr::from_ref(entry).cast::<u8>();
            prefetch(start);
            prefetch(start.wrapping_add(size_of::<Entry<V>>() - 1));
        }
    }
}

#[inline(always)]
#[allow(unsafe_code)]
fn prefetch(address: *const u8) {
    cfg_select! {
        target_arch = "x86_64" => {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: it needs only SSE, which every x86-64 has, and is harmless at any address.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        }
        _ => _ = address,
    }
}
