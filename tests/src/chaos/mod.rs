//! A cluster in network namespaces, numbered messages that flow through it, and a check of what
//! became of them. The chaos suite and the benchmarks of recovery run on this.

mod checker;
mod job;
mod journal;
mod rig;
mod writer;

pub use checker::Checker;
pub use job::{JOB, topology};
pub use journal::Step;
pub use rig::{Rig, Setup};
