//! The process from which an agent's shims are forked.
//!
//! Loading the executable costs milliseconds, and megabytes of pages that no other process can
//! share. A fork shares them. The nursery has one thread, and never learns of a container.
#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};

use parking_lot::Mutex;
use squall_os::process;

use super::SHIM_COMMAND;

/// The agent's end. The process starts when it is first needed, and again if it has been killed.
pub struct Nursery {
    /// Whether shims get the agent's environment and output.
    inherits: bool,
    running: Mutex<Option<Running>>,
}

struct Running(Child, UnixStream);

impl Nursery {
    pub fn new(inherits: bool) -> Self {
        Self { inherits, running: Mutex::default() }
    }

    /// Returns the pid of a new shim, and the socket on which it waits for its orders.
    pub fn fork(&self, own_pid_namespace: bool) -> io::Result<(u32, UnixStream)> {
        let mut running = self.running.lock();
        if let Some(Ok(forked)) = running.as_ref().map(|it| it.ask(own_pid_namespace)) {
            return forked;
        }
        running.insert(self.start()?).ask(own_pid_namespace)?
    }

    /// Its shims live on.
    pub fn close(&self) {
        *self.running.lock() = None;
    }

    fn start(&self) -> io::Result<Running> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = process::own_executable();
        command.arg(SHIM_COMMAND).stdin(OwnedFd::from(theirs));
        if !self.inherits {
            command.env_clear().current_dir("/").stdout(Stdio::null()).stderr(Stdio::null());
        }
        Ok(Running(command.spawn()?, ours))
    }
}

impl Running {
    /// The outer error is that the nursery is gone.
    fn ask(&self, own_pid_namespace: bool) -> io::Result<io::Result<(u32, UnixStream)>> {
        let ((ours, theirs), mut nursery, mut answer) = (UnixStream::pair()?, &self.1, [0; 4]);
        process::send_descriptors(nursery, &[theirs.as_fd()])?;
        nursery.write_all(&[own_pid_namespace.into()])?;
        nursery.read_exact(&mut answer)?;
        Ok(match i32::from_le_bytes(answer) {
            pid @ 1.. => Ok((pid as u32, ours)),
            code => Err(io::Error::from_raw_os_error(-code)),
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

/// Returns in each new shim, with its socket, and in the nursery once the agent has gone.
pub(super) fn serve() -> io::Result<Option<UnixStream>> {
    // Out of reach of the terminal's Ctrl-C.
    rustix::process::setsid()?;
    process::reap_children_unseen(true);
    let stdin = io::stdin();
    while let Some(socket) = process::receive_descriptors(&stdin)?.pop() {
        let mut own_pid_namespace = [0];
        rustix::io::read(&stdin, &mut own_pid_namespace)?;
        // SAFETY: this process has one thread.
        let forked = unsafe {
            if own_pid_namespace == [1] { process::fork_as_init() } else { process::fork() }
        };
        let answer = match forked {
            Ok(Some(pid)) => pid.as_raw_nonzero().get(),
            Ok(None) => {
                process::reap_children_unseen(false);
                rustix::stdio::dup2_stdin(&socket)?;
                return Ok(Some(socket.into()));
            }
            Err(error) => -error.raw_os_error().unwrap_or(rustix::io::Errno::NOSYS.raw_os_error()),
        };
        drop(socket);
        rustix::io::write(&stdin, &answer.to_le_bytes())?;
    }
    Ok(None)
}
