//! Benchmarks, beside their peers. Every run checks its answer.

mod autoscale;
mod changes;
mod connectors;
mod control;
mod data;
mod multilang;
mod peers;
mod process;
mod report;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use peers::{Peer, chart};
use report::{Row, Sample};

type Workload = (&'static str, fn(&Bench) -> Result<Vec<Row>>);

fn workloads() -> impl Iterator<Item = &'static Workload> {
    [
        data::WORKLOADS,
        multilang::WORKLOADS,
        connectors::WORKLOADS,
        control::WORKLOADS,
        changes::WORKLOADS,
        autoscale::WORKLOADS,
    ]
    .into_iter()
    .flatten()
}

/// Measures Squall, and the peers that it is compared with
#[derive(Parser)]
#[command(name = "bench/run")]
pub struct Bench {
    /// What to measure [default: all]
    #[arg(value_parser = PossibleValuesParser::new(workloads().map(|(name, _)| name)))]
    workloads: Vec<String>,
    /// Also install and run the peers that Cargo does not build
    #[arg(long)]
    peers: bool,
    /// Run only these peers
    #[arg(long, value_delimiter = ',', value_name = "PEER,…", conflicts_with = "peers")]
    against: Vec<Peer>,
    /// In `connectors`, measure only these
    #[arg(long, value_delimiter = ',', value_name = "CONNECTOR,…")]
    #[arg(value_parser = PossibleValuesParser::new(connectors::CONNECTORS.iter().map(|it| it.0)))]
    connectors: Vec<String>,
    /// Print the rows as JSON
    #[arg(long)]
    json: bool,
    /// Also draw the ratios against the peers, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Measure nothing, and draw the rows that --json printed to these files
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "chart")]
    rows: Vec<PathBuf>,
    /// Check the set-up: one run, on a hundredth of each input. Its figures mean nothing
    #[arg(long)]
    quick: bool,
    /// How often to run each contestant
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(default_value_if("quick", "true", "1"))]
    runs: u32,
    /// Divide each input by this
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    #[arg(default_value_if("quick", "true", "100"))]
    shrink: u64,
}

impl Bench {
    /// Cargo builds timely, so it needs no asking for.
    fn wants(&self, peer: Peer) -> bool {
        let by_default = peer == Peer::Timely && self.against.is_empty();
        self.peers || by_default || self.against.contains(&peer)
    }

    /// The size to give an input.
    fn shrunk(&self, size: u64) -> u64 {
        size.div_ceil(self.shrink)
    }

    /// As [`Self::shrunk`], but for the first 100,000, which `latency` does not count.
    fn paced_tuples(&self, tuples: u64) -> u64 {
        100_000 + self.shrunk(tuples - 100_000)
    }

    /// An executable that was built beside this one.
    fn binary(&self, name: &str) -> Result<PathBuf> {
        Ok(std::env::current_exe()?.with_file_name(name))
    }

    /// A directory for inputs and peers that is kept from one run to the next.
    fn cache(&self) -> Result<PathBuf> {
        let cache = self.binary("bench-cache")?;
        fs::create_dir_all(&cache)?;
        Ok(cache)
    }

    /// `squall run JOB --`, to which the job's arguments can be added.
    fn run_job(&self, job: &str) -> Result<Command> {
        let mut command = Command::new(self.binary("squall")?);
        command.arg("run").arg(self.binary(job)?).arg("--");
        Ok(command)
    }

    /// Runs the contestants in turn, again and again, so that a change in the machine's speed
    /// touches them all alike.
    fn interleave<C>(
        &self,
        contestants: &[C],
        mut run: impl FnMut(&C) -> Result<Sample>,
    ) -> Result<Vec<Vec<Sample>>> {
        let mut samples = vec![Vec::new(); contestants.len()];
        for _ in 0..self.runs {
            for (contestant, samples) in contestants.iter().zip(&mut samples) {
                samples.push(run(contestant)?);
            }
        }
        Ok(samples)
    }
}

fn main() -> Result<()> {
    let bench = Bench::parse();
    let (mut ratios, mut failed) = (Vec::new(), Vec::new());
    for file in &bench.rows {
        let read = || anyhow::Ok(serde_json::from_slice::<Vec<chart::Ratio>>(&fs::read(file)?)?);
        ratios.extend(read().with_context(|| format!("cannot read rows from {file:?}"))?);
    }
    if bench.rows.is_empty() {
        peers::install(&bench)?;
        let rows = measure(&bench, &mut failed);
        let json = serde_json::to_string_pretty(&rows)?;
        match bench.json {
            true => println!("{json}"),
            false => println!("{}", report::table(&rows)),
        }
        ratios = serde_json::from_str(&json)?;
    }
    ensure!(failed.is_empty(), "these workloads failed: {}", failed.join(", "));
    if let Some(file) = &bench.chart {
        fs::write(file, chart::draw(&ratios)?).with_context(|| format!("cannot write {file:?}"))?;
    }
    Ok(())
}

/// One workload's failure does not lose the others' rows.
fn measure(bench: &Bench, failed: &mut Vec<&str>) -> Vec<Row> {
    let wanted =
        |name: &str| bench.workloads.is_empty() || bench.workloads.iter().any(|it| it == name);
    let mut rows = Vec::new();
    for (name, measure) in workloads().filter(|(name, _)| wanted(name)) {
        eprintln!("measuring {name}");
        // The harness of the tests panics when it gives up waiting.
        match std::panic::catch_unwind(|| measure(bench)).unwrap_or(Err(anyhow!("it panicked"))) {
            Ok(measured) => rows.extend(measured),
            Err(error) => {
                eprintln!("{name} failed: {error:#}");
                failed.push(name);
            }
        }
    }
    rows
}
