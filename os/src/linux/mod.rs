//! The calls that only Linux has.

pub mod clock;
pub mod poller;
pub mod process;
mod sandbox;
pub mod writes;

use std::fs::File;
use std::io;

use rustix::fs::FallocateFlags;

pub const OPEN_FILES: u64 = 1 << 16;

/// Sets room aside for the file to grow into. Not every file system can.
pub fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, bytes)?)
}
