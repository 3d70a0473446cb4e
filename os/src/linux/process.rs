//! Processes and signals as descriptors, namespaces, and adopting orphans.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::PathBuf;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions};
use rustix::thread::UnshareFlags;

use crate::cgroup::is_own_child;
use crate::checked;
use crate::process::{block_only, fork, to_pid};

pub fn open(pid: Pid) -> io::Result<OwnedFd> {
    Ok(rustix::process::pidfd_open(pid, PidfdFlags::empty())?)
}

pub fn send(process: &OwnedFd, _: Pid, signal: Signal) {
    let _ = rustix::process::pidfd_send_signal(process, signal);
}

/// This very build, even if its file has since been replaced.
pub fn own_path() -> PathBuf {
    "/proc/self/exe".into()
}

/// Like [`fork`], and the child is the init of a new PID namespace.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn fork_as_init() -> io::Result<Option<Pid>> {
    let own = File::open("/proc/self/ns/pid")?;
    // SAFETY: only unsharing the descriptor table can break Rust's assumptions.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWPID) }?;
    // SAFETY: the caller has promised as much.
    let forked = unsafe { fork() };
    if !matches!(forked, Ok(None)) {
        // Otherwise every later child would be born in there.
        rustix::thread::move_into_link_name_space(own.as_fd(), None)
            .expect("a process may return to its own namespace");
    }
    forked
}

/// This process's pid as the host sees it, from inside any PID namespace.
pub fn host_pid() -> io::Result<u32> {
    fs::read_link("/proc/self")?.to_string_lossy().parse().map_err(io::Error::other)
}

/// Detaches from the terminal, and becomes the parent of every descendant that is orphaned.
pub fn become_shim() -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::thread::set_name(c"squall-shim")?;
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// Signals, read as events.
pub struct Signals(File);

impl Signals {
    /// Call before starting any thread.
    pub fn take_over(signals: &[Signal]) -> io::Result<Self> {
        let set = block_only(signals)?;
        // SAFETY: the set is initialised, and the new descriptor has no other owner.
        unsafe {
            let descriptor = checked(libc::signalfd(-1, &set, libc::SFD_CLOEXEC))?;
            Ok(Self(File::from_raw_fd(descriptor as i32)))
        }
    }

    /// Call once it polls as readable.
    pub fn take(&mut self) -> io::Result<Option<Signal>> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        self.0.read_exact(&mut info)?;
        Ok(Signal::from_named_raw(i32::from_ne_bytes([info[0], info[1], info[2], info[3]])))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Call after the last change of user, which would clear it.
pub fn die_with_parent() -> io::Result<()> {
    Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
}

/// Kills and reaps all that descends from this subreaper.
pub fn end_descendants(_main: Pid) -> io::Result<()> {
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Err(Errno::CHILD) => return Ok(()),
            Err(error) => return Err(error.into()),
            Ok(Some(_)) => {}
            Ok(None) => {
                kill_children()?;
                rustix::process::wait(WaitOptions::empty())?;
            }
        }
    }
}

fn kill_children() -> io::Result<()> {
    if rustix::process::getpid().is_init() {
        // This is `kill(-1)`: all else in the shim's own namespace, at one stroke.
        let _ = rustix::process::kill_process_group(Pid::INIT, Signal::KILL);
        return Ok(());
    }
    for entry in fs::read_dir("/proc")?.flatten() {
        let Ok(pid) = entry.file_name().to_string_lossy().parse() else { continue };
        if is_own_child(pid) {
            let _ = rustix::process::kill_process(to_pid(pid)?, Signal::KILL);
        }
    }
    Ok(())
}
