//! XOR acking, as a spout's task sees it. No I/O and no clock.

mod deadlines;
mod ledger;
mod window;

use std::sync::Arc;

pub use ledger::{Holder, Ledger};
use serde::{Deserialize, Serialize};
use squall_topology::TaskId;
use squall_topology::engine::{Credit, Root};
pub use window::Window;

/// What one task has to tell one spout task. Those of one sender arrive in order, or not at all.
#[derive(Debug, Default)]
pub struct Verdicts {
    pub from: TaskId,
    /// Applied before the credits.
    pub notices: Vec<Notice>,
    pub credits: Vec<Credit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Notice {
    Failed {
        root: Root,
        cause: Arc<str>,
    },
    Extended(Root),
    /// A line of the answer to the request that this message is.
    Answered {
        root: Root,
        line: String,
    },
    /// The sender has kept a tuple of this message for long, so a timeout is its doing.
    Held {
        root: Root,
        sample: Option<Arc<str>>,
    },
    /// The sender has been inside one call of user code for long.
    Stuck,
    /// This message waits in a queue that is moving.
    Queued(Root),
    /// The sender has kept this many more tuples and has run out of input: it may be waiting for
    /// more before it acks any.
    Starved(usize),
    /// Tuples or acks may have been lost, so nothing pending can be trusted to complete.
    Lost {
        cause: Arc<str>,
    },
}
