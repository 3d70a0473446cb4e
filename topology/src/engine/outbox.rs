//! The batch that is filling for one receiver.

use serde::{Deserialize, Serialize};

use super::lineage::edges;
use super::{Anchor, Batch, Credit, Span};
use crate::{TaskId, Tuple};

/// Follows the tuples down a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Marker {
    /// The spouts upstream have run out, though they may yet replay.
    Flush,
    /// Nothing more will come.
    End,
}

/// The sending end of a channel.
pub trait Channel {
    /// Blocks until the receiver has room. Leaves a used batch in its place, to be refilled.
    fn send(&mut self, batch: &mut Batch);

    fn mark(&mut self, marker: Marker);

    /// The bytes that the receiver has yet to work through.
    fn backlog(&self) -> usize;

    /// The size at which a batch is sent without waiting for more.
    fn batch_bytes(&self) -> usize;

    /// Whether the receiver is in this worker.
    fn is_local(&self) -> bool;
}

pub(super) struct Outbox {
    pub task: TaskId,
    pub channel: Box<dyn Channel>,
    batch: Batch,
    /// The row at which each anchor took over from the one before.
    runs: Vec<(u32, Anchor)>,
    anchor: Anchor,
    /// Bytes to go until the batch is full.
    room: isize,
}

impl Outbox {
    pub fn new(task: TaskId, channel: Box<dyn Channel>, width: usize) -> Self {
        let (mut batch, room) = (Batch::default(), channel.batch_bytes() as isize);
        batch.reset(width);
        Self { task, channel, batch, runs: Vec::new(), anchor: Anchor::NONE, room }
    }

    /// Adds a tuple, or returns its size if that is over `max_bytes`.
    #[inline(always)]
    pub fn push(
        &mut self,
        tuple: &impl Tuple,
        anchor: Anchor,
        max_bytes: usize,
        credits: &mut [Credit],
    ) -> Result<(), usize> {
        let row = self.batch.rows;
        let bytes = self.batch.push(tuple);
        if bytes > max_bytes {
            self.batch.truncate(row);
            return Err(bytes);
        }
        if anchor != self.anchor {
            self.anchor = anchor;
            self.runs.push((row, anchor));
            self.room -= (anchor.count as usize * size_of::<Span>()) as isize;
        }
        self.room -= bytes as isize;
        if self.room <= 0 {
            self.send(credits);
        }
        Ok(())
    }

    /// Sends what there is, and adds its edges to the credits that it was anchored to.
    #[inline(never)]
    pub fn send(&mut self, credits: &mut [Credit]) {
        let batch = &mut self.batch;
        if batch.rows == 0 {
            return;
        }
        let seed = rand::random();
        batch.seed = seed;
        self.runs.push((batch.rows, Anchor::NONE));
        for &[(start, anchor), (end, _)] in self.runs.array_windows() {
            let xor = edges(seed, start, end);
            for credit in &mut credits[anchor.range()] {
                credit.xor ^= xor;
                batch.spans.push(Span { root: credit.root, start, end });
            }
        }
        let width = batch.width();
        self.channel.send(batch);
        batch.reset(width);
        self.runs.clear();
        (self.anchor, self.room) = (Anchor::NONE, self.channel.batch_bytes() as isize);
    }

    /// Removes what a panic in the middle of a tuple left behind.
    pub fn repair(&mut self) {
        self.batch.truncate(self.batch.rows);
    }
}
