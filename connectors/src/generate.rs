use std::time::{Duration, Instant, SystemTime};

use anyhow::ensure;
use squall_topology::{
    Failure, Next, Positions, Result, Spout, SpoutOutput, Streams, TaskContext, ValueRef,
};

use crate::lanes::Lanes;
use crate::{OnFailure, Retries};

/// Emits `n`, counting from 0 over all its tasks, and `due`, the microsecond since 1970 at which
/// that tuple was due.
///
/// The schedule does not wait for the topology: after a delay, the spout catches up. Only
/// deactivation moves it.
#[derive(Clone, Debug)]
pub struct Generate {
    per_second: f64,
    count: u64,
    lines: Vec<String>,
    retries: Retries,
    next: u64,
    tasks: u64,
    lanes: Lanes,
    origin: Option<Origin>,
}

/// When tuple `n` was due, on both clocks.
#[derive(Clone, Copy, Debug)]
struct Origin {
    n: u64,
    at: Instant,
    unix_micros: i64,
}

impl Generate {
    /// The rate is for all tasks together.
    pub fn per_second(per_second: f64) -> Self {
        let (lines, retries) = (Vec::new(), Retries::default());
        Self {
            per_second,
            count: u64::MAX,
            lines,
            retries,
            next: 0,
            tasks: 1,
            lanes: Lanes::default(),
            origin: None,
        }
    }

    /// Ends after this many tuples.
    pub fn count(self, count: u64) -> Self {
        Self { count, ..self }
    }

    /// Adds the field `line`, which goes through these in turn.
    pub fn lines(self, lines: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { lines: lines.into_iter().map(Into::into).collect(), ..self }
    }

    pub fn on_failure(self, policy: OnFailure) -> Self {
        Self { retries: Retries::new(policy), ..self }
    }

    /// The first number from `n` on that this task has to emit.
    fn first_from(&self, n: u64) -> u64 {
        (n..).find(|&n| self.lanes.resume_at(n).is_some_and(|at| at <= n)).unwrap_or(u64::MAX)
    }

    fn width(&self) -> usize {
        if self.lines.is_empty() { 2 } else { 3 }
    }

    fn seconds_after(&self, origin: Origin, n: u64) -> f64 {
        (n as f64 - origin.n as f64) / self.per_second
    }

    fn values(&self, origin: Origin, n: u64) -> [ValueRef<'_>; 3] {
        let due = origin.unix_micros + (self.seconds_after(origin, n) * 1e6) as i64;
        let line = (n as usize).checked_rem(self.lines.len()).map_or("", |at| &self.lines[at]);
        [ValueRef::Int(n as i64), ValueRef::Int(due), ValueRef::Text(line)]
    }
}

impl Spout for Generate {
    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.retries.declare(streams, &["n", "due", "line"][..self.width()]);
        ensure!(self.per_second >= 1e-6, "the rate must be at least 0.000001 a second");
        Ok(())
    }

    fn open(&mut self, context: &TaskContext) -> Result<()> {
        (self.lanes, self.tasks) =
            (Lanes::open(context, |()| Ok(true))?, context.parallelism() as u64);
        self.next = self.lanes.start().map_or(u64::MAX, |start| self.first_from(start));
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        let now = out.now();
        let origin = *self.origin.get_or_insert_with(|| Origin {
            n: self.next - self.next % self.tasks,
            at: now,
            unix_micros: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64,
        });
        if let Some(retry) = self.retries.due(now)? {
            let values = self.values(origin, retry.id);
            retry.emit(out, &values[..self.width()]);
            return Ok(Next::More);
        }
        if self.next >= self.count || self.retries.is_full() {
            return Ok(self.retries.pause(Next::Done, now));
        }
        let due = origin.at + Duration::from_secs_f64(self.seconds_after(origin, self.next));
        if due > now {
            return Ok(self.retries.pause(Next::After(due - now), now));
        }
        let n = self.next;
        self.next = self.first_from(n + 1);
        if self.retries.diverts(n) {
            return Spout::next(self, out);
        }
        out.emit(n, &self.values(origin, n)[..self.width()]);
        Ok(Next::More)
    }

    fn save(&mut self, positions: &mut Positions) {
        self.lanes.save(positions, &self.retries, self.next.min(self.count), ());
    }

    fn rewinds(&self) -> bool {
        true
    }

    fn failed_earlier(&mut self, id: u64, failure: &Failure, times: u32) {
        self.retries.failed_earlier(id, failure, times);
    }

    fn ack(&mut self, id: u64) {
        self.retries.ack(id);
    }

    fn fail(&mut self, id: u64, failure: &Failure) {
        self.retries.fail(id, failure);
    }

    fn deactivate(&mut self) {
        self.origin = None;
    }
}
