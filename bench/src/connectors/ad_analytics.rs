//! `examples/ad-analytics`, on a backlog of events.

use std::process::Command;

use anyhow::{Result, ensure};
use squall_tests::{RedisServer, Security};

use super::{kafka, timed};
use crate::Bench;
use crate::process::{busy_seconds, children_cpu_seconds};
use crate::report::{Row, Sample, Unit};

const EVENTS: u64 = 10_000_000;
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/ad-analytics");

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let ((_broker, kafka), redis) = (kafka::start(), RedisServer::start(Security::Open));
    let tool = |action: &str, more: &[&str]| {
        let mut command = Command::new(bench.binary("ad-analytics")?);
        succeed(command.args([action, &kafka.address, &redis.url()]).args(more))
    };
    let events = (EVENTS / bench.shrink).max(1000);
    tool("generate", &[&events.to_string()])?;

    // The machine's, less that of the servers.
    let engine_seconds = || anyhow::Ok(busy_seconds()? - children_cpu_seconds());
    let mut groups = 0..;
    let samples = bench.interleave(&[()], |()| {
        let counts = redis.ask(&["KEYS", "views:*"]);
        redis.load(counts.lines().map(|key| format!("DEL {key}")));
        let mut job = Command::new(bench.binary("squall")?);
        job.args(["run", EXAMPLE, "--var", &format!("KAFKA={}", kafka.address)]);
        job.args(["--var", &format!("REDIS={}", redis.url())]);
        job.args(["--var", &format!("GROUP=run-{}", groups.next().unwrap_or(0))]);
        let (before, ((), seconds)) = (engine_seconds()?, timed(|| succeed(&mut job))?);
        let cpu_seconds = Some(engine_seconds()? - before);
        tool("check", &[])?;
        Ok(Sample { cpu_seconds, ..Sample::from(events as f64 / 1e3 / seconds) })
    })?;
    let per_cpu_second = samples[0].iter().map(|sample| Sample {
        value: events as f64 / 1e3 / sample.cpu_seconds.unwrap_or(f64::NAN),
        ..*sample
    });
    let (name, per_cpu_second) = ("ad-analytics", Vec::from_iter(per_cpu_second));
    Ok(vec![
        Row::new(name, Unit::Rate("k events/s"), &samples[0]),
        Row::new(name, Unit::Rate("k events per engine CPU-second"), &per_cpu_second),
    ])
}

fn succeed(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
