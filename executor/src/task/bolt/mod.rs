//! A bolt's task: it works through batches, and tells the spouts what became of each tuple.

mod barrier;
mod custody;
mod inputs;
mod watermarks;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use squall_topology::engine::{AnyBolt, Batch, Emitter, Marker, Root, Severity};
use squall_topology::plan::ChannelId;
use squall_topology::{Origin, Output, Readiness, Result, TaskId, Timer};

use self::barrier::Standing;
use self::custody::Custody;
use self::inputs::Inputs;
use self::watermarks::Watermarks;
use super::guard::{Mishap, guard};
use super::{Post, Turn};
use crate::acking::{Notice, Verdicts};
use crate::channel::Receipt;
use crate::control::Mode;
use crate::errors::cut_cause;
use crate::inbox::{Content, Envelope, Sleep};

type Make = Arc<dyn Fn() -> Box<dyn AnyBolt> + Send + Sync>;

pub struct BoltTask {
    pub(super) post: Post,
    make: Make,
    /// `None` between a mishap and the restart.
    bolt: Option<Box<dyn AnyBolt>>,
    out: Output,
    /// For each input, where the fields that the bolt reads are.
    columns: Vec<Vec<usize>>,
    at_hand: Option<(ChannelId, Receipt)>,
    /// That of the last batch.
    last_channel: Option<ChannelId>,
    inputs: Inputs,
    custody: Custody,
    standing: Standing,
    watermarks: Watermarks,
    next_tick: Option<Instant>,
    /// When to look for tuples that have been kept for long.
    next_audit: Option<Instant>,
    /// By spout task.
    verdicts: BTreeMap<TaskId, Verdicts>,
    /// Something has been emitted since the last flush marker.
    unmarked: bool,
}

impl BoltTask {
    pub(super) fn new(post: Post, make: Make, emitter: Emitter, now: Instant) -> Self {
        let (context, from) = (&post.station.context, &post.board.resume.checkpoint);
        let (plan, task) = (context.plan(), context.task());
        let watermark = from.components.get(&context.component().name).and_then(|it| it.watermark);
        let mut out = Output::new(plan, task, emitter);
        out.set_watermark(watermark.unwrap_or(i64::MIN));
        let unapplied = Some(from.number).filter(|&number| number > 0 && plan.is_checkpointed());
        Self {
            make,
            bolt: None,
            out,
            columns: Vec::new(),
            at_hand: None,
            last_channel: None,
            inputs: Inputs::new(plan.channels_into(task).count(), from.number),
            custody: Custody::default(),
            standing: Standing::new(unapplied, from.closed),
            watermarks: Watermarks::new(plan, task, watermark, now),
            next_tick: context.component().tick.and_then(|tick| now.checked_add(tick)),
            next_audit: None,
            verdicts: BTreeMap::new(),
            unmarked: true,
            post,
        }
    }

    pub(super) fn turn(&mut self, now: Instant, beat: u32) -> Turn {
        self.post.begin_turn(self.out.emitter(), now);
        let woken = {
            let mut mail = self.post.station.inbox.mail();
            mail.nudged = false;
            std::mem::take(&mut mail.woken)
        };
        let orders = self.post.board.orders();
        if self.bolt.is_none() && !self.prepare(now) {
            return if orders.mode == Mode::Closing {
                Turn::Ended
            } else {
                self.post.until_retry()
            };
        }
        self.apply(orders.committed, now);
        if orders.mode == Mode::Closing {
            return self.close();
        }
        self.standing.resting &= matches!(orders.mode, Mode::Pausing | Mode::Draining);
        let held = self.out.held();
        if self.out.alarm().take_if(|due| *due <= now).is_some() || woken {
            self.hook(None, now, |bolt, out| bolt.wake(out));
        }
        if let Some(due) = self.next_tick.take_if(|due| *due <= now) {
            // Ticks that were missed are not made up.
            let interval = self.post.station.context.component().tick.unwrap_or_default();
            self.next_tick =
                Some(if now < due + interval { due + interval } else { now + interval });
            if !self.is_resting() {
                self.hook(None, now, |bolt, out| bolt.tick(out));
            }
        }
        let dry = self.consume(now, beat);
        self.fire_timers(now);
        if self.bolt.is_some() && self.inputs.take_flush() {
            self.unmarked = true;
            self.hook(None, now, |bolt, out| bolt.flush(out));
        }
        self.audit(now);
        self.flush(if dry { self.out.held().saturating_sub(held) } else { 0 });
        if !dry || orders.mode != Mode::Active {
            self.watermarks.excuse_silence(now);
        }
        self.send_watermark(now, false);

        let Some(readiness) = self.readiness() else { return self.post.until_retry() };
        if self.inputs.aligned().is_some_and(|barrier| self.pass(barrier, readiness, now)) {
            return Turn::Busy;
        }
        // The end of its input can overtake the news that the last checkpoint has committed.
        let is_done = readiness == Readiness::Ready && self.standing.unapplied.is_none();
        if self.inputs.have_ended() && is_done {
            if !self.standing.finished && !self.finish() {
                return Turn::Ended;
            }
            self.out.emitter().mark(Marker::End);
            return self.close();
        }
        if self.inputs.are_flushed() && std::mem::take(&mut self.unmarked) {
            self.out.emitter().mark(Marker::Flush);
        }
        if self.out.rows_left() && readiness != Readiness::Full {
            return Turn::Busy;
        }
        let timer = self.out.next_timer().filter(|_| !self.is_resting());
        let watermark = self.watermarks.next_deadline(now);
        let due = [self.next_tick, self.next_audit, *self.out.alarm(), timer, watermark];
        Turn::Sleep(Sleep {
            until: due.into_iter().flatten().min(),
            wants_envelopes: readiness != Readiness::Full,
            on_outside_work: readiness != Readiness::Ready,
            occupied: matches!(readiness, Readiness::Occupied | Readiness::Full),
        })
    }

    fn is_resting(&self) -> bool {
        self.standing.resting || self.standing.finished
    }

    fn prepare(&mut self, now: Instant) -> bool {
        let prepared = self.post.start(now, |station| {
            let bolt = self.bolt.insert((self.make)());
            self.custody.furnish(&mut **bolt, &mut self.out, &mut station.chain.lock())?;
            bolt.prepare(&station.context)
        });
        if let Some(mut bolt) = self.bolt.take_if(|_| prepared.is_none()) {
            self.post.attempt(|| self.custody.reclaim(&mut *bolt));
            self.post.attempt(|| drop(bolt));
        }
        let Some(bolt) = &self.bolt else { return false };
        let context = &self.post.station.context;
        let columns = context.component().inputs.iter().map(|input| {
            let fields = &context.plan().source(input).1.fields;
            let column = |name| fields.iter().position(|field| field == name);
            bolt.reads().iter().filter_map(column).collect()
        });
        self.columns = columns.collect();
        true
    }

    fn readiness(&self) -> Option<Readiness> {
        self.bolt.as_ref().map(|bolt| bolt.readiness())
    }

    /// Returns whether the input ran dry.
    fn consume(&mut self, now: Instant, beat: u32) -> bool {
        let mut executed = false;
        let dry = loop {
            if self.readiness().is_none_or(|readiness| readiness == Readiness::Full) {
                break false;
            }
            if !self.out.rows_left() {
                let found = self.next_batch(now);
                // Timers that the markers before this batch made due come first.
                if self.watermarks.input() > self.out.watermark() {
                    self.advance_time(now);
                    continue;
                }
                if !found {
                    break true;
                }
            }
            if executed && self.post.board.metronome.pulse.count() != beat {
                break false;
            }
            self.execute(beat);
            executed = true;
        };
        if let Some(bolt) = self.bolt.as_mut().filter(|_| executed)
            && let Err(mishap) = guard(|| bolt.end_batch())
        {
            if mishap.panicked {
                self.restart(Some(now), &mishap.fault.cause);
            }
            self.out.fail_unflushed(mishap.fault);
        }
        dry
    }

    /// Gives back the batch at hand and takes the next, noting the markers before it.
    fn next_batch(&mut self, now: Instant) -> bool {
        self.note_event_time();
        if let Some((channel, receipt)) = self.at_hand.take() {
            let mut spent = Batch::default();
            self.out.exchange_batch(&mut spent, self.out.origin());
            receipt.settle(channel, spent);
        }
        loop {
            let envelope = self.post.station.inbox.mail().envelopes.pop_front();
            let Some(envelope) = envelope else { return false };
            let Some(Envelope { channel, content }) = self.inputs.admit(envelope) else { continue };
            match content {
                Content::Marker(Marker::Watermark(mark)) => {
                    self.watermarks.handle_marker(channel, mark)
                }
                Content::Marker(_) => {}
                Content::Tuples(mut batch, receipt) => {
                    self.watermarks.handle_tuples(channel, now);
                    self.post.station.tally.note_received(channel.input, batch.rows());
                    self.last_channel = Some(channel);
                    let origin = Origin { input: channel.input, task: channel.from };
                    self.out.exchange_batch(&mut batch, origin);
                    self.at_hand = Some((channel, receipt));
                    return true;
                }
            }
        }
    }

    fn execute(&mut self, beat: u32) {
        let Some(bolt) = &mut self.bolt else { return };
        let columns = &self.columns[self.out.origin().input];
        let pulse = &self.post.board.metronome.pulse;
        let mut panic = None;
        self.post.settled.acked += self.out.slice(|out| {
            guard(|| bolt.execute_rows(out, columns, pulse, beat)).map_err(|mishap| {
                panic = mishap.panicked.then(|| mishap.fault.cause.clone());
                mishap.fault
            })
        });
        if let Some(cause) = panic {
            // What the bolt had buffered for the tuples before this one must not be lost with it.
            if let Err(mishap) = guard(|| bolt.end_batch()) {
                self.out.fail_unflushed(mishap.fault);
            }
            // The tuple is to blame, so the next one should not wait.
            self.restart(None, &cause);
        }
    }

    fn advance_time(&mut self, now: Instant) {
        self.out.set_watermark(self.watermarks.input());
        self.fire_timers(now);
        self.hook(None, now, |bolt, out| bolt.watermark(out));
    }

    fn fire_timers(&mut self, now: Instant) {
        while self.bolt.is_some()
            && !self.is_resting()
            && let Some(timer) = self.out.take_due_timer()
        {
            self.hook(Some(&timer), now, |bolt, out| bolt.timer(&timer, out));
        }
    }

    fn note_event_time(&mut self) {
        if let Some((channel, time)) = self.last_channel.zip(self.out.emitter().take_latest_time())
        {
            self.watermarks.handle_emitted(channel, time);
        }
    }

    /// Call after a flush.
    fn send_watermark(&mut self, now: Instant, urgent: bool) {
        self.note_event_time();
        while let Some(watermark) = self.watermarks.output(&self.out, now, urgent) {
            self.out.emitter().mark(Marker::Watermark(watermark));
        }
    }

    /// Calls any method of the bolt but `execute`.
    fn hook(
        &mut self,
        timer: Option<&Timer>,
        now: Instant,
        call: impl FnOnce(&mut dyn AnyBolt, &mut Output) -> Result<()>,
    ) {
        let of_state = self.is_stateful() || timer.is_some();
        let Some(bolt) = &mut self.bolt else { return };
        if let Err(mishap) = self.out.hook(of_state, timer, |out| guard(|| call(&mut **bolt, out)))
        {
            self.recover(&mishap, now);
            // It may have taken something out of its state, and not emitted it.
            if of_state || self.is_exact() {
                self.post.roll_back(&mishap.fault.cause);
            }
        }
    }

    fn is_stateful(&self) -> bool {
        !self.post.station.context.component().states.is_empty()
    }

    fn recover(&mut self, mishap: &Mishap, now: Instant) {
        self.post.record(&mishap.fault);
        if let Some(bolt) = self.bolt.as_mut().filter(|_| !mishap.panicked) {
            self.post.attempt(|| bolt.cleanup());
        }
        self.restart(Some(now), &mishap.fault.cause);
    }

    fn restart(&mut self, back_off_from: Option<Instant>, cause: &str) {
        self.out.emitter().repair();
        if let Some(bolt) = &mut self.bolt {
            self.post.attempt(|| self.custody.reclaim(&mut **bolt));
        }
        self.out.fail_kept_as(|| self.post.discard(self.bolt.take(), cause), cause);
        match back_off_from {
            Some(now) => self.post.retry.fail(now),
            None => self.post.retry.until = Some(self.out.now()),
        }
    }

    /// Returns whether it succeeded. If not, the job fails.
    fn finish(&mut self) -> bool {
        let of_state = self.is_stateful();
        let Some(bolt) = &mut self.bolt else { return false };
        if let Err(mut mishap) = self.out.hook(of_state, None, |out| guard(|| bolt.finish(out))) {
            mishap.fault.severity = Severity::FailsJob;
            self.post.record(&mishap.fault);
            return false;
        }
        self.standing.finished = true;
        self.flush(0);
        true
    }

    fn close(&mut self) -> Turn {
        if let Some(mut bolt) = self.bolt.take() {
            self.post.attempt(move || bolt.cleanup());
        }
        Turn::Ended
    }

    /// Tells spouts of tuples kept for long, so that a timeout can name this bolt.
    fn audit(&mut self, now: Instant) {
        let Some(interval) = self.post.board.plan.settings.message_timeout.map(|all| all / 4)
        else {
            return;
        };
        if let Some(due) = self.next_audit.take_if(|due| *due <= now) {
            let (roots, sample) = self.out.overdue(due - interval);
            let sample: Option<Arc<str>> = sample.map(Arc::from);
            for root in roots {
                notify(&mut self.verdicts, root, Notice::Held { root, sample: sample.clone() });
            }
        }
        if self.next_audit.is_none() && self.out.held() > 0 {
            self.next_audit = now.checked_add(interval);
        }
    }

    /// Sends all output, and then the verdicts that account for it.
    fn flush(&mut self, starved: usize) {
        self.out.flush(&mut self.post.settled);
        for fault in std::mem::take(&mut self.post.settled.faults) {
            self.post.record(&fault);
            self.answer_for(&fault);
            self.post
                .station
                .failed
                .fetch_add((fault.severity != Severity::Reported).into(), Relaxed);
            let cause: Arc<str> = cut_cause(&fault.cause).into();
            for root in fault.roots {
                notify(
                    &mut self.verdicts,
                    root,
                    Notice::Failed { root, cause: Arc::clone(&cause) },
                );
            }
        }
        let settled = &mut self.post.settled;
        for root in settled.extended.drain(..) {
            notify(&mut self.verdicts, root, Notice::Extended(root));
        }
        for (root, line) in settled.answers.drain(..) {
            // Each in a frame of its own, since together they could be of any size.
            if self.post.board.plan.is_request(root) {
                let (from, notices) =
                    (self.post.station.context.task(), vec![Notice::Answered { root, line }]);
                self.post.board.tell(root.spout(), Verdicts { from, notices, credits: Vec::new() });
            }
        }
        for run in settled.credits.chunk_by(|one, next| one.root.spout() == next.root.spout()) {
            self.verdicts.entry(run[0].root.spout()).or_default().credits.extend_from_slice(run);
        }
        settled.credits.clear();
        self.unmarked |= self.post.publish();
        while let Some((spout, mut verdicts)) = self.verdicts.pop_first() {
            verdicts.from = self.post.station.context.task();
            verdicts.notices.extend((starved > 0).then_some(Notice::Starved(starved)));
            self.post.board.tell(spout, verdicts);
        }
    }
}

fn notify(verdicts: &mut BTreeMap<TaskId, Verdicts>, root: Root, notice: Notice) {
    verdicts.entry(root.spout()).or_default().notices.push(notice);
}
