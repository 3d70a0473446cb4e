//! Workloads on generated tuples. Their jobs are in `bin/jobs`, and time themselves.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::Bench;
use crate::peers::storm::Payload;
use crate::peers::{Rivals, flink, storm};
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
    // With how many tuples, and the target against Storm.
    let sizes = [
        ("10 B", 10, 40_000_000, 20.0),
        ("1 KiB", 1 << 10, 4_000_000, 2.0),
        ("1 MiB", 1 << 20, 8000, 2.0),
    ];
    let mut rivals = Rivals::default();
    let mut payloads = sizes.map(|(_, bytes, ..)| Payload { bytes, shared: true }).to_vec();
    payloads.push(Payload { shared: false, ..payloads[2] });
    storm::pass_through(bench, &mut rivals, &payloads)?;
    let cases = [1, 2].map(|workers| [0, 1, 2].map(|size| (workers, size))).concat();
    let samples = rivals.interleave(bench, &cases, |&(workers, size)| {
        let (_, bytes, tuples, _) = sizes[size];
        rate(bench, &format!("pass-through {bytes} {workers}"), tuples / (workers * workers), 1e3)
    })?;
    let rows = |(&(workers, size), ours): (&(u64, usize), &Vec<_>)| {
        let ((name, .., target), layout) = (sizes[size], workers as usize - 1);
        let workload = format!("pass-through, {name}, {}", ["one worker", "two workers"][layout]);
        let row = Row::new(workload, Unit::Rate("k tuples/s"), ours);
        rivals.beside_any(row, size, &[(storm::BY_WORKERS[layout], Some(target))])
    };
    let mut rows = Vec::from_iter(cases.iter().zip(&samples).flat_map(rows));
    let distinct = "pass-through, 1 MiB, one worker, distinct payloads";
    let distinct = Row::new(distinct, Unit::Rate("k tuples/s"), &samples[2]);
    rows.extend(rivals.beside(&distinct, 3, &[(storm::BY_WORKERS[0], Some(2.0))]));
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

/// By hops, so that five times the stages may take five times as long.
pub fn stages(bench: &Bench) -> Result<Vec<Row>> {
    let samples = bench.interleave(&[10, 2], |&bolts: &u32| {
        rate(bench, &format!("chain {bolts}"), 20_000_000, 1e6 / f64::from(bolts))
    })?;
    let row = Row::new("ten stages", Unit::Rate("M hops/s"), &samples[0]);
    Ok(vec![row.beside("two stages", &samples[1], 0.7)])
}

pub fn windows(bench: &Bench) -> Result<Vec<Row>> {
    let tuples = bench.shrunk(20_000_000);
    // With the number of windows that hold each tuple.
    let shapes = [("tumbling", 1), ("sliding", 10), ("sessions", 1)];
    let samples = bench.interleave(&shapes, |(shape, windows)| {
        let (run, result) = output(bench, &format!("windows {shape}"), tuples)?;
        ensure!(result["counted"] == tuples * windows, "{shape}: wrong answer: {result}");
        Ok(run.sample(tuples as f64 / 1e6 / run.seconds))
    })?;
    let row = |((shape, _), ours): (&(&str, u64), &Vec<_>)| {
        Row::new(format!("windows, {shape}"), Unit::Rate("M tuples/s"), ours)
    };
    Ok(shapes.iter().zip(&samples).map(row).collect())
}

/// At 100,000 tuples a second.
pub fn latency(bench: &Bench) -> Result<Vec<Row>> {
    let mut rivals = Rivals::default();
    storm::latency(bench, &mut rivals)?;
    flink::latency(bench, &mut rivals)?;
    let (mut medians, mut tails) = (Vec::new(), Vec::new());
    for _ in 0..bench.runs {
        let (run, result) = job(bench, "latency 100000", bench.paced_tuples(1_000_000))?;
        medians.push(run.sample(result["p50"].as_f64().unwrap_or(f64::NAN) / 1e3));
        tails.push(run.sample(result["p99"].as_f64().unwrap_or(f64::NAN) / 1e3));
        rivals.take_turns()?;
    }
    let row =
        |name, ours| Row::new(format!("latency, two workers, {name}"), Unit::Cost("ms"), ours);
    let peers = |target| [storm::STORM, flink::UNBUFFERED, flink::BUFFERED].map(|it| (it, target));
    Ok([
        rivals.beside_any(row("p50", &medians), 0, &peers(None)),
        rivals.beside(&row("p99", &tails), 1, &peers(Some(2.0))),
        vec![row("p99", &tails).bounded(1.0)],
    ]
    .concat())
}

fn rate(bench: &Bench, args: &str, tuples: u64, per: f64) -> Result<Sample> {
    let tuples = bench.shrunk(tuples);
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
