//! All that one worker sends to another. A link outlives its connections: while there is none,
//! senders use up their credit and wait.

pub mod frame;
mod mesh;
mod session;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use frame::Header;
pub use mesh::Mesh;
use parking_lot::Mutex;
use squall_topology::TaskId;
use squall_topology::engine::{BACKLOG_SLACK_BYTES, Batch, Marker};
use squall_topology::plan::ChannelId;
use tokio::sync::Notify;

use crate::acking::Verdicts;
use crate::channel::{Gate, MIN_CREDIT_BYTES, Spares};

pub struct Link {
    /// The peer's number.
    pub worker: u32,
    /// For the batches that come in.
    pub spares: Spares,
    /// Tuples and markers, which credits bound.
    bulk: Lane<Vec<Bytes>>,
    /// Verdicts and credits, which the peer's pending messages bound. They never wait behind tuples.
    urgent: Lane<Vec<u8>>,
    unannounced: Mutex<Unannounced>,
    gates: Mutex<HashMap<ChannelId, Arc<Gate>>>,
    /// The last of each kind, to be repeated on the next connection.
    last_markers: Mutex<BTreeMap<(ChannelId, u8), Marker>>,
}

/// Below these sizes, frames wait for others to share their packet. Together they are under half of
/// the least credit, so no sender can be waiting for them, and a shuffle overlooks so small a backlog.
const PROMPT_TUPLE_BYTES: usize = MIN_CREDIT_BYTES / 4;
const PROMPT_CREDIT_BYTES: usize = BACKLOG_SLACK_BYTES;
const _: () = assert!(PROMPT_TUPLE_BYTES + PROMPT_CREDIT_BYTES < MIN_CREDIT_BYTES / 2);

/// What has been queued since the network was last woken.
#[derive(Default)]
struct Unannounced {
    tuple_bytes: usize,
    credit_bytes: usize,
    verdicts: bool,
}

#[derive(Default)]
struct Lane<Queue> {
    queue: Mutex<Queue>,
    filled: Notify,
}

impl Link {
    pub fn new(worker: u32, spare_bytes: usize) -> Self {
        let (bulk, urgent, unannounced, gates, last_markers) = Default::default();
        Self {
            worker,
            spares: Spares::new(spare_bytes),
            bulk,
            urgent,
            unannounced,
            gates,
            last_markers,
        }
    }

    /// Has the credit that the peer returns for `channel` go to `gate`.
    pub fn guard(&self, channel: ChannelId, gate: Gate) -> Arc<Gate> {
        Arc::clone(self.gates.lock().entry(channel).insert_entry(Arc::new(gate)).get())
    }

    pub fn send_tuples(&self, channel: ChannelId, batch: &mut Batch) {
        let (bytes, pieces) = (batch.bytes(), frame::of_tuples(channel, batch));
        self.bulk.queue.lock().extend(pieces.into_iter().map(Bytes::from));
        self.announce_if(|waiting| {
            waiting.tuple_bytes += bytes;
            waiting.tuple_bytes >= PROMPT_TUPLE_BYTES
        });
    }

    pub fn send_marker(&self, channel: ChannelId, marker: Marker) {
        self.last_markers.lock().insert((channel, marker.rank()), marker);
        self.bulk.queue.lock().push(marker_frame(channel, marker).into());
        self.announce_if(|_| true);
    }

    pub fn send_verdicts(&self, spout: TaskId, verdicts: Verdicts) {
        let Verdicts { from, notices, credits } = verdicts;
        let header = Header::Verdicts { spout, from, notices };
        let credits = bytemuck::cast_slice(&credits);
        frame::write(&mut self.urgent.queue.lock(), &header, credits);
        self.unannounced.lock().verdicts = true;
    }

    pub fn return_credit(&self, channel: ChannelId, bytes: usize) {
        frame::write(&mut self.urgent.queue.lock(), &Header::Credit { channel, bytes }, &[]);
        self.unannounced.lock().credit_bytes += bytes;
    }

    /// Sends what is queued. A task does so once a turn, to wake the network once.
    pub fn dispatch(&self) {
        self.announce_if(|waiting| {
            waiting.tuple_bytes > 0
                || waiting.verdicts
                || waiting.credit_bytes >= PROMPT_CREDIT_BYTES
        });
    }

    fn announce_if(&self, is_due: impl FnOnce(&mut Unannounced) -> bool) {
        let mut waiting = self.unannounced.lock();
        if is_due(&mut waiting) {
            *waiting = Unannounced::default();
            drop(waiting);
            self.urgent.filled.notify_one();
            self.bulk.filled.notify_one();
        }
    }

    /// Forgets what was on its way over a connection that has ended.
    fn reset(&self) {
        let markers = self.last_markers.lock();
        let frames =
            markers.iter().map(|(&(channel, _), &marker)| marker_frame(channel, marker).into());
        *self.bulk.queue.lock() = frames.collect();
        self.urgent.queue.lock().clear();
        self.gates.lock().values().for_each(|gate| gate.release(usize::MAX));
    }
}

fn marker_frame(channel: ChannelId, marker: Marker) -> Vec<u8> {
    let mut frame = Vec::new();
    frame::write(&mut frame, &Header::Marker(channel, marker), &[]);
    frame
}
