//! Checkpoints: their format, their compaction and where they are stored. Keys and values are only
//! bytes here.
//!
//! A [`Checkpoint`] is small, and lives in the job's record. It lists [`Segment`]s: immutable files
//! of sorted changes, kept in a [`Store`]. Each task adds to its own [`Chain`] of them.

#[cfg_attr(not(feature = "s3"), path = "no_bucket.rs")]
mod bucket;
mod chain;
mod changes;
mod checkpoint;
mod segment;
mod store;

pub use bucket::Bucket;
pub use chain::Chain;
pub use changes::Changes;
pub use checkpoint::{Checkpoint, Part, Positions, Saved, Segment};
pub use segment::Entry;
pub use store::{ManagerStore, MemoryStore, Store, Unavailable};
