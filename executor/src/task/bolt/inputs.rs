//! What a bolt's channels have said in markers, and the envelopes that wait behind a barrier.

use std::collections::VecDeque;

use foldhash::HashSet;
use squall_topology::engine::{Barrier, Marker};
use squall_topology::plan::ChannelId;

use crate::inbox::{Content, Envelope};

pub struct Inputs {
    channels: usize,
    /// Those that have carried no tuple since a flush or an end.
    flushed: HashSet<ChannelId>,
    ended: HashSet<ChannelId>,
    flush_due: bool,
    /// The number of the last barrier that the task passed.
    passed: u64,
    barrier: Option<Barrier>,
    /// Those that have brought `barrier`, or have ended and never will.
    aligned: HashSet<ChannelId>,
    /// They keep their credit, which is what bounds them.
    held: VecDeque<Envelope>,
}

impl Inputs {
    pub fn new(channels: usize, passed: u64) -> Self {
        let (flushed, ended, flush_due, barrier, aligned, held) = Default::default();
        Self { channels, flushed, ended, flush_due, passed, barrier, aligned, held }
    }

    /// Gives the envelope back, unless it has to wait.
    pub fn admit(&mut self, envelope: Envelope) -> Option<Envelope> {
        let channel = envelope.channel;
        if self.barrier.is_some() && self.aligned.contains(&channel) {
            envelope.join(&mut self.held);
            return None;
        }
        match envelope.content {
            Content::Tuples(..) => {
                self.flushed.remove(&channel);
                self.flush_due = false;
            }
            Content::Marker(marker @ (Marker::Flush | Marker::End)) => {
                if marker == Marker::End {
                    self.ended.insert(channel);
                    self.aligned.insert(channel);
                }
                self.flushed.insert(channel);
                self.flush_due = self.are_flushed();
            }
            // A new connection repeats old barriers.
            Content::Marker(Marker::Barrier(barrier)) if barrier.number > self.passed => {
                self.barrier = Some(barrier);
                self.aligned.insert(channel);
            }
            Content::Marker(_) => {}
        }
        Some(envelope)
    }

    /// The barrier that every channel has brought.
    pub fn aligned(&self) -> Option<Barrier> {
        self.barrier.filter(|_| self.aligned.len() == self.channels)
    }

    /// Puts what waited behind the barrier before the rest of `waiting`.
    pub fn pass(&mut self, waiting: &mut VecDeque<Envelope>) {
        self.passed = self.barrier.take().map_or(self.passed, |barrier| barrier.number);
        self.aligned.clone_from(&self.ended);
        self.held.append(waiting);
        std::mem::swap(&mut self.held, waiting);
    }

    pub fn are_flushed(&self) -> bool {
        self.flushed.len() == self.channels
    }

    pub fn take_flush(&mut self) -> bool {
        std::mem::take(&mut self.flush_due)
    }

    pub fn have_ended(&self) -> bool {
        self.ended.len() == self.channels
    }
}
