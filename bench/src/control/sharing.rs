//! What jobs on one node cost each other.

use std::cmp::Reverse;
use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;

use super::meter::{Stopwatch, cpu_seconds, pause, with_descendants};
use super::ours::{Ours, ROOMY, SLEEP};
use super::{Cluster, Stage, run};
use crate::data::corpus;
use crate::report::{Row, Unit};

const QUIET_TOPOLOGIES: usize = 50;
const WORDS: u64 = 100_000_000;
/// Each has a grant of 0.3 cores, so with the victim's one core they about fill two.
const HOGS: [(&str, &str); 3] = [
    ("cpu", "for _ in 1 2 3 4 5 6 7 8; do while :; do :; done & done; wait"),
    ("memory", "while :; do tail /dev/zero; done"),
    ("fork", "while :; do (while :; do sleep 1 & done) 2> /dev/null; done"),
];

pub fn idle(stage: &Stage) -> Result<Vec<Row>> {
    let samples = stage.bench.interleave(&[()], |()| {
        let ours = Ours::start(stage, &ROOMY)?;
        // One tuple at the start, and the next after an hour.
        let topology = json!({
            "spouts": {"rare": {"use": "generate", "with": {"rate": 1.0 / 3600.0}}},
            "bolts": {"print": {"use": "print", "inputs": [{"from": "rare"}]}},
        });
        let names = Vec::from_iter((0..QUIET_TOPOLOGIES).map(|it| format!("quiet-{it}")));
        for name in &names {
            run(&mut ours.submit_manifest(name, topology.clone()))?;
        }
        for name in &names {
            let acked = |status: &serde_json::Value| status["components"]["rare"]["acked"] == 1;
            ours.cluster.wait_for_status(name, "its first tuple", acked);
        }
        // By then each has stored its position, and reported that its rates are zero.
        pause(12_000);
        let processes = with_descendants(ours.daemons());
        let used = || processes.iter().map(|&pid| cpu_seconds(pid)).sum::<Result<f64>>();
        let (before, stopwatch) = (used()?, Stopwatch::start()?);
        pause(6000);
        let percent = (used()? - before) / stopwatch.seconds() * 100.0;
        stopwatch.sample(percent, &ours.daemons())
    })?;
    let row = Row::new("idle, 50 quiet topologies", Unit::Cost("% of a core"), &samples[0]);
    Ok(vec![row.bounded(5.0)])
}

pub fn neighbour(stage: &Stage) -> Result<Vec<Row>> {
    let ours = Ours::start(stage, &ROOMY)?;
    let (input, words) = (ours.volume.join("corpus"), stage.bench.shrunk(WORDS));
    fs::copy(corpus::file(&stage.bench.cache()?, words)?, &input)?;
    fs::File::open(&input)?.sync_all()?;
    let answer = most_frequent(&fs::read_to_string(&input)?);
    let program = stage.bench.binary("word-count")?;
    let count_words = || {
        let mut command = ours.cluster.command(&["submit", "--wait"]);
        let stopwatch = Stopwatch::start()?;
        run(command.arg(&program).arg("--").arg(&input))?;
        let sample = stopwatch.sample(words as f64 / 1e6 / stopwatch.seconds(), &ours.daemons());
        let output = ours.cluster.output("word-count");
        ensure!(output == answer, "wrong counts:\n{output}");
        sample
    };
    // Uploads the program.
    count_words()?;
    ours.cluster.ok(&["tenant", "set", "hogs", "--volume", "bench"]);
    let samples = stage.bench.interleave(&[&HOGS[..], &[]], |hogs| {
        for (name, work) in *hogs {
            let mut submit = ours.service(name, 1, 0.3, work);
            run(submit.args(["--tenant", "hogs", "--wait-ready", "30s"]))?;
        }
        pause(500);
        let sample = count_words();
        for (name, _) in *hogs {
            let status = ours.cluster.json(&["status", name, "--tenant", "hogs"]);
            ensure!(status["state"] == "running", "a hog has stopped: {status}");
            ours.cluster.ok(&["kill", name, "--tenant", "hogs"]);
        }
        sample
    })?;
    let row = Row::new("neighbour of three hogs", Unit::Rate("M words/s"), &samples[0]);
    Ok(vec![row.beside("alone", &samples[1], 0.9)])
}

/// As `word-count` prints them.
fn most_frequent(text: &str) -> String {
    let mut counts = Vec::from_iter(corpus::count(text));
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts[..10].iter().map(|(word, count)| format!("{count}\t{word}\n")).collect()
}

/// A borrower fills the node, and then the owner of half of it submits.
pub fn reclaim(stage: &Stage) -> Result<Vec<Row>> {
    let samples = stage.bench.interleave(&[()], |()| {
        let ours = Ours::start(stage, &["--cpu", "16.1", "--memory", "16GiB"])?;
        let guarantee = "cpu=8.1,memory=8GiB";
        ours.cluster.ok(&["tenant", "set", "owner", "--guarantee", guarantee, "--volume", "bench"]);
        run(&mut ours.service("borrower", 16, 1.0, SLEEP))?;
        ours.roll_call().expect("borrower", 0..16)?;
        let stopwatch = Stopwatch::start()?;
        run(ours.service("owner", 8, 1.0, SLEEP).args(["--tenant", "owner"]))?;
        ours.roll_call().expect("owner", 0..8)?;
        stopwatch.sample(stopwatch.seconds() * 1e3, &ours.daemons())
    })?;
    Ok(vec![Row::new("reclaim a guarantee", Unit::Cost("ms"), &samples[0]).bounded(3000.0)])
}
