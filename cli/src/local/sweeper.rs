//! Removes all trace of a local cluster once its process is done with it, or has been killed.
//!
//! The sweeper is a child process that reads a list of chores from a pipe, and does them when the
//! pipe closes. The kernel closes it however the parent ends.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use squall_client::config::Config;

use crate::output::note;

pub const COMMAND: &str = "__sweep";
const AGENT_PREFIX: &str = "agent-";

#[derive(Serialize, Deserialize)]
pub enum Chore {
    /// End the containers of the agents in this directory, and delete it.
    Cluster(PathBuf),
    /// Remove a context, and go back to the one that was current before it.
    Context { config: PathBuf, name: String, previous: Option<String> },
}

/// Owns a local cluster's directory. Dropping it waits for the sweep.
pub struct Sweeper {
    child: Child,
    directory: PathBuf,
}

impl Sweeper {
    pub fn start() -> Result<Self> {
        // In a process group of its own, Ctrl-C does not reach it.
        let child = squall_os::process::own_executable()
            .arg(COMMAND)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .context("cannot start a second squall process")?;
        let mut sweeper = Self { child, directory: PathBuf::new() };
        let directory = (tempfile::Builder::new().prefix("squall-"))
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir()
            .context("cannot make a directory for the cluster: check TMPDIR")?;
        sweeper.add(&Chore::Cluster(directory.path().to_owned()))?;
        sweeper.directory = directory.keep();
        Ok(sweeper)
    }

    pub fn add(&self, chore: &Chore) -> Result<()> {
        let mut pipe = self.child.stdin.as_ref().expect("the pipe is open until the drop");
        Ok(pipe.write_all(&serde_json::to_vec(chore)?)?)
    }

    pub fn manager_data(&self, number: usize) -> PathBuf {
        self.directory.join(format!("manager-{number}"))
    }

    pub fn agent_data(&self, number: usize) -> PathBuf {
        self.directory.join(format!("{AGENT_PREFIX}{number}"))
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        self.child.wait().ok();
    }
}

pub fn main() -> Result<()> {
    let chores = io::read_to_string(io::stdin())?;
    for chore in serde_json::Deserializer::from_str(&chores).into_iter() {
        let done = match chore? {
            Chore::Cluster(directory) => remove_cluster(&directory),
            Chore::Context { config, name, previous } => remove_context(&config, &name, previous),
        };
        if let Err(error) = done {
            note(format_args!("warning: {error:#}"));
        }
    }
    Ok(())
}

fn remove_cluster(directory: &Path) -> Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(AGENT_PREFIX.as_bytes()) {
            squall_node_agent::end_containers(&entry.path())?;
        }
    }
    fs::remove_dir_all(directory).with_context(|| format!("cannot remove {}", directory.display()))
}

fn remove_context(path: &Path, name: &str, previous: Option<String>) -> Result<()> {
    Ok(Config::update(path, |config| {
        config.contexts.remove(name);
        if config.current.as_deref() == Some(name) {
            config.current = previous.filter(|previous| config.contexts.contains_key(previous));
            if let Some(current) = &config.current {
                note(format_args!("The current context is {current} again."));
            }
        }
    })?)
}
