use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Address, RequestId};

/// The first frame of a stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request<C> {
    /// The same on every retry, so that a write applies once.
    pub id: RequestId,
    pub call: C,
}

/// A call that one kind of process serves.
pub trait Call: Clone + Into<Self::Service> {
    /// The enum of every call that process serves.
    type Service: Serialize + DeserializeOwned;
    type Reply: Serialize + DeserializeOwned;
}

/// Declares a service's enum, with one variant for each call's struct.
macro_rules! service {
    ($(#[$doc:meta])* $service:ident { $($call:ident -> $reply:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
        #[allow(clippy::large_enum_variant, reason = "one value per stream")]
        pub enum $service {
            $($call($call),)*
        }

        impl $service {
            pub const NAMES: &[&str] = &[$(stringify!($call),)*];

            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$call(_) => stringify!($call),)*
                }
            }
        }

        $(
            impl From<$call> for $service {
                fn from(call: $call) -> Self {
                    Self::$call(call)
                }
            }

            impl $crate::Call for $call {
                type Service = $service;
                type Reply = $reply;
            }
        )*
    };
}
pub(crate) use service;

/// Why a call was not carried out. The text is for people: it names the cause and what to try.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("this manager is not the leader")]
    NotLeader { leader: Option<Address> },
    /// Worth retrying shortly.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Invalid(String),
    /// A quota, size or rate limit.
    #[error("{0}")]
    Limit(String),
    /// The caller has been replaced by a newer attempt, and must stop.
    #[error("{0}")]
    Stale(String),
    /// A bearer token is unknown, expired or revoked, or is not one for HTTP.
    #[error("{0}")]
    BadToken(String),
}
