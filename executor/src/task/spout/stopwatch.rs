//! Times a sample of a spout's messages, each from its own emit. No I/O and no clock.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use squall_topology::engine::{Credit, Root};

use crate::acking::Ledger;

/// Of the credits that arrive together.
const SAMPLES: usize = 4;
const MAX_FLUSHES: usize = 4096;
/// To make room, flushes that are closer than this fraction of their age count as one.
const PRECISION: u32 = 64;

pub struct Stopwatch {
    /// Of message 0.
    first: Root,
    /// The first number and the time of each flush, from that of the oldest pending message.
    flushes: VecDeque<(u64, Instant)>,
    /// Shifts the samples, so that every place among the credits has its share of them.
    round: usize,
}

/// A message that has completed.
pub struct Lap {
    pub id: u64,
    pub age: Duration,
    /// How many messages it stands for.
    pub weight: usize,
}

impl Stopwatch {
    pub fn new(first: Root) -> Self {
        Self { first, flushes: VecDeque::new(), round: 0 }
    }

    /// Call before the ledger takes the messages.
    pub fn handle_flush(&mut self, ledger: &Ledger, now: Instant) {
        let oldest = ledger.oldest();
        while self.flushes.get(1).is_some_and(|&(first, _)| first <= oldest) {
            self.flushes.pop_front();
        }
        if self.flushes.len() == MAX_FLUSHES {
            let mut kept = None;
            self.flushes.retain(|&(_, at)| {
                let is_apart = kept.is_none_or(|kept: Instant| at - kept > (now - at) / PRECISION);
                if is_apart {
                    kept = Some(at);
                }
                is_apart
            });
        }
        self.flushes.push_back((ledger.opened(), now));
    }

    /// As [`Ledger::apply`]. Evenly spaced credits go in alone, to see whether they complete a
    /// message, so the cost does not grow with their number.
    pub fn apply(
        &mut self,
        ledger: &mut Ledger,
        credits: &[Credit],
        now: Instant,
        acked: &mut Vec<u64>,
        mut note: impl FnMut(Lap),
    ) -> Option<Duration> {
        let weight = credits.len().div_ceil(SAMPLES).max(1);
        self.round = self.round.wrapping_add(1);
        let (mut youngest, mut done) = (None, 0);
        for place in (self.round % weight..credits.len()).step_by(weight) {
            youngest = ledger.apply(&credits[done..place], now, acked).or(youngest);
            done = place + 1;
            if let Some(age) = ledger.apply(&credits[place..done], now, acked) {
                youngest = Some(age);
                let id = acked[acked.len() - 1];
                note(Lap { id, age: self.age_of(credits[place].root, now), weight });
            }
        }
        ledger.apply(&credits[done..], now, acked).or(youngest)
    }

    fn age_of(&self, root: Root, now: Instant) -> Duration {
        let number = root.since(self.first);
        let later = self.flushes.partition_point(|&(first, _)| first <= number);
        now.saturating_duration_since(self.flushes[later - 1].1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    struct Rig {
        stopwatch: Stopwatch,
        ledger: Ledger,
        now: Instant,
        laps: Vec<Lap>,
    }

    fn credit(message: u64) -> Credit {
        Credit { root: Root::new(1, 77).plus(message), xor: 1 }
    }

    impl Rig {
        fn new() -> Self {
            let (stopwatch, ledger) =
                (Stopwatch::new(credit(0).root), Ledger::new(credit(0).root, None));
            Self { stopwatch, ledger, now: Instant::now(), laps: Vec::new() }
        }

        /// Emits some messages, and a millisecond later acks others.
        fn step(&mut self, emitted: std::ops::Range<u64>, acks: &[u64]) {
            let (ids, credits): (Vec<_>, Vec<_>) = emitted.map(|n| (n, credit(n))).unzip();
            let Self { stopwatch, ledger, now, laps } = self;
            let mut acked = Vec::new();
            stopwatch.handle_flush(ledger, *now);
            ledger.open(&ids, &credits, *now, &mut acked);
            *now += MILLISECOND;
            let credits = Vec::from_iter(acks.iter().copied().map(credit));
            stopwatch.apply(ledger, &credits, *now, &mut acked, |lap| laps.push(lap));
            assert_eq!(acked, acks);
        }

        fn messages_aged(&self, age: Duration) -> usize {
            self.laps.iter().filter(|lap| lap.age == age).map(|lap| lap.weight).sum()
        }
    }

    #[test]
    fn slow_messages_keep_their_age_and_their_share_among_younger_acks() {
        let mut rig = Rig::new();
        // The first of every 40 takes 100 ms.
        for step in 0..1099_u64 {
            let first = step * 40;
            let acks = first.checked_sub(99 * 40).into_iter().chain(first + 1..first + 40);
            rig.step(first..first + 40, &Vec::from_iter(acks));
            if step == 98 {
                rig.laps.clear();
            }
        }
        assert_eq!(rig.messages_aged(100 * MILLISECOND), 1000);
        assert_eq!(rig.messages_aged(MILLISECOND), 39_000);
    }

    #[test]
    fn a_message_that_lingers_leaves_memory_flat_and_is_still_timed() {
        let mut rig = Rig::new();
        rig.step(0..1, &[]);
        (1..19_999).for_each(|message| rig.step(message..message + 1, &[message]));
        assert!(rig.stopwatch.flushes.len() <= MAX_FLUSHES);
        rig.step(19_999..20_000, &[0]);
        assert_eq!(rig.messages_aged(20_000 * MILLISECOND), 1);
    }
}
