//! One child process and its pipes. Nothing here blocks unless it says so.

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{self, ChildStdin, ChildStdout, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::process::{Pid, Signal, kill_process_group};
use squall_os::Interest;
use squall_os::process::ProcessHandle;
use squall_topology::{Result, TaskContext};
use tempfile::TempDir;

use crate::Shell;
use crate::frames::{END, Frames};
use crate::handshake::handshake;
use crate::message::excerpt;
use crate::watcher::Watcher;

const READ_BYTES: usize = 64 << 10;
/// JSON's escapes can make a tuple this many times larger.
const JSON_GROWTH: usize = 4;
/// How long a child that has closed its stdout gets to exit with its own status.
const EXIT_GRACE: Duration = Duration::from_secs(1);

pub struct Child {
    group: Group,
    handle: ProcessHandle,
    stdin: ChildStdin,
    stdout: ChildStdout,
    watcher: Watcher,
    pub frames: Frames,
    unsent: Vec<u8>,
    /// How much of `unsent` has gone after all.
    sent: usize,
    max_tuple_bytes: usize,
    _pid_folder: TempDir,
}

/// What came of a read.
#[derive(PartialEq)]
pub enum Read {
    Frame,
    NothingYet,
    Closed,
}

/// The child and whatever it started, ended when dropped.
struct Group(Option<process::Child>);

impl Group {
    fn end(&mut self) -> Option<ExitStatus> {
        let mut leader = self.0.take()?;
        // The leader is not reaped yet, so its id still names this group alone.
        kill_process_group(Pid::from_child(&leader), Signal::KILL).ok();
        leader.kill().and_then(|()| leader.wait()).ok()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.end();
    }
}

impl Child {
    /// Starts the child, and sends the handshake.
    pub fn spawn(shell: &Shell, context: &TaskContext) -> Result<Self> {
        let pid_folder =
            tempfile::tempdir().context("cannot create a folder for the child's pid")?;
        let mut command = shell.command()?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let spawned = command.process_group(0).spawn();
        let mut process = spawned.with_context(|| crate::cannot_run(command.get_program()))?;
        let handle = ProcessHandle::open(process.id());
        let pipes = process.stdin.take().zip(process.stdout.take()).zip(process.stderr.take());
        let group = Group(Some(process));
        let (handle, ((stdin, stdout), stderr)) =
            (handle?, pipes.context("the child has no pipes")?);
        for pipe in [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()] {
            ioctl_fionbio(pipe, true)?;
        }
        let watcher = Watcher::start(context.clone(), &handle, stderr)?;
        Ok(Self {
            group,
            handle,
            stdin,
            stdout,
            watcher,
            frames: Frames::default(),
            unsent: [handshake(context, &shell.config, pid_folder.path()).as_bytes(), END].concat(),
            sent: 0,
            max_tuple_bytes: context.plan().settings.max_tuple_bytes,
            _pid_folder: pid_folder,
        })
    }

    /// Queues a message for the next [`flush`](Self::flush).
    pub fn send(&mut self, json: &[u8]) {
        self.unsent.extend_from_slice(json);
        self.unsent.extend_from_slice(END);
    }

    /// Writes what the pipe has room for. The task is woken when the rest can go.
    pub fn flush(&mut self) -> Result<()> {
        if self.unsent.is_empty() {
            return Ok(());
        }
        match self.stdin.write(&self.unsent[self.sent..]) {
            Ok(written) => self.sent += written,
            // The child's exit or its silence will tell more than this does.
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {
                self.sent = self.unsent.len()
            }
            Err(_) => {}
        }
        if self.sent * 2 >= self.unsent.len() {
            self.unsent.drain(..std::mem::take(&mut self.sent));
        }
        if !self.unsent.is_empty() {
            self.watcher.arm(&self.stdin, Interest::Writable)?;
        }
        Ok(())
    }

    /// Reads until there is a whole frame, or nothing more for now.
    pub fn read(&mut self) -> Result<Read> {
        while !self.frames.has_frame() {
            let limit = self.max_tuple_bytes * JSON_GROWTH + READ_BYTES;
            ensure!(
                self.frames.rest().len() <= limit,
                "it wrote a message far over the limit of {} bytes on a tuple, starting {:.60}",
                self.max_tuple_bytes,
                excerpt(self.frames.rest())
            );
            ensure!(self.unsent.len() <= 4 * limit + (16 << 20), "it does not read its stdin");
            // Looked at first, so that all it wrote before its exit is still read.
            let exited = self.watcher.has_exited();
            match rustix::io::read(&self.stdout, spare_capacity(self.frames.room(READ_BYTES))) {
                Err(Errno::AGAIN) if !exited => return Ok(Read::NothingYet),
                Ok(0) | Err(Errno::AGAIN) => return Ok(Read::Closed),
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error).context("cannot read its stdout"),
            }
        }
        Ok(Read::Frame)
    }

    /// Has the task woken when there is more to read.
    pub fn wake_on_output(&self) -> Result<()> {
        Ok(self.watcher.arm(&self.stdout, Interest::Readable)?)
    }

    /// Blocks until the child has written, made room or exited, or for `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Result<()> {
        self.flush()?;
        let mut watched = [
            PollFd::new(&self.stdout, PollFlags::IN),
            PollFd::new(&self.handle, PollFlags::IN),
            PollFd::new(&self.stdin, PollFlags::OUT),
        ];
        let count = if self.unsent.is_empty() { 2 } else { 3 };
        poll(&mut watched[..count], Timespec::try_from(timeout).ok().as_ref()).ok();
        Ok(())
    }

    /// Blocks for a moment, for a child that seems to be exiting.
    pub fn await_exit(&self) {
        self.handle.ends_within(EXIT_GRACE).ok();
    }

    /// Kills what is left, and returns the child's status and the end of its stderr.
    pub fn end(mut self) -> (Option<ExitStatus>, String) {
        (self.group.end(), self.watcher.join())
    }
}
