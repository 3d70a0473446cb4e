//! Workloads on generated tuples. Their jobs are in `bin/jobs`, and time themselves.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::Bench;
use crate::process::{Measured, measure};
use crate::report::{Row, Sample, Unit};

const STYLES: [&str; 19] = [
    "shuffle",
    "local-or-shuffle",
    "fields",
    "partial-key",
    "all",
    "global",
    "none",
    "direct",
    "custom",
    "named-stream",
    "row",
    "owned",
    "values",
    "kept",
    "async",
    "async-spout",
    "optional",
    "wide",
    "nested",
];

pub fn pass_through(bench: &Bench) -> Result<Vec<Row>> {
    let sizes = [("10 B", 10, 40_000_000), ("1 KiB", 1 << 10, 4_000_000), ("1 MiB", 1 << 20, 4000)];
    let mut rows = Vec::new();
    for (workers, name) in [(1, "one worker"), (2, "two workers")] {
        let samples = bench.interleave(&sizes, |&(_, bytes, tuples)| {
            rate(
                bench,
                &format!("pass-through {bytes} {workers}"),
                tuples / (workers * workers),
                1e3,
            )
        })?;
        for ((size, ..), samples) in sizes.iter().zip(samples) {
            let workload = format!("pass-through, {size}, {name}");
            rows.push(Row::new(workload, Unit::Rate("k tuples/s"), &samples));
        }
    }
    Ok(rows)
}

/// Pass-through with one thing changed at a time.
pub fn styles(bench: &Bench) -> Result<Vec<Row>> {
    let samples = bench
        .interleave(&STYLES, |style| rate(bench, &format!("style {style}"), 10_000_000, 1e6))?;
    let row = |(style, ours): (&&str, &Vec<_>)| {
        let row = Row::new(format!("styles, {style}"), Unit::Rate("M tuples/s"), ours);
        row.beside(STYLES[0], &samples[0], 0.33)
    };
    Ok(STYLES.iter().zip(&samples).skip(1).map(row).collect())
}

pub fn windows(bench: &Bench) -> Result<Vec<Row>> {
    const TUPLES: u64 = 20_000_000;
    // With the number of windows that hold each tuple.
    let shapes = [("tumbling", 1), ("sliding", 10), ("sessions", 1)];
    let samples = bench.interleave(&shapes, |(shape, windows)| {
        let (run, result) = output(bench, &format!("windows {shape}"), TUPLES)?;
        ensure!(result["counted"] == TUPLES * windows, "{shape}: wrong answer: {result}");
        Ok(run.sample(TUPLES as f64 / 1e6 / run.seconds))
    })?;
    let row = |((shape, _), ours): (&(&str, u64), &Vec<_>)| {
        Row::new(format!("windows, {shape}"), Unit::Rate("M tuples/s"), ours)
    };
    Ok(shapes.iter().zip(&samples).map(row).collect())
}

pub fn latency(bench: &Bench) -> Result<Vec<Row>> {
    let (mut medians, mut tails) = (Vec::new(), Vec::new());
    for _ in 0..bench.runs {
        let (run, result) = job(bench, "latency 100000", 1_000_000)?;
        medians.push(run.sample(result["p50"].as_f64().unwrap_or(f64::NAN) / 1e3));
        tails.push(run.sample(result["p99"].as_f64().unwrap_or(f64::NAN) / 1e3));
    }
    let name = |percentile| format!("latency at 100,000 tuples/s, two workers, {percentile}");
    Ok(vec![
        Row::new(name("p50"), Unit::Cost("ms"), &medians),
        Row::new(name("p99"), Unit::Cost("ms"), &tails).bounded(1.0),
    ])
}

fn rate(bench: &Bench, args: &str, tuples: u64, per: f64) -> Result<Sample> {
    let (run, result) = job(bench, args, tuples)?;
    Ok(run.sample(tuples as f64 / per / result["seconds"].as_f64().unwrap_or(f64::NAN)))
}

/// The job prints JSON objects, which together say what its last bolt received.
fn output(bench: &Bench, args: &str, tuples: u64) -> Result<(Measured, Value)> {
    let mut command = bench.run_job("bench-jobs")?;
    command.args(args.split(' ')).arg(tuples.to_string());
    let run = measure([command], &bench.binary("squall")?)?;
    let mut result = serde_json::Map::new();
    for line in run.stdout.lines() {
        result.append(&mut serde_json::from_str(line)?);
    }
    Ok((run, Value::Object(result)))
}

fn job(bench: &Bench, args: &str, tuples: u64) -> Result<(Measured, Value)> {
    let (run, result) = output(bench, args, tuples)?;
    let copies = if args == "style all" { 2 } else { 1 };
    let right =
        result["tuples"] == copies * tuples && result["sum"] == copies * (0..tuples).sum::<u64>();
    ensure!(right, "{args}: wrong answer: {result}");
    Ok((run, result))
}
