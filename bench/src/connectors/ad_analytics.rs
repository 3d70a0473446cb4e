//! `examples/ad-analytics`, on a backlog of events.

use std::process::Command;

use anyhow::Result;
use squall_tests::{RedisServer, Security};

use super::{kafka, timed};
use crate::Bench;
use crate::control::{Offline, offline, run};
use crate::peers::flink::{FLINK, Flink};
use crate::peers::jvm::Tuning;
use crate::peers::{Peer, Rivals};
use crate::process::{busy_seconds, children_cpu_seconds};
use crate::report::{Row, Sample, Unit};

const EVENTS: u64 = 10_000_000;
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/ad-analytics");

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    match bench.wants(Peer::Flink) {
        true => offline(|network| contest(bench, Some(network))),
        false => contest(bench, None),
    }
}

fn contest(bench: &Bench, network: Option<&Offline>) -> Result<Vec<Row>> {
    let ((_broker, kafka), redis) = (kafka::start(), RedisServer::start(Security::Open));
    let tool = |action: &str, more: &[&str]| {
        let mut command = Command::new(bench.binary("ad-analytics")?);
        run(command.args([action, &kafka.address, &redis.url()]).args(more))
    };
    let events = (EVENTS / bench.shrink).max(1000);
    tool("generate", &[&events.to_string()])?;

    // Events a second, and for each second of the machine's CPU that the servers do not use.
    let engine_seconds = || anyhow::Ok(busy_seconds()? - children_cpu_seconds());
    let figures = |engine: &dyn Fn() -> Result<()>| {
        let counts = redis.ask(&["KEYS", "views:*"]);
        redis.load(counts.lines().map(|key| format!("DEL {key}")));
        let (before, ((), seconds)) = (engine_seconds()?, timed(engine)?);
        let cpu_seconds = engine_seconds()? - before;
        tool("check", &[])?;
        let sample = |seconds: f64| Sample {
            cpu_seconds: Some(cpu_seconds),
            ..Sample::from(events as f64 / 1e3 / seconds)
        };
        anyhow::Ok(vec![sample(seconds), sample(cpu_seconds)])
    };
    let mut rivals = Rivals::default();
    if let Some(flink) = Flink::start(bench, Tuning::Speed, network)? {
        let job = format!("ad-analytics\t{}\t{}", kafka.address, redis.url());
        // To warm it up.
        flink.run(&job)?;
        rivals.add(FLINK, move || figures(&|| flink.run(&job).map(drop)));
    }
    let mut runs = Vec::new();
    for group in 0..bench.runs {
        runs.push(figures(&|| {
            let mut job = Command::new(bench.binary("squall")?);
            job.args(["run", EXAMPLE, "--var", &format!("KAFKA={}", kafka.address)]);
            job.args(["--var", &format!("REDIS={}", redis.url())]);
            run(job.args(["--var", &format!("GROUP=run-{group}")])).map(drop)
        })?);
        rivals.take_turns()?;
    }
    let rows = |figure: usize, unit, target| {
        let ours = Vec::from_iter(runs.iter().map(|run| run[figure]));
        rivals.beside_any(
            Row::new("ad-analytics", Unit::Rate(unit), &ours),
            figure,
            &[(FLINK, target)],
        )
    };
    Ok([rows(0, "k events/s", None), rows(1, "k events per engine CPU-second", Some(3.0))].concat())
}
