//! A bolt's timers, which are state like any other.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Key, OwnedKey, State};

/// The watermark once every spout upstream is exhausted.
pub const END_OF_TIME: i64 = i64::MAX;

/// Both count milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Clock {
    /// The watermark: how far the tuples' own timestamps have got.
    Event,
    /// The host's clock.
    Processing,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer {
    pub clock: Clock,
    /// When it was set for.
    pub at: i64,
    pub key: OwnedKey,
}

#[derive(Default)]
pub(crate) struct Timers {
    pub by_key: State<Vec<(Clock, i64)>>,
    /// By clock.
    in_order: [BTreeSet<(i64, OwnedKey)>; 2],
}

impl Timers {
    pub fn set(&mut self, key: Key, clock: Clock, at: i64) {
        if self.in_order[clock as usize].insert((at, key.to_owned())) {
            self.by_key.entry(key).push((clock, at));
        }
    }

    pub fn cancel(&mut self, key: Key, clock: Clock, at: i64) {
        if self.in_order[clock as usize].remove(&(at, key.to_owned())) {
            let timers = self.by_key.entry(key);
            timers.retain(|&timer| timer != (clock, at));
            if timers.is_empty() {
                self.by_key.remove(key);
            }
        }
    }

    pub fn first(&self, clock: Clock) -> Option<i64> {
        self.in_order[clock as usize].first().map(|&(at, _)| at)
    }

    pub fn take_due(&mut self, clock: Clock, now: i64) -> Option<Timer> {
        let (at, key) = self.in_order[clock as usize].first().filter(|due| due.0 <= now)?.clone();
        key.with(|key| self.cancel(key, clock, at));
        Some(Timer { clock, at, key })
    }

    /// Call once `by_key` has been restored.
    pub fn put_in_order(&mut self) {
        for (key, timers) in self.by_key.iter() {
            for &(clock, at) in timers {
                self.in_order[clock as usize].insert((at, key.clone()));
            }
        }
    }
}
