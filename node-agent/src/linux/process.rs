//! Starting, signalling and reaping processes.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions};
use rustix::thread::UnshareFlags;
use tokio::io::unix::AsyncFd;

use super::checked;

/// A process that cannot be mistaken for a later one with its pid.
pub struct ProcessHandle(OwnedFd);

impl ProcessHandle {
    pub fn open(pid: u32) -> io::Result<Self> {
        Ok(Self(rustix::process::pidfd_open(to_pid(pid)?, PidfdFlags::empty())?))
    }

    pub fn signal(&self, signal: Signal) {
        send(&self.0, signal);
    }

    pub fn ends_within(&self, time: Duration) -> io::Result<bool> {
        let time = Timespec::try_from(time).map_err(io::Error::other)?;
        let mut ended = [PollFd::new(&self.0, PollFlags::IN)];
        Ok(rustix::io::retry_on_intr(|| rustix::event::poll(&mut ended, Some(&time)))? > 0)
    }

    pub fn watch(self) -> io::Result<WatchedProcess> {
        super::watch_readable(self.0).map(WatchedProcess)
    }
}

/// A [`ProcessHandle`] whose end a task can await.
pub struct WatchedProcess(AsyncFd<OwnedFd>);

impl WatchedProcess {
    pub fn signal(&self, signal: Signal) {
        send(self.0.get_ref(), signal);
    }

    pub async fn ended(&self) {
        // An error means that the runtime is shutting down, and says nothing of the process.
        if self.0.readable().await.is_err() {
            std::future::pending().await
        }
    }
}

/// Does nothing to a process that has ended.
fn send(process: &OwnedFd, signal: Signal) {
    let _ = rustix::process::pidfd_send_signal(process, signal);
}

pub fn to_pid(pid: u32) -> io::Result<Pid> {
    i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(io::ErrorKind::InvalidInput.into())
}

/// Runs this very build, even if its file has since been replaced.
pub fn own_executable() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("squall");
    command
}

pub fn spawn_in_new_pid_namespace(command: &mut Command) -> io::Result<Child> {
    // The namespace is for all later children of the calling thread, so that thread is used once.
    std::thread::scope(|scope| {
        let spawner = std::thread::Builder::new().spawn_scoped(scope, || {
            // SAFETY: only unsharing the descriptor table can break Rust's assumptions.
            unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWPID) }?;
            command.spawn()
        })?;
        spawner.join().expect("spawning does not panic")
    })
}

/// This process's pid as the host sees it, from inside any PID namespace.
pub fn host_pid() -> io::Result<u32> {
    fs::read_link("/proc/self")?.to_string_lossy().parse().map_err(io::Error::other)
}

pub fn send_descriptors(socket: impl AsFd, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(descriptors)));
    rustix::net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

pub fn receive_descriptors(socket: impl AsFd) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => Ok(descriptors.collect()),
        _ => Ok(Vec::new()),
    }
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

    pub fn next(&mut self) -> io::Result<Option<Signal>> {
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

fn block_only(signals: &[Signal]) -> io::Result<libc::sigset_t> {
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

/// Call after the last change of user, which would clear it.
pub fn die_with_parent() -> io::Result<()> {
    Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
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

/// Kills and reaps all that descends from this subreaper.
pub fn end_descendants() -> io::Result<()> {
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

pub(super) fn is_own_child(pid: u32) -> bool {
    let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    let parent = stat.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(1));
    parent.and_then(|parent| parent.parse().ok()) == Some(std::process::id())
}
