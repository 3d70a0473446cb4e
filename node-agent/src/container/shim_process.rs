//! The agent's end of a shim: starting one, finding one again, and watching it.

use std::fs::File;
use std::io::{self, Read};
use std::net::UdpSocket;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use squall_os::process::{self, ProcessHandle};
use squall_protocol::container::Exit;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::Control;
use super::journal::{self, Journal};
use crate::shim::{self, Nursery, Spec};

pub struct Spawned {
    pub shim: ProcessHandle,
    /// The container's process. If there is none, the journal is about to say why.
    pub pid: Option<u32>,
    /// A shim that dies with its agent does so when this closes.
    pub _lifeline: Option<UnixStream>,
}

/// Blocks until the container's process runs, or has failed to.
pub fn spawn(
    nursery: &Nursery,
    spec: &Spec,
    journal: File,
    socket: Option<UdpSocket>,
) -> Result<Spawned> {
    let (shim, mut ours) = nursery.fork(spec.sandbox.is_some()).context(match spec.sandbox {
        Some(_) => "cannot start a shim in a new PID namespace",
        None => "cannot start a shim",
    })?;
    // It waits for its orders, so the pid is still its own. Without them it ends.
    let shim = ProcessHandle::open(shim).context("cannot watch its shim")?;
    let descriptors = [Some(journal.as_fd()), socket.as_ref().map(AsFd::as_fd)];
    process::send_descriptors(&ours, &descriptors.into_iter().flatten().collect::<Vec<_>>())?;
    drop((journal, socket));

    let mut pid = [0; 4];
    let started = spec.send(&ours).is_ok() && ours.read_exact(&mut pid).is_ok();
    let pid = started.then_some(u32::from_le_bytes(pid));
    Ok(Spawned { shim, pid, _lifeline: spec.dies_with_agent.then_some(ours) })
}

/// Reads a journal that an earlier agent began, and finds its shim if that still lives.
pub fn recover(path: &Path) -> io::Result<(Journal, Option<ProcessHandle>)> {
    loop {
        // If the lock is still held after the handle was opened, the pid was still the shim's.
        let pids = Journal::read(path)?.pids;
        let shim = pids.map(|pids| ProcessHandle::open(pids.shim));
        match (journal::shim_lives(path)?, shim) {
            (false, _) => return Ok((Journal::read(path)?, None)),
            (true, Some(shim)) => return Ok((Journal::read(path)?, Some(shim?))),
            // It was started a moment ago.
            (true, None) => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

/// Passes on requests to stop, until the shim has ended. Returns the exit that was asked for.
pub async fn watch(shim: ProcessHandle, control: &mut watch::Receiver<Control>) -> Option<Exit> {
    let shim = shim.watch().expect("a handle can be polled");
    let mut stopped_as = None;
    let mut kill_at: Option<Instant> = None;
    control.mark_changed();
    loop {
        tokio::select! {
            biased;
            () = shim.ended() => return stopped_as,
            Ok(()) = control.changed() => {
                if let Some((deadline, exit)) = control.borrow().stop.clone() {
                    kill_at = Some(deadline);
                    if stopped_as.replace(exit).is_none() {
                        shim.signal(shim::TERMINATE);
                    }
                }
            }
            () = sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => {
                kill_at = None;
                shim.signal(shim::KILL);
            }
        }
    }
}
