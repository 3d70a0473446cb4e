use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::engine::{Anchor, Emitter, Fault, Lineage, Root, Target};
use crate::kept::Holdings;
use crate::state::{Keys, Timers};
use crate::{Clock, END_OF_TIME, Kept, Key, Result, TaskId, Tuple};

/// Where a bolt emits.
///
/// A tuple that cannot be sent, because its stream is undeclared or it has the wrong fields or is
/// too large, fails the messages that it is anchored to, and shows in `squall errors`.
pub struct Output {
    pub(crate) emitter: Emitter,
    pub(crate) lineage: Lineage,
    pub(crate) holdings: Holdings,
    /// The fields of each input.
    pub(crate) names: Rc<[Vec<String>]>,
    pub(crate) origin: Origin,
    pub(crate) alarm: Option<Instant>,
    pub(crate) keys: Keys,
    pub(crate) task_key: Vec<u8>,
    pub(crate) timers: Timers,
    pub(crate) watermark: i64,
    /// One moment, on the task's clock and in milliseconds since 1970.
    pub(crate) started: (Instant, i64),
}

/// Where the tuple at hand came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// Its place among the bolt's inputs: see [`TaskContext::source`](crate::TaskContext::source).
    pub input: usize,
    pub task: TaskId,
}

impl Output {
    /// Emits on the default stream. Inside `execute`, the tuple is anchored to the input.
    #[inline(always)]
    pub fn emit(&mut self, tuple: impl Tuple) {
        self.anchored().emit(tuple);
    }

    /// Starts a tuple on another stream, anchored as `emit` does.
    #[inline]
    pub fn stream(&mut self, name: &str) -> Emit<'_> {
        self.anchored().stream(name)
    }

    /// Starts a tuple for one task of a bolt that has the direct grouping, anchored as `emit` does.
    #[inline]
    pub fn direct(&mut self, task: TaskId) -> Emit<'_> {
        self.anchored().direct(task)
    }

    /// Adds a line to the answer of the [request](crate::Requests) that the tuple at hand came of.
    pub fn answer(&mut self, line: impl Display) {
        self.anchored().answer(line);
    }

    /// Starts a tuple whose fate does not affect any message.
    pub fn unanchored(&mut self) -> Emit<'_> {
        Emit::new(&mut self.emitter, Anchor::NONE)
    }

    /// For emitting what is made of managed state, which replaying the input would not make again.
    /// If such a tuple fails, or `emit` does, the job goes back to its last checkpoint. Outside
    /// `execute`, a bolt with state emits so by default.
    pub fn of_state(&mut self, emit: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let before = self.lineage.replace_anchor((self.emitter.anchor(&[Root::STATE]), u32::MAX));
        let outcome = catch_unwind(AssertUnwindSafe(|| emit(self)));
        self.lineage.replace_anchor(before);
        if !matches!(outcome, Ok(Ok(()))) {
            let cause = "it failed while emitting from its state".to_owned();
            self.emitter.fault(Fault::of_tuple(vec![Root::STATE], cause, None));
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Starts a tuple anchored to these kept tuples alone: if it fails, so do all their messages.
    pub fn anchored_to<'k>(&mut self, anchors: impl IntoIterator<Item = &'k Kept>) -> Emit<'_> {
        let anchor = self.emitter.anchor(self.holdings.distinct_roots(anchors));
        Emit::new(&mut self.emitter, anchor)
    }

    /// Takes over the ack of the tuple at hand.
    ///
    /// # Panics
    /// Outside `execute`, or if called twice for one tuple.
    pub fn keep(&mut self) -> Kept {
        let edge = self.lineage.detach(&mut self.emitter.credits);
        let edge = edge.expect("`keep` is for the input of `execute`, once");
        let Origin { input, .. } = self.origin;
        let row = self.lineage.row_named(&self.names[input]);
        self.holdings.keep(row, input, self.lineage.spans_of_row(), edge, self.emitter.now)
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// The key by which the tuple at hand came to this task: the values of a fields grouping, and
    /// none for the global one. In `timer` it is the timer's. Otherwise it is [`Self::task_key`].
    #[inline(always)]
    pub fn key(&mut self) -> Key<'_> {
        let Self { keys, lineage, names, origin, .. } = self;
        let key = match keys.text_column {
            Some(column) => {
                let (slots, long_values) = lineage.batch.raw(column);
                Key::in_slot(&slots[lineage.row as usize], long_values)
            }
            None => keys.routed(lineage.at_hand(names, origin.input)),
        };
        key.of_row(lineage.row)
    }

    /// A key of any values, which moves between tasks along with [`Self::key`].
    pub fn key_of(&mut self, values: impl Tuple) -> Key<'_> {
        let group = self.key().group();
        self.keys.pinned(group, &values)
    }

    /// A key of this task's own. After a rebalance, a task may find those of several others.
    #[inline]
    pub fn task_key(&self) -> Key<'_> {
        Key::new(&self.task_key)
    }

    /// Has [`Bolt::timer`](crate::Bolt::timer) called for [`Self::key`] once `clock` reaches `at`.
    /// Setting it twice calls once. Timers are checkpointed if any bolt of the job has state.
    pub fn set_timer(&mut self, clock: Clock, at: i64) {
        let key = self.key().to_owned();
        key.with(|key| self.set_timer_for(key, clock, at));
    }

    /// As [`Self::set_timer`], for another of this task's keys.
    pub fn set_timer_for(&mut self, key: Key, clock: Clock, at: i64) {
        // A timer that keeps setting the next would otherwise never let the job end.
        if clock == Clock::Processing || self.watermark < END_OF_TIME {
            self.timers.set(key, clock, at);
        }
    }

    pub fn cancel_timer(&mut self, key: Key, clock: Clock, at: i64) {
        self.timers.cancel(key, clock, at);
    }

    /// No tuple with an earlier event time is expected. It starts at `i64::MIN`, never falls, and
    /// is [`END_OF_TIME`] once the spouts upstream are exhausted.
    #[inline]
    pub fn watermark(&self) -> i64 {
        self.watermark
    }

    /// [`Self::now`] in milliseconds since 1970: the time on [`Clock::Processing`].
    pub fn unix_millis(&self) -> i64 {
        self.started.1 + (self.now() - self.started.0).as_millis() as i64
    }

    /// The task's clock, good to about a millisecond. The test kit fakes it.
    pub fn now(&self) -> Instant {
        self.emitter.now
    }

    /// Has [`Bolt::wake`](crate::Bolt::wake) called after `delay` at the latest.
    pub fn wake_after(&mut self, delay: Duration) {
        self.alarm = self.now().checked_add(delay).into_iter().chain(self.alarm).min();
    }

    /// Adds to `squall errors` without failing anything.
    pub fn report(&mut self, cause: impl Display, sample: Option<String>) {
        self.emitter.report(cause, sample);
    }

    /// Starts a tuple, anchored as `emit` does.
    #[inline(always)]
    pub fn anchored(&mut self) -> Emit<'_> {
        let anchor = self.lineage.anchor(&mut self.emitter.credits);
        Emit::new(&mut self.emitter, anchor)
    }
}

/// A tuple about to be emitted.
#[must_use = "nothing is sent until `emit`"]
pub struct Emit<'a> {
    emitter: &'a mut Emitter,
    anchor: Anchor,
    /// `None` once an unknown stream has been reported.
    stream: Option<usize>,
    target: Target<'a>,
}

impl<'a> Emit<'a> {
    #[inline(always)]
    pub(crate) fn new(emitter: &'a mut Emitter, anchor: Anchor) -> Self {
        Self { emitter, anchor, stream: Some(0), target: Target::default() }
    }

    #[inline]
    pub fn stream(mut self, name: &str) -> Self {
        self.stream = self.emitter.find_stream(name, self.anchor);
        self
    }

    /// Sends it to this task alone, which must read the stream with the direct grouping.
    #[inline]
    pub fn direct(mut self, task: TaskId) -> Self {
        self.target.direct = Some(task);
        self
    }

    /// Adds the tasks that it goes to, to `tasks`.
    #[inline]
    pub fn noting_tasks(mut self, tasks: &'a mut Vec<TaskId>) -> Self {
        self.target.chosen = Some(tasks);
        self
    }

    /// Sends no tuple, and answers the requests that its anchors came of.
    pub fn answer(self, line: impl Display) {
        self.emitter.answer(self.anchor, line.to_string());
    }

    /// Blocks while the receiver has no room.
    #[inline(always)]
    pub fn emit(self, tuple: impl Tuple) {
        if let Some(stream) = self.stream {
            self.emitter.emit(stream, self.anchor, self.target, tuple);
        }
    }
}
