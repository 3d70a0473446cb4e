//! Flags and keys that scripts rely on, and that no test of a larger behaviour happens to use.

use serde_json::{Value, json};
use squall_tests::{Cluster, containers, squall};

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
