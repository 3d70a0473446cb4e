//! Spouts and bolts in any language, through Storm's multilang protocol.
//!
//! Each task runs one child process, and replaces it when it dies or falls silent. The task's own
//! thread does the reading and writing, without blocking; a second thread only wakes it.
//!
//! ```
//! use squall_multilang::{Shell, ShellBolt, ShellSpout};
//! use squall_topology::{DEFAULT_STREAM, Topology};
//!
//! let mut topology = Topology::new("words");
//! topology
//!     .spout("lines", || ShellSpout::new(Shell::new("node", ["lines.js"])))
//!     .stream_fields(DEFAULT_STREAM, &["line"]);
//! topology
//!     .bolt("split", || ShellBolt::new(Shell::new("python3", ["split.py"])))
//!     .stream_fields(DEFAULT_STREAM, &["word"])
//!     .shuffle("lines");
//! assert!(topology.validate().is_ok());
//! ```

mod backlog;
mod bolt;
mod cause;
mod child;
#[doc(hidden)]
pub mod frames;
mod handshake;
#[doc(hidden)]
pub mod message;
mod shell;
mod spout;
mod supervisor;
mod watcher;

pub use bolt::ShellBolt;
pub use shell::{Shell, cannot_run};
pub use spout::ShellSpout;
