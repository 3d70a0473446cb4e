//! Turns what a caller submits into a job. Reading a manifest takes every connector's code, so a
//! child process does it, where a bad one cannot hurt the manager.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_protocol::job::{Description, JobSpec};
use squall_protocol::{BlobHash, Name};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use utoipa::ToSchema;

use crate::failure::{Failure, Result};

const AT_ONCE: usize = 2;
const PATIENCE: Duration = Duration::from_secs(60);

/// Either `manifest`, or `program` and `description`.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    /// The text of a manifest.
    pub manifest: Option<String>,
    /// Values for its `${K}`.
    #[serde(default)]
    pub vars: BTreeMap<String, String>,
    /// The hash of an uploaded tar, compressed with zstd, to be the job's working directory.
    pub files: Option<String>,
    /// The hash of an uploaded executable that is linked with `squall`.
    pub program: Option<String>,
    /// What that executable writes to FILE when run with `SQUALL_DESCRIBE=FILE` and its `args`.
    #[schema(value_type = Option<Object>)]
    pub description: Option<Description>,
    #[serde(default)]
    pub args: Vec<String>,
    /// In place of the job's own.
    #[schema(value_type = Option<String>)]
    pub name: Option<Name>,
    /// In place of the job's own.
    pub priority: Option<i32>,
}

#[derive(Serialize, Deserialize)]
pub struct Packed {
    pub name: Name,
    pub spec: JobSpec,
    pub platform: String,
    /// Files on this host that the job needs.
    pub blobs: Vec<(BlobHash, PathBuf)>,
}

/// A command that reads a [`Recipe`] and writes it [`Packed`], both as JSON, or exits 1 and says why.
pub struct Packer {
    program: PathBuf,
    argument: &'static str,
    turns: Semaphore,
}

impl Packer {
    pub fn new(program: PathBuf, argument: &'static str) -> Self {
        Self { program, argument, turns: Semaphore::new(AT_ONCE) }
    }

    pub(crate) async fn pack(&self, recipe: &Recipe) -> Result<Packed> {
        let output = timeout(PATIENCE, self.run(recipe)).await;
        let output = output
            .map_err(|_| Failure::unavailable("the job could not be read in time: try again"))?
            .map_err(|error| {
                Failure::internal(format_args!("cannot run {:?}: {error}", self.program))
            })?;
        let said = String::from_utf8_lossy(&output.stderr);
        match output.status.code() {
            Some(0) => serde_json::from_slice(&output.stdout).map_err(Failure::internal),
            Some(1) => Err(Failure::invalid(said.trim_start_matches("error: ").trim_end())),
            _ => Err(Failure::internal(format_args!("reading the job ended in {}", output.status))),
        }
    }

    async fn run(&self, recipe: &Recipe) -> std::io::Result<std::process::Output> {
        let _turn = self.turns.acquire().await;
        let mut child = Command::new(&self.program)
            .arg(self.argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        child.stdin.take().expect("piped").write_all(&serde_json::to_vec(recipe)?).await?;
        child.wait_with_output().await
    }
}
