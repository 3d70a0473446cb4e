//! The worker: tasks, channels and acking.
//!
//! A task is a state machine that is given the time and does a millisecond's work. A worker gives
//! each one a thread; the test kit steps them all on one, by a fake clock.

mod acking;
mod channel;
pub mod control;
mod errors;
mod inbox;
mod link;
pub mod meter;
mod metronome;
mod setbacks;
mod switchboard;
mod task;
pub mod testing;
mod watchdog;
mod worker;

pub use errors::error_kind;
#[doc(hidden)]
pub use link::frame as link_frame;
pub use setbacks::Setbacks;
pub use worker::run_worker;
