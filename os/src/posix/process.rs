//! Processes, with no descriptors for them or for signals.
#![allow(unsafe_code)]

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicI32, Ordering};
use std::thread;
use std::time::Duration;

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use crate::process::is_readable_within;

/// How often a process that is not our child is looked for.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

/// A pipe, which a thread closes as the process ends.
pub fn open(pid: Pid) -> io::Result<OwnedFd> {
    let (ended, writer) = io::pipe()?;
    thread::Builder::new().spawn(move || {
        let unreaped = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        if retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), unreaped)).is_err() {
            while rustix::process::test_kill_process(pid) != Err(Errno::SRCH) {
                thread::sleep(LOOK_INTERVAL);
            }
        }
        drop(writer);
    })?;
    Ok(ended.into())
}

pub fn send(process: &OwnedFd, pid: Pid, signal: Signal) {
    if is_readable_within(process, Duration::ZERO).is_ok_and(|ended| !ended) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

pub fn own_path() -> PathBuf {
    std::env::current_exe().unwrap_or_else(|_| "squall".into())
}

/// # Safety
/// As on Linux, though here it always fails.
pub unsafe fn fork_as_init() -> io::Result<Option<Pid>> {
    Err(super::no_isolation())
}

pub fn host_pid() -> io::Result<u32> {
    Ok(std::process::id())
}

/// Detaches from the terminal.
pub fn become_shim() -> io::Result<()> {
    Ok(rustix::process::setsid().map(drop)?)
}

pub fn die_with_parent() -> io::Result<()> {
    Ok(())
}

/// Reaches only those that have stayed in the group of the `main` process.
pub fn end_descendants(main: Pid) -> io::Result<()> {
    let _ = rustix::process::kill_process_group(main, Signal::KILL);
    Ok(())
}

/// By signal: the pipe that it is written to, which is never closed.
static PIPES: [AtomicI32; 32] = [const { AtomicI32::new(-1) }; 32];

extern "C" fn forward(signal: i32) {
    let (pipe, number) = (PIPES[signal as usize].load(Ordering::Relaxed), [signal as u8]);
    // SAFETY: `write` may be called in a handler, and is given one byte that is there.
    unsafe { libc::write(pipe, number.as_ptr().cast(), 1) };
}

/// Signals, read as events.
pub struct Signals(pub(super) PipeReader);

impl Signals {
    pub fn take_over(signals: &[Signal]) -> io::Result<Self> {
        let (reader, writer) = super::doorbell()?;
        let writer = writer.into_raw_fd();
        for signal in signals {
            PIPES[signal.as_raw() as usize].store(writer, Ordering::Relaxed);
            // SAFETY: the handler neither allocates nor locks.
            unsafe { libc::signal(signal.as_raw(), forward as *const () as libc::sighandler_t) };
        }
        Ok(Self(reader))
    }

    /// Call once it polls as readable.
    pub fn take(&mut self) -> io::Result<Option<Signal>> {
        let mut number = [0];
        self.0.read_exact(&mut number)?;
        Ok(Signal::from_named_raw(number[0].into()))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
