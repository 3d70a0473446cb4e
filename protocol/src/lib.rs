//! Ids, resources, limits and the versioned control messages. No I/O.
//!
//! Every call is one QUIC stream. Its first frame is a [`Request`]; each frame that comes back is
//! a `Result<Reply, Refusal>`. Most calls get one reply; those that say so stream many, or carry
//! further frames from the caller.
//!
//! postcard is positional: any change here other than a new last variant raises [`VERSION`].

pub mod access;
pub mod agent;
mod call;
pub mod cluster;
pub mod container;
pub mod drpc;
pub mod figures;
mod ids;
pub mod job;
pub mod limits;
pub mod manager;
pub mod master;
mod names;
mod resources;
pub mod tenant;
pub mod units;

pub use call::{Call, Refusal, Request};
pub use ids::*;
pub use names::{InvalidName, Name, TenantName};
pub use resources::Resources;

/// The version of the control protocol, compared in every handshake.
pub const VERSION: u32 = 1;

/// The release, as `node list` shows it.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// `HOST:PORT`, where the host may be a DNS name.
pub type Address = String;

/// Milliseconds since 1970, in UTC.
pub type UnixMillis = u64;
