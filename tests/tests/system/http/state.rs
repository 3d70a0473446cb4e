use std::net::TcpListener;

use serde_json::json;
use squall_tests::{squall, wait_until};

const COUNTS: &str = "
name: counts
spouts: {numbers: {use: generate, with: {rate: 100000, count: 5000}}}
bolts:
  count:
    use: count
    with: {by: [n]}
    parallelism: 2
    inputs: [{from: numbers, grouping: fields, by: [n]}]";

#[test]
fn state_is_exported_as_by_the_command_to_its_tenants_users_alone() {
    let cluster = squall!().cluster().with_http().start();
    let api = cluster.api(&["--tenant", "default"]);
    assert!(api.get("/api/state/counts").fails(404).contains("no state"));
    api.send("POST", "/api/jobs", json!({"manifest": COUNTS}).to_string()).ok();
    assert_ne!(api.get("/api/jobs/counts?until=ready").json()["state"], "pending");
    assert_eq!(api.get("/api/jobs/counts?until=ended").json()["state"], "succeeded");

    let exported = api.get("/api/state/counts").ok();
    assert_eq!(exported.lines().count(), 5000);
    assert_eq!(exported, cluster.ok(&["state", "export", "counts"]));
    cluster.api(&["--tenant", "default", "--read-only"]).get("/api/state/counts").fails(403);
    cluster.ok(&["tenant", "set", "ads"]);
    cluster.api(&["--tenant", "ads"]).get("/api/state/counts?tenant=default").fails(403);

    api.send("DELETE", "/api/state/counts", "").ok();
    api.get("/api/state/counts").fails(404);
}

#[test]
fn state_in_a_bucket_is_left_to_the_command() {
    // With positions and no keys, the job needs no answer from its store.
    let store = TcpListener::bind("127.0.0.1:0").unwrap();
    let manifest = json!({
        "name": "far", "guarantee": "exactly-once", "checkpoint_interval": "100ms",
        "state_store": "s3://state/jobs",
        "env": {
            "AWS_ENDPOINT": format!("http://{}", store.local_addr().unwrap()),
            "AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret",
        },
        "spouts": {"numbers": {"use": "generate", "with": {"rate": 20}}},
        "bolts": {"out": {"use": "project", "with": {"fields": ["n"]}, "inputs": [{"from": "numbers"}]}},
    });
    let cluster = squall!().cluster().with_http().start();
    cluster.ok(&["submit", &cluster.write("job/job.yaml", manifest.to_string())]);
    let api = cluster.api(&["--tenant", "default"]);
    wait_until("a checkpoint", || api.get("/api/state").ok() != "[]");

    for (method, path, command) in [
        ("GET", "/api/state/far", "state export"),
        ("DELETE", "/api/state/far", "state remove"),
        ("POST", "/api/jobs/far/kill?purge=true", "kill --purge"),
    ] {
        let refusal = api.send(method, path, "").fails(409);
        assert!(refusal.contains(&format!("`squall {command} far --tenant default`")), "{refusal}");
    }
    assert_eq!(api.get("/api/state").json()[0]["running"], true);
}
