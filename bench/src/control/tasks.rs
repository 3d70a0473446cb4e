//! Starting, restarting and holding tasks, and changing leader. Both makes do the same.

use std::fs;

use anyhow::{Context, Result, ensure};
use squall_tests::{Signal, signal, wait_for};

use super::meter::{Stopwatch, is_sleep, pause, proportional_mebibytes, with_descendants};
use super::yarn::{self, YARN};
use super::{Cluster, Stage, beside_nomad, run};
use crate::report::{Row, Sample, Unit, median};

const MILLISECONDS: Unit = Unit::Cost("ms");
/// A sample of something brief is the median of this many.
const REPEATS: usize = 7;
const YARN_REPEATS: u64 = 3;
const LAUNCHED_TASKS: u64 = 200;
const HELD_TASKS: usize = 40;
const RECOVERY_MILLISECONDS: f64 = 1000.0;

/// The milliseconds from the start of the command until every task has run.
fn start_tasks(cluster: &dyn Cluster, name: &str, tasks: usize) -> Result<f64> {
    let mut command = cluster.submit(name, tasks)?;
    let stopwatch = Stopwatch::start()?;
    std::thread::scope(|scope| {
        let submitted = scope.spawn(|| run(&mut command));
        let answered = cluster.roll_call().expect(name, 0..tasks);
        let seconds = stopwatch.seconds();
        submitted.join().expect("running a command does not panic")?;
        answered.map(|()| seconds * 1e3)
    })
}

/// After this, Squall's cluster has the `squall` binary that the masters of manifests run.
fn warm_up(cluster: &dyn Cluster) -> Result<()> {
    start_tasks(cluster, "warm-up", 1).map(|_| pause(300))
}

/// The pids of the tasks, once there are that many.
fn sleepers(cluster: &dyn Cluster, tasks: usize) -> Vec<u32> {
    wait_for("every task to be asleep", || {
        let mut pids = with_descendants(cluster.daemons());
        pids.retain(|&pid| is_sleep(pid));
        (pids.len() == tasks).then_some(pids)
    })
}

fn median_of_repeats(cluster: &dyn Cluster, once: impl Fn(usize) -> Result<f64>) -> Result<Sample> {
    let stopwatch = Stopwatch::start()?;
    let values = (0..REPEATS).map(|repeat| once(repeat).inspect(|_| pause(150)));
    let value = median(values.collect::<Result<Vec<_>>>()?).expect("there are repeats");
    stopwatch.sample(value, &cluster.daemons())
}

pub fn submit(stage: &Stage) -> Result<Vec<Row>> {
    let mut rivals = yarn::rivals(stage, 1, stage.bench.shrunk(YARN_REPEATS) as usize)?;
    let samples = stage.contest_with(&mut rivals, |cluster| {
        warm_up(cluster)?;
        median_of_repeats(cluster, |repeat| start_tasks(cluster, &format!("job-{repeat}"), 1))
    })?;
    let row = beside_nomad("submit, until the process runs", MILLISECONDS, &samples, 5.0);
    Ok([vec![row.clone()], rivals.beside(&row, 0, &[(YARN, Some(20.0))])].concat())
}

pub fn launch(stage: &Stage) -> Result<Vec<Row>> {
    let tasks = stage.bench.shrunk(LAUNCHED_TASKS) as usize;
    let mut rivals = yarn::rivals(stage, tasks, 1)?;
    let samples = stage.contest_with(&mut rivals, |cluster| {
        warm_up(cluster)?;
        let stopwatch = Stopwatch::start()?;
        let milliseconds = start_tasks(cluster, "many", tasks)?;
        let sample = stopwatch.sample(milliseconds, &cluster.daemons());
        sleepers(cluster, tasks + 1);
        sample
    })?;
    let row = beside_nomad(&format!("launch {tasks} tasks"), MILLISECONDS, &samples, 10.0);
    Ok([vec![row.clone()], rivals.beside(&row, 0, &[(YARN, Some(10.0))])].concat())
}

/// Beside the bound on any recovery, and beside Nomad if it ran.
fn recovery_rows(workload: &str, samples: &[Vec<Sample>], target: f64) -> Vec<Row> {
    let bounded = Row::new(workload, MILLISECONDS, &samples[0]).bounded(RECOVERY_MILLISECONDS);
    let peer = (samples.len() > 1).then(|| beside_nomad(workload, MILLISECONDS, samples, target));
    peer.into_iter().chain([bounded]).collect()
}

pub fn restart(stage: &Stage) -> Result<Vec<Row>> {
    let samples = stage.contest(|cluster| {
        // A task is killed only once, since a crash loop is slowed on purpose.
        start_tasks(cluster, "victims", REPEATS)?;
        let victims = sleepers(cluster, REPEATS);
        pause(500);
        median_of_repeats(cluster, |repeat| {
            let index = index_of(victims[repeat])?;
            let stopwatch = Stopwatch::start()?;
            signal(victims[repeat], Signal::KILL);
            cluster.roll_call().expect("victims", [index])?;
            Ok(stopwatch.seconds() * 1e3)
        })
    })?;
    Ok(recovery_rows("restart of a killed task", &samples, 2.0))
}

fn index_of(task: u32) -> Result<usize> {
    let environment = fs::read_to_string(format!("/proc/{task}/environ"))?;
    let index = environment.split('\0').find_map(|entry| {
        entry.strip_prefix("SQUALL_INDEX=").or(entry.strip_prefix("NOMAD_ALLOC_INDEX="))
    });
    Ok(index.context("a task has no index")?.parse()?)
}

pub fn failover(stage: &Stage) -> Result<Vec<Row>> {
    let samples = stage.contest(|cluster| {
        let [mut write, mut read] = cluster.write_and_read("written-after")?;
        let leader = cluster.leader()?;
        pause(500);
        let stopwatch = Stopwatch::start()?;
        signal(leader, Signal::KILL);
        while let Err(error) = run(&mut write) {
            ensure!(stopwatch.seconds() < 60.0, error);
        }
        let sample = stopwatch.sample(stopwatch.seconds() * 1e3, &cluster.daemons());
        ensure!(run(&mut read)?.contains("written-after"), "the write was lost");
        sample
    })?;
    Ok(recovery_rows("failover, until a write lands", &samples, 3.0))
}

pub fn footprint(stage: &Stage) -> Result<Vec<Row>> {
    let mut overheads = vec![Vec::new(); stage.contestants().len()];
    let idle = stage.bench.interleave(stage.contestants(), |&contestant| {
        let cluster = &*stage.start(contestant)?;
        pause(1000);
        let idle = Vec::from_iter(cluster.daemons().into_iter().map(proportional_mebibytes));
        start_tasks(cluster, "held", HELD_TASKS)?;
        sleepers(cluster, HELD_TASKS);
        pause(1000);
        let others = with_descendants(cluster.daemons()).into_iter().filter(|&pid| !is_sleep(pid));
        let growth = others.map(proportional_mebibytes).sum::<f64>() - idle.iter().sum::<f64>();
        overheads[contestant as usize].push(Sample::from(growth / HELD_TASKS as f64));
        Ok(Sample::from(idle.into_iter().fold(0.0, f64::max)))
    })?;
    let unit = Unit::Cost("MiB, PSS");
    Ok(vec![
        beside_nomad("footprint of the largest idle daemon", unit, &idle, 4.0),
        beside_nomad("footprint, overhead per container", unit, &overheads, 20.0),
    ])
}
