//! `doctor`: what about this host, and its way to the cluster, would trip Squall up.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::join_all;
use rustix::net::sockopt;
use serde::Serialize;
use squall_client::Client;
use squall_client::config::Config;
use squall_os::cgroup::Cgroup;
use squall_protocol::cluster::ReadClock;
use squall_protocol::manager::{DescribeCluster, ListNodes};
use squall_protocol::units::format_size;
use squall_transport::SOCKET_BUFFER_BYTES;
use tokio::time::timeout;

use crate::{login, output};

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(3);
/// Past this, logs from several hosts are merged in the wrong order.
const TOLERABLE_SKEW: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    check: String,
    result: Verdict,
    detail: String,
}

fn finding(check: &str, (result, detail): (Verdict, String)) -> Finding {
    Finding { check: check.to_owned(), result, detail }
}

pub async fn doctor(context: Option<&str>, json: bool) -> Result<()> {
    let mut findings = vec![finding("cgroups", cgroups()), finding("socket buffers", buffers()?)];
    match find_client(context).await {
        Ok(Some(client)) => {
            findings.extend(examine_cluster(&client).await);
            client.endpoint().close().await;
        }
        Ok(None) => {
            let detail = "not checked, as you are not logged in: see `squall login`";
            findings.push(finding("cluster", (Verdict::Warning, detail.to_owned())));
        }
        Err(error) => findings.push(finding("login", (Verdict::Failed, format!("{error:#}")))),
    }
    output::list(
        json,
        &findings,
        |it| serde_json::json!(it),
        ["CHECK", "RESULT", "DETAIL"],
        |it| [it.check.clone(), format!("{:?}", it.result).to_lowercase(), it.detail.clone()],
    )?;
    let failed = findings.iter().filter(|it| it.result == Verdict::Failed).count();
    ensure!(failed == 0, "{failed} of the checks failed");
    Ok(())
}

async fn find_client(context: Option<&str>) -> Result<Option<Client>> {
    if context.is_none()
        && let Some(login) = login::from_variable().await?
    {
        return Ok(Some(login.client()?));
    }
    let path = login::config_path()?;
    let config = Config::load(&path)?;
    if config.contexts.is_empty() && context.is_none() {
        return Ok(None);
    }
    Ok(Some(login::find(&config, &path, context)?.1.client()?))
}

fn cgroups() -> (Verdict, String) {
    let version = match Cgroup::own() {
        Ok(Cgroup::V1 { .. }) => "v1",
        Ok(Cgroup::V2(_)) => "v2",
        Err(why) => {
            return (Verdict::Warning, format!("an agent started here could not isolate: {why}"));
        }
    };
    let found = format!("{version}, with cpu, memory and pids");
    match rustix::process::geteuid().is_root() {
        true => (Verdict::Ok, found),
        false => (Verdict::Warning, format!("{found}, but only root can isolate jobs")),
    }
}

fn buffers() -> Result<(Verdict, String)> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER_BYTES)?;
    sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER_BYTES)?;
    let least =
        sockopt::socket_recv_buffer_size(&socket)?.min(sockopt::socket_send_buffer_size(&socket)?);
    // Linux reports twice what it has granted.
    let granted = least / if cfg!(target_os = "linux") { 2 } else { 1 };
    let size = format_size(granted as u64);
    if granted >= SOCKET_BUFFER_BYTES {
        return Ok((Verdict::Ok, size));
    }
    let advice = format!(
        "{size}, which slows workers down: sysctl -w net.core.rmem_max={SOCKET_BUFFER_BYTES} \
         net.core.wmem_max={SOCKET_BUFFER_BYTES}"
    );
    Ok((Verdict::Warning, advice))
}

async fn examine_cluster(client: &Client) -> Vec<Finding> {
    let asked = tokio::try_join!(client.call(DescribeCluster), client.call(ListNodes));
    let (managers, nodes, leader) = match asked {
        Ok((cluster, nodes)) => {
            let managers = cluster.managers.into_iter().map(|it| it.address).collect();
            (managers, nodes, finding("clock", clock(client).await))
        }
        Err(error) => {
            (client.managers(), Vec::new(), finding("leader", (Verdict::Failed, error.to_string())))
        }
    };
    let managers = managers.into_iter().map(|address| ("manager".to_owned(), address));
    let nodes = nodes.into_iter().map(|it| (format!("node {}", it.spec.name), it.spec.address));
    let dials = managers.chain(nodes).map(|(whose, address)| async move {
        finding(&format!("UDP to {whose} at {address}"), reach(client, &address).await)
    });
    join_all(dials).await.into_iter().chain([leader]).collect()
}

async fn reach(client: &Client, address: &str) -> (Verdict, String) {
    match timeout(HANDSHAKE_PATIENCE, client.endpoint().connect(address, |_| true)).await {
        Ok(Ok(connection)) => (Verdict::Ok, format!("round trip {:.1?}", connection.quic().rtt())),
        Ok(Err(error)) => (Verdict::Failed, error.to_string()),
        Err(_) => {
            let advice = "no answer: check that it runs, and that firewalls pass UDP to that port";
            (Verdict::Failed, advice.to_owned())
        }
    }
}

async fn clock(client: &Client) -> (Verdict, String) {
    let (before, began) = (output::now(), Instant::now());
    match client.call(ReadClock).await {
        Ok(theirs) => judge_clock(before..=before + began.elapsed().as_millis() as u64, theirs),
        Err(error) => (Verdict::Failed, error.to_string()),
    }
}

/// The leader read its clock at some time `during` the call.
fn judge_clock(during: std::ops::RangeInclusive<u64>, theirs: u64) -> (Verdict, String) {
    let ours = theirs.clamp(*during.start(), *during.end());
    let skew = Duration::from_millis(ours.abs_diff(theirs));
    if skew <= TOLERABLE_SKEW {
        return (Verdict::Ok, format!("within {TOLERABLE_SKEW:?} of the leader's"));
    }
    let way = if ours > theirs { "ahead of" } else { "behind" };
    (Verdict::Warning, format!("{skew:.1?} {way} the leader's: run NTP on both hosts"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_is_not_taken_for_skew() {
        assert_eq!(judge_clock(10_000..=19_000, 18_000).0, Verdict::Ok);
        assert!(judge_clock(10_000..=10_100, 5000).1.starts_with("5.0s ahead of"));
        assert!(judge_clock(10_000..=10_100, 12_100).1.starts_with("2.0s behind"));
    }
}
