use crate::{FromRow, Output, Result, States, Streams, TaskContext, Timer};

/// A step that receives tuples and may emit more. Each task has its own value and its own thread,
/// so a bolt may block.
///
/// A panic fails the tuple at hand and restarts the task with a fresh value. So does an error from
/// [`tick`](Self::tick), [`timer`](Self::timer) or another hook. Its [`State`](crate::State)
/// is kept, or goes back to the last checkpoint with the whole job.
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

    /// Names each of its [`State`](crate::State)s, the same ones every time. They are restored
    /// before `prepare`. It is called often, so it should do nothing else.
    fn state(&mut self, states: &mut States) {}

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

    /// Runs when a timer from [`Output::set_timer`] is due. [`Output::key`] is then the timer's.
    fn timer(&mut self, timer: &Timer, out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Runs when [`Output::watermark`] has risen, after the timers that this made due.
    fn watermark(&mut self, out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Runs just before its state is saved in the checkpoint with this number.
    fn checkpoint(&mut self, number: u64, out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Runs once that checkpoint has committed, and after one is restored. An error restarts the
    /// task and has it run again. See [`TransactionalStore`](crate::TransactionalStore).
    fn committed(&mut self) -> Result<()> {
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

    /// Release the tuples kept for a batch that will not fill: every spout upstream has run out or
    /// paused, or a transaction is waiting for them.
    fn flush(&mut self, out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Every input has ended: emit the final results. An error fails the job.
    fn finish(&mut self, out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Runs after `finish`, before the task is moved, and after an error that restarts it.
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
    /// As `Working`, but more would only queue, so the time counts towards its capacity.
    Occupied,
    /// Work is under way, and the next tuple must wait.
    Full,
}
