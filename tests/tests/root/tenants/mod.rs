//! Tenants side by side on one isolating node.

use serde_json::{Value, json};
use squall_tests::{Cluster, Squall, containers, squall};

/// Room for eight tasks and a few masters.
fn cluster() -> Cluster {
    squall!().cluster().isolated().agent_flags(&["--cpu", "4.4", "--memory", "8GiB"]).start()
}

fn tenant(cluster: &Cluster, name: &str, quota: &[&str]) -> Squall {
    cluster.ok(&[&["tenant", "set", name], quota].concat());
    cluster.user_of(name)
}

/// Ten tasks of half a core.
fn serve(user: &Squall, name: &str, script: &str) {
    let manifest = json!({
        "name": name, "kind": "service", "command": ["sh", "-c", script], "count": 10,
        "resources": {"cpu": 0.5, "memory": "64MiB"},
    });
    user.ok(&["submit", &user.write(&format!("{name}/job.yaml"), manifest.to_string())]);
}

#[track_caller]
fn wait_for_tasks(user: &Squall, name: &str, count: usize) -> Value {
    let what = format!("{count} running tasks");
    user.wait_for_status(name, &what, |status| containers(status, "task").len() == count)
}

fn used_cpu(cluster: &Cluster, tenant: &str) -> Value {
    let tenants = cluster.json(&["tenant", "list"]);
    let found = tenants.as_array().unwrap().iter().find(|it| it["name"] == tenant);
    found.unwrap()["used"]["cpu"].clone()
}

#[test]
fn a_tenant_borrows_idle_room_and_its_owner_takes_it_back() {
    let cluster = cluster();
    let guarantee = ["--guarantee", "cpu=2.2,memory=4GiB"];
    let [ads, search] = ["ads", "search"].map(|name| tenant(&cluster, name, &guarantee));
    serve(&ads, "borrower", "exec sleep 600");
    let borrowing = wait_for_tasks(&ads, "borrower", 8);

    serve(&search, "owner", "exec sleep 600");
    wait_for_tasks(&search, "owner", 4);
    let shrunk = wait_for_tasks(&ads, "borrower", 4);
    assert_eq!([used_cpu(&cluster, "ads"), used_cpu(&cluster, "search")], [2.1, 2.1]);
    assert!(shrunk["containers"].to_string().contains("preempted"), "{shrunk:#}");
    for role in ["master", "task"] {
        let before = containers(&borrowing, role);
        assert!(containers(&shrunk, role).iter().all(|it| before.contains(it)), "{shrunk:#}");
    }

    search.ok(&["kill", "owner"]);
    wait_for_tasks(&ads, "borrower", 8);
}

#[test]
fn tasks_that_ignore_sigterm_cannot_keep_borrowed_room() {
    let cluster = cluster();
    let ads = tenant(&cluster, "ads", &[]);
    let search = tenant(&cluster, "search", &["--guarantee", "cpu=3.2"]);
    serve(&ads, "borrower", "trap '' TERM; exec sleep 600");
    wait_for_tasks(&ads, "borrower", 8);
    serve(&search, "owner", "exec sleep 600");
    wait_for_tasks(&search, "owner", 6);
    wait_for_tasks(&ads, "borrower", 2);
}

#[test]
fn quotas_change_under_running_jobs() {
    let cluster = cluster();
    let [ads, search] = ["ads", "search"].map(|name| tenant(&cluster, name, &["--max", "cpu=1.2"]));
    serve(&ads, "first", "exec sleep 600");
    serve(&search, "second", "exec sleep 600");
    let expect = |first, second| {
        wait_for_tasks(&ads, "first", first);
        wait_for_tasks(&search, "second", second);
    };
    expect(2, 2);
    cluster.ok(&["tenant", "set", "ads", "--max", "cpu=8"]);
    expect(6, 2);
    cluster.ok(&["tenant", "set", "search", "--max", "cpu=8", "--guarantee", "cpu=2.7"]);
    expect(3, 5);
    cluster.ok(&["tenant", "set", "search", "--max", "cpu=0.7", "--guarantee", "cpu=0.7"]);
    expect(7, 1);
}
