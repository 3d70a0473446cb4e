//! Reading and writing CSV, beside the csv crate.

use std::fs::{self, File};
use std::path::Path;
use std::process::Output;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{beside_client, timed};
use crate::Bench;
use crate::control::run;
use crate::report::Row;

const ROWS: u64 = 10_000_000;
/// What follows a row's number. The last needs quotes.
pub const REST: [&str; 4] = ["2027-01-04T12:00:00Z", "user-4711", "/shop/cart", "gift, wrapped"];

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let folder = tempfile::tempdir_in(bench.cache()?)?;
    let input = |rows: u64| {
        let path = folder.path().join(format!("{rows}.csv"));
        if path.exists() { Ok(path) } else { write(&path, rows).map(|()| path) }
    };
    let our_read = |rows| {
        let mut job = bench.run_job("bench-jobs")?;
        job.arg("read-csv").arg(input(rows)?);
        let (output, seconds) = timed(|| Ok(job.output()?))?;
        check_sum(&output, rows).map(|()| seconds)
    };
    let their_read = |rows| {
        let path = input(rows)?;
        let (total, seconds) = timed(|| read(&path))?;
        ensure!(total == expected(rows), "the csv crate read {total:?}");
        Ok(seconds)
    };
    let written = |rows, write: &dyn Fn(&Path) -> Result<()>| {
        let out = tempfile::tempdir_in(folder.path())?;
        let ((), seconds) = timed(|| write(out.path()))?;
        let mut total = (0, 0);
        for entry in fs::read_dir(out.path())? {
            let path = entry?.path();
            let (rows, sum) = if path.is_file() { read(&path)? } else { (0, 0) };
            total = (total.0 + rows, total.1 + sum);
        }
        ensure!(total == expected(rows), "the files hold {total:?}");
        Ok(seconds)
    };
    let our_write = |rows: u64| {
        written(rows, &|out| {
            let mut job = bench.run_job("bench-jobs")?;
            run(job.arg("write-csv").arg(out).arg(rows.to_string()).args(REST)).map(drop)
        })
    };
    let their_write = |rows| written(rows, &|out| write(&out.join("all.csv"), rows));
    Ok(vec![
        beside_client(bench, ("file: read CSV", "csv"), ROWS, our_read, their_read)?,
        beside_client(bench, ("file: write CSV", "csv"), ROWS, our_write, their_write)?,
    ])
}

/// The count and the sum of the first so many numbers.
pub fn expected(records: u64) -> (u64, u64) {
    (records, records * (records - 1) / 2)
}

/// Checks what a job's summing bolt printed.
pub fn check_sum(output: &Output, records: u64) -> Result<()> {
    let ((tuples, sum), printed) = (expected(records), String::from_utf8_lossy(&output.stdout));
    let is_right = printed.parse().ok() == Some(json!({"tuples": tuples, "sum": sum}));
    ensure!(is_right, "wrong answer: {printed}{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn write(path: &Path, rows: u64) -> Result<()> {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(128 << 10).from_path(path)?;
    writer.write_record(["n", "time", "user", "page", "note"])?;
    (0..rows).try_for_each(|n| writer.serialize((n, REST)))?;
    Ok(writer.into_inner()?.sync_all()?)
}

fn read(path: &Path) -> Result<(u64, u64)> {
    let mut reader =
        csv::ReaderBuilder::new().buffer_capacity(128 << 10).from_reader(File::open(path)?);
    let (mut record, mut rows, mut sum) = (csv::StringRecord::new(), 0, 0);
    while reader.read_record(&mut record)? {
        (rows, sum) = (rows + 1, sum + record[0].parse::<u64>()?);
    }
    Ok((rows, sum))
}
