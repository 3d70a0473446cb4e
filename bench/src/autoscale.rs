//! How long a job takes to settle after a fourfold step in its load.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use squall_tests::Squall;
use squall_tests::elastic::{JOB, Queue};

use crate::Bench;
use crate::report::{Row, Sample, Unit};

pub const WORKLOADS: &[crate::Workload] = &[("autoscale", autoscale)];

const BOUND_SECONDS: f64 = 60.0;
/// Tuples a second, which two tasks have time for.
const LOW: f64 = 120.0;
/// A job has settled once it has gone this long with no change and no backlog.
const QUIET: Duration = Duration::from_secs(45);
const GIVE_UP_AFTER: Duration = Duration::from_secs(300);
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

fn autoscale(bench: &Bench) -> Result<Vec<Row>> {
    let (mut up, mut down) = (Vec::new(), Vec::new());
    for _ in 0..bench.runs {
        let cluster = Squall::new(bench.binary("squall")?).cluster().start();
        let (folder, jobs) = (cluster.path(""), bench.binary("elastic")?);
        let queue = Queue::create(&folder, 0.0);
        let (folder, jobs) = (folder.to_string_lossy(), jobs.to_string_lossy());
        cluster.ok(&["submit", &jobs, "--wait-ready", "60s", "--", &folder]);
        let (_, small) = step(&cluster, &queue, LOW)?;
        let (growing, large) = step(&cluster, &queue, 4.0 * LOW)?;
        let (shrinking, last) = step(&cluster, &queue, LOW)?;
        ensure!(small < large && last < large, "it had {small}, {large} and {last} tasks");
        up.push(growing);
        down.push(shrinking);
    }
    let row = |way, samples: Vec<Sample>| {
        let name = format!("autoscale: load {way} fourfold, until settled");
        Row::new(name, Unit::Cost("s"), &samples).bounded(BOUND_SECONDS)
    };
    Ok(vec![row("up", up), row("down", down)])
}

/// Gives the seconds until the last change or the last second's worth of backlog, and the tasks.
fn step(user: &Squall, queue: &Queue, per_second: f64) -> Result<(Sample, u64)> {
    let mut status = user.status(JOB);
    queue.set_rate(per_second);
    let began = Instant::now();
    let mut stirred = began;
    while stirred.elapsed() < QUIET {
        ensure!(began.elapsed() < GIVE_UP_AFTER, "it has not settled: {status:#}");
        std::thread::sleep(LOOK_INTERVAL);
        let before = std::mem::replace(&mut status, user.status(JOB));
        if before["change"] != status["change"] || queue.backlog() as f64 > per_second {
            stirred = Instant::now();
        }
    }
    let tasks = status["components"]["work"]["tasks"].as_u64().unwrap_or(0);
    Ok(((stirred - began).as_secs_f64().into(), tasks))
}
