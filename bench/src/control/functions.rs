//! Workloads that call a job's functions: their round trip, and the cost of a large state.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use squall::client::Client;
use squall_client::config::Config;
use squall_tests::{Signal, containers, signal, wait_for};
use tokio::runtime::{Builder, Runtime};

use super::Stage;
use super::meter::cpu_seconds;
use super::ours::{Ours, ROOMY};
use crate::peers::{Rivals, storm};
use crate::report::{Row, Sample, Unit};

const CALLS: u64 = 5000;
const CALLERS: u64 = 64;
const CHANGED_KEYS: u64 = 10_000;
const CHECKPOINTS: u64 = 5;

/// A cluster that runs `bin/jobs/keys.rs`.
struct Served {
    client: Client,
    runtime: Runtime,
    ours: Ours,
}

impl Served {
    fn start(stage: &Stage) -> Result<Self> {
        let ours = Ours::with_flags(stage, &["--http", "127.0.0.1:0"], &ROOMY)?;
        let program = stage.bench.binary("bench-jobs")?;
        ours.cluster.ok(&[
            "submit",
            &program.to_string_lossy(),
            "--wait-ready",
            "1m",
            "--",
            "keys",
        ]);
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let config = Config::load(ours.cluster.config())?;
        let login = config.contexts.values().next().context("the admin has a login")?;
        let client = runtime.block_on(async { login.client() })?;
        Ok(Self { client, runtime, ours })
    }

    async fn expect(&self, function: &str, number: u64, wanted: &str) -> Result<()> {
        let answer = self.client.call_function(function, &number.to_string()).await??;
        ensure!(answer == wanted, "{function} {number} gave {answer:?}, not {wanted:?}");
        Ok(())
    }

    /// Calls `get 0` on a connection that is kept open.
    fn http_caller(&self) -> Result<impl FnMut() -> Result<()>> {
        let token = self.ours.cluster.token(&["--for", "http", "--tenant", "default"]);
        let address = self.ours.cluster.managers[0].api().url.replace("http://", "");
        let mut connection = TcpStream::connect(&address)?;
        let request = format!(
            "GET /drpc/get/0 HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\r\n"
        );
        Ok(move || {
            connection.write_all(request.as_bytes())?;
            // So short a response is written, and arrives, in one piece.
            let mut buffer = [0; 4096];
            let length = connection.read(&mut buffer)?;
            let response = String::from_utf8_lossy(&buffer[..length]);
            let right = response.starts_with("HTTP/1.1 200") && response.ends_with("\r\n\r\n1");
            ensure!(right, "a wrong answer: {response}");
            Ok(())
        })
    }

    /// Returns once a checkpoint has the change, with the size of the state.
    fn add(&self, keys: u64) -> Result<u64> {
        let size = || self.ours.cluster.json(&["state", "list"])[0]["size"].as_u64().unwrap_or(0);
        let before = size();
        self.runtime.block_on(self.expect("add", keys, ""))?;
        // No barrier passes a request, so one checkpoint has all of it.
        Ok(wait_for("a checkpoint", || {
            // On the runtime, which keeps the connection alive.
            self.runtime.block_on(async { tokio::time::sleep(Duration::from_millis(50)).await });
            Some(size()).filter(|&size| size != before)
        }))
    }

    fn worker(&self) -> Result<u32> {
        let status = self.ours.cluster.status("keys");
        let pid = containers(&status, "worker").first().and_then(|it| it["pid"].as_u64());
        Ok(pid.context("the job has a worker")? as u32)
    }
}

pub fn drpc(stage: &Stage) -> Result<Vec<Row>> {
    let (calls, mut rivals) = (stage.bench.shrunk(CALLS), Rivals::default());
    storm::drpc(stage.bench, &mut rivals, calls, CALLERS)?;
    let served = Served::start(stage)?;
    served.add(1)?;
    let [mut rust, mut http] = [const { [const { Vec::<Sample>::new() }; 2] }; 2];
    let (mut rates, mut commands) = (Vec::new(), Vec::new());
    for _ in 0..stage.bench.runs {
        time_calls(calls, &mut rust, || served.runtime.block_on(served.expect("get", 0, "1")))?;
        time_calls(calls, &mut http, served.http_caller()?)?;

        let (started, each) = (Instant::now(), (4 * calls).div_ceil(CALLERS));
        let caller = async |_| {
            for _ in 0..each {
                served.expect("get", 0, "1").await?;
            }
            anyhow::Ok(())
        };
        served.runtime.block_on(try_join_all((0..CALLERS).map(caller)))?;
        rates.push(((each * CALLERS) as f64 / started.elapsed().as_secs_f64()).into());

        let started = Instant::now();
        ensure!(served.ours.cluster.ok(&["drpc", "get", "0"]) == "1\n", "a wrong answer");
        commands.push((started.elapsed().as_secs_f64() * 1e3).into());
        rivals.take_turns()?;
    }
    let time = |name: &str, ours| Row::new(format!("drpc {name}"), Unit::Cost("ms"), ours);
    let rate = Row::new("drpc from Rust, 64 callers", Unit::Rate("calls/s"), &rates);
    Ok([
        rivals.beside_any(time("from Rust, p50", &rust[0]), 0, &[(storm::STORM, Some(2.0))]),
        rivals.beside_any(time("from Rust, p99", &rust[1]), 1, &[(storm::STORM, Some(2.0))]),
        rivals.beside_any(rate, 2, &[(storm::STORM, None)]),
        vec![
            time("by HTTP, p50", &http[0]),
            time("by HTTP, p99", &http[1]),
            time("from the command", &commands),
        ],
    ]
    .concat())
}

/// Makes one call after another, and adds their milliseconds to the medians and the tails.
fn time_calls(
    calls: u64,
    [medians, tails]: &mut [Vec<Sample>; 2],
    mut call: impl FnMut() -> Result<()>,
) -> Result<()> {
    let mut times = Vec::new();
    for _ in 0..calls {
        let started = Instant::now();
        call()?;
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    medians.push(times[times.len() / 2].into());
    tails.push(times[times.len() * 99 / 100].into());
    Ok(())
}

/// Neither a checkpoint nor the restoring of one key should cost more in a larger state.
pub fn state(stage: &Stage) -> Result<Vec<Row>> {
    let mut samples = [1_000_000, 10_000_000].map(|keys| {
        (stage.bench.shrunk(keys).max(2 * CHANGED_KEYS), [const { Vec::<Sample>::new() }; 3])
    });
    for _ in 0..stage.bench.runs {
        for (keys, [bytes, cpu, restores]) in &mut samples {
            let served = Served::start(stage)?;
            let (whole, worker) = (served.add(*keys)?, served.worker()?);
            let before = cpu_seconds(worker)?;
            bytes.push(((served.add(CHANGED_KEYS)? - whole) as f64 / 1024.0).into());
            (1..CHECKPOINTS).try_for_each(|_| served.add(CHANGED_KEYS).map(drop))?;
            cpu.push(((cpu_seconds(worker)? - before) * 1e3 / CHECKPOINTS as f64).into());

            let started = Instant::now();
            signal(worker, Signal::KILL);
            let last = (*keys - 1).to_string();
            let read = || served.runtime.block_on(served.client.call_function("get", &last));
            ensure!(wait_for("an answer", || read().ok()?.ok()) == "1", "the last key is lost");
            restores.push((started.elapsed().as_secs_f64() * 1e9 / *keys as f64).into());
            served.runtime.block_on(served.expect("get", 0, &(CHECKPOINTS + 1).to_string()))?;
        }
    }
    let [(_, small), (_, large)] = &samples;
    let names = [
        ("a checkpoint of 10,000 changes", "KiB"),
        ("those changes and their checkpoint", "CPU ms"),
        ("restoring after a kill", "ns a key"),
    ];
    let row = |(index, (name, unit)): (usize, (&str, _))| {
        let row = Row::new(format!("state of 10 M keys, {name}"), Unit::Cost(unit), &large[index]);
        row.beside("1 M keys", &small[index], 0.5)
    };
    Ok(names.into_iter().enumerate().map(row).collect())
}
