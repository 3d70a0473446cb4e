//! Which messages a tuple belongs to, and the XOR that its ack contributes to each.
//!
//! Each boundary between two rows of a batch has a pseudo-random post, and a row's edge id is the
//! XOR of the posts on either side. Any set of rows then XORs to a set of distinct posts, so it is
//! as unlikely to cancel as independent ids are; and a run of rows costs two posts, however long.

use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::Batch;
use crate::{Row, TaskId};

/// A message: its spout's task, above a sequence number that starts at random in each process.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable, Serialize, Deserialize,
)]
#[repr(transparent)]
pub struct Root(u64);

impl Root {
    /// Of tuples that came out of managed state. No spout can replay them, so if one fails, the job
    /// goes back to its last checkpoint.
    pub const STATE: Self = Self(0);
    const SEQUENCE_BITS: u32 = 48;
    const SEQUENCE_MASK: u64 = (1 << Self::SEQUENCE_BITS) - 1;

    #[inline]
    pub fn new(spout: TaskId, sequence: u64) -> Self {
        Self(u64::from(spout) << Self::SEQUENCE_BITS | sequence & Self::SEQUENCE_MASK)
    }

    #[inline]
    pub fn spout(self) -> TaskId {
        (self.0 >> Self::SEQUENCE_BITS) as TaskId
    }

    #[inline]
    pub fn plus(self, messages: u64) -> Self {
        Self::new(self.spout(), self.0.wrapping_add(messages))
    }

    /// How many messages after `first` this one is. The sequence wraps round.
    #[inline]
    pub fn since(self, first: Self) -> u64 {
        self.0.wrapping_sub(first.0) & Self::SEQUENCE_MASK
    }
}

/// To be XORed into a message's register: edges acked, and the edges emitted anchored to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Credit {
    pub root: Root,
    pub xor: u64,
}

/// These rows belong to this message. Rows of several messages have one span for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub root: Root,
    pub start: u32,
    pub end: u32,
}

/// The unsent credits that a new tuple's edge is added to: one for each of its messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Anchor(u64);

/// The first and the count are one number, since runs of rows are found by comparing them.
impl Anchor {
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub fn new(first: usize, count: usize) -> Self {
        Self((count as u64) << 32 | first as u64)
    }

    #[inline(always)]
    pub fn count(self) -> usize {
        (self.0 >> 32) as usize
    }

    #[inline(always)]
    pub fn range(self) -> std::ops::Range<usize> {
        let first = self.0 as u32 as usize;
        first..first + self.count()
    }
}

/// The XOR of the edge ids of rows `start..end`.
#[inline(always)]
fn edges(seed: u64, start: u32, end: u32) -> u64 {
    post(seed, start) ^ post(seed, end)
}

/// wyrand's output function, at that step of the sequence from `seed`.
#[inline(always)]
pub(super) fn post(seed: u64, boundary: u32) -> u64 {
    let state = seed.wrapping_add(u64::from(boundary).wrapping_mul(0x2d35_8dcc_aa6c_78a5));
    crate::value::key::fold(state, state ^ 0x8bb8_4b93_962e_acc9)
}

/// Follows a bolt through a slice of a batch. It does nothing per row: spans become credits when
/// something is anchored to them, or at the end.
#[derive(Default)]
pub struct Lineage {
    /// Shared, so that `execute` can read it while it emits.
    pub(crate) batch: Rc<Batch>,
    /// The row at hand.
    pub(crate) row: u32,
    executing: bool,
    /// The slice's first row.
    from: u32,
    /// The spans before this one have their credits.
    opened: usize,
    /// Holds for rows before `boundary`.
    anchor: Anchor,
    boundary: u32,
    last_detached: Option<u32>,
    /// Rows of this slice that were kept or failed.
    pub(super) detached: u32,
}

impl Lineage {
    /// Starts a slice at `self.row`.
    pub(super) fn begin(&mut self) {
        self.opened = self.batch.spans.partition_point(|span| span.end <= self.row);
        (self.executing, self.from, self.boundary) = (true, self.row, 0);
        (self.last_detached, self.detached) = (None, 0);
    }

    /// Credits the rows before `self.row` as acked, except those that were detached.
    pub(super) fn end(&mut self, credits: &mut Vec<Credit>) {
        let (seed, spans) = (self.batch.seed, &self.batch.spans);
        // The last spans to be opened were credited in full, but the slice may end inside them.
        if self.anchor.count() > 0 && self.row < self.boundary {
            let undone = edges(seed, self.row, self.boundary);
            credits[self.anchor.range()].iter_mut().for_each(|credit| credit.xor ^= undone);
        }
        let unopened = &spans[self.opened..];
        let begun = &unopened[..unopened.partition_point(|span| span.start < self.row)];
        credits.extend(begun.iter().map(|span| Credit {
            root: span.root,
            xor: edges(seed, span.start.max(self.from), span.end.min(self.row)),
        }));
        (self.executing, self.anchor, self.boundary) = (false, Anchor::NONE, u32::MAX);
    }

    /// Swaps the anchor, and the row before which it holds.
    pub(crate) fn replace_anchor(&mut self, anchor: (Anchor, u32)) -> (Anchor, u32) {
        let before = (self.anchor, self.boundary);
        (self.anchor, self.boundary) = anchor;
        before
    }

    /// The anchor of the row at hand.
    #[inline(always)]
    pub(crate) fn anchor(&mut self, credits: &mut Vec<Credit>) -> Anchor {
        if self.row >= self.boundary {
            self.advance(credits);
        }
        self.anchor
    }

    #[inline]
    fn advance(&mut self, credits: &mut Vec<Credit>) {
        let (seed, spans) = (self.batch.seed, &self.batch.spans);
        let mut count = 0;
        while let Some(span) = spans.get(self.opened).filter(|span| span.start <= self.row) {
            let xor = edges(seed, span.start.max(self.from), span.end);
            credits.push(Credit { root: span.root, xor });
            count += usize::from(self.row < span.end);
            self.opened += 1;
        }
        (self.anchor, self.boundary) = if count > 0 {
            (Anchor::new(credits.len() - count, count), spans[self.opened - 1].end)
        } else {
            (Anchor::NONE, spans.get(self.opened).map_or(u32::MAX, |span| span.start))
        };
    }

    /// Takes the row at hand out of the automatic ack and returns its edge id, the first time.
    pub(crate) fn detach(&mut self, credits: &mut Vec<Credit>) -> Option<u64> {
        if !self.executing || self.last_detached.replace(self.row) == Some(self.row) {
            return None;
        }
        self.detached += 1;
        let edge = edges(self.batch.seed, self.row, self.row + 1);
        let anchor = self.anchor(credits);
        credits[anchor.range()].iter_mut().for_each(|credit| credit.xor ^= edge);
        Some(edge)
    }

    /// Good after `detach`.
    pub(crate) fn spans_of_row(&self) -> &[Span] {
        &self.batch.spans[self.opened - self.anchor.count()..self.opened]
    }

    /// The row that is being executed, and its input.
    #[inline(always)]
    pub(crate) fn at_hand<'a>(
        &'a self,
        names: &'a [Vec<String>],
        input: usize,
    ) -> Option<(Row<'a>, usize)> {
        self.executing.then(|| (self.row_named(&names[input]), input))
    }

    #[inline(always)]
    pub(crate) fn row_named<'a>(&'a self, names: &'a [String]) -> Row<'a> {
        self.batch.row(names, self.row as usize)
    }
}
