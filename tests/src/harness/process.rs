//! Child processes whose output can be read while they run.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tempfile::NamedTempFile;

use crate::{wait_for, wait_until};

/// How many of a process's last lines a failing test shows.
const SHOWN_LINES: usize = 60;

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A process in a group of its own. It is killed when this is dropped, or its thread ends.
pub struct Running {
    child: Child,
    label: String,
    // Files, not pipes: nothing blocks on a full one, or on a grandchild that holds one open.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let append = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        command.stdout(append(&stdout)).stderr(append(&stderr)).process_group(0);
        #[allow(unsafe_code)]
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe {
            command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?));
        }
        let label = format!("{:?}", command.get_args().collect::<Vec<_>>());
        Self { child: command.spawn().unwrap(), label, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What it has written so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until `text` appears on stdout or stderr. Panics if the process ends without it.
    #[track_caller]
    pub fn wait_for_text(&mut self, text: &str) {
        wait_until(&format!("{text:?} from {}", self.label), || {
            let exited = self.has_exited();
            let found = self.stdout().contains(text) || self.stderr().contains(text);
            assert!(found || !exited, "{} ended without printing {text:?}", self.label);
            found
        });
    }

    pub fn signal(&mut self, which: Signal) {
        if !self.has_exited() {
            signal(self.pid(), which);
        }
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let status = wait_for(&format!("{} to end", self.label), || self.child.try_wait().unwrap());
        Output { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    pub(super) fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let text = self.stdout() + &self.stderr();
            let lines: Vec<_> = text.lines().collect();
            let last = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
            eprintln!("--- output of {} ---\n{}", self.label, last.join("\n"));
        }
    }
}

/// Signals a process that the test started, such as a container by the pid in its status.
#[track_caller]
pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// As [`signal`], for a process that may have ended by now. Returns whether it had not.
pub fn signal_if_alive(pid: u32, signal: Signal) -> bool {
    is_alive(pid) && kill_process(Pid::from_raw(pid as i32).unwrap(), signal).is_ok()
}

/// A zombie counts as dead.
pub fn is_alive(pid: u32) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with(['Z', 'X']))
}
