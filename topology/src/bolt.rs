use crate::{FromRow, Output, Result, Streams, TaskContext};

/// A step that receives tuples and may emit more. Each task has its own value and its own thread,
/// so a bolt may block.
///
/// A panic fails the tuple at hand and restarts the task with a fresh value. So does an error from
/// [`tick`](Self::tick), [`wake`](Self::wake) or [`flush`](Self::flush).
#[allow(unused_variables)]
pub trait Bolt: 'static {
    /// A struct with `#[derive(Tuple)]`, or [`Row`](crate::Row).
    type Input<'a>: FromRow<'a>
    where
        Self: Sized;

    /// Declares the streams that it emits, unless the topology does so.
    fn declare(&self, streams: &mut Streams) -> Result<()> {
        Ok(())
    }

    /// Runs before the first tuple. An error fails a job that is starting; after a restart, the
    /// task tries again with backoff.
    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        Ok(())
    }

    /// What it emits is anchored to `input`. `Ok` acks the input and an error fails it, unless the
    /// bolt [keeps](Output::keep) it.
    fn execute(&mut self, input: Self::Input<'_>, out: &mut Output) -> Result<()>
    where
        Self: Sized;

    /// Runs at the interval that the topology set, also while the job is inactive.
    fn tick(&mut self, out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Runs after [`TaskContext::waker`] is woken, and when [`Output::wake_after`] is due.
    fn wake(&mut self, out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Runs after each run of `execute` calls, before their acks leave: the place to write out a
    /// buffer. An error fails all of those tuples.
    fn end_batch(&mut self) -> Result<()> {
        Ok(())
    }

    /// Asked before each tuple, and before finishing.
    #[inline(always)]
    fn readiness(&self) -> Readiness {
        Readiness::Ready
    }

    /// Every spout upstream has run out: release the tuples kept for a batch that will not fill.
    fn flush(&mut self, out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Every input has ended: emit the final results. An error fails the job.
    fn finish(&mut self, out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Runs after `finish`, and after an error that restarts the task.
    fn cleanup(&mut self) {}
}

/// The state of a bolt whose work goes on outside `execute`. It must wake its task when that work
/// moves on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// Nothing is under way.
    Ready,
    /// Work is under way, and there is room for more. The task does not finish yet.
    Working,
    /// Work is under way, and the next tuple must wait.
    Full,
}
