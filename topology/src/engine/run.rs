//! The loops around users' methods, compiled once for each component's type, and what the
//! executor does with an [`Output`] between them.

use std::rc::Rc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use super::{
    Anchor, Batch, Credit, Emitter, Fault, Lineage, Observed, Root, Sample, Severity, Table,
};
use crate::kept::Holdings;
use crate::plan::Plan;
use crate::state::{FEWEST_AHEAD, Keys, ROWS_AHEAD, Timers, Upcoming};
use crate::{Bolt, FromRow, Guarantee, Next, Origin, Output, Readiness, Result};
use crate::{Clock, Spout, SpoutOutput, States, TaskId, Timer};

/// A count that rises about every millisecond. Looking at it costs far less than a clock.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Pulse(AtomicU32);

impl Pulse {
    pub fn beat(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    #[inline(always)]
    pub fn count(&self) -> u32 {
        self.0.load(Relaxed)
    }
}

pub trait AnyBolt: Bolt {
    fn reads(&self) -> &'static [&'static str];

    /// Executes rows until the batch ends, the bolt is full, the pulse leaves `beat`, or one fails.
    fn execute_rows(
        &mut self,
        out: &mut Output,
        columns: &[usize],
        pulse: &Pulse,
        beat: u32,
    ) -> Result<()>;
}

impl<B: Bolt> AnyBolt for B {
    fn reads(&self) -> &'static [&'static str] {
        <B::Input<'static>>::READS
    }

    fn execute_rows(
        &mut self,
        out: &mut Output,
        columns: &[usize],
        pulse: &Pulse,
        beat: u32,
    ) -> Result<()> {
        let (batch, names) = (Rc::clone(&out.lineage.batch), Rc::clone(&out.names));
        let (batch, names) = (&*batch, &names[out.origin.input][..]);
        let columns = &columns[..self.reads().len()];
        let (mut row, input) = (out.lineage.row, out.origin.input);
        while row < batch.rows {
            let end = batch.rows.min((row / ROWS_AHEAD + 1) * ROWS_AHEAD);
            if row % ROWS_AHEAD == 0 && end - row >= FEWEST_AHEAD && out.keys.is_keyed(input) {
                let (keys, rows) = (&mut out.keys, row..end);
                let mut upcoming = Upcoming { keys, batch, names, input, rows };
                self.state(&mut States(&mut |_, table| table.prepare_for(&mut upcoming)));
            }
            while row < end {
                if self.readiness() == Readiness::Full {
                    return Ok(());
                }
                self.execute(FromRow::from_row(batch.row(names, row as usize), columns)?, out)?;
                row += 1;
                out.lineage.row = row;
                if pulse.count() != beat {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

pub trait AnySpout: Spout {
    /// Calls `next` until it has emitted `room` messages or the pulse leaves `beat`.
    fn pull(
        &mut self,
        out: &mut SpoutOutput,
        room: usize,
        pulse: &Pulse,
        beat: u32,
    ) -> Result<Next>;

    fn ack_all(&mut self, ids: &[u64]);
}

impl<S: Spout> AnySpout for S {
    fn pull(
        &mut self,
        out: &mut SpoutOutput,
        room: usize,
        pulse: &Pulse,
        beat: u32,
    ) -> Result<Next> {
        // Also bounded by calls, for a spout that tracks nothing.
        for _ in 0..room {
            let next = self.next(out)?;
            if next != Next::More || out.ids.len() >= room || pulse.count() != beat {
                return Ok(next);
            }
        }
        Ok(Next::More)
    }

    fn ack_all(&mut self, ids: &[u64]) {
        ids.iter().for_each(|&id| self.ack(id));
    }
}

/// What a flush leaves to be told to spouts and people. The caller empties it.
#[derive(Default)]
pub struct Settled {
    /// A spout must hear of these before `credits`.
    pub faults: Vec<Fault>,
    /// A tuple's children come no later than its own ack.
    pub credits: Vec<Credit>,
    pub extended: Vec<Root>,
    /// As `faults`.
    pub answers: Vec<(Root, String)>,
    pub observed: Vec<Observed>,
    pub emitted: u64,
    pub acked: u64,
}

impl Emitter {
    fn flush(&mut self, settled: &mut Settled) {
        self.send_all();
        debug_assert!(settled.credits.is_empty());
        std::mem::swap(&mut settled.credits, &mut self.credits);
        settled.faults.append(&mut self.faults);
        settled.answers.append(&mut self.answers);
        settled.observed.append(&mut self.observed);
        settled.emitted += std::mem::take(&mut self.emitted);
    }
}

#[doc(hidden)]
impl Output {
    pub fn new(plan: &Plan, task: TaskId, emitter: Emitter) -> Self {
        let inputs = plan.component_of(task).inputs.iter();
        let names: Rc<[_]> = inputs.map(|input| plan.source(input).1.fields.clone()).collect();
        let holdings = Holdings::new(Rc::clone(&names));
        let (lineage, origin) = (Lineage::default(), Origin::default());
        let mut keys = Keys::new(plan, task);
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        Self {
            started: (emitter.now, unix),
            task_key: keys.routed(None).bytes().to_vec(),
            emitter,
            lineage,
            holdings,
            names,
            origin,
            alarm: None,
            keys,
            timers: Timers::default(),
            watermark: i64::MIN,
        }
    }

    pub fn emitter(&mut self) -> &mut Emitter {
        &mut self.emitter
    }

    /// Swaps `batch` with the one at hand.
    pub fn exchange_batch(&mut self, batch: &mut Batch, origin: Origin) {
        let at_hand = Rc::get_mut(&mut self.lineage.batch).expect("no `execute` is running");
        std::mem::swap(at_hand, batch);
        (self.lineage.row, self.origin) = (0, origin);
    }

    pub fn rows_left(&self) -> bool {
        self.lineage.row < self.lineage.batch.rows
    }

    /// Wraps [`AnyBolt::execute_rows`]. Returns how many tuples were acked, and fails the one at
    /// which `execute` stopped with a fault.
    pub fn slice(&mut self, execute: impl FnOnce(&mut Self) -> Result<(), Fault>) -> u64 {
        let (from, faults) = (self.lineage.row, self.emitter.faults.len());
        self.lineage.begin();
        self.keys.turn_to(self.origin.input, &self.lineage.batch);
        if let Err(mut fault) = execute(self) {
            if self.lineage.detach(&mut self.emitter.credits).is_some() {
                fault.raise_to_tuple();
            }
            let names = &self.names[self.origin.input];
            fault.sample = Some(Sample::json_of(&self.lineage.row_named(names), names));
            fault.roots = self.lineage.spans_of_row().iter().map(|span| span.root).collect();
            self.emitter.faults.push(fault);
            self.lineage.row += 1;
        }
        self.lineage.end(&mut self.emitter.credits);
        self.keys.text_column = None;
        let is_unsent = |fault: &&Fault| fault.severity == Severity::Unsent;
        let unsent = self.emitter.faults[faults..].iter().filter(is_unsent).count() as u32;
        (self.lineage.row - from).saturating_sub(self.lineage.detached + unsent).into()
    }

    /// Wraps any other method of the bolt. `timer` is the one that is firing.
    pub fn hook<T>(
        &mut self,
        of_state: bool,
        timer: Option<&Timer>,
        call: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let anchor = if of_state { self.emitter.anchor(&[Root::STATE]) } else { Anchor::NONE };
        self.lineage.replace_anchor((anchor, u32::MAX));
        self.keys.fixed = timer.map(|timer| timer.key.clone());
        let outcome = call(self);
        self.keys.fixed = None;
        self.lineage.replace_anchor((Anchor::NONE, u32::MAX));
        outcome
    }

    pub fn set_watermark(&mut self, time: i64) {
        self.watermark = time;
    }

    pub fn take_due_timer(&mut self) -> Option<Timer> {
        let event = self.timers.take_due(Clock::Event, self.watermark);
        event.or_else(|| {
            self.timers.first(Clock::Processing)?;
            self.timers.take_due(Clock::Processing, self.unix_millis())
        })
    }

    /// When the first timer on the host's clock is due.
    pub fn next_timer(&self) -> Option<Instant> {
        let after = self.timers.first(Clock::Processing)?.saturating_sub(self.started.1);
        self.started.0.checked_add(Duration::from_millis(after.max(0) as u64))
    }

    /// Call [`Self::timers_restored`] after restoring it.
    pub fn timer_table(&mut self) -> &mut dyn Table {
        &mut self.timers.by_key
    }

    pub fn timers_restored(&mut self) {
        self.timers.put_in_order();
    }

    /// Counts the tuples that have ever been kept.
    pub fn kept_so_far(&self) -> u64 {
        self.holdings.last_serial()
    }

    /// Whether any of the first `count` of those is still kept.
    pub fn keeps_any_of_first(&self, count: u64) -> bool {
        self.holdings.any(|serial, _| serial <= count)
    }

    pub fn keeps_any_of_state(&self) -> bool {
        self.holdings.any(|_, roots| roots.contains(&Root::STATE))
    }

    /// Fails every tuple executed since the last flush.
    pub fn fail_unflushed(&mut self, mut fault: Fault) {
        fault.raise_to_tuple();
        fault.roots = self.emitter.credits.iter().map(|credit| credit.root).collect();
        self.emitter.faults.push(fault);
    }

    pub fn flush(&mut self, settled: &mut Settled) {
        self.emitter.flush(settled);
        let Settled { credits, faults, extended, acked, .. } = settled;
        *acked += self.holdings.drain(credits, faults, extended);
    }

    /// Kept tuples that are dropped during `discard` fail with this cause.
    pub fn fail_kept_as(&mut self, discard: impl FnOnce(), cause: &str) {
        self.holdings.set_drop_cause(Some(cause.to_owned()));
        discard();
        self.holdings.set_drop_cause(None);
    }

    pub fn alarm(&mut self) -> &mut Option<Instant> {
        &mut self.alarm
    }

    pub fn held(&self) -> usize {
        self.holdings.held()
    }

    /// The roots of tuples kept since before `cutoff`, each told once, and one of those tuples.
    pub fn overdue(&self, cutoff: Instant) -> (Vec<Root>, Option<String>) {
        self.holdings.overdue(cutoff)
    }
}

#[doc(hidden)]
impl SpoutOutput {
    pub fn new(plan: &Plan, emitter: Emitter, first: Root) -> Self {
        let tracked = plan.settings.guarantee != Guarantee::AtMostOnce || plan.is_request(first);
        Self { emitter, ids: Vec::new(), given_up: Vec::new(), next_root: first, tracked }
    }

    pub fn emitter(&mut self) -> &mut Emitter {
        &mut self.emitter
    }

    pub fn is_tracked(&self) -> bool {
        self.tracked
    }

    pub fn has_emitted(&self) -> bool {
        self.emitter.emitted > 0
    }

    /// The ids of the dead letters since the last call.
    pub fn take_given_up(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.given_up)
    }

    /// Swaps the empty `ids` for those of the new messages. If they are tracked, each has one
    /// credit, in the same order.
    pub fn flush(&mut self, settled: &mut Settled, ids: &mut Vec<u64>) {
        self.emitter.flush(settled);
        std::mem::swap(&mut self.ids, ids);
    }
}
