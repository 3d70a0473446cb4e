//! `examples/word-count`, beside timely and a bare loop.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hashbrown::HashMap;

use super::corpus;
use crate::Bench;
use crate::process::{Measured, measure};
use crate::report::{Row, Sample, Unit};

const WORDS: u64 = 100_000_000;
/// Over 2 GB.
const MANY_WORDS: u64 = 270_000_000;
const RATE: Unit = Unit::Rate("M words/s");

enum Contestant {
    BareLoop,
    Squall(&'static [&'static str]),
    Manifest,
    Fluent,
    Timely { processes: u32 },
}

pub fn throughput(bench: &Bench) -> Result<Vec<Row>> {
    let input = Input::load(bench, WORDS)?;
    let contestants = [
        Contestant::BareLoop,
        Contestant::Squall(&[]),
        Contestant::Timely { processes: 1 },
        Contestant::Squall(&["--workers", "2"]),
        Contestant::Timely { processes: 2 },
        Contestant::Squall(&["--guarantee", "at-least-once"]),
        Contestant::Squall(&["--guarantee", "at-most-once"]),
        Contestant::Squall(&["--splitters", "10", "--counters", "20"]),
        Contestant::Manifest,
        Contestant::Fluent,
    ];
    let samples = bench.interleave(&contestants, |contestant| {
        let run = match contestant {
            Contestant::BareLoop => {
                let started = Instant::now();
                std::hint::black_box(bare_loop(&input.text));
                return Ok(Sample::from(WORDS as f64 / 1e6 / started.elapsed().as_secs_f64()));
            }
            Contestant::Squall(args) => squall(bench, &input, args)?,
            Contestant::Manifest => manifest(bench, &input)?,
            Contestant::Fluent => {
                let mut command = bench.run_job("bench-jobs")?;
                command.arg("fluent").arg(&input.path);
                input.check(measure([command], &bench.binary("squall")?)?)?
            }
            Contestant::Timely { processes } => timely(bench, &input, *processes)?,
        };
        Ok(run.sample(WORDS as f64 / 1e6 / run.seconds))
    })?;
    let [bare, one, timely_one, two, timely_two, acked, unacked, wide, manifest, fluent] =
        &samples[..]
    else {
        unreachable!()
    };
    let (one_worker, two_workers) = (
        Row::new("word-count, one worker", RATE, one),
        Row::new("word-count, two workers", RATE, two),
    );
    Ok(vec![
        one_worker.clone().beside("bare loop", bare, 0.5),
        one_worker.beside("timely, two threads", timely_one, 2.0),
        two_workers.clone().beside("bare loop", bare, 0.35),
        two_workers.beside("timely, two processes", timely_two, 2.0),
        Row::new("word-count, cost of acking", RATE, acked).beside("at-most-once", unacked, 0.85),
        Row::new("word-count, cost of exactly-once", RATE, one).beside("at-least-once", acked, 0.8),
        Row::new("word-count, fluent API", RATE, fluent).beside("bolts", one, 1.0),
        Row::new("word-count, 10 splitters and 20 counters", RATE, wide)
            .beside("default", one, 0.7),
        Row::new("word-count, manifest of built-ins", RATE, manifest).beside("Rust", one, None),
    ])
}

pub fn memory(bench: &Bench) -> Result<Vec<Row>> {
    let input = Input::load(bench, MANY_WORDS)?;
    let samples = bench.interleave(&[false, true], |&stalled| {
        let run = if stalled { stall(bench, &input.path)? } else { squall(bench, &input, &[])? };
        Ok(Sample::from(run.peak_memory_bytes / f64::from(1 << 20)))
    })?;
    let names =
        ["memory of master and worker, 2 GB input", "memory of master and worker, stalled bolt"];
    let row =
        |(name, samples): (&str, &Vec<_>)| Row::new(name, Unit::Cost("MiB"), samples).bounded(64.0);
    Ok(names.into_iter().zip(&samples).map(row).collect())
}

struct Input {
    path: PathBuf,
    text: String,
    counts: HashMap<String, u64>,
}

impl Input {
    fn load(bench: &Bench, words: u64) -> Result<Self> {
        let path = corpus::file(&bench.cache()?, words)?;
        let text = fs::read_to_string(&path)?;
        let counts =
            bare_loop(&text).into_iter().map(|(word, count)| (word.to_owned(), count)).collect();
        Ok(Self { path, text, counts })
    }

    fn check(&self, run: Measured) -> Result<Measured> {
        let mut lines = 0;
        for line in run.stdout.lines() {
            let (count, word) =
                line.split_once('\t').context("a line is not a count and a word")?;
            ensure!(self.counts.get(word) == Some(&count.parse()?), "wrong count: {line}");
            lines += 1;
        }
        ensure!(lines == self.counts.len(), "{lines} words, not {}", self.counts.len());
        Ok(run)
    }
}

fn bare_loop(text: &str) -> HashMap<&str, u64> {
    let mut counts = HashMap::new();
    text.split_ascii_whitespace().for_each(|word| *counts.entry(word).or_default() += 1);
    counts
}

fn squall(bench: &Bench, input: &Input, args: &[&str]) -> Result<Measured> {
    let mut command = bench.run_job("word-count")?;
    command.arg(&input.path).args(["--top", "1000000"]).args(args);
    input.check(measure([command], &bench.binary("squall")?)?)
}

/// The job emits every running count, and prints the words whose count reaches `PRINTED_AT`.
fn manifest(bench: &Bench, input: &Input) -> Result<Measured> {
    const PRINTED_AT: u64 = 1000;
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("job.yaml"), include_str!("word-count.yaml"))?;
    let mut command = Command::new(bench.binary("squall")?);
    command.arg("run").arg(folder.path());
    command.args([
        "--var",
        &format!("file={}", input.path.display()),
        "--var",
        &format!("at={PRINTED_AT}"),
    ]);
    let run = measure([command], &bench.binary("squall")?)?;
    let frequent = input.counts.values().filter(|&&count| count >= PRINTED_AT).count();
    ensure!(run.stdout.lines().count() == frequent, "the manifest printed the wrong words");
    Ok(run)
}

fn stall(bench: &Bench, path: &Path) -> Result<Measured> {
    let mut command = bench.run_job("bench-jobs")?;
    command.arg("stall").arg(path);
    let run = measure([command], &bench.binary("squall")?)?;
    let words: Result<u64, _> = run.stdout.lines().map(str::parse::<u64>).sum();
    ensure!(words? == MANY_WORDS, "wrong number of words: {}", run.stdout);
    Ok(run)
}

fn timely(bench: &Bench, input: &Input, processes: u32) -> Result<Measured> {
    let hosts = bench.cache()?.join("timely-hosts");
    let free = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
    fs::write(&hosts, format!("{}\n{}\n", free[0].local_addr()?, free[1].local_addr()?))?;
    drop(free);
    let mut commands = Vec::new();
    for process in 0..processes {
        let command = commands.push_mut(Command::new(bench.binary("timely-word-count")?));
        command.arg(&input.path).args(["-w", &(2 / processes).to_string()]);
        if processes > 1 {
            command.args(["-n", "2", "-p", &process.to_string(), "-h"]).arg(&hosts);
        }
    }
    let mut run = measure(commands, &bench.binary("squall")?)?;
    // It says on stdout how its processes are connecting.
    run.stdout = run
        .stdout
        .lines()
        .filter(|it| it.starts_with(char::is_numeric))
        .flat_map(|it| [it, "\n"])
        .collect();
    input.check(run)
}
