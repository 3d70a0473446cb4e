use std::io;
use std::path::Path;

use squall_protocol::{Address, Refusal};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// No manager answered in time. A write may or may not have applied.
    #[error(
        "cannot reach the cluster at {}: {reason}. \
         Check that a manager is running, and that its UDP port is open",
        managers.join(", ")
    )]
    Unreachable { managers: Vec<Address>, reason: String },
    #[error(transparent)]
    Transport(squall_transport::Error),
    /// Trouble with a file on this host.
    #[error("{0}")]
    Local(String),
}

impl Error {
    /// Whether the same call may succeed later, with nothing changed on our side.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Refused(Refusal::NotLeader { .. } | Refusal::Unavailable(_))
                | Self::Unreachable { .. }
                | Self::Transport(squall_transport::Error::Lost(_))
        )
    }

    /// As [`Self::is_transient`], for a caller that can also wait out a limit.
    pub fn passes_in_time(&self) -> bool {
        self.is_transient() || matches!(self, Self::Refused(Refusal::Limit(_)))
    }

    pub(crate) fn file(verb: &str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::Local(format!("cannot {verb} {}: {error}", path.display()))
    }
}

impl From<squall_transport::Error> for Error {
    fn from(error: squall_transport::Error) -> Self {
        match error {
            squall_transport::Error::Refused(refusal) => Self::Refused(refusal),
            other => Self::Transport(other),
        }
    }
}
