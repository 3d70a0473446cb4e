//! A spout's task: it pulls messages, and follows each until it is acked or has failed.

mod progress;
mod stopwatch;
mod transaction;
mod watermark;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use squall_topology::engine::{AnySpout, Emitter, Marker, Root};
use squall_topology::{Failure, Guarantee, Next, SpoutOutput, TaskId};

use self::stopwatch::{Lap, Stopwatch};
use self::transaction::Transactions;
use self::watermark::SpoutWatermark;
use super::guard::guard;
use super::{Backoff, Post, Turn};
use crate::acking::{Holder, Ledger, Notice, Verdicts, Window};
use crate::control::{Mode, Orders};
use crate::errors::Occurrence;
use crate::inbox::Sleep;

const SHORTEST_IDLE: Duration = Duration::from_micros(50);
const LONGEST_IDLE: Duration = Duration::from_millis(100);
/// Bounds a turn's messages where no window does.
const UNTRACKED_TURN: usize = 1 << 14;

type Make = Arc<dyn Fn() -> Box<dyn AnySpout> + Send + Sync>;

/// When `next` is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Due {
    Now,
    At(Instant),
    WhenWoken,
    /// Unless a message fails.
    Never,
}

pub struct SpoutTask {
    pub(super) post: Post,
    make: Make,
    /// `None` between a panic and the restart.
    spout: Option<Box<dyn AnySpout>>,
    out: SpoutOutput,
    ledger: Ledger,
    stopwatch: Stopwatch,
    window: Window,
    active: bool,
    due: Due,
    idle_pause: Duration,
    errors: Backoff,
    /// The task last known to be holding things up, and since when.
    suspect: Option<(TaskId, Instant)>,
    /// Something has been emitted since the last flush marker.
    unmarked: bool,
    transactions: Transactions,
    /// How many more messages they allow.
    allowance: usize,
    /// Whether its messages are calls of a function. Those are never replayed, and it is asked for
    /// more even while inactive, so that it can finish some and turn the others away.
    serves: bool,
    /// Whether acks wait for a checkpoint.
    parks: bool,
    /// How many messages came before the last barrier.
    last_barrier_at: u64,
    /// Whether it saves its positions without waiting for a barrier.
    saves_alone: bool,
    next_save: Option<Instant>,
    watermark: SpoutWatermark,
    /// Dead letters in flight. The spout hears their acks, and the figures count them as failures.
    given_up: HashSet<u64>,
    ids: Vec<u64>,
    acked: Vec<u64>,
    failed: Vec<(u64, Failure)>,
    verdicts: Vec<Verdicts>,
}

impl SpoutTask {
    pub(super) fn new(post: Post, make: Make, emitter: Emitter) -> Self {
        let settings = &post.board.plan.settings;
        // At random, so that verdicts meant for an earlier process find no message here.
        let first = Root::new(post.station.context.task(), rand::random());
        let serves = post.board.plan.is_request(first);
        let commits_every =
            (post.board.plan.is_checkpointed() && !serves).then_some(settings.checkpoint_interval);
        Self {
            make,
            serves,
            spout: None,
            out: SpoutOutput::new(&post.board.plan, emitter, first),
            ledger: Ledger::new(first, settings.message_timeout),
            stopwatch: Stopwatch::new(first),
            window: Window::new(settings.max_pending, settings.message_timeout),
            active: false,
            due: Due::Now,
            idle_pause: Duration::ZERO,
            errors: Backoff::default(),
            suspect: None,
            unmarked: true,
            transactions: Transactions::new(commits_every, post.board.resume.checkpoint.number),
            allowance: 0,
            parks: false,
            last_barrier_at: 0,
            saves_alone: !post.board.plan.is_checkpointed() && !settings.restart_together,
            next_save: None,
            watermark: SpoutWatermark::new(post.station.context.component().event_time.clone()),
            given_up: HashSet::default(),
            ids: Vec::new(),
            acked: Vec::new(),
            failed: Vec::new(),
            verdicts: Vec::new(),
            post,
        }
    }

    pub(super) fn turn(&mut self, now: Instant, beat: u32) -> Turn {
        self.post.begin_turn(self.out.emitter(), now);
        self.read_mail(now);
        self.expire(now);
        self.call_back(now);
        let orders = self.post.board.orders();
        if self.spout.is_none() && !self.open(now) {
            let stopping = matches!(orders.mode, Mode::Draining | Mode::Closing);
            return if stopping { self.end(orders.mode, now) } else { self.post.until_retry() };
        }
        if self.post.board.halted().is_some() {
            return Turn::Busy;
        }
        let active = orders.mode == Mode::Active;
        if std::mem::replace(&mut self.active, active) != active {
            self.call(now, |spout| if active { spout.activate() } else { spout.deactivate() });
        }
        self.take_part(&orders, now);
        self.allowance = self.transactions.room(orders.limit, now);
        if self.wants_next(now) {
            self.pull(now, beat);
            self.flush(now);
            self.call_back(now);
            if self.serves {
                self.take_part(&orders, now);
            }
        }
        if self.next_save.take_if(|due| *due <= now).is_some() {
            self.publish_positions(now);
        }
        if self.spout.is_none() {
            return self.post.until_retry();
        }
        if self.announce(&orders, now) {
            return self.end(orders.mode, now);
        }
        if self.wants_next(now) {
            return Turn::Busy;
        }
        let next =
            if let (Due::At(due), true) = (self.due, self.may_pull()) { Some(due) } else { None };
        let due =
            [next, self.ledger.next_deadline(), self.next_save, self.watermark.next_deadline(now)];
        Turn::Sleep(Sleep {
            until: due.into_iter().flatten().min(),
            wants_envelopes: false,
            on_outside_work: self.due == Due::WhenWoken && self.may_pull() && !self.serves,
            occupied: false,
        })
    }

    /// Tells the bolts and the master how far it has got. Returns whether the task is over.
    fn announce(&mut self, orders: &Orders, now: Instant) -> bool {
        let settled = self.is_settled();
        let exhausted = self.due == Due::Never && settled;
        let waiting = settled && self.may_pull();
        if let Some(mark) = self.watermark.poll(self.ledger.oldest(), waiting, exhausted, now) {
            self.out.emitter().mark(Marker::Watermark(mark));
        }
        let stopped =
            self.due == Due::Never || matches!(orders.mode, Mode::Pausing | Mode::Draining);
        if stopped && !settled && std::mem::take(&mut self.unmarked) {
            self.out.emitter().mark(Marker::Flush);
        }
        let (station, full) = (&self.post.station, self.transactions.is_full(orders.limit));
        if (
            station.exhausted.swap(exhausted, Relaxed),
            station.wants_checkpoint.swap(full, Relaxed),
        ) != (exhausted, full)
        {
            self.post.board.changed.notify_one();
        }
        match orders.mode {
            Mode::Closing => true,
            Mode::Draining => settled,
            // With checkpoints, it goes on sending barriers until all spouts have run out.
            _ => exhausted && !self.post.board.plan.is_checkpointed(),
        }
    }

    fn open(&mut self, now: Instant) -> bool {
        let culprits = self.post.board.resume.culprits.clone();
        self.spout = self.post.start(now, |station| {
            let mut spout = (self.make)();
            spout.open(&station.context)?;
            for culprit in culprits.iter().filter(|it| it.task == station.context.task()) {
                let (component, cause) = ((*culprit.component).into(), (*culprit.cause).into());
                spout.failed_earlier(culprit.id, &Failure { component, cause }, culprit.times);
            }
            self.parks = !spout.rewinds();
            Ok(spout)
        });
        self.parks &= self.post.board.plan.is_checkpointed() && self.is_tracked();
        (self.active, self.due) = (false, Due::Now);
        self.spout.is_some()
    }

    fn end(&mut self, mode: Mode, now: Instant) -> Turn {
        if self.saves_alone {
            self.publish_positions(now);
        }
        if let Some(mut spout) = self.spout.take() {
            self.post.attempt(move || spout.close());
        }
        if mode != Mode::Closing {
            self.out.emitter().mark(Marker::End);
        }
        Turn::Ended
    }

    fn is_tracked(&self) -> bool {
        self.out.is_tracked()
    }

    /// A request may be between two of its rounds.
    fn is_settled(&self) -> bool {
        self.ledger.pending() == 0 && !(self.serves && self.due == Due::Now)
    }

    fn room(&self) -> usize {
        let room = if self.is_tracked() {
            self.window.room(self.ledger.pending())
        } else {
            UNTRACKED_TURN
        };
        room.min(self.allowance)
    }

    fn may_pull(&self) -> bool {
        (self.active || self.serves) && self.room() > 0
    }

    fn wants_next(&self, now: Instant) -> bool {
        self.may_pull() && (self.due == Due::Now || matches!(self.due, Due::At(due) if due <= now))
    }

    fn pull(&mut self, now: Instant, beat: u32) {
        let room = self.room();
        let Some(spout) = &mut self.spout else { return };
        let pulse = &self.post.board.metronome.pulse;
        self.due = match guard(|| spout.pull(&mut self.out, room, pulse, beat)) {
            Ok(Next::More) => Due::Now,
            Ok(Next::Idle) => {
                let longer =
                    if self.out.has_emitted() { Duration::ZERO } else { self.idle_pause * 2 };
                self.idle_pause = longer.clamp(SHORTEST_IDLE, LONGEST_IDLE);
                Due::At(now + self.idle_pause)
            }
            Ok(Next::After(pause)) => now.checked_add(pause).map_or(Due::WhenWoken, Due::At),
            Ok(Next::Waiting) => Due::WhenWoken,
            Ok(Next::Done) => Due::Never,
            Err(mishap) => {
                self.post.record(&mishap.fault);
                if mishap.panicked {
                    self.out.emitter().repair();
                    self.flush(now);
                    self.restart(now, &mishap.fault.cause);
                }
                self.errors.fail(now);
                self.errors.until.map_or(Due::Now, Due::At)
            }
        };
    }

    /// Sends what was emitted and enters it in the ledger. Verdicts are read only after this, so
    /// none comes before its message.
    fn flush(&mut self, now: Instant) {
        self.ids.clear();
        self.out.flush(&mut self.post.settled, &mut self.ids);
        self.given_up.extend(self.out.take_given_up());
        self.allowance = self.allowance.saturating_sub(self.ids.len());
        let faults = std::mem::take(&mut self.post.settled.faults);
        if self.is_tracked() {
            let credits = &mut self.post.settled.credits;
            for root in faults.iter().flat_map(|fault| &fault.roots) {
                // A message that could not be sent must not pass for one that is complete.
                let index = root.since(credits[0].root) as usize;
                credits[index].xor = u64::MAX;
            }
            if !self.ids.is_empty() {
                self.stopwatch.handle_flush(&self.ledger, now);
            }
            self.ledger.open(&self.ids, credits, now, &mut self.acked);
            credits.clear();
        } else {
            self.acked.extend(&self.ids);
        }
        for fault in faults {
            self.post.record(&fault);
            let failure = self.failure(self.post.station.context.task(), fault.cause.into());
            let ids = fault.roots.iter().filter_map(|&root| self.ledger.fail(root, now));
            self.failed.extend(ids.map(|id| (id, failure.clone())));
        }
        if let Some(latest) = self.out.emitter().take_latest_time() {
            self.watermark.handle_emitted(latest, self.ledger.opened(), now);
        }
        if self.post.publish() {
            self.transactions.handle_emitted(self.ids.len(), now);
            self.plan_save(now);
            self.unmarked = true;
            self.idle_pause = Duration::ZERO;
        }
    }

    fn read_mail(&mut self, now: Instant) {
        let mut arrived = std::mem::take(&mut self.verdicts);
        let mut mail = self.post.station.inbox.mail();
        std::mem::swap(&mut mail.verdicts, &mut arrived);
        mail.nudged = false;
        if std::mem::take(&mut mail.woken) {
            self.due = Due::Now;
        }
        drop(mail);
        let pending = self.ledger.pending();
        for Verdicts { from, notices, credits } in arrived.drain(..) {
            notices.into_iter().for_each(|notice| self.heed(from, notice, now));
            let before = self.acked.len();
            let note = |lap: Lap| {
                if !self.given_up.contains(&lap.id) {
                    self.post.station.tally.note_completed(lap.weight, lap.age);
                }
            };
            let youngest =
                self.stopwatch.apply(&mut self.ledger, &credits, now, &mut self.acked, note);
            if let Some(age) = youngest {
                self.window.completed(self.acked.len() - before, age, pending);
            }
        }
        self.verdicts = arrived;
    }

    fn heed(&mut self, from: TaskId, notice: Notice, now: Instant) {
        match notice {
            Notice::Failed { root, cause } => {
                if let Some(id) = self.ledger.fail(root, now) {
                    self.failed.push((id, self.failure(from, cause)));
                }
            }
            Notice::Answered { root, line } => {
                if let Some(id) = self.ledger.id_of(root) {
                    self.call(now, |spout| spout.answered(id, &line));
                }
            }
            Notice::Extended(root) => self.ledger.extend(root, now),
            Notice::Held { root, sample } => {
                self.ledger.note_holder(root, Holder { task: from, sample });
                self.suspect = Some((from, now));
            }
            Notice::Stuck => self.suspect = Some((from, now)),
            Notice::Queued(root) => self.ledger.note_queued(root, now),
            Notice::Starved(tuples) => self.window.grow(tuples, self.ledger.pending()),
            // What bolts had gathered is gone too, even of requests that have nothing pending.
            Notice::Lost { .. } if self.serves => self.forget(),
            Notice::Lost { cause } => {
                let failure = self.failure(self.post.station.context.task(), cause);
                let ids = self.ledger.fail_all();
                self.fail_here(&ids, &failure, None);
            }
        }
    }

    fn expire(&mut self, now: Instant) {
        let expired = self.ledger.expire(now);
        let Some(timeout) = self.post.board.plan.settings.message_timeout else { return };
        self.window.shrink(expired.len());
        let suspect =
            self.suspect.filter(|&(_, since)| now - since <= timeout).map(|(task, _)| task);
        let holder = |holder: &Option<Holder>| holder.as_ref().map(|holder| holder.task);
        for run in expired.chunk_by(|(_, one), (_, next)| holder(one) == holder(next)) {
            let (task, why) = match (holder(&run[0].1), suspect) {
                (Some(task), _) => (task, "this bolt kept a tuple and did not ack it"),
                (None, Some(task)) => (task, "this bolt is not getting through its input"),
                (None, None) => (self.post.station.context.task(), "no bolt is known to hold it"),
            };
            let failure = self.failure(task, format!("timed out after {timeout:?}: {why}").into());
            let ids: Vec<_> = run.iter().map(|&(id, _)| id).collect();
            let sample = run[0].1.as_ref().and_then(|holder| holder.sample.as_deref());
            self.fail_here(&ids, &failure, sample);
        }
    }

    /// For failures that no bolt has recorded.
    fn fail_here(&mut self, ids: &[u64], failure: &Failure, sample: Option<&str>) {
        if !ids.is_empty() {
            let (component, cause, count) =
                (&*failure.component, &*failure.cause, ids.len() as u64);
            self.post.note(Occurrence { component, cause, count, sample, backtrace: None });
            self.failed.extend(ids.iter().map(|&id| (id, failure.clone())));
        }
    }

    fn failure(&self, task: TaskId, cause: Arc<str>) -> Failure {
        Failure { component: self.post.board.plan.component_of(task).name.as_str().into(), cause }
    }

    fn call_back(&mut self, now: Instant) {
        if self.acked.is_empty() && self.failed.is_empty() {
            return;
        }
        let (mut acked, failed) =
            (std::mem::take(&mut self.acked), std::mem::take(&mut self.failed));
        let mut dead = 0;
        if !self.given_up.is_empty() {
            dead = acked.iter().filter(|id| self.given_up.remove(id)).count();
            failed.iter().for_each(|(id, _)| _ = self.given_up.remove(id));
        }
        self.post.station.acked.fetch_add((acked.len() - dead) as u64, Relaxed);
        self.post.station.failed.fetch_add((failed.len() + dead) as u64, Relaxed);
        self.post.board.stir();
        if self.serves {
            self.due = Due::Now;
        } else if let Some((id, failure)) = failed.first() {
            if self.post.board.plan.settings.guarantee == Guarantee::ExactlyOnce {
                return self.roll_back_for(*id, failure);
            }
            self.due = Due::Now;
        }
        self.watermark.handle_outcomes(&acked, failed.iter().map(|&(id, _)| id), now);
        self.plan_save(now);
        if self.parks {
            self.transactions.park(&mut acked);
        }
        self.call(now, |spout| {
            spout.ack_all(&acked);
            failed.iter().for_each(|(id, failure)| spout.fail(*id, failure));
        });
        acked.clear();
        self.acked = acked;
    }

    fn call(&mut self, now: Instant, call: impl FnOnce(&mut dyn AnySpout)) {
        let Some(spout) = &mut self.spout else { return };
        let called = guard(|| {
            call(&mut **spout);
            Ok(())
        });
        if let Err(mishap) = called {
            self.post.record(&mishap.fault);
            self.restart(now, &mishap.fault.cause);
        }
    }

    fn restart(&mut self, now: Instant, cause: &str) {
        self.post.discard(self.spout.take(), cause);
        self.post.roll_back(cause);
        self.post.retry.fail(now);
        self.forget();
    }

    /// The next value knows nothing of this one's messages.
    fn forget(&mut self) {
        self.spout = None;
        self.ledger.fail_all();
        self.given_up.clear();
        self.acked.clear();
        self.failed.clear();
    }
}
