//! `examples/word-count`, beside its peers and a bare loop.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hashbrown::HashMap;

use super::corpus::{self, Repeated};
use crate::Bench;
use crate::peers::jvm::Tuning;
use crate::peers::{Peer, Rivals, flink, storm};
use crate::process::{Measured, measure};
use crate::report::{Row, Sample, Unit};

const WORDS: u64 = 100_000_000;
/// Over 2 GB.
const MANY_WORDS: u64 = 270_000_000;
/// More than the corpus has.
const TOP: usize = 100_000;
pub const RATE: Unit = Unit::Rate("M words/s");
const TIMELY: [&str; 2] = ["timely, two threads", "timely, two processes"];

enum Contestant {
    BareLoop,
    Squall(&'static [&'static str]),
    Manifest,
    Fluent,
}

pub fn throughput(bench: &Bench) -> Result<Vec<Row>> {
    let (input, repeated) = (&Input::load(bench, WORDS)?, Repeated::load(bench)?);
    let rate = |run: Measured| run.sample(input.words() as f64 / 1e6 / run.seconds);
    let mut rivals = java_rivals(bench, &repeated, Tuning::Speed)?;
    if bench.wants(Peer::Timely) {
        for (processes, name) in (1..).zip(TIMELY) {
            rivals.add(name, move || Ok(vec![rate(timely(bench, input, processes)?)]));
        }
    }
    let contestants = [
        Contestant::BareLoop,
        Contestant::Squall(&["--guarantee", "at-least-once"]),
        Contestant::Squall(&["--guarantee", "at-most-once"]),
        Contestant::Squall(&["--splitters", "10", "--counters", "20"]),
        Contestant::Manifest,
        Contestant::Fluent,
        Contestant::Squall(&[]),
        Contestant::Squall(&["--workers", "2"]),
    ];
    let samples = rivals.interleave(bench, &contestants, |contestant| {
        Ok(rate(match contestant {
            Contestant::BareLoop => {
                let started = Instant::now();
                std::hint::black_box(corpus::count(&input.text));
                let seconds = started.elapsed().as_secs_f64();
                return Ok(Sample::from(input.words() as f64 / 1e6 / seconds));
            }
            Contestant::Squall(args) => squall(bench, input, args)?,
            Contestant::Manifest => manifest(bench, input)?,
            Contestant::Fluent => {
                let mut command = bench.run_job("bench-jobs")?;
                command.arg("fluent").arg(&input.path);
                input.check(measure([command], &bench.binary("squall")?)?)?
            }
        }))
    })?;
    let [bare, acked, unacked, wide, manifest, fluent, one, two] = &samples[..] else {
        unreachable!()
    };
    let row = |name: &str, ours| Row::new(format!("word-count, {name}"), RATE, ours);
    let (one_worker, two_workers) = (row("one worker", one), row("two workers", two));
    let storm = storm::BY_WORKERS.map(|name| (name, Some(10.0)));
    let timely = TIMELY.map(|name| (name, Some(2.0)));
    Ok([
        rivals.beside(&one_worker, 0, &[timely[0], (flink::FLINK, Some(6.0)), storm[0]]),
        rivals.beside(&two_workers, 0, &[timely[1], storm[1]]),
        rivals.beside(&row("exactly-once", one), 0, &[(flink::CHECKPOINTING, Some(4.0))]),
        vec![
            one_worker.beside("bare loop", bare, 0.5),
            two_workers.beside("bare loop", bare, 0.35),
            row("cost of acking", acked).beside("at-most-once", unacked, 0.85),
            row("cost of exactly-once", one).beside("at-least-once", acked, 0.8),
            row("fluent API", fluent).beside("bolts", one, 1.0),
            row("10 splitters and 20 counters", wide).beside("default", one, 0.7),
            row("manifest of built-ins", manifest).beside("Rust", one, None),
        ],
    ]
    .concat())
}

pub fn memory(bench: &Bench) -> Result<Vec<Row>> {
    let (input, repeated) = (Input::load(bench, MANY_WORDS)?, Repeated::load(bench)?);
    let mut rivals = java_rivals(bench, &repeated, Tuning::Memory)?;
    let samples = rivals.interleave(bench, &[false, true], |&stalled| {
        let run = if stalled { stall(bench, &input)? } else { squall(bench, &input, &[])? };
        Ok(Sample::from(run.peak_memory_bytes / f64::from(1 << 20)))
    })?;
    let row = |name: &str, ours| Row::new(format!("memory{name}"), Unit::Cost("MiB"), ours);
    let targets = [flink::CHECKPOINTING, storm::BY_WORKERS[0]].map(|name| (name, Some(10.0)));
    let mut rows = rivals.beside(&row(" of word count", &samples[0]), 1, &targets);
    rows.push(row(" of master and worker, 2 GB input", &samples[0]).bounded(64.0));
    rows.push(row(" of master and worker, stalled bolt", &samples[1]).bounded(64.0));
    Ok(rows)
}

fn java_rivals<'a>(bench: &Bench, text: &'a Repeated, tuning: Tuning) -> Result<Rivals<'a>> {
    let mut rivals = Rivals::default();
    flink::word_count(bench, &mut rivals, text, tuning)?;
    storm::word_count(bench, &mut rivals, text, tuning)?;
    Ok(rivals)
}

pub struct Input {
    path: PathBuf,
    text: String,
    counts: HashMap<String, u64>,
}

impl Input {
    pub fn load(bench: &Bench, words: u64) -> Result<Self> {
        Self::read(corpus::file(&bench.cache()?, bench.shrunk(words))?)
    }

    pub fn words(&self) -> u64 {
        self.counts.values().sum()
    }

    pub fn read(path: PathBuf) -> Result<Self> {
        let text = fs::read_to_string(&path)?;
        let counts = corpus::count(&text)
            .into_iter()
            .map(|(word, count)| (word.to_owned(), count))
            .collect();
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
        ensure!(lines == self.counts.len().min(TOP), "{lines} words, not {}", self.counts.len());
        Ok(run)
    }
}

pub fn squall(bench: &Bench, input: &Input, args: &[&str]) -> Result<Measured> {
    let mut command = bench.run_job("word-count")?;
    command.arg(&input.path).args(["--top", &TOP.to_string()]).args(args);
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
    let word =
        |line: &str| serde_json::from_str::<serde_json::Value>(line).map(|it| it["word"].clone());
    let mut printed = run.stdout.lines().map(word).collect::<Result<Vec<_>, _>>()?;
    printed.sort_by_key(ToString::to_string);
    let frequent = input.counts.iter().filter(|(_, count)| **count >= PRINTED_AT);
    let frequent = BTreeSet::from_iter(frequent.map(|(word, _)| word.as_str()));
    ensure!(
        printed.iter().map(|it| it.as_str()).eq(frequent.into_iter().map(Some)),
        "the manifest printed the wrong words"
    );
    Ok(run)
}

fn stall(bench: &Bench, input: &Input) -> Result<Measured> {
    let mut command = bench.run_job("bench-jobs")?;
    command.arg("stall").arg(&input.path);
    let run = measure([command], &bench.binary("squall")?)?;
    let words: Result<u64, _> = run.stdout.lines().map(str::parse::<u64>).sum();
    ensure!(words? == input.words(), "wrong number of words: {}", run.stdout);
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
    let times = run.stdout.lines().filter_map(|it| it.strip_prefix("seconds ")?.parse().ok());
    // The last worker to start was kept waiting by none, and they all end together.
    run.seconds = times.reduce(f64::min).context("timely did not print its time")?;
    // It says on stdout how its processes are connecting.
    run.stdout = run
        .stdout
        .lines()
        .filter(|it| it.starts_with(char::is_numeric))
        .flat_map(|it| [it, "\n"])
        .collect();
    input.check(run)
}
