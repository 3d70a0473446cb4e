//! Each connector on a real server, beside its client crate alone.

use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::Bench;
use crate::report::{Row, Sample, Unit};

pub const WORKLOADS: &[crate::Workload] = &[("connectors", connectors)];

type Measure = fn(&Bench) -> Result<Vec<Row>>;

const CONNECTORS: &[Measure] = &[];
const TARGET: f64 = 0.8;

fn connectors(bench: &Bench) -> Result<Vec<Row>> {
    let rows = CONNECTORS.iter().map(|measure| measure(bench));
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
    let (output, seconds) = timed(|| Ok(command.arg("run").arg(folder.path()).output()?))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok((String::from_utf8(output.stdout)?, seconds))
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let started = Instant::now();
    Ok((work()?, started.elapsed().as_secs_f64()))
}
