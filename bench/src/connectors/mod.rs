//! Each connector on a real server, beside its client crate alone.

mod ad_analytics;
mod file;
mod http;
mod kafka;
mod memcached;
mod postgres;
mod rabbitmq;
mod redis;

use std::fs;
use std::ops::Range;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::Bench;
use crate::control::run;
use crate::report::{Row, Sample, Unit};

pub const WORKLOADS: &[crate::Workload] =
    &[("connectors", connectors), ("ad-analytics", ad_analytics::measure)];

pub const CONNECTORS: &[crate::Workload] = &[
    ("file", file::measure),
    ("http", http::measure),
    ("kafka", kafka::measure),
    ("rabbitmq", rabbitmq::measure),
    ("redis", redis::measure),
    ("postgres", postgres::measure),
    ("memcached", memcached::measure),
];
const TARGET: f64 = 0.8;
const LINE: &str = "the quick brown fox jumps over the lazy dog";
/// The sizes of the connectors' own batches: of tuples, and of persistent aggregates.
const BATCH: u64 = 4096;
const STATE_BATCH: u64 = 256;

fn connectors(bench: &Bench) -> Result<Vec<Row>> {
    let wanted =
        |name: &str| bench.connectors.is_empty() || bench.connectors.iter().any(|it| it == name);
    let rows =
        CONNECTORS.iter().filter(|(name, _)| wanted(name)).map(|(_, measure)| measure(bench));
    Ok(rows.collect::<Result<Vec<_>>>()?.concat())
}

/// Both contestants move the given number of records, check the result, and return their seconds.
/// What each takes for a single record is its start and end, and is not counted.
fn beside_client(
    bench: &Bench,
    (name, client): (&str, &str),
    records: u64,
    ours: impl Fn(u64) -> Result<f64>,
    theirs: impl Fn(u64) -> Result<f64>,
) -> Result<Row> {
    let records = (records / bench.shrink).max(2);
    let contestants: [&dyn Fn(u64) -> Result<f64>; 2] = [&ours, &theirs];
    let samples = bench.interleave(&contestants, |run| {
        let (fixed, whole) = (run(1)?, run(records)?);
        // Only with a shrunken input can the difference be mere noise.
        let seconds = if whole > 2.0 * fixed { whole - fixed } else { whole };
        Ok(Sample::from(records as f64 / 1e3 / seconds))
    })?;
    let row = Row::new(name, Unit::Rate("k records/s"), &samples[0]);
    Ok(row.beside(&format!("{client} alone"), &samples[1], TARGET))
}

/// Runs a job to its end, and returns its output and its seconds.
fn run_manifest(bench: &Bench, manifest: &str) -> Result<(String, f64)> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("job.yaml"), manifest)?;
    let mut command = Command::new(bench.binary("squall")?);
    command.env("SQUALL_SECRET_RABBITMQ", squall_tests::RabbitMqServer::PASSWORD);
    timed(|| run(command.arg("run").arg(folder.path())))
}

/// Runs one bolt on the numbers below `count`, in `n`, each with [`LINE`] in `line`.
fn run_bolt(bench: &Bench, guarantee: &str, count: u64, (name, with): (&str, &str)) -> Result<f64> {
    let manifest = format!(
        "name: bench
guarantee: {guarantee}
resources: {{cpu: 1, memory: 2GiB}}
spouts:
  numbers: {{use: generate, with: {{rate: 1e12, count: {count}, lines: [{LINE}]}}}}
bolts:
  connector: {{use: {name}, with: {{{with}}}, inputs: [{{from: numbers}}]}}"
    );
    Ok(run_manifest(bench, &manifest)?.1)
}

/// Runs one spout to the end of its input, into a bolt that only looks at each `value`.
fn run_spout(bench: &Bench, (name, with): (&str, &str)) -> Result<f64> {
    let manifest = format!(
        "name: bench
spouts:
  connector: {{use: {name}, with: {{{with}, follow: false}}}}
bolts:
  wrong: {{use: filter, with: {{field: value, not_equals: {LINE}}}, inputs: [{{from: connector}}]}}
  out: {{use: print, inputs: [{{from: wrong}}]}}"
    );
    let (wrong, seconds) = run_manifest(bench, &manifest)?;
    ensure!(wrong.is_empty(), "records are wrong: {wrong:.200}");
    Ok(seconds)
}

/// The numbers below `count`, as many at a time as a connector would take.
fn batches(count: u64, size: u64) -> impl Iterator<Item = Range<u64>> {
    (0..count).step_by(size as usize).map(move |start| start..count.min(start + size))
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let started = Instant::now();
    Ok((work()?, started.elapsed().as_secs_f64()))
}

/// What a persistent count of 1 looks like in its store.
fn stored(part: u64) -> String {
    format!(r#"{{"value":{{"count":1}},"transaction":1800000000000,"parts":[{part}],"version":1}}"#)
}
