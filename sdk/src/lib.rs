//! Write stream topologies for Squall.
//!
//! A program describes a [`Topology`] of [`Spout`]s and [`Bolt`]s and hands it to [`run`]. The
//! `squall` command then starts that same program as the job's master and as each worker.
//!
//! ```no_run
//! use squall::prelude::*;
//!
//! #[derive(Tuple)]
//! struct Line<'a> {
//!     line: &'a str,
//! }
//!
//! struct Shout;
//!
//! impl Bolt for Shout {
//!     type Input<'a> = Line<'a>;
//!
//!     fn execute(&mut self, input: Line, out: &mut Output) -> Result<()> {
//!         out.emit(Line { line: &input.line.to_uppercase() });
//!         Ok(())
//!     }
//! }
//!
//! fn main() -> ExitCode {
//!     let mut job = Topology::new("shout");
//!     job.spout("lines", || FileSpout::new("input.txt"));
//!     job.bolt("shout", || Shout).emits::<Line>().parallelism(4).shuffle("lines");
//!     job.bolt("print", Print::default).global("shout");
//!     squall::run(job)
//! }
//! ```

mod entry;
pub mod persistent;

pub use anyhow::{Context, anyhow, bail, ensure};
pub use entry::{describe, run};
/// A fast hash map, for bolts that count or cache. Its `entry_ref` copies a key only when new.
pub use hashbrown::HashMap;
/// Calls a cluster, and the functions that its topologies serve.
pub mod client {
    pub use squall_client::{Client, Error, Result};
    pub use squall_protocol::drpc::{CallFailure, Drpc, Outcome};
}
pub use squall_connectors as connectors;
pub use squall_executor::testing;
pub use squall_multilang as multilang;
pub use squall_operators::*;
pub use squall_topology::*;

/// What most topologies need.
pub mod prelude {
    pub use std::process::ExitCode;

    pub use squall_connectors::{FileSpout, Print, words};
    pub use squall_operators::{Flow, Windowed, Windows};
    pub use squall_topology::{
        AsyncBolt, AsyncOutput, AsyncSpout, ConcurrentBolt, ConcurrentSpout,
    };
    pub use squall_topology::{
        Bolt, Failure, Grouping, Guarantee, Kept, Next, Output, Result, Row,
    };
    pub use squall_topology::{
        Clock, EventTime, Positions, Request, Requests, State, States, Timer,
    };
    pub use squall_topology::{Spout, SpoutOutput, Streams, TaskContext, Topology, Tuple, Value};
}
