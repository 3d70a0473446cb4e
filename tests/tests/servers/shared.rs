//! A server that is slow to start, for the tests that run at the same time and do not restart it.

use std::ops::Deref;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::{self, JoinHandle};

use squall_tests::Server;

pub type Slot<T> = Mutex<Weak<Shared<T>>>;

/// The server ends with the last test that holds this.
pub struct Shared<T> {
    handle: T,
    /// A server ends with the thread that started it, so it has its own.
    keeper: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl<T: Send + 'static> Shared<T> {
    pub fn get(slot: &Slot<T>, start: fn() -> (Server, T)) -> Arc<Self> {
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        slot.upgrade().unwrap_or_else(|| {
            let ((give, given), (stop, stopped)) = (sync_channel(1), sync_channel(0));
            let thread = thread::spawn(move || {
                let (_server, handle) = start();
                give.send(handle).unwrap();
                stopped.recv().ok();
            });
            let handle = given.recv().expect("the server starts");
            let shared = Arc::new(Self { handle, keeper: Some((stop, thread)) });
            *slot = Arc::downgrade(&shared);
            shared
        })
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.handle
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.keeper.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}
