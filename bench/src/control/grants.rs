//! Placing containers and committing them, with nothing launched.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use tokio::runtime::Builder;

use super::meter::{Stopwatch, pause};
use super::nomad::Nomad;
use super::ours::Ours;
use super::simulation::Simulation;
use super::{Cluster, Contestant, Stage, beside_nomad, run};
use crate::report::{Row, Sample, Unit};

const RATE: Unit = Unit::Rate("grants/s");
const PLACEMENTS: usize = 2000;
const JOBS: u64 = 1000;
const CONTAINERS_PER_JOB: usize = 100;

/// From the start of the command that submits the job.
pub fn one_job(stage: &Stage) -> Result<Vec<Row>> {
    let samples = stage.bench.interleave(stage.contestants(), |contestant| match contestant {
        Contestant::Squall => simulated(stage, one_job_of_ours),
        Contestant::Nomad => one_job_of_nomad(&Nomad::start(stage)?),
    })?;
    Ok(vec![beside_nomad("grants, 2,000 for one job", RATE, &samples, 30.0)])
}

/// From when every master is connected, and asks.
pub fn at_scale(stage: &Stage) -> Result<Vec<Row>> {
    let jobs = stage.bench.shrunk(JOBS) as usize;
    let containers = jobs * CONTAINERS_PER_JOB;
    let samples = stage.bench.interleave(&[stage.bench.shrunk(5000) as usize, 50], |&nodes| {
        simulated(stage, async |ours| {
            // The load fills the cluster, whatever its size.
            let room = (containers + jobs).div_ceil(nodes);
            let mut simulation = Simulation::join(ours, nodes, room).await?;
            simulation.submit(jobs).await?;
            let masters = simulation.start_masters(jobs).await?;
            let stopwatch = Stopwatch::start()?;
            let outcome = simulation.ask(masters, CONTAINERS_PER_JOB).await?;
            let sample = stopwatch.sample(containers as f64 / stopwatch.seconds(), &ours.daemons());
            simulation.check(outcome).await.and(sample)
        })
    })?;
    let row = Row::new("grants, 100,000 for 1,000 jobs on 5,000 nodes", RATE, &samples[0]);
    Ok(vec![row.beside("on 50 nodes", &samples[1], 0.5)])
}

fn simulated(stage: &Stage, measure: impl AsyncFnOnce(&Ours) -> Result<Sample>) -> Result<Sample> {
    let ours = Ours::without_agent(stage)?;
    Builder::new_multi_thread().enable_all().build()?.block_on(measure(&ours))
}

async fn one_job_of_ours(ours: &Ours) -> Result<Sample> {
    // With room for the warm-up, and for both masters.
    let mut simulation = Simulation::join(ours, 1, PLACEMENTS + 3).await?;
    run(&mut ours.submit("warm-up", 1)?)?;
    let _warm_up = simulation.start_masters(1).await?;
    pause(300);
    let mut submit = ours.submit("many", PLACEMENTS)?;
    let stopwatch = Stopwatch::start()?;
    run(&mut submit)?;
    let masters = simulation.start_masters(1).await?;
    let outcome = simulation.ask(masters, PLACEMENTS).await?;
    let sample = stopwatch.sample(PLACEMENTS as f64 / stopwatch.seconds(), &ours.daemons());
    simulation.check(outcome).await.and(sample)
}

fn one_job_of_nomad(nomad: &Nomad) -> Result<Sample> {
    let place = |name: &str, mut submit| -> Result<()> {
        run(&mut submit)?;
        let path = format!("job/{name}/evaluations");
        loop {
            // Nomad answers when there is a change past the index.
            let evaluations = nomad.get(&path)?;
            match evaluations[0]["Status"].as_str() {
                Some("pending") => {
                    nomad.get(&format!("{path}?index={}", evaluations[0]["ModifyIndex"]))?
                }
                Some("complete") => return Ok(()),
                _ => anyhow::bail!("Nomad did not place {name}: {evaluations}"),
            };
        }
    };
    nomad.freeze_client();
    place("warm-up", nomad.submit("warm-up", 1)?)?;
    pause(300);
    let submit = nomad.submit("many", PLACEMENTS)?;
    let stopwatch = Stopwatch::start()?;
    place("many", submit)?;
    let sample = stopwatch.sample(PLACEMENTS as f64 / stopwatch.seconds(), &nomad.daemons());
    let placed = nomad.get("job/many/allocations")?;
    let placed = placed.as_array().context("allocations are a list")?;
    let names = BTreeSet::from_iter(placed.iter().map(|it| it["Name"].as_str()));
    ensure!(names.len() == PLACEMENTS, "Nomad placed {} tasks", names.len());
    sample
}
