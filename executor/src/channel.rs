//! A channel's credit and buffers, and its sending end.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Condvar, Mutex};
use squall_topology::TaskId;
use squall_topology::engine::{Batch, Channel, Marker};
use squall_topology::plan::{ChannelId, Plan};

use crate::inbox::{Content, Envelope};
use crate::link::Link;
use crate::meter::Wait;
use crate::metronome::Metronome;
use crate::task::{Activity, Station};

pub const MIN_CREDIT_BYTES: usize = 8 << 10;
const MAX_CREDIT_BYTES: usize = 4 << 20;
/// Within a worker there is no round trip to cover, and only large tuples need more than this.
const USUAL_LOCAL_CREDIT_BYTES: usize = 1536 << 10;
/// Large enough to hide a wake-up, and small enough to stay in a core's cache.
const MAX_BATCH_BYTES: usize = 64 << 10;
/// Credit is this fraction of a worker's memory. Spare buffers and QUIC take about as much again.
const MEMORY_SHARE: u64 = 64;

/// Each task has an equal share of credit, which the channels into it divide. So a task with one
/// sender gets work in large pieces, however many channels there are further on.
#[derive(Clone, Copy)]
pub struct Credits {
    /// `None` is no limit.
    each_task: Option<usize>,
}

impl Credits {
    pub const UNLIMITED: Self = Self { each_task: None };

    /// The same in every worker, so that a sender's credit is what its receiver has room for.
    pub fn new(plan: &Plan, memory_bytes: u64, host: impl Fn(TaskId) -> usize) -> Self {
        let mut shares = vec![0.0; plan.settings.workers as usize];
        for ChannelId { from, to, .. } in plan.channels() {
            let share = 1.0 / fan_in(plan, to) as f64;
            shares[host(to)] += share;
            shares[host(from)] += if host(from) == host(to) { 0.0 } else { share };
        }
        let busiest = shares.into_iter().fold(1.0, f64::max);
        Self { each_task: Some(((memory_bytes / MEMORY_SHARE) as f64 / busiest) as usize) }
    }

    pub fn of_channel_into(self, plan: &Plan, to: TaskId) -> usize {
        self.of_one_in(fan_in(plan, to))
    }

    pub fn largest(self) -> usize {
        self.of_one_in(1)
    }

    fn of_one_in(self, channels: usize) -> usize {
        let divided = |all: usize| (all / channels).clamp(MIN_CREDIT_BYTES, MAX_CREDIT_BYTES);
        self.each_task.map_or(usize::MAX, divided)
    }
}

fn fan_in(plan: &Plan, task: TaskId) -> usize {
    plan.component_of(task).inputs.iter().map(|input| plan.source(input).0.tasks.len()).sum()
}

/// Holds a sender back while its receiver has a credit's worth of bytes to work through.
pub struct Gate {
    most_credit: usize,
    /// Changed only under the lock, as is the next.
    credit: AtomicUsize,
    backlog: AtomicUsize,
    lock: Mutex<()>,
    room: Condvar,
}

impl Gate {
    pub fn remote(credit: usize) -> Self {
        let (backlog, lock, room) = Default::default();
        Self { most_credit: credit, credit: credit.into(), backlog, lock, room }
    }

    pub fn local(credit: usize) -> Self {
        let is_limited = credit <= MAX_CREDIT_BYTES;
        let first = if is_limited { credit.min(USUAL_LOCAL_CREDIT_BYTES) } else { credit };
        Self { credit: first.into(), ..Self::remote(credit) }
    }

    fn credit(&self) -> usize {
        self.credit.load(Relaxed)
    }

    /// The last batch in may overshoot, so a tuple larger than the credit still passes.
    fn enter(&self, bytes: usize, sender: &Station, metronome: &Metronome) {
        let mut lock = self.lock.lock();
        self.credit.store(self.credit().max(4 * bytes).min(self.most_credit), Relaxed);
        if self.backlog.load(Relaxed) >= self.credit() {
            sender.set_activity(Activity::Blocked);
            metronome.note_crowding();
            let is_full = |(): &mut ()| self.backlog.load(Relaxed) >= self.credit();
            sender.tally.waiting(Wait::ForRoom, || self.room.wait_while(&mut lock, is_full));
            sender.set_activity(Activity::Running);
        }
        self.backlog.fetch_add(bytes, Relaxed);
    }

    pub fn release(&self, bytes: usize) {
        let lock = self.lock.lock();
        let backlog = self.backlog.load(Relaxed).saturating_sub(bytes);
        self.backlog.store(backlog, Relaxed);
        drop(lock);
        // Waking the sender for every batch would cost more than the batch.
        if backlog <= self.credit() / 2 {
            self.room.notify_one();
        }
    }
}

/// Used batches on their way back to be refilled.
pub struct Spares {
    limit_bytes: usize,
    batches: Mutex<(Vec<Batch>, usize)>,
}

impl Spares {
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, batches: Mutex::default() }
    }

    pub fn take(&self) -> Batch {
        let (batches, bytes) = &mut *self.batches.lock();
        batches.pop().inspect(|batch| *bytes -= batch.capacity()).unwrap_or_default()
    }

    fn put(&self, batch: Batch) {
        let (batches, bytes) = &mut *self.batches.lock();
        if *bytes + batch.capacity() <= self.limit_bytes {
            *bytes += batch.capacity();
            batches.push(batch);
        }
    }
}

/// Where a batch's credit and buffers go once it has been worked through.
#[derive(Clone)]
pub enum Receipt {
    Local(Arc<(Gate, Spares)>),
    Remote(Arc<Link>),
}

impl Receipt {
    pub fn settle(self, channel: ChannelId, batch: Batch) {
        let bytes = batch.bytes();
        match self {
            Self::Local(shared) => {
                shared.1.put(batch);
                shared.0.release(bytes);
            }
            Self::Remote(link) => {
                link.spares.put(batch);
                link.return_credit(channel, bytes);
            }
        }
    }
}

pub struct Sender {
    pub id: ChannelId,
    pub from: Arc<Station>,
    pub metronome: Arc<Metronome>,
    pub route: Route,
}

pub enum Route {
    Local { to: Arc<Station>, shared: Arc<(Gate, Spares)> },
    Remote { link: Arc<Link>, gate: Arc<Gate> },
}

impl Sender {
    fn gate(&self) -> &Gate {
        match &self.route {
            Route::Local { shared, .. } => &shared.0,
            Route::Remote { gate, .. } => gate,
        }
    }

    fn deliver(&self, to: &Station, content: Content) {
        let envelope = Envelope { channel: self.id, content };
        to.inbox.put_unhurried(&self.metronome, |mail| envelope.join(&mut mail.envelopes));
        if self.backlog() >= self.gate().credit() / 2 {
            to.inbox.announce();
        }
    }
}

impl Channel for Sender {
    fn send(&mut self, batch: &mut Batch) {
        self.gate().enter(batch.bytes(), &self.from, &self.metronome);
        match &self.route {
            Route::Local { to, shared } => {
                let full = std::mem::replace(batch, shared.1.take());
                self.deliver(to, Content::Tuples(full, Receipt::Local(Arc::clone(shared))));
            }
            Route::Remote { link, .. } => link.send_tuples(self.id, batch),
        }
    }

    fn mark(&mut self, marker: Marker) {
        match &self.route {
            Route::Local { to, .. } => self.deliver(to, Content::Marker(marker)),
            Route::Remote { link, .. } => link.send_marker(self.id, marker),
        }
    }

    fn backlog(&self) -> usize {
        self.gate().backlog.load(Relaxed)
    }

    fn batch_bytes(&self) -> usize {
        (self.gate().credit() / 4).min(MAX_BATCH_BYTES)
    }

    fn is_local(&self) -> bool {
        matches!(self.route, Route::Local { .. })
    }
}
