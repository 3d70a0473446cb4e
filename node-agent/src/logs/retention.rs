//! Bounds the logs of each job and of the node. A launch's own bound is its writer's to keep.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

/// The least that a segment counts for, which bounds their number too.
pub(super) const MIN_SEGMENT_BYTES: u64 = 16 << 10;

pub struct Retention {
    pub job_bytes: u64,
    pub node_bytes: u64,
    /// How long after its last line a job that no longer runs here keeps its logs.
    pub keep: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { job_bytes: 256 << 20, node_bytes: 4 << 30, keep: Duration::from_secs(3 * 86_400) }
    }
}

#[derive(Default)]
struct Job {
    bytes: u64,
    /// Newest first, without those being written.
    removable: Vec<(SystemTime, PathBuf, u64)>,
}

impl Job {
    /// Returns the bytes freed.
    fn remove_oldest(&mut self) -> u64 {
        let Some((_, path, bytes)) = self.removable.pop() else { return 0 };
        // Its writer may have rotated it away meanwhile.
        let _ = fs::remove_file(path);
        self.bytes -= bytes;
        bytes
    }
}

impl Retention {
    /// `in_use` has the directories of jobs that run or are followed, and `live` the launches.
    pub fn sweep(
        &self,
        root: &Path,
        in_use: &BTreeSet<PathBuf>,
        live: &BTreeSet<String>,
        now: SystemTime,
    ) -> io::Result<()> {
        let mut jobs = Vec::new();
        for entry in fs::read_dir(root)? {
            let directory = entry?.path();
            let mut job = survey(&directory, live)?;
            let written = job.removable.first().map(|(written, ..)| *written);
            let written = written.map_or_else(|| fs::metadata(&directory)?.modified(), Ok)?;
            let expired = !in_use.contains(&directory) && written + self.keep < now;
            let limit = if expired { 0 } else { self.job_bytes };
            while job.bytes > limit && job.remove_oldest() > 0 {}
            if expired {
                // Fails if the job has just come back.
                let _ = fs::remove_dir(&directory);
            }
            jobs.push(job);
        }
        // The largest gives way, so that a flood costs a quiet job nothing.
        let mut total: u64 = jobs.iter().map(|job| job.bytes).sum();
        while total > self.node_bytes {
            let candidates = jobs.iter_mut().filter(|job| !job.removable.is_empty());
            let Some(largest) = candidates.max_by_key(|job| job.bytes) else { break };
            total -= largest.remove_oldest();
        }
        Ok(())
    }
}

fn survey(directory: &Path, live: &BTreeSet<String>) -> io::Result<Job> {
    let entries = fs::read_dir(directory)?.flatten();
    let segments: BTreeMap<_, _> = entries
        .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.metadata().ok()?)))
        .collect();
    let (mut job, mut spared) = (Job::default(), BTreeSet::new());
    for (name, metadata) in segments.iter().rev() {
        let bytes = metadata.len().max(MIN_SEGMENT_BYTES);
        job.bytes += bytes;
        let launch = name.split('.').next().unwrap_or_default();
        let being_written = live.contains(launch) && spared.insert(launch);
        if !being_written {
            job.removable.push((metadata.modified()?, directory.join(name), bytes));
        }
    }
    job.removable.sort_by(|left, right| right.cmp(left));
    Ok(job)
}
