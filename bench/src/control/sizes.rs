//! The control plane with ten times as much to do.

use std::fs::File;
use std::io::Write;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use super::meter::Stopwatch;
use super::ours::{Ours, ROOMY};
use super::{Cluster, Stage, run};
use crate::report::{Row, Sample, Unit};

/// From `submit` until a job has run that has this much that does not compress.
pub fn artifact(stage: &Stage) -> Result<Vec<Row>> {
    let samples = stage.bench.interleave(&[500, 50], |&megabytes: &usize| {
        let ours = Ours::start(stage, &ROOMY)?;
        let job = json!({"kind": "batch", "command": ["stat", "--format=%s", "data"]});
        let mut submit = ours.submit_manifest("large", job);
        let (mut file, mut chunk) =
            (File::create(ours.cluster.path("jobs/large/data"))?, vec![0u8; 1_000_000]);
        for _ in 0..megabytes {
            rand::fill(&mut chunk[..]);
            file.write_all(&chunk)?;
        }
        file.sync_all()?;
        let stopwatch = Stopwatch::start()?;
        run(submit.arg("--wait"))?;
        let rate = megabytes as f64 / stopwatch.seconds();
        ensure!(
            ours.cluster.output("large").trim() == format!("{megabytes}000000"),
            "a wrong size"
        );
        stopwatch.sample(rate, &ours.daemons())
    })?;
    let row = Row::new("an artifact of 500 MB", Unit::Rate("MB/s"), &samples[0]);
    Ok(vec![row.beside("50 MB", &samples[1], 0.5)])
}

/// `list` and `status`, among jobs that wait for a node.
pub fn many_jobs(stage: &Stage) -> Result<Vec<Row>> {
    let ours = Ours::without_agent(stage)?;
    let (mut submitted, mut samples) = (0, Vec::new());
    for jobs in [100, 1000] {
        for n in std::mem::replace(&mut submitted, jobs)..jobs {
            run(&mut ours.submit_manifest(
                &format!("job-{n}"),
                json!({"kind": "batch", "command": ["true"]}),
            ))?;
        }
        ensure!(
            ours.cluster.json(&["list"]).as_array().map(Vec::len) == Some(jobs),
            "jobs are missing"
        );
        samples.push(stage.bench.interleave(&[&["list"][..], &["status", "job-50"]], |args| {
            let started = Instant::now();
            run(&mut ours.cluster.command(args))?;
            Ok(Sample::from(started.elapsed().as_secs_f64() * 1e3))
        })?);
    }
    let row = |index: usize, command: &str, target: f64| {
        let row =
            Row::new(format!("{command} among 1,000 jobs"), Unit::Cost("ms"), &samples[1][index]);
        row.beside("100 jobs", &samples[0][index], target)
    };
    Ok(vec![row(0, "list", 0.1), row(1, "status", 0.5)])
}
