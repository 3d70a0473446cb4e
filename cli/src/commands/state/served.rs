//! `state export` for the HTTP API. A checkpoint's bytes are whatever its job wrote, so a manager
//! only downloads them. A child process decodes them, where a bad one cannot hurt the manager.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::BoxFuture;
use squall_app_master::Stored;
use squall_client::Client;
use squall_console::Checkpoints;
use squall_protocol::TenantName;
use squall_protocol::job::JobRef;
use squall_protocol::master::Record;
use squall_state::{Segment, Store};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::sync::mpsc::Sender;

use super::export::{fetch_chains, fetch_latest, print};

pub const COMMAND: &str = "__print-checkpoint";
const RECORD_FILE: &str = "record";
const PIECE_BYTES: usize = 64 << 10;
/// How long a caller may stop reading, and so keep others from their turn.
const READER_PATIENCE: Duration = Duration::from_secs(30);

pub struct Served;

impl Checkpoints for Served {
    fn bucket(&self, record: &Record) -> Option<String> {
        super::bucket_of(record)
    }

    fn export(
        &self,
        client: Client,
        job: JobRef,
        out: Sender<Vec<u8>>,
    ) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let fetch = |tenant, record| download(&client, tenant, record);
            let folder = fetch_latest(&client, &job, fetch).await?;
            decode(folder.path(), out).await
        })
    }
}

/// From the managers alone, whatever store the record names.
async fn download(client: &Client, tenant: TenantName, record: Record) -> Result<TempDir> {
    let folder = (tempfile::Builder::new().prefix("squall-export-"))
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir()
        .context("cannot make a directory for the checkpoint: check the server's TMPDIR")?;
    tokio::fs::write(folder.path().join(RECORD_FILE), record.bytes).await?;
    for hash in record.blobs {
        client.download(&tenant, hash, &folder.path().join(hash.to_string())).await?;
    }
    Ok(folder)
}

async fn decode(folder: &Path, out: Sender<Vec<u8>>) -> Result<()> {
    let mut command = Command::from(squall_os::process::own_executable());
    command.arg(COMMAND).arg(folder).env("TMPDIR", folder).kill_on_drop(true);
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut printed = child.stdout.take().expect("piped");
    loop {
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        if printed.read_buf(&mut piece).await? == 0 {
            break;
        }
        out.send_timeout(piece, READER_PATIENCE)
            .await
            .context("the export was not read in time")?;
    }
    let ended = child.wait_with_output().await?;
    let said = String::from_utf8_lossy(&ended.stderr);
    let said = said.trim_start_matches("error: ").trim_end();
    ensure!(ended.status.success(), "cannot read the checkpoint: {said} ({})", ended.status);
    Ok(())
}

/// What the child does.
pub fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(2).context("it needs a folder")?);
    let stored = Stored::decode(&fs::read(folder.join(RECORD_FILE))?)?;
    print(fetch_chains(&stored, Arc::new(Downloaded(folder)))?)
}

/// A folder of segments, each named by its hash.
struct Downloaded(PathBuf);

impl Store for Downloaded {
    fn put(&self, _: &Segment, _: &Path) -> Result<()> {
        bail!("a downloaded checkpoint cannot be changed")
    }

    /// Links, so that a record which lists a segment many times takes no more disk.
    fn get(&self, segment: &Segment, file: &Path) -> Result<()> {
        fs::remove_file(file)?;
        Ok(symlink(self.0.join(segment.blob.to_string()), file)?)
    }
}
