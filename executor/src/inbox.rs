//! All that a task waits for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Wake;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};
use squall_topology::engine::{Batch, Marker};
use squall_topology::plan::ChannelId;

use crate::acking::Verdicts;
use crate::channel::Receipt;
use crate::metronome::Metronome;

pub struct Envelope {
    pub channel: ChannelId,
    pub content: Content,
}

impl Envelope {
    /// Watermarks use no credit, so one replaces another that no tuple has followed.
    pub fn join(self, queue: &mut VecDeque<Self>) {
        let is_watermark = |it: &Self| matches!(it.content, Content::Marker(Marker::Watermark(_)));
        let before = queue.iter_mut().rev().take_while(|_| is_watermark(&self));
        match { before }.find(|earlier| earlier.channel == self.channel) {
            Some(earlier) if is_watermark(earlier) => *earlier = self,
            _ => queue.push_back(self),
        }
    }
}

pub enum Content {
    Tuples(Batch, Receipt),
    Marker(Marker),
}

/// Credits bound the envelopes, and the tuples in flight bound the verdicts, so putting never waits.
#[derive(Default)]
pub struct Inbox {
    mail: Mutex<Mail>,
    arrived: Condvar,
    /// Something was put that the task has not been woken for.
    unannounced: AtomicBool,
}

#[derive(Default)]
pub struct Mail {
    pub envelopes: VecDeque<Envelope>,
    pub verdicts: Vec<Verdicts>,
    /// By the task's own waker.
    pub woken: bool,
    /// The worker's orders have changed.
    pub nudged: bool,
}

/// What ends a task's sleep, besides verdicts, wakes and nudges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sleep {
    pub until: Option<Instant>,
    pub wants_envelopes: bool,
    /// It waits on something outside the topology, which a fake clock cannot hurry.
    pub on_outside_work: bool,
    /// The task is at its capacity, though its work is done elsewhere.
    pub occupied: bool,
}

impl Mail {
    pub fn ends(&self, sleep: Sleep) -> bool {
        self.woken
            || self.nudged
            || !self.verdicts.is_empty()
            || (sleep.wants_envelopes && !self.envelopes.is_empty())
    }
}

impl Inbox {
    pub fn put(&self, add: impl FnOnce(&mut Mail)) {
        add(&mut self.mail.lock());
        self.arrived.notify_one();
    }

    /// In a crowded worker, this leaves the waking to the next beat, when there is more to do.
    pub fn put_unhurried(&self, metronome: &Metronome, add: impl FnOnce(&mut Mail)) {
        add(&mut self.mail.lock());
        self.unannounced.store(true, SeqCst);
        if !metronome.is_crowded() {
            self.announce();
        }
    }

    /// Returns whether there was anything to wake the task for.
    pub fn announce(&self) -> bool {
        let is_due = self.unannounced.load(SeqCst) && self.unannounced.swap(false, SeqCst);
        if is_due {
            self.arrived.notify_one();
        }
        is_due
    }

    pub fn mail(&self) -> MutexGuard<'_, Mail> {
        self.mail.lock()
    }

    pub fn wait(&self, sleep: Sleep) {
        let mut mail = self.mail.lock();
        let empty = |mail: &mut Mail| !mail.ends(sleep);
        match sleep.until {
            Some(until) => _ = self.arrived.wait_while_until(&mut mail, empty, until),
            None => self.arrived.wait_while(&mut mail, empty),
        }
    }
}

impl Wake for Inbox {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.put(|mail| mail.woken = true);
    }
}
