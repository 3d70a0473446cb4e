//! Blobs and backups to and from files, streamed.

use std::collections::BTreeMap;
use std::path::Path;

use squall_protocol::cluster::Backup;
use squall_protocol::manager::{Download, Upload, UploadStep};
use squall_protocol::{BlobHash, TenantName};
use squall_transport::Error::{Frame, Lost};
use squall_transport::{Connection, RecvStream, new_request_id};
use tempfile::NamedTempFile;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter};
use tokio::sync::watch;

use crate::{Client, Error, Result};

const CHUNK_BYTES: usize = 256 << 10;

/// By blob: the bytes that need no more sending, and its size.
pub type Progress = watch::Sender<BTreeMap<BlobHash, (u64, u64)>>;

impl Client {
    /// Has each upload say how far it is.
    pub fn with_progress(mut self, progress: Progress) -> Self {
        self.progress = Some(progress);
        self
    }

    /// Returns once a majority has the file. The manager checks it against `hash`.
    pub async fn upload(
        &self,
        tenant: Option<&TenantName>,
        hash: BlobHash,
        file: &Path,
    ) -> Result<()> {
        self.on_leader(|connection| upload(self, connection, tenant.cloned(), hash, file)).await
    }

    /// Writes the blob to `file`, and checks its hash. After an error the file holds nothing of
    /// use, so give a temporary path.
    pub async fn download(&self, tenant: &TenantName, hash: BlobHash, file: &Path) -> Result<()> {
        self.on_leader(|connection| download(self, connection, tenant.clone(), hash, file)).await
    }

    /// Replaces `file` with a backup of the cluster, atomically, and returns its length.
    pub async fn backup(&self, file: &Path) -> Result<u64> {
        self.on_leader(|connection| backup(self, connection, file)).await
    }
}

async fn upload(
    client: &Client,
    connection: Connection,
    tenant: Option<TenantName>,
    hash: BlobHash,
    path: &Path,
) -> Result<()> {
    let unreadable = Error::file("read", path);
    let file = File::open(path).await.map_err(&unreadable)?;
    let bytes = file.metadata().await.map_err(&unreadable)?.len();
    let note_sent = |sent: u64| {
        if let Some(progress) = &client.progress {
            progress.send_modify(|uploads| *uploads.entry(hash).or_default() = (sent, bytes));
        }
    };
    note_sent(0);
    let (mut sender, mut replies) =
        client.start(&connection, new_request_id(), Upload { tenant, hash, bytes }).await?;
    if replies.expect().await? == UploadStep::Stored {
        note_sent(bytes);
        return Ok(());
    }
    let mut file = file.take(bytes);
    loop {
        note_sent(bytes - file.limit());
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let read = file.read_buf(&mut chunk).await.map_err(&unreadable)?;
        // If the manager has stopped reading, its reply says why.
        if read == 0 || sender.raw().write_chunk(chunk.into()).await.is_err() {
            break;
        }
    }
    drop(sender);
    match replies.expect().await? {
        UploadStep::Stored => Ok(()),
        UploadStep::Send => Err(Frame("the manager asked for an upload twice".into()).into()),
    }
}

async fn download(
    client: &Client,
    connection: Connection,
    tenant: TenantName,
    hash: BlobHash,
    path: &Path,
) -> Result<()> {
    let (_, mut replies) =
        client.start(&connection, new_request_id(), Download { tenant, hash }).await?;
    let bytes = replies.expect().await?;
    let mut file = File::create(path).await.map_err(Error::file("write", path))?;
    if receive(replies.into_receiver().raw(), bytes, &mut file, path).await? != hash.0 {
        return Err(Frame(format!("blob {hash} arrived damaged: check the manager's disk")).into());
    }
    Ok(())
}

async fn backup(client: &Client, connection: Connection, path: &Path) -> Result<u64> {
    const CHECKSUM_BYTES: u64 = blake3::OUT_LEN as u64;
    let unwritable = Error::file("write", path);
    let absolute = std::path::absolute(path).map_err(&unwritable)?;
    let folder = absolute.parent().unwrap_or(&absolute);
    // Created with mode 0600.
    let (file, draft) = NamedTempFile::new_in(folder).map_err(&unwritable)?.into_parts();
    let mut file = File::from_std(file);

    let (_, mut replies) = client.start(&connection, new_request_id(), Backup).await?;
    let bytes = replies.expect().await?;
    let mut receiver = replies.into_receiver();
    let stream = receiver.raw();
    let hash = receive(stream, bytes.saturating_sub(CHECKSUM_BYTES), &mut file, path).await?;
    let checksum = receive(stream, CHECKSUM_BYTES, &mut file, path).await?;
    if checksum != blake3::hash(hash.as_bytes()) {
        return Err(Frame("the backup arrived damaged: try again".into()).into());
    }
    file.sync_all().await.map_err(&unwritable)?;
    draft.persist(path).map_err(|failed| unwritable(failed.error))?;
    File::open(folder).await.map_err(&unwritable)?.sync_all().await.map_err(&unwritable)?;
    Ok(bytes)
}

/// Appends the stream's next `bytes` to `file`, and returns their hash.
async fn receive(
    stream: &mut RecvStream,
    bytes: u64,
    file: &mut File,
    path: &Path,
) -> Result<blake3::Hash> {
    let unwritable = Error::file("write", path);
    let mut file = BufWriter::with_capacity(CHUNK_BYTES, file);
    let mut hasher = blake3::Hasher::new();
    let mut buffer = vec![0; CHUNK_BYTES];
    while hasher.count() < bytes {
        let room = &mut buffer[..(bytes - hasher.count()).min(CHUNK_BYTES as u64) as usize];
        let read = stream.read(room).await.map_err(squall_transport::Error::from)?;
        let chunk = &buffer[..read.ok_or_else(|| Lost("the download was cut short".into()))?];
        hasher.update(chunk);
        file.write_all(chunk).await.map_err(&unwritable)?;
    }
    file.flush().await.map_err(&unwritable)?;
    Ok(hasher.finalize())
}
