//! The part of the executor that has to be inlined into users' code. Not for users.

mod batch;
mod batch_codec;
mod column;
mod emitter;
mod event_times;
mod lineage;
mod outbox;
mod router;
mod run;
mod sample;

use std::sync::Arc;

pub use batch::Batch;
pub use batch_codec::MalformedBatch;
pub(crate) use emitter::Target;
pub use emitter::{Emitter, Fault, Observed, Severity, Watch};
pub(crate) use lineage::{Anchor, Lineage, Span};
pub use lineage::{Credit, Root};
pub use outbox::{Barrier, Channel, Marker, Occasion, Watermark};
pub use router::BACKLOG_SLACK_BYTES;
pub use run::{AnyBolt, AnySpout, Pulse, Settled};
pub use sample::Sample;

use crate::plan::Plan;
pub use crate::positions::SavedPositions;
pub use crate::state::{Table, Writer};

/// Makes a component's value, for one task.
#[derive(Clone)]
pub enum Factory {
    Spout(Arc<dyn Fn() -> Box<dyn AnySpout> + Send + Sync>),
    Bolt(Arc<dyn Fn() -> Box<dyn AnyBolt> + Send + Sync>),
}

/// A valid topology with its code.
#[derive(Clone)]
pub struct Program {
    pub plan: Arc<Plan>,
    /// In the order of the plan's components.
    pub factories: Vec<Factory>,
}
