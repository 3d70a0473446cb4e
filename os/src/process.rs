//! Starting, signalling and reaping processes.
#![allow(unsafe_code)]

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{Pid, Signal};
use tokio::io::unix::AsyncFd;

use crate::checked;
use crate::system::process as system;
pub use crate::system::process::{
    Signals, become_shim, die_with_parent, end_descendants, fork_as_init, host_pid,
};

/// A process that cannot be mistaken for a later one with its pid. It polls as readable once it
/// has ended, and a signal then does nothing.
pub struct ProcessHandle(OwnedFd, Pid);

impl ProcessHandle {
    pub fn open(pid: u32) -> io::Result<Self> {
        let pid = to_pid(pid)?;
        Ok(Self(system::open(pid)?, pid))
    }

    pub fn signal(&self, signal: Signal) {
        system::send(&self.0, self.1, signal);
    }

    pub fn ends_within(&self, time: Duration) -> io::Result<bool> {
        is_readable_within(&self.0, time)
    }

    pub fn watch(self) -> io::Result<WatchedProcess> {
        Ok(WatchedProcess(crate::watch_readable(self.0)?, self.1))
    }
}

impl AsFd for ProcessHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(crate) fn is_readable_within(descriptor: &OwnedFd, time: Duration) -> io::Result<bool> {
    let time = Timespec::try_from(time).map_err(io::Error::other)?;
    let mut watched = [PollFd::new(descriptor, PollFlags::IN)];
    Ok(rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, Some(&time)))? > 0)
}

/// A [`ProcessHandle`] whose end a task can await.
pub struct WatchedProcess(AsyncFd<OwnedFd>, Pid);

impl WatchedProcess {
    pub fn signal(&self, signal: Signal) {
        system::send(self.0.get_ref(), self.1, signal);
    }

    pub async fn ended(&self) {
        // An error means that the runtime is shutting down, and says nothing of the process.
        if self.0.readable().await.is_err() {
            std::future::pending().await
        }
    }
}

pub fn to_pid(pid: u32) -> io::Result<Pid> {
    i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(io::ErrorKind::InvalidInput.into())
}

/// Runs the `squall` that this process is.
pub fn own_executable() -> Command {
    let mut command = Command::new(system::own_path());
    command.arg0("squall");
    command
}

pub fn send_descriptors(socket: impl AsFd, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(descriptors)));
    rustix::net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

/// Call before starting any thread, which could pass them on to a child.
pub fn receive_descriptors(socket: impl AsFd) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::empty(),
    )?;
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => {
            descriptors.map(|it| Ok(fcntl_setfd(&it, FdFlags::CLOEXEC).map(|()| it)?)).collect()
        }
        _ => Ok(Vec::new()),
    }
}

pub(crate) fn block_only(signals: &[Signal]) -> io::Result<libc::sigset_t> {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before anything reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal.as_raw());
        }
        checked(libc::sigprocmask(libc::SIG_SETMASK, set.as_ptr(), std::ptr::null_mut()))?;
        Ok(set.assume_init())
    }
}

/// Undoes what a program would otherwise inherit: the shim's mask, and a shell's `nohup` or `&`.
pub fn reset_signals() -> io::Result<()> {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
        // SAFETY: the default action runs none of our code.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    block_only(&[]).map(drop)
}

/// Whether children that end are forgotten at once, and cannot be waited for.
pub fn reap_children_unseen(unseen: bool) {
    // SAFETY: neither action runs any of our code.
    unsafe { libc::signal(libc::SIGCHLD, if unseen { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Returns the child's pid in the parent, and `None` in the child.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: no other thread can hold a lock that the child needs.
    Ok(Pid::from_raw(checked(unsafe { libc::fork() })? as i32))
}

/// Leaves `descriptor` open across `exec`, under `number`.
///
/// # Safety
/// Whatever has that number now must not be used again.
pub unsafe fn pass_on(descriptor: BorrowedFd, number: i32) -> io::Result<()> {
    // SAFETY: the caller gives up the descriptor that this replaces.
    checked(unsafe { libc::dup2(descriptor.as_raw_fd(), number) }).map(drop)
}
