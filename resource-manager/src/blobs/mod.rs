//! The bytes of blobs: a file each, named by its id, kept in step with the state.

mod locks;
mod upkeep;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_protocol::units::format_size;
use squall_protocol::{BlobHash, Refusal};
use squall_transport::{Error, Receiver, Result, Sender};
use tempfile::NamedTempFile;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

pub use self::locks::Locks;
use crate::format::sync_parent;
use crate::peers::{Member, PeerCall, Peers, reply};
use crate::replica::{Replica, now};
use crate::state::{Blob, BlobId, State};

const CHUNK_BYTES: u64 = 256 << 10;
/// A transfer that moves less than a chunk in this time is abandoned.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Each holds a file open, and Raft must never be short of those.
const CONCURRENT_SENDS: usize = 128;
/// Blobs leave this much of the disk to the log, or a tenth if that is less.
const RESERVED_BYTES: u64 = 256 << 20;

/// Enough to fetch a blob and check it, even before the state has heard of it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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

pub fn path_in(directory: &Path, id: BlobId) -> PathBuf {
    directory.join(id.0.to_string())
}

/// Those that must not be lost. The rest are a cache, and the next upload brings them back.
pub fn needed_blobs(state: &State) -> Vec<BlobRef> {
    let at = now().unix;
    let needed = state.blobs.iter().filter(|(_, blob)| blob.stored && !blob.can_give_way(at));
    needed.map(|(id, blob)| BlobRef::new(*id, blob)).collect()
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
        path_in(&self.directory, id)
    }

    fn disk_trouble(&self, error: impl std::fmt::Display) -> Error {
        let directory = self.directory.display();
        Refusal::Limit(format!("a manager cannot store artifacts in {directory}: {error}")).into()
    }

    /// A manager that cannot write its log has to stop, so an upload must not fill the disk.
    fn check_room(&self, bytes: u64) -> Result<()> {
        let disk =
            rustix::fs::statvfs(&self.directory).map_err(|error| self.disk_trouble(error))?;
        let reserved = RESERVED_BYTES.min(disk.f_blocks * disk.f_frsize / 10);
        let room = (disk.f_bavail * disk.f_frsize).saturating_sub(reserved);
        // A file system with no set size reports none.
        if bytes <= room || disk.f_blocks == 0 {
            return Ok(());
        }
        let (room, bytes) = (format_size(room), format_size(bytes));
        Err(self.disk_trouble(format!(
            "the disk is too full, with {room} to spare for {bytes}: free some space"
        )))
    }

    /// Reads the blob's raw bytes from a stream, verifies them and syncs them.
    pub async fn receive(&self, blob: BlobRef, receiver: &mut Receiver) -> Result<()> {
        self.check_room(blob.bytes)?;
        let disk_trouble = |error: io::Error| self.disk_trouble(error);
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
    pub async fn send(&self, blob: BlobRef, sender: &mut Sender) -> Result<()> {
        if !self.has(blob.id)? {
            Err(Refusal::NotFound("it has no copy".to_owned()))?;
        }
        sender.send(&Ok::<_, Refusal>(blob.bytes)).await?;
        sender.raw().set_priority(-1).ok();
        self.stream(blob, sender, |_| ()).await
    }

    /// Sends the raw bytes, and shows each chunk to `observe`. A damaged copy is discarded before
    /// its last chunk goes, so the reader finds the stream cut short, and asks again.
    pub async fn stream(
        &self,
        blob: BlobRef,
        sender: &mut Sender,
        mut observe: impl FnMut(&[u8]),
    ) -> Result<()> {
        let _turn = self.senders.acquire().await.expect("never closed");
        let unreadable = || Error::Lost(format!("cannot read artifact {}", blob.hash));
        let mut file = File::open(self.path(blob.id)).await.map_err(|_| unreadable())?;
        let mut hasher = blake3::Hasher::new();
        while hasher.count() < blob.bytes {
            let mut chunk = vec![0; (blob.bytes - hasher.count()).min(CHUNK_BYTES) as usize];
            let read = file.read_exact(&mut chunk).await;
            let is_last = hasher.update(&chunk).count() == blob.bytes;
            if read.is_err() || (is_last && hasher.finalize() != blob.hash.0) {
                self.check(blob).await;
                return Err(unreadable());
            }
            observe(&chunk);
            write_patiently(sender, chunk).await?;
        }
        Ok(())
    }

    /// Reads this manager's copy, and discards it if it is damaged. Another is then fetched.
    async fn check(&self, blob: BlobRef) {
        let _turn = self.writers.lock(blob.id).await;
        let path = self.path(blob.id);
        let discard_if_damaged = move || {
            // Failing to open it says nothing of its contents.
            let Ok(file) = std::fs::File::open(&path) else { return false };
            let hash = blake3::Hasher::new().update_reader(file).map(|hasher| hasher.finalize());
            !hash.is_ok_and(|hash| hash == blob.hash.0) && std::fs::remove_file(&path).is_ok()
        };
        if spawn_blocking(discard_if_damaged).await.expect("it does not panic") {
            let path = self.path(blob.id);
            tracing::warn!("{} was damaged and has been discarded: check the disk", path.display());
            self.replica.unsettle_blob(blob.id);
        }
    }

    fn has(&self, id: BlobId) -> Result<bool> {
        self.path(id).try_exists().map_err(|error| self.disk_trouble(error))
    }

    /// As [`Self::hold`], but reads the copies that are here already.
    pub async fn hold_intact(&self, blobs: &[BlobRef], sources: &[Member]) -> Result<()> {
        for blob in blobs {
            self.check(*blob).await;
            self.hold(*blob, sources).await?;
        }
        Ok(())
    }

    /// Fetches the blob from the first source that has it, unless it is here already. Refused with
    /// `NotFound` only if every source says that it has no copy.
    pub async fn hold(&self, blob: BlobRef, sources: &[Member]) -> Result<()> {
        let _turn = self.writers.lock(blob.id).await;
        if self.has(blob.id)? {
            return Ok(());
        }
        let mut failure = None;
        for source in sources {
            let fetch = async {
                let (_, mut receiver) = self.peers.open(source, &PeerCall::Fetch(blob)).await?;
                reply::<u64>(&mut receiver).await?;
                self.receive(blob, &mut receiver).await
            };
            match fetch.await {
                Ok(()) => return Ok(()),
                Err(Error::Refused(Refusal::NotFound(_))) => {}
                Err(own_disk @ Error::Refused(Refusal::Limit(_))) => return Err(own_disk),
                Err(error) => failure = Some(error),
            }
        }
        let hash = blob.hash;
        Err(Error::Refused(match failure {
            Some(error) => Refusal::Unavailable(format!("cannot fetch artifact {hash}: {error}")),
            None => Refusal::NotFound(format!(
                "no manager has a good copy of artifact {hash}: submit its job again, or kill it"
            )),
        }))
    }
}

pub async fn write_patiently(sender: &mut Sender, chunk: Vec<u8>) -> Result<()> {
    let written = timeout(STALL_TIMEOUT, sender.raw().write_chunk(chunk.into())).await;
    Ok(written.map_err(|_| Error::Lost("the transfer stalled".to_owned()))??)
}

fn id_of(entry: &std::fs::DirEntry) -> Option<BlobId> {
    entry.file_name().to_str()?.parse().ok().map(BlobId)
}
