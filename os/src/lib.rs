//! What Squall needs of the operating system, beyond the standard library.
//!
//! Every call that only Linux has is in `linux`. `posix` stands in for it on other systems, where
//! containers cannot be isolated.

pub mod cgroup;
pub mod process;
pub mod sandbox;

#[cfg(all(target_os = "linux", not(feature = "posix")))]
#[path = "linux/mod.rs"]
mod system;
#[cfg(any(not(target_os = "linux"), feature = "posix"))]
#[path = "posix/mod.rs"]
mod system;

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::process::{Resource, Rlimit};
use rustix::time::{ClockId, clock_gettime};
pub use system::clock::{Timer, uptime};
pub use system::poller::Poller;
pub use system::writes::WriteWatcher;
pub use system::{prefer_huge_pages, reserve};
use tokio::io::unix::AsyncFd;

pub type WatchId = i32;

/// What a [`WriteWatcher`] has heard.
pub enum Change {
    Written {
        directory: WatchId,
        file: String,
    },
    /// Anything may have been written.
    Unknown,
}

/// What a [`Poller`] waits for a descriptor to be.
#[derive(Clone, Copy)]
pub enum Interest {
    Readable,
    Writable,
}

/// What all of this process's threads have used.
pub fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default()
}

#[allow(unsafe_code)]
pub fn host_memory_bytes() -> u64 {
    // SAFETY: this only reads a number.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    pages.max(0) as u64 * rustix::param::page_size() as u64
}

/// The agent holds a descriptor or two for each container, and the usual soft limit is 1,024.
pub fn raise_open_file_limit() -> io::Result<()> {
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(system::OPEN_FILES);
    let current = current.map(|current| current.max(wanted));
    Ok(rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

#[allow(unsafe_code)]
fn watch_readable(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the descriptor is owned, so it stays open and the same until the `AsyncFd` is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, tokio::io::Interest::READABLE) }?)
}

/// Reads the result of a system call that rustix does not wrap.
fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}
