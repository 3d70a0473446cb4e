//! The bytes of blobs: a file each, named by its id, kept in step with the state.

mod locks;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_protocol::{BlobHash, Refusal};
use squall_transport::{Error, Receiver, Result, Sender};
use tempfile::NamedTempFile;
use tokio::fs::{self, File};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

pub use self::locks::Locks;
use crate::format::sync_parent;
use crate::leader::Topic;
use crate::peers::{Member, PeerCall, Peers, reply};
use crate::replica::Replica;
use crate::state::{Blob, BlobId};

const CHUNK_BYTES: u64 = 256 << 10;
/// A transfer that moves less than a chunk in this time is abandoned.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Each holds a file open, and Raft must never be short of those.
const CONCURRENT_SENDS: usize = 128;
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// Enough to fetch a blob and check it, even before the state has heard of it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BlobRef {
    pub id: BlobId,
    pub hash: BlobHash,
    pub bytes: u64,
}

impl BlobRef {
    pub fn new(id: BlobId, blob: &Blob) -> Self {
        Self { id, hash: blob.hash, bytes: blob.bytes }
    }
}

/// A file is there only once it has been verified and synced.
pub struct BlobStore {
    directory: PathBuf,
    replica: Arc<Replica>,
    peers: Peers,
    writers: Locks<BlobId>,
    senders: Semaphore,
}

fn disk_trouble(error: io::Error) -> Error {
    Refusal::Limit(format!("a manager cannot use its disk for artifacts: {error}")).into()
}

impl BlobStore {
    pub fn open(directory: PathBuf, replica: Arc<Replica>, peers: Peers) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        let (writers, senders) = (Locks::default(), Semaphore::new(CONCURRENT_SENDS));
        let store = Self { directory, replica, peers, writers, senders };
        for entry in std::fs::read_dir(&store.directory)? {
            let entry = entry?;
            // What a crash left of a transfer.
            if id_of(&entry).is_none() && entry.file_type()?.is_file() {
                std::fs::remove_file(entry.path())?;
            }
        }
        Ok(store)
    }

    fn path(&self, id: BlobId) -> PathBuf {
        self.directory.join(id.0.to_string())
    }

    /// Reads the blob's raw bytes from a stream, verifies them and syncs them.
    pub async fn receive(&self, blob: BlobRef, receiver: &mut Receiver) -> Result<()> {
        let (file, draft) =
            NamedTempFile::new_in(&self.directory).map_err(disk_trouble)?.into_parts();
        let mut file = File::from_std(file);
        let mut hasher = blake3::Hasher::new();
        let mut buffer = vec![0; blob.bytes.min(CHUNK_BYTES) as usize];
        while hasher.count() < blob.bytes {
            let chunk = &mut buffer[..(blob.bytes - hasher.count()).min(CHUNK_BYTES) as usize];
            timeout(STALL_TIMEOUT, receiver.raw().read_exact(chunk))
                .await
                .map_err(|_| Refusal::Invalid("the transfer stalled".to_owned()))?
                .map_err(|error| Refusal::Invalid(format!("the transfer broke off: {error}")))?;
            hasher.update(chunk);
            file.write_all(chunk).await.map_err(disk_trouble)?;
        }
        if hasher.finalize() != blob.hash.0 {
            return Err(Error::Refused(Refusal::Invalid(format!(
                "the bytes sent do not have the hash {}: did the file change meanwhile?",
                blob.hash
            ))));
        }
        file.flush().await.map_err(disk_trouble)?;
        file.sync_all().await.map_err(disk_trouble)?;
        let path = self.path(blob.id);
        let publish = move || draft.persist(&path).map_err(io::Error::from).and(sync_parent(&path));
        spawn_blocking(publish).await.expect("it does not panic").map_err(disk_trouble)?;
        // It may have been deleted from the state while it was on its way.
        self.replica.unsettle_blob(blob.id);
        Ok(())
    }

    /// Replies with the blob's length, and follows that with its raw bytes.
    pub async fn send(&self, id: BlobId, sender: &mut Sender) -> Result<()> {
        let _turn = self.senders.acquire().await.expect("never closed");
        let missing = |error| Refusal::Unavailable(format!("a manager lacks a blob: {error}"));
        let mut file = File::open(self.path(id)).await.map_err(missing)?;
        let bytes = file.metadata().await.map_err(missing)?.len();
        sender.send(&Ok::<_, Refusal>(bytes)).await?;
        sender.raw().set_priority(-1).ok();
        loop {
            let mut chunk = Vec::with_capacity(bytes.clamp(1, CHUNK_BYTES) as usize);
            match file.read_buf(&mut chunk).await {
                Ok(0) => return Ok(()),
                Ok(_) => timeout(STALL_TIMEOUT, sender.raw().write_chunk(chunk.into()))
                    .await
                    .map_err(|_| Error::Lost("the transfer stalled".to_owned()))??,
                Err(error) => return Err(Error::Lost(format!("cannot read a blob: {error}"))),
            }
        }
    }

    /// Fetches the blob from the first source that has it, unless it is here already.
    pub async fn hold(&self, blob: BlobRef, sources: &[Member]) -> Result<()> {
        let _turn = self.writers.lock(blob.id).await;
        if fs::try_exists(self.path(blob.id)).await.map_err(disk_trouble)? {
            return Ok(());
        }
        let mut failure = "there is no other manager".to_owned();
        for source in sources {
            let fetch = async {
                let (_, mut receiver) = self.peers.open(source, &PeerCall::Fetch(blob.id)).await?;
                reply::<u64>(&mut receiver).await?;
                self.receive(blob, &mut receiver).await
            };
            match fetch.await {
                Ok(()) => return Ok(()),
                Err(error) => failure = error.to_string(),
            }
        }
        Err(Refusal::Unavailable(format!("cannot fetch blob {}: {failure}", blob.hash)).into())
    }

    /// Fetches what the state has stored, and deletes what it has dropped.
    pub async fn keep_in_step(&self, others: impl Fn() -> Vec<Member>) -> io::Result<Infallible> {
        let mut changes = self.replica.subscribe(Topic::Blobs);
        let mut due = BTreeSet::new();
        loop {
            match self.replica.update(|core| core.unsettled_blobs.replace(BTreeSet::new())) {
                Some(blobs) => due.extend(blobs),
                None => {
                    let files = std::fs::read_dir(&self.directory)?;
                    due.extend(files.filter_map(|entry| id_of(&entry.ok()?)));
                    due.extend(self.replica.read().state.blobs.keys());
                }
            }
            for id in std::mem::take(&mut due) {
                if let Err(error) = self.settle(id, &others()).await {
                    tracing::debug!(%error, "a blob will be tried again");
                    due.insert(id);
                }
            }
            tokio::select! {
                () = changes.woken() => {}
                () = sleep(RETRY_INTERVAL), if !due.is_empty() => {}
            }
        }
    }

    async fn settle(&self, id: BlobId, sources: &[Member]) -> Result<()> {
        let (blob, is_known) = {
            let state = &self.replica.read().state;
            let blob = state.blobs.get(&id).map(|blob| (BlobRef::new(id, blob), blob.stored));
            (blob, id.0 <= state.last.blob)
        };
        match blob {
            Some((blob, true)) => self.hold(blob, sources).await,
            None if is_known => match fs::remove_file(self.path(id)).await {
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(disk_trouble(error)),
                _ => Ok(()),
            },
            // Its upload is under way, or our state is behind. Either ends in another change.
            _ => Ok(()),
        }
    }
}

fn id_of(entry: &std::fs::DirEntry) -> Option<BlobId> {
    entry.file_name().to_str()?.parse().ok().map(BlobId)
}
