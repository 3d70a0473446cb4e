use serde_json::Value;
use squall_tests::{squall, wait_for};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

#[test]
fn the_bottleneck_rates_and_skew_are_found_and_a_paused_job_comes_to_rest() {
    let cluster = squall!().cluster().with_http().start();
    cluster.ok(&["submit", env!("CARGO_BIN_EXE_fixtures"), "--", "watched"]);
    let status = cluster.wait_for_status("fixture", "steady figures", |status| {
        let edge = |to: &str| number(&status["components"][to]["inputs"][0]["rate"]);
        // Each tuple reaches both tasks of `quick`.
        status["bottleneck"] == "slow"
            && (edge("quick") / edge("relay") - 2.0).abs() < 0.3
            && number(&status["flow"]["latency"]["p50"]) >= 0.005
    });
    let slow = &status["components"]["slow"];
    assert_eq!((&slow["skew"], &slow["inputs"][0]["grouping"]), (&2.0.into(), &"global".into()));
    assert_eq!(slow["task_loads"][1]["acked"], 0.0);
    wait_for("top to show it", || {
        let jobs = cluster.ok(&["top"]);
        let components = cluster.ok(&["top", "fixture"]);
        let marked = components.lines().find(|line| line.ends_with("bottleneck"))?;
        (marked.starts_with("slow") && jobs.lines().nth(1)?.ends_with("slow")).then_some(())
    });

    cluster.kill_container("fixture", "worker");
    cluster
        .wait_for_status("fixture", "a restart", |it| it["events"].to_string().contains("stopped"));
    cluster.ok(&["deactivate", "fixture"]);
    cluster.wait_for_status("fixture", "rest", |status| {
        status["bottleneck"].is_null() && status["flow"]["acked"] == 0.0
    });
    cluster.ok(&["kill", "fixture"]);
    let ended = cluster.status("fixture");
    let events = Vec::from_iter(ended["events"].as_array().unwrap().iter().map(|it| &it["text"]));
    assert_eq!(events[..2], ["submitted", "running"]);
    assert!(events.contains(&&"deactivated".into()), "{events:?}");
}

#[test]
fn a_job_that_makes_only_dead_letters_shows_failures_and_no_acks() {
    let cluster = squall!().cluster().start();
    let manifest = "
name: doomed
spouts:
  lines: {use: generate, with: {rate: 50, lines: [oops]}, on_failure: {attempts: 1, then: dead-letter}}
bolts:
  parse: {use: json, with: {field: line, fields: [id]}, inputs: [{from: lines}]}
  dead: {use: print, inputs: [{from: lines, stream: dead-letter}]}";
    cluster.ok(&["submit", &cluster.write("job/job.yaml", manifest)]);
    let status = cluster.wait_for_status("doomed", "a reading with dead letters", |status| {
        number(&status["components"]["dead"]["load"]["acked"]) > 10.0
    });
    let flow = &status["flow"];
    assert!(flow["acked"] == 0.0 && number(&flow["failed"]) > 0.0, "{flow}");
    assert!(flow["latency"].is_null() && status["components"]["lines"]["acked"] == 0, "{status:#}");
}

#[test]
fn metrics_cover_the_tokens_tenant_and_no_other() {
    let cluster = squall!().cluster().with_http().start();
    let manifest = "
name: counts
spouts: {numbers: {use: generate, with: {rate: 20}}}
bolts: {count: {use: count, with: {by: [n]}, inputs: [{from: numbers}]}}";
    cluster.ok(&["tenant", "set", "ads"]);
    cluster.ok(&["submit", &cluster.write("job/job.yaml", manifest), "--tenant", "ads"]);
    let own = cluster.api(&["--tenant", "ads", "--read-only"]);
    let text = wait_for("a checkpoint", || {
        Some(own.get("/metrics").ok()).filter(|text| text.contains("job_checkpoint_size_bytes{"))
    });
    assert!(
        text.contains(r#"squall_component_tasks{tenant="ads",name="counts",component="count"} 1"#)
    );
    assert!(own.get("/api/jobs/counts").json()["checkpoint"]["size"].is_u64());
    assert_eq!(own.get("/api/state").json()[0]["name"], "counts");
    assert!(!text.contains("default"));

    let other = cluster.api(&["--tenant", "default", "--read-only"]);
    assert!(!other.get("/metrics").ok().contains(r#""ads""#));
    other.get("/metrics?tenant=ads").fails(403);
    let all = cluster.api(&["--all-tenants", "--read-only"]).get("/metrics").ok();
    assert!(all.contains(r#"name="counts""#) && all.contains(r#"tenant="default""#));

    let user = cluster.api(&["--tenant", "ads"]);
    user.send("POST", "/api/jobs/counts/kill", "").ok();
    user.send("DELETE", "/api/state/counts", "").ok();
    assert_eq!(own.get("/api/state").ok(), "[]");
}
