//! What a cluster's processes use.

use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Result, ensure};

use crate::process::{busy_seconds, children_of, memory_bytes};
use crate::report::Sample;

/// Times a piece of work. CPU is the whole machine's, and memory the sum of the daemons' peaks.
pub struct Stopwatch {
    started: Instant,
    busy_seconds: f64,
}

impl Stopwatch {
    pub fn start() -> Result<Self> {
        Ok(Self { busy_seconds: busy_seconds()?, started: Instant::now() })
    }

    pub fn seconds(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    pub fn sample(&self, value: f64, daemons: &[u32]) -> Result<Sample> {
        let peaks = daemons.iter().filter_map(|&pid| memory_bytes(pid, "status", "VmHWM"));
        let cpu_seconds = Some(busy_seconds()? - self.busy_seconds);
        Ok(Sample { value, cpu_seconds, peak_memory_bytes: Some(peaks.sum()) })
    }
}

/// Lets what was done before die down.
pub fn pause(milliseconds: u64) {
    thread::sleep(Duration::from_millis(milliseconds));
}

pub fn with_descendants(mut pids: Vec<u32>) -> Vec<u32> {
    let mut next = 0;
    while let Some(&pid) = pids.get(next) {
        pids.extend(children_of(pid));
        next += 1;
    }
    pids
}

pub fn is_sleep(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "sleep\n")
}

/// Shared pages are divided among the processes that share them.
pub fn proportional_mebibytes(pid: u32) -> f64 {
    memory_bytes(pid, "smaps_rollup", "Pss").unwrap_or(0.0) / f64::from(1 << 20)
}

/// To the nanosecond: `/proc` counts in ticks, each of which is more than an idle process uses.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    #[allow(unsafe_code)]
    // SAFETY: each call writes only to the variable that it is given.
    let read = unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(read, "cannot read the clock of process {pid}: {}", io::Error::last_os_error());
    Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
}
