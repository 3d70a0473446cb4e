//! How far a bolt's child has got through what it was sent, and how much more it may be sent.
//! No I/O.
//!
//! A pipe does not tell: a child that waits for task ids reads ahead without limit. But it shows
//! its progress when it names a tuple, and when it answers a heartbeat that followed one.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The window grows while tuples wait less than this, and shrinks while they wait longer.
const TARGET_WAIT: Duration = Duration::from_millis(50);
const MIN_WINDOW: usize = 2;
const MAX_WINDOW: usize = 512;
const MAX_BYTES: usize = 4 << 20;

pub struct Unread {
    pub id: i64,
    /// Kept for the next child, should this one die first.
    pub json: Vec<u8>,
    sent: Instant,
}

pub struct Backlog {
    unread: VecDeque<Unread>,
    bytes: usize,
    window: usize,
    last_id: i64,
    /// For each unanswered heartbeat, the last tuple before it.
    heartbeats: VecDeque<i64>,
    last_covered: i64,
}

impl Default for Backlog {
    fn default() -> Self {
        let (unread, heartbeats) = Default::default();
        Self { unread, bytes: 0, window: MIN_WINDOW, last_id: 0, heartbeats, last_covered: 0 }
    }
}

impl Backlog {
    pub fn push(&mut self, id: i64, json: Vec<u8>, now: Instant) {
        self.last_id = id;
        self.bytes += json.len();
        self.unread.push_back(Unread { id, json, sent: now });
    }

    pub fn unread(&self) -> impl ExactSizeIterator<Item = i64> {
        self.unread.iter().map(|tuple| tuple.id)
    }

    /// The child has read every tuple before this one.
    pub fn frontier(&self) -> i64 {
        self.unread.front().map_or(i64::MAX, |tuple| tuple.id)
    }

    pub fn is_full(&self) -> bool {
        self.unread.len() >= self.window || self.bytes >= MAX_BYTES
    }

    /// Whether a child that acks late would soon stall without one.
    pub fn wants_heartbeat(&self) -> bool {
        let uncovered = self.last_id - self.last_covered;
        uncovered >= self.window as i64 / 2 || (uncovered > 0 && self.is_full())
    }

    pub fn heartbeat_sent(&mut self) {
        self.heartbeats.push_back(self.last_id);
        self.last_covered = self.last_id;
    }

    pub fn unanswered_heartbeats(&self) -> usize {
        self.heartbeats.len()
    }

    /// Returns the last tuple before that heartbeat.
    pub fn heartbeat_answered(&mut self) -> Option<i64> {
        self.heartbeats.pop_front()
    }

    pub fn mark_read(&mut self, id: i64, now: Instant) {
        while let Some(tuple) = self.unread.pop_front_if(|tuple| tuple.id <= id) {
            self.bytes -= tuple.json.len();
            let prompt = now.duration_since(tuple.sent) < TARGET_WAIT;
            let window = if prompt { self.window + 1 } else { self.window - 1 };
            self.window = window.clamp(MIN_WINDOW, MAX_WINDOW);
        }
    }

    /// Starts afresh, and returns what the child had not come to.
    pub fn reset(&mut self) -> VecDeque<Unread> {
        std::mem::take(self).unread
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The most that waits, in the end, for a child that takes so long over each tuple.
    fn settled_depth(per_tuple: Duration) -> usize {
        let (mut backlog, mut now, mut id) = (Backlog::default(), Instant::now(), 0);
        let mut deepest = 0;
        for step in 0..5_000 {
            while !backlog.is_full() {
                id += 1;
                backlog.push(id, Vec::new(), now);
            }
            deepest = if step < 4_000 { 0 } else { deepest.max(backlog.unread().len()) };
            now += per_tuple;
            backlog.mark_read(backlog.frontier(), now);
        }
        deepest
    }

    #[test]
    fn a_fast_child_is_sent_many_tuples_ahead_and_a_slow_one_few() {
        assert_eq!(settled_depth(Duration::from_micros(20)), MAX_WINDOW);
        assert_eq!(settled_depth(Duration::from_secs(1)), MIN_WINDOW);
    }

    #[test]
    fn a_child_that_names_no_tuple_is_kept_fed_by_heartbeats() {
        let (mut backlog, now) = (Backlog::default(), Instant::now());
        for id in 1..2_000 {
            while backlog.is_full() {
                let read = backlog.heartbeat_answered().expect("a heartbeat is on its way");
                backlog.mark_read(read, now);
            }
            backlog.push(id, vec![0; if id % 100 == 0 { MAX_BYTES } else { 1 }], now);
            if backlog.wants_heartbeat() {
                backlog.heartbeat_sent();
            }
        }
    }
}
