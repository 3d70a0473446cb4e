//! Benchmarks, beside their peers. Every run checks its answer.

mod changes;
mod connectors;
mod control;
mod data;
mod multilang;
mod process;
mod report;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use report::{Row, Sample};

type Workload = (&'static str, fn(&Bench) -> Result<Vec<Row>>);

fn workloads() -> impl Iterator<Item = &'static Workload> {
    [
        data::WORKLOADS,
        multilang::WORKLOADS,
        connectors::WORKLOADS,
        control::WORKLOADS,
        changes::WORKLOADS,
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
    /// Print the rows as JSON
    #[arg(long)]
    json: bool,
    /// How often to run each contestant
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Divide the connectors' inputs by this, to try them out
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    shrink: u64,
}

impl Bench {
    /// An executable that was built beside this one.
    fn binary(&self, name: &str) -> Result<PathBuf> {
        Ok(std::env::current_exe()?.with_file_name(name))
    }

    /// A directory for inputs and peers that is kept from one run to the next.
    fn cache(&self) -> Result<PathBuf> {
        let cache = self.binary("bench-cache")?;
        std::fs::create_dir_all(&cache)?;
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
    let wanted =
        |name: &str| bench.workloads.is_empty() || bench.workloads.iter().any(|it| it == name);
    let mut rows = Vec::new();
    for (name, measure) in workloads().filter(|(name, _)| wanted(name)) {
        eprintln!("measuring {name}");
        rows.extend(measure(&bench).context(*name)?);
    }
    match bench.json {
        true => println!("{}", serde_json::to_string_pretty(&rows)?),
        false => println!("{}", report::table(&rows)),
    }
    Ok(())
}
