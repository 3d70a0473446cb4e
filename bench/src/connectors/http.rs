//! Taking lines by HTTP, beside a handler on axum that adds them up and answers at once.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use axum::http::{HeaderMap, StatusCode};
use squall_tests::{Cluster, Signal, signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};

use super::file::{REST, check_sum, expected};
use super::{beside_client, timed};
use crate::Bench;
use crate::report::Row;

const CONNECTIONS: usize = 64;
const TOKEN: &str = "bench";

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let row = |(name, batch, lines)| {
        let ours = |lines| ours(bench, lines, batch);
        beside_client(bench, (name, "axum"), lines, ours, |lines| theirs(lines, batch))
    };
    let loads =
        [("http: 1 line a request", 1, 300_000), ("http: 100 lines a request", 100, 5_000_000)];
    loads.into_iter().map(row).collect()
}

fn ours(bench: &Bench, lines: u64, batch: usize) -> Result<f64> {
    let (address, mut job) = (Cluster::unused_address(), bench.run_job("bench-jobs")?);
    job.args(["ingest", &address, TOKEN]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let job = job.spawn()?;
    let seconds = load(&address, lines, batch);
    signal(job.id(), Signal::INT);
    let output = job.wait_with_output()?;
    seconds.and_then(|seconds| check_sum(&output, lines).map(|()| seconds))
}

fn theirs(lines: u64, batch: usize) -> Result<f64> {
    let totals = Arc::new([AtomicU64::new(0), AtomicU64::new(0)]);
    let (seen, bearer) = (Arc::clone(&totals), format!("Bearer {TOKEN}"));
    let add_up = async move |headers: HeaderMap, body: String| {
        if headers.get("authorization").is_none_or(|given| *given != bearer) {
            return Err(StatusCode::UNAUTHORIZED);
        }
        let number = |line: &str| line.split(',').next().and_then(|n| n.parse().ok()).unwrap_or(0);
        let (count, sum) =
            body.lines().fold((0, 0), |(count, sum), it| (count + 1, sum + number(it)));
        seen[0].fetch_add(count, Relaxed);
        seen[1].fetch_add(sum, Relaxed);
        Ok(format!("{{\"records\":{count}}}\n"))
    };
    let (runtime, address) = (Runtime::new()?, Cluster::unused_address());
    let listener = runtime.block_on(TcpListener::bind(&address))?;
    let routes = axum::Router::new().route("/", axum::routing::post(add_up));
    runtime.spawn(axum::serve(listener, routes).into_future());
    let seconds = load(&address, lines, batch)?;
    let total = (totals[0].load(Relaxed), totals[1].load(Relaxed));
    ensure!(total == expected(lines), "axum took {total:?}");
    Ok(seconds)
}

/// Each connection sends its next request once it has an answer. Returns the seconds for all.
fn load(address: &str, lines: u64, batch: usize) -> Result<f64> {
    let rest = REST.join(",");
    let request = |first: u64| {
        let numbers = first..lines.min(first + batch as u64);
        post(&numbers.map(|n| format!("{n},{rest}\n")).collect::<String>())
    };
    let requests: Vec<_> = (0..lines).step_by(batch).map(request).collect();
    let runtime = Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(wait_until_open(address))?;
    let sends = requests.chunks(requests.len().div_ceil(CONNECTIONS)).map(|it| send(address, it));
    Ok(timed(|| runtime.block_on(futures::future::try_join_all(sends)))?.1)
}

fn post(body: &str) -> String {
    let head = format!("POST / HTTP/1.1\r\nhost: bench\r\nauthorization: Bearer {TOKEN}");
    format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

async fn wait_until_open(address: &str) -> Result<()> {
    for _ in 0..1_000 {
        if send(address, &[post("")]).await.is_ok() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(30)).await;
    }
    bail!("nothing answers at {address}")
}

async fn send(address: &str, requests: &[String]) -> Result<()> {
    let (mut stream, mut answer) = (TcpStream::connect(address).await?, Vec::new());
    stream.set_nodelay(true)?;
    for request in requests {
        stream.write_all(request.as_bytes()).await?;
        answer.clear();
        while !answer.ends_with(b"}\n") {
            ensure!(stream.read_buf(&mut answer).await? > 0, "the server hung up");
        }
        ensure!(answer.starts_with(b"HTTP/1.1 200"), "{}", String::from_utf8_lossy(&answer));
    }
    Ok(())
}
