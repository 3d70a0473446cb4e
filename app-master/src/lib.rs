//! Runs one job: asks for containers, places tasks and supervises them.
//!
//! There are two masters, [`run_commands`] and [`run_topology`]. Each is a plain struct that is
//! given events and the time, and answers with actions. They share a `Supervisor`, which tracks
//! grants and their processes, and a driver, which does all the I/O on one thread.

pub mod commands;
mod driver;
mod errors;
pub mod master;
mod record;
mod scaler;
mod supervisor;
#[cfg(test)]
mod testing;
mod topology;
mod totals;

pub use commands::run_commands;
pub use record::Stored;
pub use topology::{TopologyMaster, outline, run_topology};
