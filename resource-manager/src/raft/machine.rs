//! Applies entries to the replica, and keeps its latest snapshot in a file.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::Types;
use crate::format::{decode, encode, read_file, replace_file};
use crate::replica::Replica;
use crate::state::State;

/// The metadata and then the state, in the stored format, and then the BLAKE3 hash of those.
pub type SnapshotBytes = Vec<u8>;

#[derive(Clone)]
pub struct Machine {
    replica: Arc<Replica>,
    path: PathBuf,
    /// What the file covers. Held while writing it, since building and installing can overlap.
    saved: Arc<Mutex<Option<LogIdOf<Types>>>>,
}

pub fn seal(meta: &SnapshotMetaOf<Types>, state: &State) -> SnapshotBytes {
    let mut bytes = encode(&(meta, state));
    bytes.extend(*blake3::hash(&bytes).as_bytes());
    bytes
}

fn verified(bytes: &[u8]) -> io::Result<&[u8]> {
    match bytes.split_last_chunk::<{ blake3::OUT_LEN }>() {
        Some((contents, hash)) if blake3::hash(contents) == *hash => Ok(contents),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "the snapshot is damaged")),
    }
}

impl Machine {
    pub fn open(path: &Path, replica: Arc<Replica>) -> io::Result<Self> {
        let machine = Self { replica, path: path.to_owned(), saved: Arc::default() };
        if let Some(bytes) = read_file(path)? {
            let (meta, state): (SnapshotMetaOf<Types>, _) = decode(verified(&bytes)?)?;
            *machine.saved.lock() = meta.last_log_id;
            machine.restore(meta, state);
        }
        Ok(machine)
    }

    fn restore(&self, meta: SnapshotMetaOf<Types>, state: State) {
        self.replica.update(|core| {
            (core.state, core.applied) = (state, meta.last_log_id);
            core.membership = meta.last_membership;
            (core.leader, core.unsettled_blobs) = (None, None);
        });
        self.replica.wake_all();
    }

    fn save(&self, covers: Option<LogIdOf<Types>>, bytes: &[u8]) -> io::Result<()> {
        let mut saved = self.saved.lock();
        if covers >= *saved {
            replace_file(&self.path, bytes)?;
            *saved = covers;
        }
        Ok(())
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = SnapshotBytes;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotBytes>> {
        let machine = self.clone();
        let build = move || {
            let core = machine.replica.read();
            let last_membership = core.membership.clone();
            let meta = SnapshotMeta { last_log_id: core.applied, last_membership };
            let snapshot = seal(&meta, &core.state);
            drop(core);
            machine.save(meta.last_log_id, &snapshot)?;
            Ok(Snapshot { meta, snapshot })
        };
        spawn_blocking(build).await?
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = SnapshotBytes;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let core = self.replica.read();
        Ok((core.applied, core.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let log_id = Some(entry.log_id);
            let mut outcome = Ok(0);
            match entry.payload {
                EntryPayload::Normal(proposal) => {
                    // Raft stops at once for an error, and for a panic only at its next entry.
                    let apply = AssertUnwindSafe(|| self.replica.apply(entry.log_id, proposal));
                    outcome = catch_unwind(apply)
                        .map_err(|_| io::Error::other("applying an entry hit a bug"))?;
                }
                // A new term starts with one of these, so any decisions of ours are out of date.
                EntryPayload::Blank => {
                    self.replica.update(|core| (core.applied, core.leader) = (log_id, None));
                }
                EntryPayload::Membership(membership) => {
                    self.replica.update(|core| {
                        core.applied = log_id;
                        core.membership = StoredMembership::new(log_id, membership);
                    });
                    // Every agent is told who the managers are.
                    self.replica.wake_all();
                }
            }
            if let Some(responder) = responder {
                responder.send(outcome);
            }
            // A long batch must not hold up heartbeats.
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        bytes: SnapshotBytes,
    ) -> io::Result<()> {
        let (machine, meta) = (self.clone(), meta.clone());
        let install = move || {
            let (_, state): (SnapshotMetaOf<Types>, _) = decode(verified(&bytes)?)?;
            machine.save(meta.last_log_id, &bytes)?;
            machine.restore(meta, state);
            Ok(())
        };
        spawn_blocking(install).await?
    }

    async fn get_current_snapshot(
        &mut self,
    ) -> io::Result<Option<SnapshotOf<Types, SnapshotBytes>>> {
        let path = self.path.clone();
        let read = move || {
            let Some(snapshot) = read_file(&path)? else { return Ok(None) };
            Ok(Some(Snapshot { meta: decode(verified(&snapshot)?)?, snapshot }))
        };
        spawn_blocking(read).await?
    }
}
