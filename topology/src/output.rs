use std::fmt::Display;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::engine::{Anchor, Emitter, Lineage, Target};
use crate::kept::Holdings;
use crate::{Kept, TaskId, Tuple};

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

    /// Starts a tuple whose fate does not affect any message.
    pub fn unanchored(&mut self) -> Emit<'_> {
        Emit::new(&mut self.emitter, Anchor::NONE)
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

    /// Blocks while the receiver has no room.
    #[inline(always)]
    pub fn emit(self, tuple: impl Tuple) {
        if let Some(stream) = self.stream {
            self.emitter.emit(stream, self.anchor, self.target, &tuple);
        }
    }
}
