//! Calls to the functions that topologies serve.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::TenantName;

pub const DEFAULT_DEADLINE: Duration = Duration::from_secs(30);
pub const LONGEST_DEADLINE: Duration = Duration::from_secs(600);
pub const MAX_ARGS_BYTES: usize = 1 << 20;
pub const MAX_ANSWER_BYTES: usize = 1 << 20;

/// Goes from the caller to the leader, and on to the job's master and a worker. Each passes on the
/// time that is left. Only a call that is refused is known not to have run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drpc {
    pub tenant: Option<TenantName>,
    pub function: String,
    pub args: String,
    pub within: Duration,
}

pub type Outcome = Result<String, CallFailure>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum CallFailure {
    /// No job of the tenant serves the function.
    #[error("{0}")]
    Unknown(String),
    /// A tuple that came of the request failed.
    #[error("the request failed: {0}")]
    Failed(String),
    #[error("the request timed out: see `squall status` for whether its job is running")]
    TimedOut,
    /// Too many requests are open. This one did not run.
    #[error("{0}")]
    Busy(String),
    #[error("a process that had the request stopped, so it may or may not have run: try again")]
    Interrupted,
}
