//! The node's lease on its singletons, in a file, so that shims enforce it without the agent.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use squall_os::{Timer, uptime};
use squall_protocol::agent::Uptime;

/// Written in place, which takes no room on a full disk. The time is there twice, so that a reader
/// can tell if it has met a write half-way.
pub fn write(path: &Path, until: Uptime) -> io::Result<()> {
    let file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
    file.write_all_at(&(until.as_millis() as u64).to_le_bytes().repeat(2), 0)
}

fn read(file: &File) -> Option<Uptime> {
    (0..3).find_map(|_| {
        let mut copies = [[0; 8]; 2];
        file.read_exact_at(copies.as_flattened_mut(), 0).ok()?;
        (copies[0] == copies[1]).then(|| Duration::from_millis(u64::from_le_bytes(copies[0])))
    })
}

/// A shim's view of the lease. It polls as readable when the lease is due to be checked.
pub struct Guard {
    file: File,
    timer: Timer,
}

impl Guard {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { file: File::open(path)?, timer: Timer::new()? })
    }

    /// If the lease holds, sets the timer for its end. Any doubt counts as a lapse.
    pub fn holds(&self) -> bool {
        let until = read(&self.file).filter(|until| uptime() < *until);
        until.is_some_and(|until| self.timer.set(until).is_ok())
    }
}

impl AsFd for Guard {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_lease_that_lies_ahead_holds() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let guard = Guard::open(file.path()).unwrap();
        assert!(!guard.holds());
        write(file.path(), uptime() + Duration::from_secs(3600)).unwrap();
        assert!(guard.holds());
        file.as_file().write_all_at(&[9], 7).unwrap();
        assert!(!guard.holds());
        write(file.path(), uptime()).unwrap();
        assert!(!guard.holds());
    }
}
