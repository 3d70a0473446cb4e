//! The thread on which a task talks to its server, so that it can fill the next batch meanwhile.

use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::thread::{self, JoinHandle};

use anyhow::bail;
use squall_topology::{Result, TaskContext};

/// Runs one errand at a time, and wakes the task with each reply. Dropping it waits for the last.
pub(super) struct Courier<Errand, Reply> {
    errands: Option<SyncSender<Errand>>,
    replies: Receiver<Reply>,
    thread: Option<JoinHandle<()>>,
}

/// Wakes the task when the thread ends, as it does in a panic too.
struct Farewell<Reply>(Option<SyncSender<Reply>>, std::task::Waker);

impl<Reply> Drop for Farewell<Reply> {
    fn drop(&mut self) {
        self.0 = None;
        self.1.wake_by_ref();
    }
}

impl<Errand: Send + 'static, Reply: Send + 'static> Courier<Errand, Reply> {
    pub fn start(
        context: &TaskContext,
        mut run: impl FnMut(Errand) -> Reply + Send + 'static,
    ) -> Result<Self> {
        let ((errands, queue), (reply, replies)) = (sync_channel(1), sync_channel(1));
        let farewell = Farewell(Some(reply), context.waker().clone());
        let thread = thread::Builder::new().name("courier".into()).spawn(move || {
            let Farewell(reply, waker) = &farewell;
            for errand in queue {
                _ = reply.as_ref().map(|reply| reply.send(run(errand)));
                waker.wake_by_ref();
            }
        })?;
        Ok(Self { errands: Some(errands), replies, thread: Some(thread) })
    }

    /// Only once the last errand has been replied to.
    pub fn send(&self, errand: Errand) {
        // If the thread has gone, `reply` says so.
        _ = self.errands.as_ref().map(|errands| errands.send(errand));
    }

    pub fn reply(&self) -> Result<Option<Reply>> {
        match self.replies.try_recv() {
            Err(TryRecvError::Disconnected) => bail!("it panicked while it talked to its server"),
            reply => Ok(reply.ok()),
        }
    }
}

impl<Errand, Reply> Drop for Courier<Errand, Reply> {
    fn drop(&mut self) {
        self.errands = None;
        _ = self.thread.take().map(JoinHandle::join);
    }
}
