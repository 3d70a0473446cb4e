//! Looks up the state of the next tuples all at once, and fetches it into the cache.
//!
//! A lookup in a large table mostly waits for memory, and one lookup cannot start before the last
//! has ended. Fetches overlap. What is found is only a guess, which is checked when it is used.

use std::ops::Range;

use super::key::{Key, Keys};
use super::{Entries, Entry, State};
use crate::engine::Batch;

/// Few enough for their entries to stay in the nearest cache, and for a byte to tell them apart.
pub(crate) const ROWS_AHEAD: u32 = 256;
/// Fewer would not repay asking the bolt for its tables.
pub(crate) const FEWEST_AHEAD: u32 = 8;
/// A smaller table stays in the cache, and repays looking ahead only if its keys need no encoding.
const LARGE_TABLE_BYTES: usize = 32 << 10;

/// The likely bucket of each of those rows.
pub(super) type Guesses = [u32; ROWS_AHEAD as usize];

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
    pub(super) fn look_ahead(&mut self, upcoming: &mut Upcoming) {
        let is_routed = |entry: &Entry<V>| !entry.key.key().is_pinned();
        let is_large = self.len() * size_of::<Entry<V>>() >= LARGE_TABLE_BYTES;
        let repays = is_large || upcoming.keys.text_column.is_some();
        // Even the first entry would take long to find in a table that has been emptied.
        let is_sparse = self.len() < self.entries.num_buckets() / 256;
        if !repays || is_sparse || !self.entries.iter().next().is_some_and(is_routed) {
            self.guesses = None;
            return;
        }
        let Upcoming { keys, batch, names, input, rows } = upcoming;
        let (entries, seeds) = (&self.entries, self.seeds);
        let guesses = self.guesses.get_or_insert_with(|| Box::new([0; _]));
        if let Some((slots, long_values)) = keys.text_column.map(|column| batch.raw(column)) {
            for (guess, slot) in guesses.iter_mut().zip(&slots[rows.start as usize..]) {
                *guess = fetch(entries, seeds.hash(Key::in_slot(slot, long_values)));
            }
            return;
        }
        for (guess, row) in guesses.iter_mut().zip(rows.clone()) {
            let key = keys.routed(Some((batch.row(names, row as usize), *input)));
            *guess = fetch(entries, seeds.hash(key));
        }
    }

    /// The key's bucket.
    #[inline(always)]
    pub(super) fn find(&self, key: Key) -> Option<usize> {
        if let Some(guesses) = &self.guesses
            && let guess = guesses[usize::from(key.turn)] as usize
            && self.entries.get_bucket(guess).is_some_and(|entry| entry.key.is(key))
        {
            return Some(guess);
        }
        self.search(key.bytes())
    }

    #[inline(never)]
    fn search(&self, key: &[u8]) -> Option<usize> {
        let key = Key::new(key);
        self.entries.find_bucket_index(self.seeds.hash(key), |entry| entry.key.is(key))
    }
}

#[inline(always)]
fn fetch<V>(entries: &Entries<V>, hash: u64) -> u32 {
    // The first candidate is nearly always the one, and to compare keys would be to wait.
    let bucket = entries.find_bucket_index(hash, |entry| {
        let start = std::ptr::from_ref(entry).cast::<u8>();
        prefetch(start);
        prefetch(start.wrapping_add(size_of::<Entry<V>>() - 1));
        true
    });
    bucket.unwrap_or_default() as u32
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_guess_changes_no_answer() {
        let mut state = State::<usize>::default();
        let keys = Vec::from_iter((0..40).map(|length| "k".repeat(length)));
        let key = |index: usize| Key::new(keys[index].as_bytes());
        (0..keys.len()).step_by(2).for_each(|index| state.set(key(index), index));
        for guess in 0..2 * state.entries.num_buckets() as u32 {
            state.guesses = Some(Box::new([guess; _]));
            for index in 0..keys.len() {
                assert_eq!(state.get(key(index)), (index % 2 == 0).then_some(&index));
            }
        }
    }
}
