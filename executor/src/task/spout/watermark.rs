//! A spout's watermark. It never passes a message that is unacked, so no replay is late.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use squall_topology::engine::Watermark;
use squall_topology::{END_OF_TIME, EventTime};

use crate::task::pace::{WatermarkPace, lagging};

const MAX_STEPS: usize = 1024;
/// A failed message that is not heard of again for this long is not going to be replayed.
const REPLAY_PATIENCE: Duration = Duration::from_secs(60);

pub struct SpoutWatermark {
    event_time: Option<EventTime>,
    /// Once the messages numbered below the first are settled, the second holds.
    steps: VecDeque<(u64, i64)>,
    settled: i64,
    /// By id: what `settled` was when each failed, and when it last did.
    failed: HashMap<u64, (i64, Instant)>,
    busy_at: Option<Instant>,
    pace: WatermarkPace,
}

impl SpoutWatermark {
    pub fn new(event_time: Option<EventTime>) -> Self {
        let (steps, failed, busy_at, pace) = Default::default();
        Self { event_time, steps, settled: i64::MIN, failed, busy_at, pace }
    }

    /// `messages` counts all that the task has emitted.
    pub fn handle_emitted(&mut self, latest: i64, messages: u64, now: Instant) {
        let Some(event_time) = &self.event_time else { return };
        self.busy_at = Some(now);
        let time = lagging(latest, event_time);
        if time > self.steps.back().map_or(self.settled, |&(_, last)| last) {
            self.steps.truncate(MAX_STEPS - 1);
            self.steps.push_back((messages, time));
        }
    }

    pub fn handle_outcomes(
        &mut self,
        acked: &[u64],
        failed: impl Iterator<Item = u64>,
        now: Instant,
    ) {
        if !self.failed.is_empty() {
            acked.iter().for_each(|id| _ = self.failed.remove(id));
        }
        for id in failed.take_while(|_| self.event_time.is_some()) {
            self.failed.entry(id).or_insert((self.settled, now)).1 = now;
        }
    }

    /// `oldest` is the number of the first pending message, or else of the next one. A task is
    /// `waiting` if it could emit and has nothing in flight.
    pub fn poll(
        &mut self,
        oldest: u64,
        waiting: bool,
        exhausted: bool,
        now: Instant,
    ) -> Option<Watermark> {
        if !waiting || self.busy_at.is_none() {
            self.busy_at = Some(now);
        }
        let mut watermark = Watermark { time: END_OF_TIME, idle: false };
        if !exhausted {
            if !self.pace.allows(Watermark::UNKNOWN, now, false) {
                return None;
            }
            while let Some((_, time)) = self.steps.pop_front_if(|step| step.0 <= oldest) {
                self.settled = time;
            }
            self.failed.retain(|_, (_, at)| now - *at < REPLAY_PATIENCE);
            watermark.time = self.failed.values().map(|hold| hold.0).fold(self.settled, i64::min);
            watermark.idle = self.idle_at().is_some_and(|at| at <= now);
        }
        self.pace.is_news(watermark).then(|| self.pace.send(watermark, now))
    }

    /// When [`Self::poll`] may have something, if nothing happens first.
    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let forgotten = self.failed.values().next().map(|&(_, at)| at + REPLAY_PATIENCE);
        let due = [self.pace.next_turn(), self.idle_at(), forgotten];
        due.into_iter().flatten().filter(|&due| due > now).min()
    }

    fn idle_at(&self) -> Option<Instant> {
        self.busy_at
            .filter(|_| self.failed.is_empty())?
            .checked_add(self.event_time.as_ref()?.idle_after)
    }
}
