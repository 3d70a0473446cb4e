//! What users write against: tuples, spouts, bolts, groupings and the validated plan.
//!
//! A [`Topology`] joins [`Spout`]s and [`Bolt`]s, which exchange [`Tuple`]s. Nothing here knows of
//! a network or a cluster.

mod asynchronous;
mod bolt;
mod builder;
mod context;
#[doc(hidden)]
pub mod engine;
mod error;
mod grouping;
mod kept;
mod output;
pub mod plan;
mod positions;
mod requests;
mod spout;
mod state;
mod streams;
mod transactional;
mod tuple;
pub mod value;

pub use asynchronous::{AsyncBolt, AsyncOutput, AsyncSpout, ConcurrentBolt, ConcurrentSpout};
pub use bolt::{Bolt, Readiness};
pub use builder::{BoltSettings, Problem, Problems, Source, SpoutSettings, Topology};
pub use context::{Counter, Gauge, TaskContext};
pub use error::{Error, Failure, Fatal, Result, fatal};
pub use grouping::Grouping;
pub use kept::Kept;
pub use output::{Emit, Origin, Output};
pub use plan::{EventTime, Guarantee, TaskId};
pub use positions::Positions;
pub use requests::{Request, Requests};
pub use spout::{Next, Spout, SpoutOutput};
pub use squall_derive::Tuple;
pub use state::{Clock, END_OF_TIME, Key, OwnedKey, State, States, Timer};
pub use streams::{DEFAULT_STREAM, Feed, Streams};
pub use transactional::{Transaction, Transactional, TransactionalStore};
pub use tuple::{FromRow, Mismatch, Picked, Record, Row, Tuple};
pub use value::{Value, ValueRef};
