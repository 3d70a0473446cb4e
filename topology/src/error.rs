use std::fmt;
use std::sync::Arc;

pub use anyhow::{Error, Result};

/// An error that no retry can mend. Returned from any method of a component, it fails the job.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(String);

/// Makes a [`Fatal`] error.
pub fn fatal(cause: impl fmt::Display) -> Error {
    Fatal(format!("{cause:#}")).into()
}

/// Why a message failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Where it failed, or was held when its time ran out.
    pub component: Arc<str>,
    pub cause: Arc<str>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.component, self.cause)
    }
}
