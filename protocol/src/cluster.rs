//! Calls about the managers themselves.

use serde::{Deserialize, Serialize};

use crate::ManagerId;

/// Streams the managers' addresses: now, and after each change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WatchManagers;

/// Returns once the manager has no vote and its credentials are revoked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemoveManager {
    pub manager: ManagerId,
}

/// The reply is the file's length, and its raw bytes follow. They end with the BLAKE3 hash of all
/// that came before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backup;

/// The certificate of the cluster's authority, in DER.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShowAuthority;

/// The time on the leader's host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadClock;
