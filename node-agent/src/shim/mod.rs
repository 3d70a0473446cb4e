//! The small process that stands over each container, so that the agent need not.
//!
//! It starts the container's process, stores its output, ends whatever it leaves behind, and
//! writes its exit to the journal. With isolation it is the init of the container's PID namespace.
//!
//! Its stdin is a socket, on which the agent sends the descriptors and the [`Spec`], and hears
//! that the process runs. After that, the agent speaks only by [`TERMINATE`] and [`KILL`].

mod child;
mod nursery;
mod output;

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use squall_os::process::{self, Signals};
use squall_os::sandbox::Sandbox;
use squall_protocol::container::{Exit, ExitKind};

pub use self::nursery::Nursery;
pub use self::output::Destination;
use self::output::Pump;
pub use self::output::output_failure;
use crate::container::journal::{self, Entry, Pids};
use crate::{exit, lease};

/// The hidden subcommand that must lead to [`shim_main`].
pub const SHIM_COMMAND: &str = "__shim";
/// Asks the shim to pass SIGTERM on.
pub const TERMINATE: Signal = Signal::TERM;
/// Asks the shim to kill the container.
pub const KILL: Signal = Signal::USR1;
/// A container may use idle CPU for this long, so that a small grant does not mean a slow start.
const UNTHROTTLED_START: Duration = Duration::from_millis(250);

/// Both ends are one build, and it is never stored, so it needs no version. It holds secrets.
#[derive(Serialize, Deserialize)]
pub struct Spec {
    /// With none, the container exits as soon as it is set up.
    pub program: Option<PathBuf>,
    pub args: Vec<String>,
    /// Added to the shim's own.
    pub env: Vec<(String, OsString)>,
    pub directory: PathBuf,
    /// Whether SIGTERM goes to the whole process group, as a shell script needs.
    pub terminate_group: bool,
    pub output: Destination,
    pub dies_with_agent: bool,
    /// A singleton is killed when the lease in this file lapses.
    pub lease: Option<PathBuf>,
    pub sandbox: Option<Sandbox>,
}

impl Spec {
    pub fn send(&self, mut shim: &UnixStream) -> Result<()> {
        let bytes = postcard::to_stdvec(self)?;
        Ok(shim.write_all(&[&(bytes.len() as u64).to_le_bytes()[..], &bytes].concat())?)
    }

    fn receive(mut agent: &UnixStream) -> Result<Self> {
        let (mut length, mut bytes) = ([0; 8], Vec::new());
        agent.read_exact(&mut length)?;
        agent.take(u64::from_le_bytes(length)).read_to_end(&mut bytes)?;
        Ok(postcard::from_bytes(&bytes)?)
    }
}

/// The whole life of a nursery, and of its shims. Call it before starting any thread.
pub fn shim_main() -> ExitCode {
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("squall {SHIM_COMMAND}, which is for the agent's use, failed: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn serve() -> Result<()> {
    let Some(agent) = nursery::serve()? else { return Ok(()) };
    let mut descriptors = process::receive_descriptors(&agent)?.into_iter();
    let journal = File::from(descriptors.next().context("no journal was passed")?);
    let exit = run(&agent, &journal, descriptors.next());
    journal::append(&journal, &Entry::Exited(exit.unwrap_or_else(|it| exit::not_started(&it))))
}

fn run(mut agent: &UnixStream, journal: &File, socket: Option<OwnedFd>) -> Result<Exit> {
    let signals = Signals::take_over(&[Signal::CHILD, TERMINATE, KILL])?;
    process::become_shim()?;
    let spec = Spec::receive(agent)?;
    let lease = spec.lease.as_deref().map(lease::Guard::open).transpose()?;
    if lease.as_ref().is_some_and(|lease| !lease.holds()) {
        return Ok(lapsed());
    }
    let child = child::start(&spec, socket)?;
    let pump = Pump::start(child.stdout, child.stderr, &spec.output)?;
    let pids = Pids { shim: process::host_pid()?, process: child.host_pid };
    journal::append(journal, &Entry::Started(pids))?;
    // If the agent is gone, its successor reads the journal.
    let _ = agent.write_all(&child.host_pid.to_le_bytes());

    let status = supervise(&spec, child.pid, signals, agent, lease)?;
    process::end_descendants(child.pid)?;
    let output = pump.finish();
    let Some(status) = status else { return Ok(lapsed()) };
    let sandbox = spec.sandbox.filter(|sandbox| sandbox.cgroup.ran_out_of_memory());
    let exceeded_memory = sandbox.map(|sandbox| sandbox.limits.memory_bytes);
    Ok(match output.failure {
        Some(error) if status.success() => {
            exit::because(ExitKind::Code(1), &format!("its output could not be written: {error}"))
        }
        _ => exit::describe(status, exceeded_memory, &output.stderr_tail),
    })
}

fn lapsed() -> Exit {
    let reason = "stopped: it is a singleton, and its node's lease from the managers ran out";
    exit::because(ExitKind::Stopped, reason)
}

/// Returns when the main process has ended: with nothing, if that was for want of a lease.
fn supervise(
    spec: &Spec,
    main: Pid,
    mut signals: Signals,
    agent: &UnixStream,
    mut lease: Option<lease::Guard>,
) -> Result<Option<ExitStatus>> {
    let mut lifeline = spec.dies_with_agent.then_some(agent);
    let mut throttle = spec.sandbox.as_ref().map(|it| (it, Instant::now() + UNTHROTTLED_START));
    let mut throttled: Option<&Sandbox> = None;
    // Dying takes CPU too, and the next owner of the room is waiting.
    let unthrottle =
        |throttled: Option<&Sandbox>| drop(throttled.map(|it| it.cgroup.unlimit_cpu()));
    loop {
        let mut sources = vec![PollFd::new(&signals, PollFlags::IN)];
        sources.extend(lifeline.map(|agent| PollFd::new(agent, PollFlags::IN)));
        let before_lease = sources.len();
        sources.extend(lease.as_ref().map(|lease| PollFd::new(lease, PollFlags::IN)));
        let timeout = throttle.map(|(_, at)| at.saturating_duration_since(Instant::now()));
        let timeout = timeout.map(Timespec::try_from).transpose()?;
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, timeout.as_ref()))?;

        if let Some((sandbox, _)) = throttle.take_if(|(_, at)| *at <= Instant::now()) {
            // Refused only where the agent's own cgroup has a lower ceiling, which then applies.
            let _ = sandbox.cgroup.limit_cpu(sandbox.limits.max_millicores);
            throttled = Some(sandbox);
        }
        // The lease is looked at first.
        let signal = match sources.iter().rposition(|source| !source.revents().is_empty()) {
            Some(source) if source == before_lease => lease.take_if(|it| !it.holds()).map(|_| KILL),
            Some(0) => signals.take()?,
            Some(_) => lifeline.take().map(|_| KILL),
            None => None,
        };
        // A signal fails to arrive only if its target has just ended, which the next turn sees.
        let _ = match signal {
            // A frozen process would otherwise sit out its whole grace.
            Some(TERMINATE) => [Signal::TERM, Signal::CONT].into_iter().try_for_each(|signal| {
                match spec.terminate_group {
                    true => rustix::process::kill_process_group(main, signal),
                    false => rustix::process::kill_process(main, signal),
                }
            }),
            Some(KILL) => {
                let killed = rustix::process::kill_process_group(main, Signal::KILL);
                unthrottle(throttled.take());
                killed
            }
            _ => Ok(()),
        };
        while let Some((pid, status)) = rustix::process::wait(WaitOptions::NOHANG)? {
            if pid == main {
                unthrottle(throttled);
                let has_lapsed = spec.lease.is_some() && lease.is_none();
                return Ok((!has_lapsed).then(|| ExitStatus::from_raw(status.as_raw())));
            }
        }
    }
}
