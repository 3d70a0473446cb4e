//! Updates, rebalances and rollbacks.

use serde_json::json;
use squall_tests::{Signal, Squall, is_alive, signal, signal_if_alive, squall, wait_until};

use super::{lines, manifest, pids, sorted, wait_for_tasks};

/// A service of two tasks, each of which notes the `version` in its working directory.
fn build(user: &Squall, version: &str, then: &str) -> String {
    user.write("jobs/web/version", format!("{version}\n"));
    let script = format!("cat version >> $DIR/runs; {then}");
    manifest(user, "web", &script, json!({"kind": "service", "count": 2}))
}

fn working_build(user: &Squall, version: &str) -> String {
    build(user, version, "exec sleep 600")
}

fn start(user: &Squall) {
    user.ok(&["submit", "--update", &working_build(user, "one"), "--wait-ready", "90s"]);
    wait_for_runs(user, 2);
}

#[track_caller]
fn wait_for_runs(user: &Squall, count: usize) {
    wait_until(&format!("{count} runs"), || lines(user, "runs").len() >= count);
}

#[test]
fn an_update_replaces_the_tasks_and_a_rollback_brings_the_old_build_back() {
    let cluster = squall!().cluster().agents(2).start();
    start(&cluster);
    assert!(cluster.fails(&["rollback", "web"]).contains("no earlier revision"));
    let before = pids(&wait_for_tasks(&cluster, "web", 2), "task");
    assert!(
        cluster.ok(&["submit", "--update", &working_build(&cluster, "two")]).contains("revision 2")
    );
    assert!(!before.into_iter().any(is_alive));
    wait_for_runs(&cluster, 4);
    let status = cluster.json(&["rollback", "web"]);
    wait_for_runs(&cluster, 6);
    assert_eq!((&status["revision"], &status["change"]["phase"]), (&json!(3), &json!("done")));
    assert_eq!(lines(&cluster, "runs"), ["one", "one", "two", "two", "one", "one"]);
    let logs = cluster.ok(&["logs", "web"]);
    assert!(!logs.contains("error:"), "{logs}");
}

#[test]
fn a_build_that_keeps_crashing_is_rolled_back_with_the_cause() {
    let cluster = squall!().cluster().start();
    start(&cluster);
    let bad = build(&cluster, "bad", "echo no such table >&2; exit 3");
    let refusal = cluster.fails(&["submit", "--update", &bad]);
    assert!(refusal.contains("rolled back") && refusal.contains("no such table"), "{refusal}");
    wait_until("the old build", || {
        lines(&cluster, "runs").iter().filter(|it| *it == "one").count() == 4
    });
    let status = wait_for_tasks(&cluster, "web", 2);
    assert_eq!((&status["state"], &status["revision"]), (&json!("running"), &json!(3)));
    assert!(status["reason"].as_str().unwrap().contains("no such table"));
}

#[test]
fn a_rebalance_changes_the_count_and_one_that_cannot_work_changes_nothing() {
    let cluster = squall!().cluster().start();
    start(&cluster);
    cluster.ok(&["rebalance", "web", "--workers", "5"]);
    let before = sorted(pids(&wait_for_tasks(&cluster, "web", 5), "task"));
    assert!(cluster.fails(&["rebalance", "web", "--workers", "17"]).contains("too small"));
    assert!(cluster.fails(&["rebalance", "web", "--parallelism", "c=2"]).contains("declined"));
    for usage in [&["rebalance", "web"][..], &["rebalance", "web", "--workers", "0"]] {
        assert_eq!(cluster.run(usage).code, Some(2));
    }
    assert_eq!(sorted(pids(&cluster.status("web"), "task")), before);
    cluster.ok(&["rebalance", "web", "--reset"]);
    wait_for_tasks(&cluster, "web", 2);
}

#[test]
fn an_update_may_change_the_size_and_placement_of_containers() {
    let mut cluster = squall!().cluster().start();
    start(&cluster);
    cluster.add_agent(&["--label", "disk=ssd"]);
    let keys = json!({"kind": "service", "resources": {"cpu": 3}, "placement": {"labels": {"disk": "ssd"}}});
    cluster.ok(&["submit", "--update", &manifest(&cluster, "web", "exec sleep 600", keys)]);
    let status = wait_for_tasks(&cluster, "web", 1);
    assert_eq!((super::agent_of(&status, "task"), &status["used"]["cpu"]), (1, &json!(3.1)));
}

#[test]
fn an_update_completes_though_the_leader_and_the_master_die_while_it_waits_or_is_on_trial() {
    let mut cluster = squall!().cluster().managers(3).losing_no_node().start();
    start(&cluster);
    let master = pids(&wait_for_tasks(&cluster, "web", 2), "master")[0];
    signal(master, Signal::STOP);
    let mut update = cluster.spawn(&["submit", "--update", &working_build(&cluster, "two")]);
    cluster.wait_for_status("web", "the change", |status| status["change"]["revision"] == 2);
    let leader = cluster.leader();
    cluster.managers[leader].restart();
    // The managers may have replaced it already.
    signal_if_alive(master, Signal::KILL);
    cluster.wait_for_status("web", "the new build", |status| {
        status["revision"] == 2 && lines(&cluster, "runs").len() == 4
    });
    cluster.kill_container("web", "master");
    let leader = cluster.leader();
    cluster.managers[leader].restart();
    assert_eq!(update.wait().code, Some(0));
    assert_eq!(cluster.status("web")["revision"], 2);
    assert_eq!(lines(&cluster, "runs"), ["one", "one", "two", "two"]);
}
