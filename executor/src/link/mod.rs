//! All that one worker sends to another. A link outlives its connections: while there is none,
//! senders use up their credit and wait.

pub mod frame;
mod mesh;
mod session;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use foldhash::HashMap;
use frame::Header;
pub use mesh::Mesh;
use parking_lot::Mutex;
use squall_topology::TaskId;
use squall_topology::engine::{Batch, Marker};
use squall_topology::plan::ChannelId;
use tokio::sync::Notify;

use crate::acking::Verdicts;
use crate::channel::{Gate, Spares};

pub struct Link {
    /// The peer's number.
    pub worker: u32,
    /// For the batches that come in.
    pub spares: Spares,
    /// Tuples and markers, which credits bound.
    bulk: Lane<Vec<Bytes>>,
    /// Verdicts and credits, which the peer's pending messages bound. They never wait behind tuples.
    urgent: Lane<Vec<u8>>,
    urgent_waiting: AtomicBool,
    gates: Mutex<HashMap<ChannelId, Arc<Gate>>>,
    /// The last of each kind, to be repeated on the next connection.
    last_markers: Mutex<BTreeMap<(ChannelId, u8), Marker>>,
}

#[derive(Default)]
struct Lane<Queue> {
    queue: Mutex<Queue>,
    filled: Notify,
}

impl Link {
    pub fn new(worker: u32, spare_bytes: usize) -> Self {
        let (bulk, urgent, urgent_waiting, gates, last_markers) = Default::default();
        Self {
            worker,
            spares: Spares::new(spare_bytes),
            bulk,
            urgent,
            urgent_waiting,
            gates,
            last_markers,
        }
    }

    /// Has the credit that the peer returns for `channel` go to `gate`.
    pub fn guard(&self, channel: ChannelId, gate: Gate) -> Arc<Gate> {
        Arc::clone(self.gates.lock().entry(channel).insert_entry(Arc::new(gate)).get())
    }

    pub fn send_tuples(&self, channel: ChannelId, batch: &Batch) {
        let mut frame = Vec::with_capacity(batch.bytes());
        frame::write(&mut frame, &Header::Tuples(channel), |out| batch.encode(out));
        self.send_bulk(frame);
    }

    pub fn send_marker(&self, channel: ChannelId, marker: Marker) {
        self.last_markers.lock().insert((channel, marker.rank()), marker);
        self.send_bulk(marker_frame(channel, marker));
    }

    pub fn send_verdicts(&self, spout: TaskId, verdicts: Verdicts) {
        let Verdicts { from, notices, credits } = verdicts;
        let header = Header::Verdicts { spout, from, notices };
        let credits = bytemuck::cast_slice(&credits);
        frame::write(&mut self.urgent.queue.lock(), &header, |out| out.extend_from_slice(credits));
        self.urgent_waiting.store(true, Relaxed);
    }

    pub fn return_credit(&self, channel: ChannelId, bytes: usize) {
        frame::write(&mut self.urgent.queue.lock(), &Header::Credit { channel, bytes }, |_| {});
        self.urgent_waiting.store(true, Relaxed);
    }

    /// Sends the verdicts and credits. A task does so once a turn, to wake the network once.
    pub fn dispatch(&self) {
        if self.urgent_waiting.swap(false, Relaxed) {
            self.urgent.filled.notify_one();
        }
    }

    fn send_bulk(&self, frame: Vec<u8>) {
        self.bulk.queue.lock().push(frame.into());
        self.bulk.filled.notify_one();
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
    frame::write(&mut frame, &Header::Marker(channel, marker), |_| {});
    frame
}
