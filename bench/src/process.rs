//! Runs commands to their end, and measures what they and their descendants use.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::report::Sample;

const MEMORY_INTERVAL: Duration = Duration::from_millis(100);
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Measured {
    pub stdout: String,
    pub seconds: f64,
    cpu_seconds: f64,
    pub peak_memory_bytes: f64,
}

impl Measured {
    pub fn sample(&self, value: f64) -> Sample {
        let (cpu_seconds, peak_memory_bytes) =
            (Some(self.cpu_seconds), Some(self.peak_memory_bytes).filter(|&bytes| bytes > 0.0));
        Sample { value, cpu_seconds, peak_memory_bytes }
    }
}

/// Runs the commands side by side. CPU is the whole machine's, so nothing else may run. Memory is
/// the sum of the peaks of those of them, and of their descendants, that do not run `not_counted`.
pub fn measure(
    commands: impl IntoIterator<Item = Command>,
    not_counted: &Path,
) -> Result<Measured> {
    let (busy, started) = (busy_seconds()?, Instant::now());
    let mut children = Vec::new();
    for mut command in commands {
        let stdout = tempfile::tempfile()?;
        command.stdin(Stdio::null()).stdout(stdout.try_clone()?);
        children.push((command.spawn().with_context(|| format!("{command:?}"))?, stdout, command));
    }
    let roots = Vec::from_iter(children.iter().map(|(child, ..)| child.id()));
    let (stop, stopped) = mpsc::channel::<()>();
    let (statuses, seconds, peak_memory_bytes) = std::thread::scope(|scope| {
        let watcher = scope.spawn(move || {
            let mut peaks = BTreeMap::new();
            while stopped.recv_timeout(MEMORY_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                note_peaks(&roots, not_counted, &mut peaks);
            }
            peaks.values().sum::<f64>()
        });
        let statuses: Vec<_> = children.iter_mut().map(|(child, ..)| child.wait()).collect();
        let seconds = started.elapsed().as_secs_f64();
        drop(stop);
        (statuses, seconds, watcher.join().expect("reading /proc does not panic"))
    });
    let (cpu_seconds, mut stdout) = (busy_seconds()? - busy, String::new());
    for (status, (_, mut file, command)) in statuses.into_iter().zip(children) {
        ensure!(status?.success(), "{command:?} failed");
        file.rewind()?;
        file.read_to_string(&mut stdout)?;
    }
    Ok(Measured { stdout, seconds, cpu_seconds, peak_memory_bytes })
}

/// The CPU time that the machine has spent on anything since it booted.
pub fn busy_seconds() -> Result<f64> {
    let stat = fs::read_to_string("/proc/stat")?;
    let ticks: Vec<f64> = stat.split_whitespace().skip(1).map_while(|it| it.parse().ok()).collect();
    let [user, nice, system, _idle, _iowait, irq, softirq, ..] = ticks[..] else {
        anyhow::bail!("/proc/stat has an unknown form");
    };
    Ok((user + nice + system + irq + softirq) / TICKS_PER_SECOND)
}

/// The CPU time that this process's living children have spent so far.
pub fn children_cpu_seconds() -> f64 {
    let ticks = |pid: u32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let user_and_system = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        user_and_system.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()
    };
    children_of(std::process::id()).into_iter().filter_map(ticks).sum::<f64>() / TICKS_PER_SECOND
}

pub fn children_of(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.flat_map(|list| Vec::from_iter(list.split_whitespace().flat_map(str::parse))).collect()
}

/// A figure such as `VmHWM` of `status`, or `Pss` of `smaps_rollup`.
pub fn memory_bytes(pid: u32, file: &str, key: &str) -> Option<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0)
}

fn note_peaks(pids: &[u32], not_counted: &Path, peaks: &mut BTreeMap<u32, f64>) {
    for &pid in pids {
        if fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|program| program != not_counted) {
            peaks.extend(memory_bytes(pid, "status", "VmHWM").map(|peak| (pid, peak)));
        }
        note_peaks(&children_of(pid), not_counted, peaks);
    }
}
