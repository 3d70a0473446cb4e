use std::fmt::Display;
use std::time::{Duration, Instant};

use crate::engine::{Anchor, Emitter, Root};
use crate::{Emit, Failure, Positions, Result, Streams, TaskContext, Tuple};

/// A source of messages. Each task has its own value and its own thread.
///
/// A task hears exactly one of [`ack`](Self::ack) and [`fail`](Self::fail) for each message. A
/// panic restarts the task with a fresh value, which hears nothing of the old one's messages.
#[allow(unused_variables)]
pub trait Spout: 'static {
    /// Declares the streams that it emits, unless the topology does so.
    fn declare(&self, streams: &mut Streams) -> Result<()> {
        Ok(())
    }

    /// Runs first. An error fails a job that is starting; after a restart, the task tries again
    /// with backoff.
    fn open(&mut self, context: &TaskContext) -> Result<()> {
        Ok(())
    }

    /// Emits the next message, or a few. With nothing to emit it must return and not block: what
    /// it emitted just before may not have left yet. An error is reported, and `next` is called
    /// again after a pause.
    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next>;

    /// Every tuple that came of the message has been acked.
    fn ack(&mut self, id: u64) {}

    /// To replay the message, emit it again from `next`, which is called soon after.
    fn fail(&mut self, id: u64, failure: &Failure);

    /// Notes where a task that opens later should resume, so that it misses no message that has not
    /// been acked. It runs a few times a second while messages flow.
    fn save(&mut self, positions: &mut Positions) {}

    /// No rollback can now take the job behind what it last saved: the place to tell the source how
    /// far it has got. In a job with checkpoints, this runs once that checkpoint has committed.
    fn committed(&mut self) {}

    /// Whether it resumes exactly at what it saved, and gives a message the same id each time, as
    /// [`Guarantee::ExactlyOnce`](crate::Guarantee) needs. In a job with state, a spout that does
    /// not hears each `ack` only once a checkpoint has the message's effects.
    fn rewinds(&self) -> bool {
        false
    }

    /// Under exactly-once a failure rolls the job back, and `fail` is never called. Instead this
    /// is, after `open`, for each message that has caused rollbacks.
    fn failed_earlier(&mut self, id: u64, failure: &Failure, times: u32) {}

    /// Runs before the first `next`, and when the job is activated again.
    fn activate(&mut self) {}

    /// `next` will not be called for now; acks and failures still arrive.
    fn deactivate(&mut self) {}

    /// Runs last, once nothing is pending.
    fn close(&mut self) {}

    /// This and `answered` are for [`Requests`](crate::Requests).
    #[doc(hidden)]
    fn function(&self) -> Option<&str> {
        None
    }

    #[doc(hidden)]
    fn answered(&mut self, id: u64, line: &str) {}
}

/// When to call [`Spout::next`] again. A failure or [`TaskContext::waker`] ends any wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// At once.
    More,
    /// There was nothing: look again after a pause that grows to a tenth of a second.
    Idle,
    /// After this long.
    After(Duration),
    /// When woken. For a spout that waits on another thread or a future.
    Waiting,
    /// The input is exhausted. The task ends once nothing is pending.
    Done,
}

/// Where a spout emits.
pub struct SpoutOutput {
    pub(crate) emitter: Emitter,
    /// Of the messages since the last flush, whose roots are consecutive.
    pub(crate) ids: Vec<u64>,
    /// Those of `ids` that the spout has given up on.
    pub(crate) given_up: Vec<u64>,
    pub(crate) next_root: Root,
    pub(crate) tracked: bool,
}

impl SpoutOutput {
    /// Emits a message on the default stream. `id` comes back in `ack` or `fail`.
    #[inline(always)]
    pub fn emit(&mut self, id: u64, tuple: impl Tuple) {
        self.message(id).emit(tuple);
    }

    /// Starts a message, to be sent on another stream or to one task.
    #[inline(always)]
    pub fn message(&mut self, id: u64) -> Emit<'_> {
        let root = self.next_root;
        self.next_root = root.plus(1);
        self.ids.push(id);
        let anchor = if self.tracked { self.emitter.anchor(&[root]) } else { Anchor::NONE };
        Emit::new(&mut self.emitter, anchor)
    }

    /// As [`Self::message`], for one that the spout has given up on. The spout hears its `ack`, but
    /// the job's figures count it as a failure.
    pub fn dead_letter(&mut self, id: u64) -> Emit<'_> {
        self.given_up.push(id);
        self.message(id)
    }

    /// Starts a tuple that is not tracked: it is neither acked nor failed.
    pub fn untracked(&mut self) -> Emit<'_> {
        Emit::new(&mut self.emitter, Anchor::NONE)
    }

    /// The task's clock, good to about a millisecond. The test kit fakes it.
    pub fn now(&self) -> Instant {
        self.emitter.now
    }

    /// Adds to `squall errors` without failing anything.
    pub fn report(&mut self, cause: impl Display, sample: Option<String>) {
        self.emitter.report(cause, sample);
    }
}
