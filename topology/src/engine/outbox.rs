//! The tuples that a task has emitted on one stream and not yet sent.
//!
//! They fill one batch, and are hashed and dealt to their receivers all at once. Tight loops over a
//! column cost far less than doing so for each tuple as it is emitted.

use serde::{Deserialize, Serialize};

use super::event_times::EventTimes;
use super::lineage::post;
use super::router::Route;
use super::{Anchor, Batch, Credit, Span, Target};
use crate::{TaskId, Tuple};

/// Follows the tuples down a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Marker {
    Watermark(Watermark),
    /// The spouts upstream have run out or paused, though they may yet replay.
    Flush,
    /// What came before belongs to this checkpoint. The channel waits here for the others.
    Barrier(Barrier),
    /// Nothing more will come.
    End,
}

impl Marker {
    /// Tells the kinds apart, in the order in which they may be repeated.
    pub fn rank(self) -> u8 {
        match self {
            Self::Watermark(_) => 0,
            Self::Flush => 1,
            Self::Barrier(_) => 2,
            Self::End => 3,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watermark {
    /// No tuple older than this is expected.
    pub time: i64,
    /// The sender is silent, and should not be waited for.
    pub idle: bool,
}

impl Watermark {
    pub const UNKNOWN: Self = Self { time: i64::MIN, idle: false };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Barrier {
    pub number: u64,
    pub occasion: Occasion,
}

/// Why a checkpoint is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Occasion {
    #[default]
    Routine,
    /// The job is about to move or stop, so all that is under way ends first.
    Pause,
    /// The input has ended: as for a pause, and bolts also finish first.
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

/// A batch that is dealt out holds one of each channel's, up to this.
const MAX_DEALT_BYTES: usize = 256 << 10;
/// Buffers that one huge tuple has grown past this are not kept.
const MAX_KEPT_BYTES: usize = 4 << 20;

pub(super) struct Outbox {
    pub batch: Batch,
    pub routes: Vec<Route>,
    /// Of each row.
    anchors: Vec<Anchor>,
    /// Bytes to go until the batch is full.
    room: isize,
    full_bytes: isize,
    /// One receiver's share, on its way out.
    parcel: Batch,
    /// Room to work out its spans.
    runs: Vec<(Anchor, u32)>,
    pub times: Option<EventTimes>,
}

impl Outbox {
    pub fn new(width: usize, routes: Vec<Route>) -> Self {
        let full = routes.iter().map(|it| it.outlets[0].channel.batch_bytes() * it.fan_out());
        let full_bytes = full.min().unwrap_or_default().min(MAX_DEALT_BYTES) as isize;
        let (mut batch, parcel) = (Batch::default(), Batch::default());
        batch.reset(width);
        let (anchors, runs, times) = Default::default();
        Self { batch, routes, anchors, room: full_bytes, full_bytes, parcel, runs, times }
    }

    /// Adds a tuple. The error is its size, if that is over `max_bytes`.
    #[inline(always)]
    pub fn push(
        &mut self,
        tuple: &impl Tuple,
        anchor: Anchor,
        max_bytes: usize,
    ) -> Result<(), usize> {
        let row = self.batch.rows;
        let bytes = self.batch.push(tuple);
        if bytes > max_bytes {
            self.batch.truncate(row);
            return Err(bytes);
        }
        self.anchors.push(anchor);
        // A guess: slots have padding, and rows in a run share their spans.
        self.room -= (bytes + (tuple.width() + anchor.count()) * size_of::<Span>() / 2) as isize;
        Ok(())
    }

    /// Routes the last row now, and not with its batch. The error is a task that is not the bolt's.
    #[inline(never)]
    pub fn route_last(&mut self, names: &[String], mut to: Target) -> Result<(), TaskId> {
        for route in &mut self.routes {
            route.show(self.batch.row(names, self.batch.rows() - 1), to.direct)?;
            if let Some(chosen) = &mut to.chosen {
                route.deal(&self.batch);
                chosen.extend(route.receivers_of_last());
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn send_if_full(&mut self, credits: &mut [Credit]) {
        if self.room <= 0 {
            std::hint::cold_path();
            self.send(credits);
        }
    }

    /// Sends what there is, and adds its edges to the credits that it was anchored to.
    #[inline(never)]
    pub fn send(&mut self, credits: &mut [Credit]) {
        let Self { batch, routes, anchors, parcel, runs, .. } = self;
        let (width, rows, route_count) = (batch.width(), batch.rows, routes.len());
        if rows == 0 {
            return;
        }
        if let Some(times) = &mut self.times {
            times.note(batch);
        }
        for (place, route) in routes.iter_mut().enumerate() {
            if route.takes_all() && place + 1 == route_count {
                seal(batch, anchors.iter().copied(), runs, credits);
                route.outlets[0].channel.send(batch);
                break;
            }
            route.deal(batch);
            for outlet in route.outlets.iter_mut().filter(|outlet| !outlet.rows.is_empty()) {
                parcel.gather(batch, &outlet.rows);
                let anchors = &anchors[..];
                seal(
                    parcel,
                    outlet.rows.iter().map(move |&row| anchors[row as usize]),
                    runs,
                    credits,
                );
                outlet.channel.send(parcel);
            }
        }
        for used in [batch, parcel].into_iter().filter(|used| used.capacity() > MAX_KEPT_BYTES) {
            *used = Batch::default();
        }
        self.routes.iter_mut().for_each(Route::reset);
        self.batch.reset(width);
        self.anchors.clear();
        self.room = self.full_bytes;
    }

    /// Removes what a panic in the middle of a tuple left behind.
    pub fn repair(&mut self) {
        self.batch.truncate(self.batch.rows);
    }
}

/// Gives a batch its seed, and spans for each run of rows with one anchor.
#[inline(never)]
fn seal(
    batch: &mut Batch,
    anchors: impl Iterator<Item = Anchor>,
    runs: &mut Vec<(Anchor, u32)>,
    credits: &mut [Credit],
) {
    if credits.is_empty() {
        return;
    }
    // Runs are short and of random length, so they are found without a branch: each row overwrites
    // the end of its run.
    runs.resize(runs.len().max(batch.rows() + 1), (Anchor::NONE, 0));
    let (runs, mut last, mut before) = (&mut runs[..], 0, Anchor::NONE);
    runs[0] = (before, 0);
    for (anchor, end) in anchors.zip(1..) {
        last += usize::from(anchor != std::mem::replace(&mut before, anchor));
        runs[last] = (anchor, end);
    }
    let (seed, mut start) = (rand::random(), 0);
    batch.seed = seed;
    let (mut first_post, mut spans) = (post(seed, 0), std::mem::take(&mut batch.spans));
    for &(anchor, end) in &runs[..=last] {
        let last_post = post(seed, end);
        let mut add_span = |credit: &mut Credit| {
            credit.xor ^= first_post ^ last_post;
            spans.push(Span { root: credit.root, start, end });
        };
        match &mut credits[anchor.range()] {
            [only] => add_span(only),
            several => several.iter_mut().for_each(add_span),
        }
        (start, first_post) = (end, last_post);
    }
    batch.spans = spans;
}
