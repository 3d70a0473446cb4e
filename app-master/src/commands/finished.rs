//! The set of tasks that have finished, small however many there are.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Runs of indexes, from start to just past the end. Tasks start in order, so there are never more
/// runs than tasks in progress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finished(BTreeMap<u32, u32>);

impl Finished {
    pub fn contains(&self, index: u32) -> bool {
        self.0.range(..=index).next_back().is_some_and(|(_, &end)| index < end)
    }

    pub fn insert(&mut self, index: u32) {
        if self.contains(index) {
            return;
        }
        let end = self.0.remove(&(index + 1)).unwrap_or(index + 1);
        match self.0.range_mut(..index).next_back() {
            Some((_, before)) if *before == index => *before = end,
            _ => drop(self.0.insert(index, end)),
        }
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|(start, end)| end - start).sum()
    }

    /// The indexes below `count` that have not finished, in order.
    pub fn remaining(&self, count: u32) -> impl Iterator<Item = u32> {
        let starts = [0].into_iter().chain(self.0.values().copied());
        let ends = self.0.keys().copied().chain([count]);
        starts.zip(ends).flat_map(|(start, end)| start..end)
    }
}
