//! The calls that only Linux has.

pub mod clock;
pub mod poller;
pub mod process;
mod sandbox;
pub mod writes;

use std::fs::File;
use std::io;
use std::ptr::NonNull;

use rustix::fs::FallocateFlags;

pub const OPEN_FILES: u64 = 1 << 16;
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Sets room aside for the file to grow into. Not every file system can.
pub fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, bytes)?)
}

/// For as much of the block as whole huge pages fit. The kernel may decline.
#[allow(unsafe_code)]
pub fn prefer_huge_pages(block: NonNull<[u8]>) {
    let start = block.cast::<u8>().as_ptr();
    let skipped = start.align_offset(HUGE_PAGE_BYTES);
    let bytes = block.len().saturating_sub(skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    if bytes > 0 {
        // SAFETY: this advice changes no contents, at any address.
        unsafe { libc::madvise(start.wrapping_add(skipped).cast(), bytes, libc::MADV_HUGEPAGE) };
    }
}
