//! Rates, shares of time and latencies. Tasks count by the batch and read the clock only to wait.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use squall_protocol::figures::{Latency, Load};
use squall_topology::TaskId;

use crate::switchboard::Switchboard;
use crate::task::Station;

/// The least time that a reading covers.
const WINDOW: Duration = Duration::from_secs(2);
/// Each doubling of a latency is split into two to this power of buckets.
const FINE_BITS: u32 = 4;

#[derive(Clone, Copy)]
pub enum Wait {
    ForWork,
    ForRoom,
}

/// What one task has done since it was last read.
pub struct Tally {
    /// By input.
    received: Vec<AtomicU64>,
    latencies: Mutex<Latencies>,
    waits: Mutex<Waits>,
}

#[derive(Default)]
struct Waits {
    /// By [`Wait`].
    total: [Duration; 2],
    current: Option<(Wait, Instant)>,
}

impl Waits {
    fn switch(&mut self, next: Option<Wait>, now: Instant) {
        if let Some((wait, since)) = self.current {
            self.total[wait as usize] += now.saturating_duration_since(since);
        }
        self.current = next.map(|wait| (wait, now));
    }
}

impl Tally {
    pub fn new(inputs: usize) -> Self {
        let received = (0..inputs).map(|_| AtomicU64::new(0)).collect();
        Self { received, latencies: Mutex::default(), waits: Mutex::default() }
    }

    pub fn note_received(&self, input: usize, tuples: usize) {
        self.received[input].fetch_add(tuples as u64, Relaxed);
    }

    pub fn note_completed(&self, messages: usize, age: Duration) {
        self.latencies.lock().add(age, messages as u64);
    }

    pub fn begin_wait(&self, wait: Wait) {
        self.waits.lock().switch(Some(wait), Instant::now());
    }

    pub fn waiting(&self, wait: Wait, block: impl FnOnce()) {
        self.begin_wait(wait);
        block();
        self.waits.lock().switch(None, Instant::now());
    }

    fn take_waits(&self, now: Instant) -> [Duration; 2] {
        let mut waits = self.waits.lock();
        let current = waits.current.map(|(wait, _)| wait);
        waits.switch(current, now);
        std::mem::take(&mut waits.total)
    }
}

/// How many messages took each time, by the middle of its bucket in microseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latencies(BTreeMap<u64, u64>);

impl Latencies {
    fn add(&mut self, age: Duration, messages: u64) {
        let micros = age.as_micros() as u64;
        let width = 1 << (micros | 1).ilog2().saturating_sub(FINE_BITS);
        *self.0.entry(micros / width * width + width / 2).or_default() += messages;
    }

    pub fn include(&mut self, more: &Self) {
        more.0.iter().for_each(|(micros, count)| *self.0.entry(*micros).or_default() += count);
    }

    /// `None` if no message has completed.
    pub fn summary(&self) -> Option<Latency> {
        let all: u64 = self.0.values().sum();
        let percentile = |percent: u64| {
            let mut seen = 0;
            let found = self.0.iter().find(|(_, count)| {
                seen += **count;
                seen * 100 >= all * percent
            });
            found.map(|(micros, _)| Duration::from_micros(*micros))
        };
        let sum: f64 = self.0.iter().map(|(micros, count)| *micros as f64 * *count as f64).sum();
        let mean = Duration::from_micros((sum / all as f64) as u64);
        Some(Latency { mean, p50: percentile(50)?, p95: percentile(95)?, p99: percentile(99)? })
    }
}

/// One task over one window.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub load: Load,
    /// By input: tuples each second.
    pub received: Vec<f32>,
    pub latencies: Latencies,
}

/// Reads a worker's tasks.
pub struct Meter {
    read_at: Instant,
    /// Each task's emitted, acked and failed tuples then.
    counts: BTreeMap<TaskId, [u64; 3]>,
    readings: BTreeMap<TaskId, Reading>,
}

impl Meter {
    pub fn new(now: Instant) -> Self {
        Self { read_at: now, counts: BTreeMap::new(), readings: BTreeMap::new() }
    }

    /// The readings of the last whole window.
    pub fn read(&mut self, board: &Switchboard, now: Instant) -> BTreeMap<TaskId, Reading> {
        if now >= self.read_at + WINDOW {
            board.stations().for_each(|station| self.read_task(station, now));
            self.read_at = now;
        }
        self.readings.clone()
    }

    /// When to read again even if no task stirs, so that the rates of a quiet job fall to zero.
    pub fn due(&self) -> Option<Instant> {
        let is_active = self.readings.values().any(|reading| reading.load != Load::default());
        is_active.then(|| self.read_at + WINDOW)
    }

    fn read_task(&mut self, station: &Station, now: Instant) {
        let (task, tally) = (station.context.task(), &station.tally);
        let seconds = (now - self.read_at).as_secs_f32();
        let counts = [&station.emitted, &station.acked, &station.failed].map(|it| it.load(Relaxed));
        let before = self.counts.insert(task, counts).unwrap_or_default();
        let [emitted, acked, failed] = [0, 1, 2].map(|i| (counts[i] - before[i]) as f32 / seconds);
        let [idle, blocked] = tally.take_waits(now).map(|wait| wait.as_secs_f32() / seconds);
        // Rounding down keeps an idle task's polling from showing as a change.
        let [busy, blocked] = [1.0 - idle - blocked, blocked].map(|share| (share * 100.0) as u8);
        let received = tally.received.iter().map(|count| count.swap(0, Relaxed) as f32 / seconds);
        let reading = Reading {
            load: Load { emitted, acked, failed, busy, blocked },
            received: received.collect(),
            latencies: std::mem::take(&mut tally.latencies.lock()),
        };
        self.readings.insert(task, reading);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_a_bucket_of_the_truth_across_tasks() {
        let mut tasks = [Latencies::default(), Latencies::default()];
        assert_eq!(tasks[0].summary(), None);
        for millis in 1..=1000 {
            tasks[usize::from(millis > 900)].add(Duration::from_millis(millis), 3);
        }
        let [mut all, slow] = tasks;
        all.include(&slow);
        let Latency { mean, p50, p95, p99 } = all.summary().unwrap();
        for (found, truth) in [(mean, 0.5), (p50, 0.5), (p95, 0.95), (p99, 0.99)] {
            assert!((found.as_secs_f64() / truth - 1.0).abs() < 0.04, "{found:?} for {truth}");
        }
    }

    #[test]
    fn a_wait_that_spans_two_readings_is_split_between_them() {
        let (tally, start, second) = (Tally::new(0), Instant::now(), Duration::from_secs(1));
        tally.waits.lock().switch(Some(Wait::ForRoom), start);
        assert_eq!(tally.take_waits(start + second), [Duration::ZERO, second]);
        tally.waits.lock().switch(None, start + 3 * second);
        assert_eq!(tally.take_waits(start + 9 * second), [Duration::ZERO, 2 * second]);
    }
}
