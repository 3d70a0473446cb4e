//! The metrics and the example alerts, in a real Prometheus.

use std::fs::{self, File};
use std::process::Command;

use serde_json::json;
use squall_tests::{Api, Place, Running, Server, squall, wait_for, wait_until};

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/monitoring/alerts.yaml");
const COUNTS: &str = "
name: counts
spouts: {numbers: {use: generate, with: {rate: 20}}}
bolts: {count: {use: count, with: {by: [n]}, inputs: [{from: numbers}]}}";

#[test]
fn prometheus_accepts_the_metrics_scrapes_them_and_raises_an_alert() {
    let cluster = squall!().cluster().with_http().start();
    cluster.ok(&["submit", &cluster.write("counts/job.yaml", COUNTS)]);
    let doomed = "{name: doomed, kind: batch, attempts: 1, command: ['false']}";
    cluster.ok(&["submit", &cluster.write("doomed/job.yaml", doomed)]);
    let token = cluster.token(&["--for", "http", "--all-tenants", "--read-only"]);
    let api = cluster.managers[0].api().with_token(&token);

    let place = Place::unused();
    let config = json!({
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": [ALERTS],
        "scrape_configs": [{
            "job_name": "squall",
            "authorization": {"credentials": token},
            "static_configs": [{"targets": [api.url.trim_start_matches("http://")]}],
        }],
    });
    fs::write(place.path("prometheus.yml"), config.to_string()).unwrap();
    let prometheus = Api::at(&format!("http://{}", place.address));
    let command = |place: &Place| {
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={}", place.address));
        command
    };
    let _server = Server::start(place, command, Place::accepts);

    let text = wait_for("every kind of metric", || {
        let kinds = ["component_latency_seconds{", "job_checkpoint_size_bytes{"];
        Some(api.get("/metrics").ok()).filter(|text| kinds.iter().all(|kind| text.contains(kind)))
    });
    let mut check = Command::new("promtool");
    check.args(["check", "metrics"]).stdin(File::open(cluster.write("metrics", &text)).unwrap());
    let checked = Running::start(check).wait();
    assert_eq!(checked.code, Some(0), "{checked:?}");
    let rules = fs::read_to_string(ALERTS).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    // Only the spouts of brokers know their lag.
    for name in words.filter(|word| word.starts_with("squall_") && !word.contains("_lag_")) {
        assert!(text.contains(&format!("# HELP {name} ")), "the alerts use {name}");
    }

    for query in [
        r#"rate(squall_component_acked_total{name="counts",component="count"}[1m])>0"#,
        r#"ALERTS{alertname="SquallJobFailed",alertstate="firing",name="doomed"}"#,
    ] {
        wait_until(query, || {
            let answer = prometheus.get(&format!("/api/v1/query?query={query}"));
            answer.status == 200 && answer.json()["data"]["result"][0].is_object()
        });
    }
}
