//! Raft, by openraft: its types and timing, and our log, state machine and network for it.

mod log;
mod machine;
mod network;
mod offline;
#[cfg(test)]
mod tests;
mod thread;

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use openraft::errors::Fatal;
use openraft::rt::WatchReceiver;
use openraft::{Config, ServerState, SnapshotPolicy};
use squall_protocol::ManagerId;
use tokio::sync::Notify;

pub use self::network::{serve_appends, serve_snapshot};
pub use self::offline::{create_log, replay, restart_history};
pub use self::thread::RaftThread;
use crate::peers::Peers;
use crate::replica::Replica;
use crate::state::{Outcome, Proposal};

openraft::declare_raft_types!(pub Types: D = Proposal, R = Outcome);

pub type Raft = openraft::Raft<Types, machine::Machine>;

const LOG: &str = "log";
const SNAPSHOT: &str = "snapshot";

fn config() -> Config {
    Config {
        // A follower waits out the leader's lease, which is the longest election timeout, and
        // then a timeout of its own: 600 to 700 ms, in which four heartbeats must all have failed.
        heartbeat_interval: 125,
        election_timeout_min: 250,
        election_timeout_max: 350,
        enable_pre_vote: Some(true),
        backoff: Some("20ms 40ms ...250ms".to_owned()),
        install_snapshot_timeout: 300_000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(5000),
        max_in_snapshot_log_to_keep: 256,
        replication_lag_threshold: 64,
        api_channel_size: Some(1024),
        notification_channel_size: Some(1024),
        // Followers write while the leader does, so that a commit waits for one sync, not two.
        broadcast_submitted_on_append: Some(true),
        // A follower whose disk has lost the end of its log is sent it again.
        allow_log_reversion: Some(true),
        ..Config::default()
    }
}

fn if_damaged(path: &Path) -> String {
    format!(
        "cannot read {} (if it is damaged or gone, replace this manager: `squall cluster \
         remove-manager`, or `squall recover --from` if there is no other)",
        path.display()
    )
}

fn open(directory: &Path, replica: Arc<Replica>) -> anyhow::Result<(log::Log, machine::Machine)> {
    let (log, snapshot) = (directory.join(LOG), directory.join(SNAPSHOT));
    Ok((
        log::Log::open(&log).with_context(|| if_damaged(&log))?,
        machine::Machine::open(&snapshot, replica).with_context(|| if_damaged(&snapshot))?,
    ))
}

/// Also returns what is notified when the log has grown enough, in bytes, to need a snapshot.
pub async fn start(
    id: ManagerId,
    directory: &Path,
    replica: Arc<Replica>,
    peers: Peers,
) -> anyhow::Result<(Raft, Arc<Notify>)> {
    let (log, machine) = open(directory, replica)?;
    let grown = log.grown.clone();
    let raft = Raft::new(id.0, Arc::new(config().validate()?), peers, log, machine).await;
    let raft = raft.with_context(|| if_damaged(directory))?;
    Ok((raft, grown))
}

/// Resolves when Raft stops, as it does if the disk fails or applying an entry panics.
pub async fn failure(raft: &Raft) -> Fatal<Types> {
    let mut metrics = raft.server_metrics();
    while metrics.borrow_watched().state != ServerState::Shutdown && metrics.changed().await.is_ok()
    {
    }
    // The cause is published after the news.
    let mut metrics = raft.metrics();
    while metrics.borrow_watched().running_state.is_ok() && metrics.changed().await.is_ok() {}
    let running = metrics.borrow_watched().running_state.clone();
    running.err().unwrap_or(Fatal::Stopped)
}
