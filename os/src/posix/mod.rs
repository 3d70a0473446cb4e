//! What stands in for `linux` on other systems.

pub mod clock;
pub mod poller;
pub mod process;
pub mod writes;

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::ptr::NonNull;

use rustix::process::Pid;

use crate::sandbox::Sandbox;

/// The most that macOS allows.
pub const OPEN_FILES: u64 = 10_240;

pub fn reserve(_: &File, _: u64) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

pub fn prefer_huge_pages(_: NonNull<[u8]>) {}

impl Sandbox {
    /// # Safety
    /// As on Linux, the process must have one thread.
    #[allow(unsafe_code)]
    pub unsafe fn fork(&self) -> io::Result<Option<Pid>> {
        Err(no_isolation())
    }

    pub fn enter(&self) -> anyhow::Result<()> {
        Err(no_isolation().into())
    }
}

fn no_isolation() -> io::Error {
    io::Error::new(ErrorKind::Unsupported, "only Linux can isolate containers")
}

/// One that carries nothing but wake-ups, so that neither end need wait.
fn doorbell() -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&reader, true)?;
    rustix::io::ioctl_fionbio(&writer, true)?;
    Ok((reader, writer))
}
