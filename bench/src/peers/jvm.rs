//! A Java peer's processes. They live for a whole workload, so that they stay warm, and are stopped
//! between their turns, so that they take nothing from other contestants.

use std::cell::RefCell;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::symlink;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use squall_tests::{Running, is_alive, wait_until};
use tempfile::TempDir;

use super::Peer;
use super::install::Installation;
use crate::Bench;
use crate::control::meter::{Stopwatch, pause, with_descendants};
use crate::control::{Offline, prepare_host};
use crate::process::children_of;
use crate::report::Sample;

const PATIENCE: Duration = Duration::from_secs(180);
const SHOWN_LINES: usize = 60;
/// The shell stays, to reap orphans. Every process of the peer ends with it.
const CONFINED: [&str; 7] = [
    "--pid",
    "--kill-child",
    "--mount-proc",
    "sh",
    "-c",
    r#"exec >> log 2>&1; ip link set lo up && "$@"; exit"#,
    "sh",
];

/// What the JVMs that do the work are tuned for.
#[derive(Clone, Copy, PartialEq)]
pub enum Tuning {
    Speed,
    Memory,
    StartUp,
}

impl Tuning {
    pub fn options(self) -> &'static str {
        match self {
            Self::Speed => "-XX:+UseParallelGC -Xms1g -Xmx1g -Xmn640m -XX:+UseTransparentHugePages",
            Self::Memory => "-XX:+UseSerialGC -Xms32m -Xmx128m -Xss256k",
            Self::StartUp => "-XX:+UseSerialGC -Xmx512m -XX:TieredStopAtLevel=1",
        }
    }
}

pub struct Jvm {
    process: Running,
    listener: UnixListener,
    /// Those that run only when [`Self::awake`] names them.
    reserved: RefCell<Vec<u32>>,
    home: TempDir,
}

/// A part of the peer, which answers a line of tab-separated words with a line of JSON.
pub struct Link {
    pub role: String,
    pub pid: u32,
    stream: UnixStream,
}

impl Jvm {
    /// Has a network of its own, unless it is to share one that has nothing but loopback either.
    pub fn start(
        bench: &Bench,
        peer: Peer,
        options: &str,
        shared: Option<&Offline>,
    ) -> Result<(Self, Link)> {
        prepare_host()?;
        let (installation, home) = (Installation::of(bench, peer)?, tempfile::tempdir()?);
        symlink(&installation.settings, home.path().join("conf"))?;
        symlink(&installation.libraries, home.path().join("lib-worker"))?;
        symlink(&installation.jar, home.path().join("jobs.jar"))?;
        let listener = UnixListener::bind(home.path().join("link"))?;
        listener.set_nonblocking(true)?;

        let mut command = Command::new("unshare");
        command.args(shared.is_none().then_some("--net")).args(CONFINED);
        command.args(["java", "-cp", &installation.class_path()]).args(options.split(' '));
        for property in ["java.io.tmpdir", "storm.home"] {
            command.arg(format!("-D{property}={}", home.path().display()));
        }
        command.arg("Cluster").current_dir(&home).env("BENCH_HOME", home.path());
        // Processes in different namespaces share pids, and would share these files.
        command.env("JAVA_TOOL_OPTIONS", "-XX:-UsePerfData").env_remove("JAVA_HOME");
        let process = Running::start(command);
        let jvm = Self { process, listener, reserved: RefCell::default(), home };
        let main = jvm.awake(&[], || jvm.accept())?;
        Ok((jvm, main))
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Without `unshare` and the shell.
    pub fn processes(&self) -> Vec<u32> {
        with_descendants(vec![self.process.pid()]).into_iter().skip(2).collect()
    }

    pub fn reserve(&self, pids: &[u32]) {
        self.reserved.borrow_mut().extend(pids);
    }

    /// Waits for a part of the peer to connect.
    pub fn accept(&self) -> Result<Link> {
        let started = Instant::now();
        loop {
            if let Ok((stream, _)) = self.listener.accept() {
                stream.set_read_timeout(Some(PATIENCE))?;
                let pid = socket_peercred(&stream)?.pid.as_raw_pid() as u32;
                let link = Link { role: String::new(), pid, stream };
                return Ok(Link { role: link.line()?, ..link });
            }
            ensure!(is_alive(self.process.pid()), "the peer ended: {}", self.process.stderr());
            ensure!(started.elapsed() < PATIENCE, "the peer did not start");
            pause(5);
        }
    }

    /// Lets the peer run during `work`. An error comes with the end of the peer's log.
    pub fn awake<T>(&self, reserved: &[u32], work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut woken = self.processes();
        woken.retain(|pid| reserved.contains(pid) || !self.reserved.borrow().contains(pid));
        signal_all(woken, Signal::CONT);
        let result = work();
        signal_all(self.processes(), Signal::STOP);
        result.with_context(|| {
            let log = fs::read_to_string(self.home().join("log")).unwrap_or_default();
            let lines = Vec::from_iter(log.lines());
            let last = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
            format!("the peer's log ends:\n{}", last.join("\n"))
        })
    }

    /// As [`Self::awake`], with the machine's CPU time and the peak memory of `workers`.
    pub fn measure<T>(
        &self,
        workers: &[u32],
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(Sample, T)> {
        self.awake(workers, || {
            let (stopwatch, result) = (Stopwatch::start()?, work()?);
            Ok((stopwatch.sample(stopwatch.seconds(), workers)?, result))
        })
    }
}

/// Some may have ended meanwhile.
fn signal_all(pids: Vec<u32>, signal: Signal) {
    for pid in pids.into_iter().filter_map(|pid| Pid::from_raw(pid as i32)) {
        kill_process(pid, signal).ok();
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        let shell = children_of(self.process.pid());
        self.process.signal(Signal::KILL);
        wait_until("the peer to end", || !shell.iter().any(|&pid| is_alive(pid)));
    }
}

impl Link {
    pub fn send(&self, request: &str) -> Result<()> {
        Ok((&self.stream).write_all(format!("{request}\n").as_bytes())?)
    }

    pub fn receive(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.line()?)?)
    }

    pub fn ask(&self, request: &str) -> Result<Value> {
        self.send(request)?;
        self.receive()
    }

    /// Nothing follows a line until the next request, so the buffer loses nothing.
    fn line(&self) -> Result<String> {
        let mut line = String::new();
        BufReader::new(&self.stream).read_line(&mut line).context("the peer does not answer")?;
        ensure!(line.pop() == Some('\n'), "the peer failed");
        Ok(line)
    }
}
