//! The commands that only topologies answer.

use serde_json::Value;
use squall_tests::{Signal, squall, wait_for, wait_until};

use super::assert_says;

/// Half of its lines can never be parsed.
const HALF_BAD: &str = r#"
name: half
spouts:
  lines: {use: generate, with: {rate: 200, lines: ['{"a": 1}', 'oops']}}
bolts:
  parse: {use: json, with: {field: line, fields: [a]}, inputs: [{from: lines}]}
"#;

#[test]
fn a_topology_is_checked_tapped_paused_and_asked_for_its_errors() {
    let cluster = squall!().cluster().start();
    let job = cluster.write("half/job.yaml", HALF_BAD);
    cluster.ok(&["check", &job]);
    assert_says(&cluster.ok(&["components"]), "generate");
    cluster.ok(&["submit", &job, "--wait-ready", "80s"]);

    let tapped = cluster.ok(&["tap", "half", "lines", "-n", "2"]);
    assert_eq!(tapped.lines().flat_map(serde_json::from_str::<Value>).count(), 2, "{tapped}");
    assert_says(&cluster.fails(&["tap", "half", "absent"]), "absent");

    let error = wait_for("an error", || cluster.json(&["errors", "half"]).get(0).cloned());
    assert_eq!(error["component"], "parse");
    assert_says(error["sample"].as_str().unwrap(), "oops");
    assert_says(&cluster.ok(&["errors", "half"]), "parse failed");
    assert_says(&cluster.ok(&["status", "half"]), "squall errors half");

    cluster.ok(&["deactivate", "half"]);
    assert_eq!(cluster.status("half")["state"], "inactive");
    cluster.ok(&["activate", "half"]);
    assert_eq!(cluster.status("half")["state"], "running");
    cluster.ok(&["kill", "half", "--wait", "0s"]);
}

#[test]
fn status_names_the_bottleneck_while_there_is_one() {
    let cluster = squall!().cluster().start();
    cluster.ok(&["submit", env!("CARGO_BIN_EXE_fixtures"), "--", "watched"]);
    let status = || cluster.ok(&["status", "fixture"]);
    wait_until("a bottleneck", || status().contains("\nBottleneck slow, at "));
    cluster.ok(&["deactivate", "fixture"]);
    wait_until("rest", || !status().contains("Bottleneck"));
}

#[test]
fn run_tells_of_tuples_that_keep_failing() {
    let user = squall!();
    let mut run = user.spawn(&["run", &user.write("half/job.yaml", HALF_BAD)]);
    run.wait_for_text("squall: parse failed");
    run.signal(Signal::INT);
    assert_eq!(run.wait().code, Some(0));
}
