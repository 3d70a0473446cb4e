use quinn::{ConnectionError, ReadError, TransportErrorCode, WriteError};
use rustls::AlertDescription;
use squall_protocol::{Refusal, VERSION};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The peer heard the call, and said no.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The peer cannot be reached, or the connection or stream broke. Worth retrying.
    #[error("{0}")]
    Lost(String),
    /// One side does not accept the other's certificate.
    #[error("{0}")]
    Untrusted(String),
    #[error(
        "the peer does not speak version {VERSION} of Squall's protocol: \
         use the same release of Squall on both sides"
    )]
    Version,
    /// An oversized or garbled frame. Only its stream is harmed.
    #[error("{0}")]
    Frame(String),
    /// A socket, key, certificate or token that cannot be used.
    #[error("{0}")]
    Unusable(String),
}

impl Error {
    pub(crate) fn ended_early() -> Self {
        Self::Lost("the peer ended the stream early".into())
    }

    /// Wraps a library's error, for `map_err`.
    pub(crate) fn unusable<E: std::fmt::Display>(what: &str) -> impl FnOnce(E) -> Self {
        move |error| Self::Unusable(format!("{what}: {error}"))
    }
}

/// QUIC carries a TLS alert as an error code from 0x100 up.
fn alert(code: TransportErrorCode) -> Option<AlertDescription> {
    let alert = u64::from(code).checked_sub(0x100)?;
    u8::try_from(alert).ok().map(AlertDescription::from)
}

impl From<ConnectionError> for Error {
    fn from(error: ConnectionError) -> Self {
        let (alert, whose) = match &error {
            ConnectionError::TransportError(ours) => (alert(ours.code), "the peer's"),
            ConnectionError::ConnectionClosed(theirs) => (alert(theirs.error_code), "our"),
            ConnectionError::TimedOut => return Self::Lost("the peer does not answer".into()),
            _ => (None, ""),
        };
        match alert {
            None => Self::Lost(format!("the connection ended: {error}")),
            Some(AlertDescription::NoApplicationProtocol) => Self::Version,
            Some(AlertDescription::UnknownCA) => Self::Untrusted(
                "the peer belongs to another cluster: use a token from the cluster at that address"
                    .into(),
            ),
            Some(AlertDescription::CertificateExpired) => Self::Untrusted(format!(
                "{whose} certificate has expired or is not valid yet: \
                 check the clocks, or use a new token"
            )),
            Some(_) => Self::Untrusted(format!("{whose} certificate was not accepted: {error}")),
        }
    }
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::ConnectionLost(error) => error.into(),
            _ => Self::Lost(error.to_string()),
        }
    }
}

impl From<WriteError> for Error {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::ConnectionLost(error) => error.into(),
            _ => Self::Lost(error.to_string()),
        }
    }
}
