use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use foldhash::HashMap;
use squall_topology::engine::{AnyBolt, Batch, Emitter, Marker, Root, Severity};
use squall_topology::plan::ChannelId;
use squall_topology::{Origin, Output, Readiness, Result, TaskId};

use super::guard::guard;
use super::{Post, Turn};
use crate::acking::{Notice, Verdicts};
use crate::channel::Receipt;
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
    inputs: Inputs,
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
        let context = &post.station.context;
        Self {
            make,
            bolt: None,
            out: Output::new(context.plan(), context.task(), emitter),
            columns: Vec::new(),
            at_hand: None,
            inputs: Inputs::new(context.plan().channels_into(context.task()).count()),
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
        if self.bolt.is_none() && !self.prepare(now) {
            return self.post.until_retry();
        }
        let held = self.out.held();
        if self.out.alarm().take_if(|due| *due <= now).is_some() || woken {
            self.hook(now, |bolt, out| bolt.wake(out));
        }
        if let Some(due) = self.next_tick.take_if(|due| *due <= now) {
            // Ticks that were missed are not made up.
            let interval = self.post.station.context.component().tick.unwrap_or_default();
            self.next_tick =
                Some(if now < due + interval { due + interval } else { now + interval });
            self.hook(now, |bolt, out| bolt.tick(out));
        }
        let dry = self.consume(now, beat);
        if self.bolt.is_some() && self.inputs.take_flush() {
            self.unmarked = true;
            self.hook(now, |bolt, out| bolt.flush(out));
        }
        self.audit(now);
        self.flush(if dry { self.out.held().saturating_sub(held) } else { 0 });

        let Some(readiness) = self.readiness() else { return self.post.until_retry() };
        if self.inputs.have_ended() && readiness == Readiness::Ready {
            return self.finish();
        }
        if self.inputs.are_flushed() && std::mem::take(&mut self.unmarked) {
            self.out.emitter().mark(Marker::Flush);
        }
        if self.out.rows_left() && readiness != Readiness::Full {
            return Turn::Busy;
        }
        Turn::Sleep(Sleep {
            until: [self.next_tick, self.next_audit, *self.out.alarm()].into_iter().flatten().min(),
            wants_envelopes: readiness != Readiness::Full,
            on_outside_work: readiness != Readiness::Ready,
        })
    }

    fn prepare(&mut self, now: Instant) -> bool {
        self.bolt = self.post.start(now, |station| {
            let mut bolt = (self.make)();
            bolt.prepare(&station.context)?;
            Ok(bolt)
        });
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
            if !self.out.rows_left() && !self.next_batch() {
                break true;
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
    fn next_batch(&mut self) -> bool {
        if let Some((channel, receipt)) = self.at_hand.take() {
            let mut spent = Batch::default();
            self.out.exchange_batch(&mut spent, self.out.origin());
            receipt.settle(channel, spent);
        }
        loop {
            let envelope = self.post.station.inbox.mail().envelopes.pop_front();
            let Some(Envelope { channel, content }) = envelope else { return false };
            match content {
                Content::Marker(marker) => self.inputs.set(channel, Some(marker)),
                Content::Tuples(mut batch, receipt) => {
                    self.inputs.set(channel, None);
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

    fn hook(
        &mut self,
        now: Instant,
        call: impl FnOnce(&mut dyn AnyBolt, &mut Output) -> Result<()>,
    ) {
        let Some(bolt) = &mut self.bolt else { return };
        if let Err(mishap) = guard(|| call(&mut **bolt, &mut self.out)) {
            self.post.record(&mishap.fault);
            if !mishap.panicked {
                self.post.attempt(|| bolt.cleanup());
            }
            self.restart(Some(now), &mishap.fault.cause);
        }
    }

    fn restart(&mut self, back_off_from: Option<Instant>, cause: &str) {
        self.out.emitter().repair();
        self.out.fail_kept_as(|| self.post.discard(self.bolt.take(), cause), cause);
        match back_off_from {
            Some(now) => self.post.retry.fail(now),
            None => self.post.retry.until = Some(self.out.now()),
        }
    }

    fn finish(&mut self) -> Turn {
        let Some(mut bolt) = self.bolt.take() else { return Turn::Busy };
        let finished = guard(|| bolt.finish(&mut self.out));
        if let Err(mut mishap) = finished {
            mishap.fault.severity = Severity::FailsJob;
            self.post.record(&mishap.fault);
            return Turn::Ended;
        }
        self.flush(0);
        self.post.attempt(move || bolt.cleanup());
        self.out.emitter().mark(Marker::End);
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

/// The markers that a task's channels last carried.
struct Inputs {
    channels: usize,
    /// Only those that have carried no tuple since.
    marked: HashMap<ChannelId, Marker>,
    ended: usize,
    flush_due: bool,
}

impl Inputs {
    fn new(channels: usize) -> Self {
        Self { channels, marked: HashMap::default(), ended: 0, flush_due: false }
    }

    fn set(&mut self, channel: ChannelId, marker: Option<Marker>) {
        let before = match marker {
            Some(marker) => self.marked.insert(channel, marker),
            None => self.marked.remove(&channel),
        };
        self.ended += usize::from(marker == Some(Marker::End));
        self.ended -= usize::from(before == Some(Marker::End));
        self.flush_due = self.are_flushed();
    }

    fn are_flushed(&self) -> bool {
        self.marked.len() == self.channels
    }

    fn take_flush(&mut self) -> bool {
        std::mem::take(&mut self.flush_due)
    }

    fn have_ended(&self) -> bool {
        self.ended == self.channels
    }
}
