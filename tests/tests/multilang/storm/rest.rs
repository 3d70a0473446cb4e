//! Storm UI's routes, as `squall nimbus` serves them.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use squall_tests::{Cluster, Gateway, squall, wait_until};

/// The spout passes on one line of JSON, and retries for ever a line that is not.
const JOB: &str = "
name: my-job
spouts:
  lines: {use: file, with: {path: input.txt}}
bolts:
  parse: {use: json, with: {field: line, fields: [a]}, parallelism: 2, inputs: [{from: lines}]}
";

struct Ui {
    gateway: Gateway,
    cluster: Cluster,
    /// The job's path under `/api/v1/`.
    topology: String,
}

impl Ui {
    fn start() -> Self {
        let cluster = squall!().cluster().start();
        cluster.write("job/input.txt", "{\"a\": 1}\nbroken\n");
        cluster.ok(&["submit", &cluster.write("job/job.yaml", JOB)]);
        cluster.wait_for_status("my-job", "an ack and a failure", |status| {
            let parts = ["lines", "parse"].map(|name| &status["components"][name]);
            parts.iter().all(|part| part["acked"] == 1 && part["failed"].as_u64() > Some(0))
        });
        wait_until("the error", || cluster.ok(&["errors", "my-job"]).contains("parse failed"));
        let mut ui = Self { gateway: Gateway::start(&cluster), cluster, topology: String::new() };
        let id = ui.get("topology/summary")["topologies"][0]["id"].take();
        ui.topology = format!("topology/{}", id.as_str().unwrap());
        ui
    }

    fn ask(&self, host: &str, path: &str) -> (u16, Value) {
        let (mut stream, mut reply) =
            (TcpStream::connect(&self.gateway.rest).unwrap(), String::new());
        let request = format!("GET /api/v1/{path} HTTP/1.0\r\nHost: {host}\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), serde_json::from_str(body).unwrap())
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        let (status, body) = self.ask(&self.gateway.rest, path);
        assert_eq!(status, 200, "{body}");
        body
    }
}

#[track_caller]
fn assert_has(page: &Value, fields: Value) {
    for (key, value) in fields.as_object().unwrap() {
        assert_eq!(page.get(key), Some(value), "{key} in {page:#}");
    }
}

#[track_caller]
fn assert_decimal(text: &Value) {
    assert!(text.as_str().unwrap().parse::<f64>().unwrap() >= 0.0);
}

// The node has 16 cores and 16 GiB. The worker takes 1 and 512 MiB, and its master 0.1 and 64.

#[test]
fn the_cluster_summary_adds_up_nodes_and_tasks() {
    let page = Ui::start().get("cluster/summary");
    let expected = json!({
        "supervisors": 1, "topologies": 1, "slotsTotal": 16, "slotsUsed": 2, "slotsFree": 14,
        "executorsTotal": 3, "tasksTotal": 3, "totalMem": 16384.0, "availMem": 15808.0,
        "totalCpu": 1600.0, "availCpu": 1490.0, "cpuAssignedPercentUtil": 6.875,
        "memAssignedPercentUtil": 3.515625,
    });
    assert_has(&page, expected);
    assert!(page["stormVersion"].as_str().unwrap().contains("+squall."));
}

#[test]
fn the_supervisor_summary_shows_each_node() {
    let ui = Ui::start();
    let expected = json!({
        "id": "agent-0", "host": ui.cluster.agents[0].address.split(':').next(),
        "slotsTotal": 16, "slotsUsed": 2, "totalMem": 16384.0, "totalCpu": 1600.0,
        "usedMem": 576.0, "usedCpu": 110.0, "uptimeSeconds": null,
    });
    assert_has(&ui.get("supervisor/summary")["supervisors"][0], expected);
}

#[test]
fn the_topology_summary_follows_the_tenants_live_jobs() {
    let ui = Ui::start();
    ui.cluster.ok(&["tenant", "set", "other"]);
    ui.cluster.ok(&["submit", "job", "--tenant", "other"]);
    let list = || ui.get("topology/summary")["topologies"].as_array().unwrap().clone();
    let [only] = &list()[..] else { panic!("{:?}", list()) };
    let expected = json!({
        "name": "my-job", "owner": "default", "status": "ACTIVE", "tasksTotal": 3,
        "executorsTotal": 3, "workersTotal": 1, "assignedTotalMem": 576.0, "assignedCpu": 110.0,
    });
    assert_has(only, expected);
    assert!(only["uptimeSeconds"].is_u64() && only["uptime"].as_str().unwrap().ends_with('s'));

    ui.cluster.ok(&["deactivate", "my-job"]);
    assert_eq!(list()[0]["status"], "INACTIVE");
    ui.cluster.ok(&["kill", "my-job", "--wait", "1s"]);
    assert!(list().is_empty());
    assert_eq!(ui.ask("localhost", &ui.topology).0, 404);

    let slow =
        "{name: slow, kind: service, command: [sh, -c, \"trap '' TERM; echo up; sleep 999\"]}";
    ui.cluster.ok(&["submit", &ui.cluster.write("slow/job.yaml", slow)]);
    wait_until("the service to start", || ui.cluster.output("slow") == "up\n");
    let _killing = ui.cluster.spawn(&["kill", "slow", "--wait", "10m"]);
    wait_until("it to show as killed while it drains", || list()[0]["status"] == "KILLED");
}

#[test]
fn a_topology_shows_its_spouts_bolts_and_workers() {
    let ui = Ui::start();
    let page = ui.get(&format!("{}?window=600&sys=0", ui.topology));
    assert_has(&page, json!({"name": "my-job", "status": "ACTIVE", "window": ":all-time"}));
    let [spout, bolt, stats] = ["spouts", "bolts", "topologyStats"].map(|key| &page[key][0]);
    assert_has(spout, json!({"spoutId": "lines", "tasks": 1, "executors": 1, "acked": 1}));
    assert_has(bolt, json!({"boltId": "parse", "tasks": 2, "emitted": 1, "acked": 1}));
    assert_has(stats, json!({"windowPretty": "All time", "acked": 1, "failed": spout["failed"]}));
    assert_eq!(bolt["executed"], bolt["failed"].as_u64().unwrap() + 1);
    assert_eq!(stats["emitted"], spout["emitted"].as_u64().unwrap() + 1);
    assert!(bolt["lastError"].as_str().unwrap().contains("not valid JSON"), "{bolt}");
    assert!(bolt["errorTime"].is_u64() && bolt["errorLapsedSecs"].is_u64(), "{bolt}");
    let decimals = [&bolt["capacity"], &bolt["executeLatency"], &spout["completeLatency"]];
    decimals.into_iter().for_each(assert_decimal);
    assert_has(&page["workers"][0], json!({"supervisorId": "agent-0", "assignedCpu": 100.0}));
    assert!(page["workers"][0]["port"].is_u64(), "{page:#}");
}

#[test]
fn a_component_shows_its_counts_inputs_and_errors() {
    let ui = Ui::start();
    let page = |name| ui.get(&format!("{}/component/{name}", ui.topology));
    let (spout, bolt) = (page("lines"), page("parse"));
    assert_has(&spout, json!({"id": "lines", "componentType": "spout", "name": "my-job"}));
    assert_has(&spout["spoutSummary"][0], json!({"window": ":all-time", "acked": 1}));
    let expected = json!({
        "id": "parse", "componentType": "bolt", "tasks": 2, "topologyStatus": "ACTIVE",
        "topologyId": ui.topology.strip_prefix("topology/"),
        "inputStats": [{"component": "lines", "stream": "default"}],
    });
    assert_has(&bolt, expected);
    assert_has(&bolt["boltStats"][0], json!({"emitted": 1, "acked": 1}));
    assert!(bolt["componentErrors"][0]["error"].as_str().unwrap().contains("not valid JSON"));

    let (status, absent) = ui.ask("localhost", &format!("{}/component/absent", ui.topology));
    assert!(status == 404 && absent["errorMessage"].as_str().unwrap().contains("`absent`"));
    assert_eq!(ui.ask("elsewhere.example", "cluster/summary").0, 403);
}
