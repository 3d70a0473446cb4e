//! Nodes that are drained, lost or removed, and masters that are frozen.

use serde_json::json;
use squall_tests::{Signal, Squall, containers, is_alive, signal, squall, wait_until};

use super::{agent_of, pids, submit, wait_for_reason, wait_for_tasks};

fn service(user: &Squall) -> serde_json::Value {
    submit(user, "web", "exec sleep 600", json!({"kind": "service", "count": 2}));
    wait_for_tasks(user, "web", 2)
}

#[test]
fn a_drained_node_is_emptied_and_can_then_be_removed() {
    let mut cluster = squall!().cluster().start();
    let before = service(&cluster);
    cluster.add_agent(&[]);
    assert!(cluster.fails(&["node", "remove", "agent-0"]).contains("squall node drain agent-0"));
    assert!(cluster.fails(&["node", "drain", "absent"]).contains("no node absent"));

    assert!(cluster.ok(&["node", "drain", "agent-0", "--deadline", "1h"]).contains("is empty"));
    cluster.wait_for_node("agent-0", "draining");
    let after = wait_for_tasks(&cluster, "web", 2);
    assert!(containers(&after, "task").iter().all(|task| task["node"] == "agent-1"));
    wait_until("the old tasks to end", || !pids(&before, "task").into_iter().any(is_alive));

    cluster.ok(&["node", "remove", "agent-0"]);
    assert!(cluster.agents[0].process.wait().stderr.contains("revoked"));
    assert_eq!(cluster.json(&["node", "list"]).as_array().unwrap().len(), 1);
}

#[test]
fn a_drains_deadline_holds_across_a_change_of_leader_and_undrain_ends_it() {
    let mut cluster = squall!().cluster().managers(3).start();
    service(&cluster);
    let mut drain = cluster.spawn(&["node", "drain", "agent-0", "--deadline", "3s"]);
    cluster.wait_for_node("agent-0", "draining");
    let leader = cluster.leader();
    cluster.managers[leader].kill();
    assert!(drain.wait().stdout.contains("is empty"));
    wait_for_reason(&cluster, "web", "no node is ready");
    cluster.ok(&["node", "undrain", "agent-0"]);
    wait_for_tasks(&cluster, "web", 2);
}

#[test]
fn a_lost_node_that_returns_has_its_old_copies_stopped() {
    let mut cluster = squall!().cluster().start();
    let before = service(&cluster);
    cluster.add_agent(&[]);
    cluster.agents[0].process.signal(Signal::STOP);
    cluster.wait_for_node("agent-0", "lost");
    let moved = wait_for_tasks(&cluster, "web", 2);
    assert_eq!(agent_of(&moved, "task"), 1);
    assert!(pids(&before, "task").into_iter().all(is_alive));

    cluster.agents[0].process.signal(Signal::CONT);
    cluster.wait_for_node("agent-0", "ready");
    wait_until("the old tasks to end", || !pids(&before, "task").into_iter().any(is_alive));
    assert_eq!(pids(&cluster.status("web"), "task"), pids(&moved, "task"));
}

#[test]
fn a_frozen_master_is_replaced_and_its_tasks_are_adopted() {
    let cluster = squall!().cluster().start();
    let before = service(&cluster);
    let frozen = pids(&before, "master")[0];
    signal(frozen, Signal::STOP);
    let after = cluster.wait_for_status("web", "a new master", |status| {
        pids(status, "master").first().is_some_and(|pid| *pid != frozen)
    });
    assert_eq!(containers(&after, "master")[0]["reason"], "it stopped answering");
    assert!(!is_alive(frozen));
    assert_eq!(pids(&after, "task"), pids(&before, "task"));
}
