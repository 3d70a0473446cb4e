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
//!
//! [`testing`] runs a topology on one thread, with a clock of its own, so a test needs no cluster:
//!
//! ```
//! use squall::connectors::{Count, Generate};
//! use squall::prelude::*;
//! use squall::testing::TestRun;
//!
//! let mut job = Topology::new("votes");
//! job.guarantee(Guarantee::ExactlyOnce);
//! job.spout("votes", || Generate::per_second(10.0).lines(["yes", "no", "yes"]).count(3));
//! job.bolt("count", || Count::by(["line"])).fields("votes", &["line"]);
//!
//! let mut run = TestRun::new(job)?;
//! run.finish()?;
//! assert_eq!(run.emitted("count").last(), Some(&vec!["yes".into(), Value::Int(2)]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A spout hears what became of each message that it emits, and can emit it again. With bounds,
//! the number of tasks follows the load:
//!
//! ```
//! use squall::prelude::*;
//!
//! struct Numbers(Vec<u64>);
//!
//! impl Spout for Numbers {
//!     fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
//!         let Some(n) = self.0.pop() else { return Ok(Next::Done) };
//!         out.emit(n, (n,));
//!         Ok(Next::More)
//!     }
//!
//!     fn fail(&mut self, id: u64, _: &Failure) {
//!         self.0.push(id);
//!     }
//! }
//!
//! let mut job = Topology::new("numbers");
//! job.autoscale_workers(1..=2);
//! job.spout("numbers", || Numbers(vec![1, 2, 3])).stream_fields("default", &["n"]);
//! job.bolt("print", Print::default).autoscale(1..=8).shuffle("numbers");
//! assert!(job.validate().is_ok());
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
