//! Flags and keys that scripts rely on, and that no test of a larger behaviour happens to use.

use serde_json::{Value, json};
use squall_tests::{Cluster, containers, squall, wait_until};

use super::{assert_says, shell_job};

#[test]
fn an_agent_joins_from_a_file_and_offers_what_its_flags_say() {
    let cluster = squall!().cluster().agents(0).start();
    cluster.write("token", cluster.token(&["--for", "agent"]));
    let address = Cluster::unused_address();
    let flags = format!(
        "agent --data agent --listen {address} --advertise {address} --join-file token --name far \
         --cpu 3 --memory 2GiB --label zone=b --volume data=/usr --isolation none"
    );
    let _agent = cluster.spawn(&Vec::from_iter(flags.split(' ')));
    cluster.wait_for_node("far", "ready");
    let node = &cluster.json(&["node", "list"])[0];
    assert_eq!(
        json!([node["address"], node["capacity"], node["labels"], node["volumes"]]),
        json!([address, {"cpu": 3.0, "memory": 2_u64 << 30}, {"zone": "b"}, ["data"]])
    );
    assert_eq!(node["version"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn a_gang_spreads_over_nodes_and_is_listed_under_its_tenant() {
    let cluster = squall!().cluster().agents(2).start();
    cluster.ok(&["tenant", "set", "ads/web"]);
    let user = cluster.user_of("ads/web");
    let more = "count: 2\ngang: true\nplacement: {spread: node}";
    user.ok(&["submit", &shell_job(&user, "pair", "service", "exec sleep 600", more)]);
    let status = user.wait_for_status("pair", "two tasks", |it| containers(it, "task").len() == 2);
    let tasks = containers(&status, "task");
    assert_ne!(tasks[0]["node"], tasks[1]["node"]);
    let listed = &cluster.json(&["list"])[0];
    assert_eq!(
        json!([status["name"], status["tenant"], listed["name"], listed["tenant"]]),
        json!(["pair", "ads/web", "pair", "ads/web"])
    );
    assert_says(&cluster.fails(&["status", "pair"]), "default");
}

#[test]
fn each_grouping_of_a_manifest_delivers_as_it_says() {
    let cluster = squall!().cluster().start();
    let copies = [
        ("shuffle", 1),
        ("local-or-shuffle", 1),
        ("none", 1),
        ("global", 1),
        ("fields, by: [n]", 1),
        ("partial-key, by: [n]", 1),
        ("all", 3),
    ];
    let mut manifest = "name: all\nworkers: 2\nspouts:\n  \
                        in: {use: generate, with: {rate: 1000, count: 12}}\nbolts:\n"
        .to_owned();
    for (index, (grouping, _)) in copies.iter().enumerate() {
        manifest += &format!(
            "  b{index}: {{use: project, with: {{fields: [n]}}, parallelism: 3, \
             inputs: [{{from: in, grouping: {grouping}}}]}}\n"
        );
    }
    let status = cluster.json(&["submit", &cluster.write("all/job.yaml", manifest), "--wait"]);
    for (index, (grouping, copies)) in copies.into_iter().enumerate() {
        let emitted: &Value = &status["components"][format!("b{index}")]["emitted"];
        assert_eq!(*emitted, 12 * copies, "{grouping}");
    }
}

const TALLY: &str = "
name: tally
spouts: {numbers: {use: generate, with: {rate: 20}}}
bolts: {count: {use: count, with: {by: [n]}, inputs: [{from: numbers, grouping: fields, by: [n]}]}}";

#[test]
fn a_topology_has_one_worker_of_one_core_and_one_task_of_each_component_by_default() {
    let cluster = squall!().cluster().start();
    cluster.ok(&["submit", &cluster.write("job/job.yaml", TALLY)]);
    let status = cluster.wait_for_status("tally", "a worker at work", |it| {
        !containers(it, "worker").is_empty() && it["components"]["count"]["tasks"] == 1
    });
    let sizes = Vec::from_iter(containers(&status, "worker").iter().map(|it| &it["resources"]));
    assert_eq!(sizes, [&json!({"cpu": 1.0, "memory": 512 << 20})]);
    assert_eq!(status["components"]["numbers"]["tasks"], 1);
}

#[test]
fn an_admin_reaches_another_tenants_job_with_each_command() {
    let cluster = squall!().cluster().start();
    cluster.ok(&["tenant", "set", "ads"]);
    cluster.write("job/job.yaml", TALLY);
    let in_ads =
        |line: &str| cluster.ok(&Vec::from_iter(line.split(' ').chain(["--tenant", "ads"])));
    in_ads("submit job --wait-ready 80s");
    wait_until("a checkpoint", || in_ads("state list").contains("tally"));
    for line in ["list", "top", "top tally", "status tally"] {
        assert_says(&in_ads(line), "tally");
    }
    assert_eq!(in_ads("errors tally --json"), "[]\n");
    assert_eq!(in_ads("logs tally --only stdout"), "");
    assert_eq!(in_ads("tap tally numbers -n 1").lines().count(), 1);
    for (line, state) in [("deactivate tally", "inactive"), ("activate tally", "running")] {
        in_ads(line);
        assert_says(&in_ads("list"), state);
    }
    assert_says(&in_ads("rebalance tally --parallelism count=2"), "revision 2");
    assert_says(&in_ads("rollback tally"), "revision 3");
    in_ads("kill tally");
    assert_says(&in_ads("state export tally"), r#""component":"count""#);
    in_ads("state remove tally");
    assert_eq!(in_ads("state list --json"), "[]\n");
}

#[test]
fn a_token_is_revoked_by_its_id() {
    let cluster = squall!().cluster().agents(0).start();
    let created = cluster.json(&["token", "create", "--for", "admin"]);
    let user = cluster.log_in(created["token"].as_str().unwrap());
    user.ok(&["list"]);
    cluster.ok(&["token", "revoke", &created["id"].to_string()]);
    user.fails(&["list"]);
    assert_says(&cluster.ok(&["token", "list"]), "revoked");
}
