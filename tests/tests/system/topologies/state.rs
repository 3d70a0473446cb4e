//! Managed state on real workers, through kills, changes and resubmission.

use std::collections::BTreeMap;

use serde_json::Value;
use squall_tests::{Cluster, containers, squall, wait_until};

const WORDS: [&str; 5] = ["to", "be", "or", "not", "暴风雨"];

fn manifest(spout: &str, by: &str) -> String {
    format!(
        "{{name: words, workers: 2, guarantee: exactly-once, checkpoint_interval: 100ms,
          resources: {{cpu: 0.2, memory: 256MiB}},
          spouts: {{lines: {{use: generate, parallelism: 2, with: {{lines: {WORDS:?}, {spout}}}}}}},
          bolts: {{count: {{use: count, with: {{by: [{by}]}}, parallelism: 3,
                           inputs: [{{from: lines, grouping: fields, by: [{by}]}}]}}}}}}"
    )
}

fn counts(cluster: &Cluster) -> BTreeMap<String, u64> {
    parse(&cluster.ok(&["state", "export", "words"]))
}

fn parse(exported: &str) -> BTreeMap<String, u64> {
    let lines = exported.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.map(|it| (it["key"][0].as_str().unwrap().into(), it["value"].as_u64().unwrap())).collect()
}

fn each(count: u64) -> BTreeMap<String, u64> {
    WORDS.iter().map(|&word| (word.into(), count)).collect()
}

/// Waits until the present workers have counted something.
fn wait_for_progress(cluster: &Cluster) -> Value {
    let counted = |status: &Value| status["components"]["count"]["acked"].as_u64().unwrap_or(0);
    let before = counted(&cluster.status("words"));
    cluster.wait_for_status("words", "progress", |status| {
        counted(status) > before + 20 && !containers(status, "worker").is_empty()
    })
}

#[test]
fn counts_are_exact_through_kills_of_every_process_rescaling_and_resubmission() {
    let mut cluster = squall!().cluster().managers(3).agents(2).start();
    let endless = cluster.write("a/job.yaml", manifest("rate: 100", "line"));
    cluster.ok(&["submit", &endless]);
    for role in ["worker", "master"] {
        wait_for_progress(&cluster);
        cluster.kill_container("words", role);
    }
    wait_for_progress(&cluster);
    cluster.ok(&["rebalance", "words", "--workers", "3", "--parallelism", "count=7"]);
    let leader = cluster.leader();
    cluster.managers[leader].kill();
    cluster.agents[0].kill();
    cluster.agents[0].restart();
    wait_for_progress(&cluster);
    cluster.ok(&[
        "rebalance",
        "words",
        "--workers",
        "1",
        "--parallelism",
        "count=2",
        "--parallelism",
        "lines=1",
    ]);
    wait_for_progress(&cluster);
    // Each kill undoes what was counted since the last checkpoint.
    wait_until("a hundred to be stored", || {
        parse(&cluster.run(&["state", "export", "words"]).stdout).values().sum::<u64>() >= 100
    });
    cluster.ok(&["kill", "words"]);
    assert_eq!(cluster.json(&["state", "list"])[0]["name"], "words");
    assert!(counts(&cluster).values().sum::<u64>() >= 100);

    let finite = cluster.write("b/job.yaml", manifest("rate: 1e6, count: 50000", "line"));
    cluster.ok(&["submit", &finite, "--wait"]);
    assert_eq!(counts(&cluster), each(10_000));
    assert!(cluster.status("words")["components"]["count"]["acked"].as_u64() < Some(50_000));
}

#[test]
fn state_is_never_misread_and_goes_only_when_told_to_or_when_the_input_has_ended() {
    let cluster = squall!().cluster().start();
    let endless = cluster.write("a/job.yaml", manifest("rate: 100", "line"));
    let other = cluster.write("b/job.yaml", manifest("rate: 100", "n"));
    let finite = cluster.write("c/job.yaml", manifest("rate: 1e6, count: 10", "line"));
    cluster.ok(&["submit", &endless]);
    wait_for_progress(&cluster);
    assert!(cluster.fails(&["submit", &other, "--update"]).contains("would be read by (n)"));
    cluster.ok(&["kill", "words"]);
    let kept = counts(&cluster);
    assert!(cluster.fails(&["submit", &other, "--wait"]).contains("--fresh"));
    assert_eq!(counts(&cluster), kept);

    for flags in [&["--fresh"][..], &[]] {
        cluster.ok(&[&["submit", &finite, "--wait"], flags].concat());
        assert_eq!(counts(&cluster), each(2));
    }
    cluster.ok(&["state", "remove", "words"]);
    assert_eq!(cluster.json(&["state", "list"]), serde_json::json!([]));
    cluster.ok(&["submit", &endless]);
    wait_for_progress(&cluster);
    cluster.ok(&["kill", "words", "--purge"]);
    assert_eq!(cluster.json(&["state", "list"]), serde_json::json!([]));
}
