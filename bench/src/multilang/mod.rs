//! An unmodified pystorm bolt under Squall, beside the same bolt under Storm and reading a file.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::Bench;
use crate::control::run;
use crate::peers::{Rivals, storm};
use crate::report::{Row, Sample, Unit};

pub const WORKLOADS: &[crate::Workload] = &[("multilang", multilang)];

const TUPLES: u64 = 100_000;

fn multilang(bench: &Bench) -> Result<Vec<Row>> {
    let (python, folder) = (python(bench)?, tempfile::tempdir()?);
    fs::write(folder.path().join("relay.py"), include_str!("relay.py"))?;
    fs::write(folder.path().join("job.yaml"), include_str!("job.yaml"))?;
    let (tuples, mut rows) = (bench.shrunk(TUPLES), Vec::new());
    for (task_ids, name) in [(false, "multilang"), (true, "multilang, waiting for task ids")] {
        let mut rivals = Rivals::default();
        if !task_ids {
            storm::multilang(bench, &mut rivals, &python, &folder.path().join("relay.py"))?;
        }
        let samples = rivals.interleave(bench, &[true, false], |&hosted| {
            let (sum, seconds) = match hosted {
                true => under_squall(bench, &python, folder.path(), task_ids)?,
                false => alone(tuples, &python, folder.path(), task_ids)?,
            };
            ensure!(sum == (0..tuples).sum::<u64>(), "the bolt saw the wrong tuples");
            Ok(Sample::from(tuples as f64 / 1e3 / seconds))
        })?;
        let row = Row::new(name, Unit::Rate("k tuples/s"), &samples[0]);
        let alone = row.clone().beside("the child alone", &samples[1], (!task_ids).then_some(0.9));
        // Either target will do.
        rows.extend(rivals.beside(
            &row,
            0,
            &[(storm::STORM, alone.misses_target().then_some(2.0))],
        ));
        rows.push(alone);
    }
    Ok(rows)
}

/// A Python that has pystorm.
fn python(bench: &Bench) -> Result<PathBuf> {
    let environment = bench.cache()?.join("pystorm");
    let python = environment.join("bin/python");
    if !python.exists() {
        run(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    }
    run(Command::new(&python).args(["-m", "pip", "install", "pystorm==3.1.4"]))?;
    Ok(python)
}

fn under_squall(bench: &Bench, python: &Path, folder: &Path, task_ids: bool) -> Result<(u64, f64)> {
    let mut command = Command::new(bench.binary("squall")?);
    command.arg("run").arg(folder).arg(format!("--var=python={}", python.display()));
    command.args([
        format!("--var=tuples={}", bench.shrunk(TUPLES)),
        format!("--var=task_ids={task_ids}"),
    ]);
    let result: Value = serde_json::from_str(&run(&mut command)?)?;
    result["sum"].as_u64().zip(result["seconds"].as_f64()).context("the bolt gave no result")
}

/// All that a host would say is in a file already, and the answers go to another.
fn alone(tuples: u64, python: &Path, folder: &Path, task_ids: bool) -> Result<(u64, f64)> {
    let (input, output) = (folder.join("input"), folder.join("output"));
    let mut messages = BufWriter::new(File::create(&input)?);
    let fields = json!({"numbers": {"default": ["n", "due", "line"]}});
    let context = json!({"taskid": 3, "componentid": "relay", "source->stream->fields": fields});
    writeln!(messages, "{}\nend", json!({"conf": {}, "context": context, "pidDir": folder}))?;
    for n in 0..tuples {
        let values = json!([n, 1_800_000_000_000_000u64, "the quick brown fox"]);
        let id = n.to_string();
        let tuple =
            json!({"id": id, "comp": "numbers", "stream": "default", "task": 1, "tuple": values});
        writeln!(messages, "{tuple}\nend{}", if task_ids { "\n[4]\nend" } else { "" })?;
    }
    messages.flush()?;
    let mut command = Command::new(python);
    command.arg(folder.join("relay.py")).args([tuples.to_string(), task_ids.to_string()]);
    // pystorm takes the end of its input for an error, so its exit code says nothing.
    command
        .stdin(File::open(input)?)
        .stdout(File::create(&output)?)
        .stderr(Stdio::null())
        .status()?;
    let output = fs::read_to_string(output)?;
    let result = output.lines().rfind(|line| line.contains("\"result\"")).context("no result")?;
    Ok(serde_json::from_value(serde_json::from_str::<Value>(result)?["tuple"].take())?)
}
