//! What a spout has emitted that no committed checkpoint holds yet.

use std::time::{Duration, Instant};

/// A job that cannot commit goes on for this long, beyond two of its intervals.
const PATIENCE: Duration = Duration::from_secs(10);
/// With this many acks held back, a spout asks for a checkpoint; with twice as many, it waits.
const MANY_PARKED: usize = 1 << 19;

#[derive(Default)]
struct Span {
    messages: u64,
    since: Option<Instant>,
    /// Complete, but not yet acked to a spout that could not emit them again.
    parked: Vec<u64>,
}

pub struct Transactions {
    /// `None` if nothing waits for checkpoints.
    patience: Option<Duration>,
    /// The number of the last barrier.
    passed: u64,
    /// Before that barrier, until it commits.
    sealed: Span,
    awaits_commit: bool,
    open: Span,
}

impl Transactions {
    pub fn new(interval: Option<Duration>, passed: u64) -> Self {
        let patience = interval.map(|it| it.saturating_mul(2).saturating_add(PATIENCE));
        let (sealed, awaits_commit, open) = Default::default();
        Self { patience, passed, sealed, awaits_commit, open }
    }

    pub fn passed(&self) -> u64 {
        self.passed
    }

    pub fn uncommitted(&self) -> u64 {
        self.sealed.messages + self.open.messages
    }

    pub fn handle_emitted(&mut self, messages: usize, now: Instant) {
        if self.patience.is_some() {
            self.open.messages += messages as u64;
            self.open.since.get_or_insert(now);
        }
    }

    pub fn park(&mut self, acked: &mut Vec<u64>) {
        self.open.parked.append(acked);
    }

    /// The last barrier has committed by now.
    pub fn seal(&mut self, number: u64) {
        (self.passed, self.sealed) = (number, std::mem::take(&mut self.open));
        self.awaits_commit = true;
    }

    /// Once for each barrier that commits, gives the messages that may now be acked.
    pub fn handle_committed(&mut self, number: u64) -> Option<Vec<u64>> {
        let is_news = number >= self.passed && std::mem::take(&mut self.awaits_commit);
        is_news.then(|| std::mem::take(&mut self.sealed).parked)
    }

    /// How many more messages may be emitted before the next commit.
    pub fn room(&self, limit: Option<u64>, now: Instant) -> usize {
        let waited = self.sealed.since.or(self.open.since).map(|since| now - since);
        if waited > self.patience
            || self.sealed.parked.len() + self.open.parked.len() >= 2 * MANY_PARKED
        {
            return 0;
        }
        limit.map_or(usize::MAX, |limit| limit.saturating_sub(self.uncommitted()) as usize)
    }

    pub fn is_full(&self, limit: Option<u64>) -> bool {
        self.open.parked.len() >= MANY_PARKED || limit.is_some_and(|it| self.open.messages >= it)
    }
}
