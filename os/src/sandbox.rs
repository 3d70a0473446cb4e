//! What an isolated container is given. Only Linux can start one.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::cgroup::{Cgroup, Limits};

/// Inside a container, all that the agent gives it is beneath this.
pub const ROOT: &str = "/run/squall";

#[derive(Debug, Serialize, Deserialize)]
pub struct Sandbox {
    pub uid: u32,
    pub cgroup: Cgroup,
    pub limits: Limits,
    /// For all of the tenant's containers together.
    pub tenant_processes: u64,
    /// The agent's data directory, which is hidden.
    pub data: PathBuf,
    pub overlay: Option<Overlay>,
    /// Each path in the container, and what of the host appears there. With none, it is empty.
    pub mounts: Vec<(PathBuf, Option<PathBuf>)>,
}

/// Shows `files` in `directory`, which takes the changes. The paths are relative to the data
/// directory, whose own path may have the commas and colons that overlayfs would misread.
#[derive(Debug, Serialize, Deserialize)]
pub struct Overlay {
    pub files: PathBuf,
    pub directory: PathBuf,
    pub staging: PathBuf,
}

/// The disk that a container holds through files that it has deleted and keeps open.
pub fn deleted_file_bytes(cgroup: &Cgroup) -> u64 {
    let descriptors = (cgroup.members().into_iter())
        .filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok())
        .flat_map(|descriptors| descriptors.flatten().map(|entry| entry.path()));
    let is_own = |path: PathBuf| path.starts_with(ROOT) || path.starts_with("/tmp");
    let files = descriptors
        .filter(|descriptor| fs::read_link(descriptor).is_ok_and(is_own))
        .filter_map(|descriptor| fs::metadata(descriptor).ok())
        .filter(|file| file.nlink() == 0)
        .map(|file| ((file.dev(), file.ino()), file.blocks() * 512));
    files.collect::<std::collections::BTreeMap<_, _>>().values().sum()
}
