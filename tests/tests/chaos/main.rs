//! Kills, freezes, partitions and live changes, while numbered messages flow. Needs root, `ip` and
//! `nft`. Every test ends with the same check: see `Rig::finish` and `Checker`.

mod changes;
mod disks;
mod drains;
mod freezes;
mod kills;
mod load;
mod partitions;
mod singletons;
mod soak;

use std::time::Duration;

use serde_json::Value;
use squall_tests::chaos::{JOB, Rig, Setup};
use squall_tests::{Network, containers, is_alive, wait_for, wait_until};

/// Longer than it takes for a silent node to be lost, and for a silent connection to be dropped.
const PAST_EVERY_TIMEOUT: Duration = Duration::from_secs(7);

fn setup() -> Setup {
    Setup {
        squall: env!("CARGO_BIN_EXE_squall-under-test").into(),
        program: env!("CARGO_BIN_EXE_fixtures").into(),
        pace: Duration::from_millis(100),
        write_interval: Duration::from_secs(1),
        singleton: false,
    }
}

/// A rig, and the status of its job.
fn start() -> (Rig, Value) {
    let rig = setup().start();
    let status = rig.whole_status();
    (rig, status)
}

fn master_node(status: &Value) -> &'static str {
    Rig::nodes(status, "master")[0]
}

/// A node that has a worker, and not the master.
fn worker_node(status: &Value) -> &'static str {
    Rig::nodes(status, "worker").into_iter().find(|&node| node != master_node(status)).unwrap()
}

fn mute(network: &Network, host: &str) {
    network.block(&[host], &[]);
}

fn deafen(network: &Network, host: &str) {
    network.block(&[], &[host]);
}

/// Waits until `node` is lost and the job runs whole on the others. Returns that status.
#[track_caller]
fn wait_for_replacement(rig: &mut Rig, node: &str) -> Value {
    wait_until("three processes on the other nodes", || {
        let others = Rig::AGENTS.into_iter().filter(|&other| other != node);
        others.flat_map(|other| rig.job_processes_on(other)).count() == 3
    });
    rig.wait_for_node(node, "lost");
    let status = rig.wait_for_status(JOB, "its work to move", |now| {
        let nodes = [Rig::nodes(now, "master"), Rig::nodes(now, "worker")].concat();
        nodes.len() == 3 && !nodes.contains(&node)
    });
    rig.flow();
    status
}

/// Waits until `node` is back with its old copies gone, and checks that no count has grown.
#[track_caller]
fn wait_for_return(rig: &mut Rig, node: &str) {
    rig.wait_for_node(node, "ready");
    assert_eq!(containers(&rig.settle(), "worker").len(), 2);
    wait_until("three nodes with three containers in all", || {
        let nodes = rig.json(&["node", "list"]);
        let counts = Vec::from_iter(nodes.as_array().unwrap().iter().map(|it| &it["containers"]));
        counts.len() == 3 && counts.iter().filter_map(|it| it.as_u64()).sum::<u64>() == 3
    });
}

/// The workers are those of `before`, and no message has failed.
#[track_caller]
fn assert_undisturbed(rig: &mut Rig, before: &Value) {
    assert_eq!(Rig::pids(&rig.settle(), "worker"), Rig::pids(before, "worker"));
    assert_eq!(rig.checked().failed, 0);
}

#[track_caller]
fn wait_for_failures(rig: &mut Rig) {
    let before = rig.checked().failed;
    wait_until("messages to fail", || rig.checked().failed > before);
}

/// The master that runs now. The status may be a little behind.
#[track_caller]
fn live_master(rig: &Rig) -> u32 {
    let alive = |now: &Value| Rig::pids(now, "master").into_iter().find(|&pid| is_alive(pid));
    wait_for("a master", || alive(&rig.status(JOB)))
}

/// Kills the leader, and starts it again once another has taken over.
fn replace_leader(rig: &mut Rig) {
    let leader = rig.leading_host();
    rig.daemon(leader).kill();
    wait_for_successor(rig, leader);
    rig.daemon(leader).restart();
}

/// Every message so far went through once: none failed, and none was emitted again.
#[track_caller]
fn assert_no_replay(rig: &mut Rig) {
    let checker = rig.checked();
    assert_eq!((checker.failed, checker.repeated), (0, 0));
}

/// Waits until another manager than `old` leads.
#[track_caller]
fn wait_for_successor(rig: &Rig, old: &str) {
    wait_until("another leader", || rig.leading_host() != old);
}

/// Submits a shell script, which can use the journal's folder as `$SQUALL_VOLUME_CHAOS`.
fn submit_script(rig: &Rig, name: &str, script: &str, mut manifest: Value) {
    manifest["name"] = name.into();
    manifest["command"] = ["sh", "-c", script].as_slice().into();
    rig.ok(&["submit", &rig.write(&format!("{name}/job.yaml"), manifest.to_string())]);
}
