//! What a job learns from its rollbacks, so that it gets past messages that keep failing.

use std::collections::VecDeque;

use crate::control::{Culprit, Setback};

const MAX_CULPRITS: usize = 256;
/// A limit that has grown to this is lifted.
const NO_LIMIT: u64 = 1 << 22;

/// Transactions shrink after each failed message and grow after each commit, so they settle at a
/// size that tends to get through.
#[derive(Debug, Default)]
pub struct Setbacks {
    limit: Option<u64>,
    culprits: VecDeque<Culprit>,
}

impl Setbacks {
    pub fn note(&mut self, setback: Setback) {
        let Some((mut culprit, uncommitted)) = setback.culprit else { return };
        self.limit = Some((uncommitted / 4).max(1));
        let same = |it: &Culprit| (it.task, it.id) == (culprit.task, culprit.id);
        let earlier = self.culprits.iter().position(same).and_then(|at| self.culprits.remove(at));
        culprit.times += earlier.map_or(0, |earlier| earlier.times);
        self.culprits.truncate(MAX_CULPRITS - 1);
        self.culprits.push_front(culprit);
    }

    pub fn note_commit(&mut self) {
        self.limit = self.limit.map(|limit| limit * 2).filter(|&limit| limit < NO_LIMIT);
    }

    /// See [`Orders::limit`](crate::control::Orders).
    pub fn limit(&self) -> Option<u64> {
        self.limit
    }

    pub fn culprits(&self) -> Vec<Culprit> {
        self.culprits.iter().cloned().collect()
    }
}
