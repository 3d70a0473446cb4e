//! The systems that Squall is compared with. docs/peers.md says how each is set up, and why.

pub mod chart;
pub mod flink;
mod install;
pub mod jvm;
pub mod storm;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;

pub use self::install::install;
use crate::Bench;
use crate::report::{Row, Sample};

const WARM_UP: Duration = Duration::from_secs(15);
const RUN: Duration = Duration::from_secs(5);
/// The tuples of a run of `latency`, whose first second does not count.
const PACED_TUPLES: u64 = 600_000;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Peer {
    Storm,
    Flink,
    Yarn,
    Nomad,
    Timely,
}

/// One run, which gives a sample of each of the workload's figures.
type Run<'a> = Box<dyn FnMut() -> Result<Vec<Sample>> + 'a>;

/// The peers that take part in a workload, each ready and warm.
#[derive(Default)]
pub struct Rivals<'a>(Vec<(&'static str, Run<'a>, Vec<Vec<Sample>>)>);

impl<'a> Rivals<'a> {
    pub fn add(&mut self, name: &'static str, run: impl FnMut() -> Result<Vec<Sample>> + 'a) {
        self.0.push((name, Box::new(run), Vec::new()));
    }

    /// Runs each once.
    pub fn take_turns(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(|(name, run, runs)| {
            runs.push(run().context(*name)?);
            Ok(())
        })
    }

    /// As [`Bench::interleave`], with the rivals' turns after those of the contestants.
    pub fn interleave<C>(
        &mut self,
        bench: &Bench,
        contestants: &[C],
        mut run: impl FnMut(&C) -> Result<Sample>,
    ) -> Result<Vec<Vec<Sample>>> {
        let turns = Vec::from_iter(contestants.iter().map(Some).chain([None]));
        let mut samples = bench.interleave(&turns, |turn| match turn {
            Some(contestant) => run(contestant),
            None => self.take_turns().map(|()| Sample::default()),
        })?;
        samples.pop();
        Ok(samples)
    }

    /// `row` beside that figure of each named rival that took part.
    pub fn beside(&self, row: &Row, figure: usize, targets: &[(&str, Option<f64>)]) -> Vec<Row> {
        let compare = |&(name, target): &(&str, Option<f64>)| {
            let (.., runs) = self.0.iter().find(|(rival, ..)| *rival == name)?;
            let samples = Vec::from_iter(runs.iter().map(|run| run[figure]));
            Some(row.clone().beside(name, &samples, target))
        };
        targets.iter().filter_map(compare).collect()
    }

    /// As [`Self::beside`], but the row alone if none of them took part.
    pub fn beside_any(&self, row: Row, figure: usize, targets: &[(&str, Option<f64>)]) -> Vec<Row> {
        let rows = self.beside(&row, figure, targets);
        if rows.is_empty() { vec![row] } else { rows }
    }
}

/// Gives a JVM the time to compile its work, in growing rounds that return their seconds. The
/// result is the size of a round that takes about as long as a run should.
pub fn warm_up(bench: &Bench, least: u64, round: impl FnMut(u64) -> Result<f64>) -> Result<u64> {
    size_after(bench, WARM_UP, least, round)
}

fn size_after(
    bench: &Bench,
    warm_up: Duration,
    least: u64,
    mut round: impl FnMut(u64) -> Result<f64>,
) -> Result<u64> {
    let [mut left, run] = [warm_up, RUN].map(|it| it.as_secs_f64() / bench.shrink as f64);
    let mut size = least;
    loop {
        let seconds = round(size)?;
        let sized = |wanted: f64| least.max((size as f64 * wanted / seconds).ceil() as u64);
        left -= seconds;
        if left <= 0.0 {
            return Ok(sized(run));
        }
        size = sized(run / 2.0).min(8 * size);
    }
}

pub fn number(answer: &Value, key: &str) -> Result<f64> {
    answer[key].as_f64().with_context(|| format!("the peer's answer has no {key}"))
}

/// A last stage must have had each number below `tuples` once.
fn check_tally(tally: &Value, tuples: u64) -> Result<()> {
    let right = tally["tuples"] == tuples && tally["sum"] == (0..tuples).sum::<u64>();
    ensure!(right, "wrong answer for {tuples} tuples: {tally}");
    Ok(())
}

/// The median and the 99th percentile, in milliseconds.
fn percentiles(usage: Sample, tally: &Value) -> Result<Vec<Sample>> {
    let sample = |key| anyhow::Ok(Sample { value: number(tally, key)? / 1e3, ..usage });
    Ok(vec![sample("p50")?, sample("p99")?])
}

/// Warms up a job that is given a number of tuples to pace, and returns its run.
fn paced<'a, F: FnMut(u64) -> Result<(Sample, Value)> + 'a>(
    bench: &Bench,
    warm_ups: u64,
    mut run: F,
) -> Result<Run<'a>> {
    let tuples = bench.paced_tuples(PACED_TUPLES);
    (0..warm_ups / bench.shrink).try_for_each(|_| run(tuples).map(drop))?;
    Ok(Box::new(move || {
        let (usage, tally) = run(tuples)?;
        check_tally(&tally, tuples)?;
        percentiles(usage, &tally)
    }))
}
