//! From the shim's fork to the container's program.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::Pid;
use squall_os::process;
use squall_protocol::container::SOCKET_DESCRIPTOR;

use super::Spec;

pub struct Child {
    pub pid: Pid,
    pub host_pid: u32,
    pub stdout: PipeReader,
    pub stderr: PipeReader,
}

/// Returns once the program runs. Call before starting any thread.
pub fn start(spec: &Spec, socket: Option<OwnedFd>) -> Result<Child> {
    let (stdout, stdout_writer) = io::pipe()?;
    let (stderr, stderr_writer) = io::pipe()?;
    // Carries the child's pid, and then either closes on `exec` or says why there was none.
    let (mut progress, mut progress_writer) = io::pipe()?;
    // SAFETY: the shim has one thread so far.
    let forked = unsafe { spec.sandbox.as_ref().map_or_else(|| process::fork(), |it| it.fork()) };
    let Some(pid) = forked.context("cannot create its process")? else {
        let outputs = [stdout_writer, stderr_writer];
        if let Err(error) = become_program(spec, socket, outputs, &progress_writer) {
            let _ = write!(progress_writer, "{error:#}");
        }
        std::process::exit(0);
    };
    drop((socket, stdout_writer, stderr_writer, progress_writer));

    let mut said = Vec::new();
    progress.read_to_end(&mut said)?;
    match said.split_first_chunk() {
        Some((host_pid, [])) => {
            Ok(Child { pid, host_pid: u32::from_le_bytes(*host_pid), stdout, stderr })
        }
        Some((_, cause)) => bail!("{}", String::from_utf8_lossy(cause)),
        None => bail!("its process was killed while it was being set up"),
    }
}

fn become_program(
    spec: &Spec,
    socket: Option<OwnedFd>,
    [stdout, stderr]: [PipeWriter; 2],
    mut progress: &PipeWriter,
) -> Result<()> {
    progress.write_all(&process::host_pid()?.to_le_bytes())?;
    rustix::process::setsid()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::stdio::dup2_stdout(&stdout)?;
    rustix::stdio::dup2_stderr(&stderr)?;
    if let Some(sandbox) = &spec.sandbox {
        // Scripts reopen these, as `/dev/stdout` and `/dev/stderr`.
        for pipe in [&stdout, &stderr] {
            std::os::unix::fs::fchown(pipe, Some(sandbox.uid), Some(sandbox.uid))?;
        }
        sandbox.enter()?;
    }
    if let Some(socket) = &socket {
        // SAFETY: the shim's first descriptors are the agent's socket and the journal, which the
        // child never uses.
        unsafe { process::pass_on(socket.as_fd(), SOCKET_DESCRIPTOR) }?;
    }
    process::die_with_parent()?;
    process::reset_signals()?;
    std::env::set_current_dir(&spec.directory)
        .with_context(|| format!("cannot enter {}", spec.directory.display()))?;

    let Some(program) = &spec.program else { return Ok(()) };
    let mut command = Command::new(program);
    command.args(&spec.args).envs(spec.env.iter().map(|(name, value)| (name, value)));
    let mut error = command.exec();
    // A file just written stays open in any fork of the agent that has yet to `exec`.
    for _ in 0..100 {
        if error.kind() == ErrorKind::ExecutableFileBusy {
            std::thread::sleep(Duration::from_millis(10));
            error = command.exec();
        }
    }
    Err(error).with_context(|| format!("cannot run {program:?}"))
}
