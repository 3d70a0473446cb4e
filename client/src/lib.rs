//! Talks to a cluster: finds the leader, retries, uploads and watches.
//!
//! A [`Client`] comes from a token ([`redeem`]), a saved login ([`config`]) or the container that
//! the process runs in ([`container`]).

mod bearer;
mod blobs;
mod client;
pub mod config;
pub mod container;
mod credentials;
mod drpc;
mod error;
mod jobs;
pub mod login;
mod logs;
mod managers;

pub use client::{Client, Session, Watch};
pub use credentials::redeem;
pub use error::{Error, Result};
pub use jobs::{Concluded, WAITING_PATIENCE, check_is_same};
pub use logs::{LogFilter, LogReader};
