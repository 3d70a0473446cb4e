//! How far a spout has got, in a form that outlives its task.

use std::collections::BTreeMap;

use serde::Serialize;

/// Encoded, by key. `None` removes one.
#[doc(hidden)]
pub type SavedPositions = BTreeMap<String, Option<Vec<u8>>>;

/// Where a spout notes its positions, for [`TaskContext::position`](crate::TaskContext) to give
/// back when it next opens.
///
/// A component's tasks share one set of keys. Name each for a part of the input, such as a
/// partition, and not for the task, so that the parallelism can change.
pub struct Positions<'a> {
    unacked: &'a [u64],
    saved: SavedPositions,
}

impl<'a> Positions<'a> {
    #[doc(hidden)]
    pub fn new(unacked: &'a [u64]) -> Self {
        Self { unacked, saved: SavedPositions::new() }
    }

    #[doc(hidden)]
    pub fn into_saved(self) -> SavedPositions {
        self.saved
    }

    /// The ids of the messages in flight that no position may pass. Nor may one pass a message
    /// that has failed and waits to be emitted again, of which only the spout knows.
    pub fn unacked(&self) -> &'a [u64] {
        self.unacked
    }

    /// # Panics
    /// If the value's `Serialize` fails.
    pub fn set(&mut self, key: impl Into<String>, value: impl Serialize) {
        let value = rmp_serde::to_vec_named(&value).expect("a position encodes");
        self.saved.insert(key.into(), Some(value));
    }

    pub fn remove(&mut self, key: impl Into<String>) {
        self.saved.insert(key.into(), None);
    }
}
