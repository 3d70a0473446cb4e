//! Blobs to and from files, streamed.

use std::path::Path;

use squall_protocol::manager::{Download, Upload, UploadStep};
use squall_protocol::{BlobHash, TenantName};
use squall_transport::Connection;
use squall_transport::Error::{Frame, Lost};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter};

use crate::{Client, Error, Result};

const CHUNK_BYTES: usize = 256 << 10;

impl Client {
    /// Returns once a majority has the file. The manager checks it against `hash`.
    pub async fn upload(
        &self,
        tenant: Option<&TenantName>,
        hash: BlobHash,
        file: &Path,
    ) -> Result<()> {
        self.on_leader(|connection| upload(connection, tenant.cloned(), hash, file)).await
    }

    /// Writes the blob to `file`, and checks its hash. After an error the file holds nothing of
    /// use, so give a temporary path.
    pub async fn download(&self, tenant: &TenantName, hash: BlobHash, file: &Path) -> Result<()> {
        self.on_leader(|connection| download(connection, tenant.clone(), hash, file)).await
    }
}

async fn upload(
    connection: Connection,
    tenant: Option<TenantName>,
    hash: BlobHash,
    path: &Path,
) -> Result<()> {
    let unreadable = Error::file("read", path);
    let file = File::open(path).await.map_err(&unreadable)?;
    let bytes = file.metadata().await.map_err(&unreadable)?.len();
    let (mut sender, mut replies) = connection.open(Upload { tenant, hash, bytes }).await?;
    if replies.expect().await? == UploadStep::Stored {
        return Ok(());
    }
    let mut file = file.take(bytes);
    loop {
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
    connection: Connection,
    tenant: TenantName,
    hash: BlobHash,
    path: &Path,
) -> Result<()> {
    let unwritable = Error::file("write", path);
    let (_, mut replies) = connection.open(Download { tenant, hash }).await?;
    let mut missing = replies.expect().await? as usize;
    let mut stream = replies.into_receiver().into_raw();
    let file = File::create(path).await.map_err(&unwritable)?;
    let mut file = BufWriter::with_capacity(CHUNK_BYTES, file);
    let mut hasher = blake3::Hasher::new();
    let mut buffer = vec![0; CHUNK_BYTES];
    while missing > 0 {
        let room = &mut buffer[..missing.min(CHUNK_BYTES)];
        let read = stream.read(room).await.map_err(squall_transport::Error::from)?;
        let chunk = &buffer[..read.ok_or_else(|| Lost("the download was cut short".into()))?];
        hasher.update(chunk);
        file.write_all(chunk).await.map_err(&unwritable)?;
        missing -= chunk.len();
    }
    file.flush().await.map_err(&unwritable)?;
    if hasher.finalize() != hash.0 {
        return Err(Frame(format!("blob {hash} arrived damaged: check the manager's disk")).into());
    }
    Ok(())
}
