//! A named pipe on which tasks say that they run, so that nothing is polled.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{CWD, Mode, mkfifoat};

const PATIENCE: Timespec = Timespec { tv_sec: 60, tv_nsec: 0 };

pub struct RollCall {
    path: PathBuf,
    pipe: File,
}

impl RollCall {
    pub fn open(directory: &Path) -> Result<Self> {
        let path = directory.join("roll-call");
        mkfifoat(CWD, &path, Mode::empty())?;
        fs::set_permissions(&path, Permissions::from_mode(0o622))?;
        // As a writer too, so that the pipe never reads as ended.
        Ok(Self { pipe: File::options().read(true).write(true).open(&path)?, path })
    }

    /// A script for `sh` that answers, and goes on to `work`.
    pub fn script(&self, job: &str, index_variable: &str, work: &str) -> String {
        format!("echo {job} ${index_variable} > {}; {work}", self.path.display())
    }

    /// Waits for one answer from each of these tasks, and refuses any other.
    pub fn expect(&self, job: &str, tasks: impl IntoIterator<Item = usize>) -> Result<()> {
        let mut missing = BTreeSet::from_iter(tasks.into_iter().map(|it| format!("{job} {it}")));
        // The whole of a pipe, so that no line is cut.
        let mut buffer = vec![0; 64 << 10];
        while !missing.is_empty() {
            let ready = poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], Some(&PATIENCE))?;
            ensure!(ready > 0, "{} tasks of {job} never ran", missing.len());
            let length = (&self.pipe).read(&mut buffer)?;
            for answer in str::from_utf8(&buffer[..length])?.lines() {
                ensure!(missing.remove(answer), "task {answer} ran when it should not have");
            }
        }
        Ok(())
    }
}
