//! What is known of one launch, kept in a file so that it outlasts the agent.
//!
//! The agent writes the first entry and locks the file. The shim inherits the lock and adds the
//! rest, so the lock is held for exactly as long as the shim lives.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use squall_os::cgroup::Cgroup;
use squall_protocol::container::{ContainerReport, Exit};
use squall_protocol::{Address, Resources, TenantName};

/// Enough for the header and two exits.
const RESERVED_BYTES: u64 = 8 << 10;

#[derive(Serialize, Deserialize)]
pub enum Entry {
    Launched(Box<Header>),
    Started(Pids),
    /// A later one, from the agent, says why the process was stopped.
    Exited(Exit),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub report: ContainerReport,
    pub tenant: TenantName,
    pub resources: Resources,
    /// A worker's.
    pub address: Option<Address>,
    pub cgroup: Option<Cgroup>,
    pub artifacts: Vec<PathBuf>,
}

/// As the host sees them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pids {
    pub shim: u32,
    pub process: u32,
}

#[derive(Debug, Default, PartialEq)]
pub struct Journal {
    pub header: Option<Header>,
    pub pids: Option<Pids>,
    pub exit: Option<Exit>,
}

impl Journal {
    pub fn read(path: &Path) -> io::Result<Self> {
        fs::read(path).map(|bytes| Self::decode(&bytes))
    }

    /// Stops at a torn entry.
    fn decode(mut bytes: &[u8]) -> Self {
        let mut journal = Self::default();
        while let Ok((entry, rest)) = postcard::take_from_bytes(bytes) {
            match entry {
                Entry::Launched(header) => journal.header = Some(*header),
                Entry::Started(pids) => journal.pids = Some(pids),
                Entry::Exited(exit) => journal.exit = Some(exit),
            }
            bytes = rest;
        }
        journal
    }
}

pub fn create(path: &Path, header: &Header) -> Result<File> {
    let file = OpenOptions::new().append(true).create_new(true).open(path)?;
    file.lock()?;
    // So that a disk which fills up later does not cost the exit. Not every file system can.
    match squall_os::reserve(&file, RESERVED_BYTES) {
        Err(error) if error.kind() == io::ErrorKind::StorageFull => return Err(error.into()),
        _ => {}
    }
    append(&file, &Entry::Launched(Box::new(header.clone())))?;
    Ok(file)
}

pub fn append(mut file: &File, entry: &Entry) -> Result<()> {
    Ok(file.write_all(&postcard::to_stdvec(entry)?)?)
}

pub fn amend_exit(path: &Path, exit: Exit) -> Result<()> {
    append(&OpenOptions::new().append(true).open(path)?, &Entry::Exited(exit))
}

pub fn shim_lives(path: &Path) -> io::Result<bool> {
    match File::open(path)?.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use squall_protocol::container::ExitKind;

    use super::*;
    use crate::exit::because;

    #[test]
    fn the_stored_format_reads_up_to_a_torn_entry() {
        let bytes = [1, 7, 8, 2, 0, 6, 2, b'n', b'o', 2, 5, 9, b'c', b'u'];
        let journal = Journal {
            header: None,
            pids: Some(Pids { shim: 7, process: 8 }),
            exit: Some(because(ExitKind::Code(3), "no")),
        };
        assert_eq!(Journal::decode(&bytes), journal);
    }
}
