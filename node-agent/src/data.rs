//! The agent's data directory: its lock, its version and what lies where.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use squall_protocol::JobId;

use crate::files;

/// Covers the layout, and the format of every file in it.
const VERSION: u32 = 1;
const VERSION_FILE: &str = "agent.version";
/// An agent that was killed a moment ago may not have let go yet.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

pub struct DataDir {
    root: PathBuf,
    _lock: File,
}

impl DataDir {
    pub fn exists(root: &Path) -> bool {
        root.join(VERSION_FILE).exists()
    }

    pub fn open(root: &Path) -> Result<Self> {
        Self::try_open(root)
            .with_context(|| format!("cannot use the data directory {}", root.display()))
    }

    fn try_open(root: &Path) -> Result<Self> {
        fs::create_dir_all(root)?;
        let root = fs::canonicalize(root)?;
        let is_empty = fs::read_dir(&root)?.flatten().all(|it| it.file_name() == "lost+found");
        ensure!(
            is_empty || Self::exists(&root),
            "it holds other files: give the agent an empty directory of its own"
        );
        let path = root.join(VERSION_FILE);
        let mut marker = OpenOptions::new().read(true).append(true).create(true).open(path)?;
        lock(&marker)?;
        match io::read_to_string(&marker)?.trim() {
            "" => {
                writeln!(marker, "{VERSION}")?;
                marker.sync_all()?;
            }
            found if found == VERSION.to_string() => {}
            found => bail!(
                "its format is version {found:?}, and this release reads version {VERSION}: \
                 use the release that wrote it, or a newer one"
            ),
        }
        fs::set_permissions(&root, Permissions::from_mode(0o700))?;
        let data = Self { root, _lock: marker };
        for directory in
            [data.journals(), data.scratch(), data.logs(), data.tenants(), data.trash()]
        {
            fs::create_dir_all(directory)?;
        }
        if !data.lease().exists() {
            crate::lease::write(&data.lease(), Duration::ZERO)?;
        }
        Ok(data)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// One file for each launch.
    pub fn journals(&self) -> PathBuf {
        self.root.join("journals")
    }

    /// One directory for each running launch, with all that it writes.
    pub fn scratch(&self) -> PathBuf {
        self.root.join("scratch")
    }

    pub fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    pub fn logs_of(&self, job: JobId) -> PathBuf {
        self.logs().join(job.to_string())
    }

    pub fn lease(&self) -> PathBuf {
        self.root.join("lease")
    }

    pub fn tenants(&self) -> PathBuf {
        self.root.join("tenants")
    }

    /// What is half made or half removed. It is emptied at each start.
    pub fn trash(&self) -> PathBuf {
        self.root.join("trash")
    }

    pub fn temporary(&self) -> Temporary {
        Temporary(self.trash().join(files::unique_name()))
    }

    pub fn write_atomically(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let temporary = self.temporary();
        let mut file = File::create(&temporary.0)?;
        file.write_all(bytes)?;
        file.sync_data()?;
        fs::rename(&temporary.0, path)
    }
}

/// An unused path. Whatever is there when this is dropped is removed.
pub struct Temporary(pub PathBuf);

impl Drop for Temporary {
    fn drop(&mut self) {
        if let Err(error) = files::remove(&self.0) {
            tracing::warn!("cannot remove {}: {error}", self.0.display());
        }
    }
}

fn lock(file: &File) -> Result<()> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(10));
            }
            Err(TryLockError::WouldBlock) => {
                bail!("another agent is using it: stop that one, or choose another directory")
            }
            locked => return Ok(locked?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(root: &Path) -> String {
        format!("{:#}", DataDir::open(root).err().expect("it is refused"))
    }

    #[test]
    fn one_agent_at_a_time_has_a_directory() {
        let root = tempfile::tempdir().unwrap();
        let first = DataDir::open(root.path()).unwrap();
        assert!(refusal(root.path()).contains("another agent"));
        drop(first);
        DataDir::open(root.path()).unwrap();
    }

    #[test]
    fn other_files_and_newer_formats_are_left_alone() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("thesis.txt"), "x").unwrap();
        assert!(refusal(root.path()).contains("other files"));
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
        fs::write(root.path().join(VERSION_FILE), "2\n").unwrap();
        assert!(refusal(root.path()).contains("version \"2\""));
    }
}
