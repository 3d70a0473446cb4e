use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;
use squall_tests::{Squall, squall};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/word-count-flux");

/// The example, included by `flux/main.yaml`, which takes its input from a property.
fn write_project(user: &Squall) {
    for file in ["topology.yaml", "resources/lines.js", "resources/bolts.py"] {
        user.write(&format!("flux/{file}"), fs::read(format!("{EXAMPLE}/{file}")).unwrap());
    }
    let main = "includes: [{file: topology.yaml}]
config:
  input.file: ${input}
  ignore.case: false
  topology.worker.childopts: -Xmx1g";
    user.write("flux/main.yaml", main);
    user.write("flux/resources/gale.txt", "The wind\n\nthe RAIN the\n".repeat(100));
    user.write("dev.properties", "input = gale.txt\n");
}

/// Each word's last count, which a word that reached two tasks would fall short of.
#[track_caller]
fn assert_exact_counts(log: &str) {
    let counts = log.lines().filter_map(|line| {
        let (start, count) = line.rsplit_once(" = ")?;
        Some((start.rsplit(' ').next()?, count.parse::<u32>().ok()?))
    });
    let expected = [("rain", 100), ("the", 300), ("wind", 100)];
    assert_eq!(BTreeMap::from_iter(counts), expected.into(), "{log}");
}

#[test]
fn a_node_spout_and_python_bolts_count_words_exactly() {
    let user = squall!();
    write_project(&user);
    let run = user.run(&["run", "flux/main.yaml", "--filter", "dev.properties"]);
    assert_eq!(run.code, Some(0), "{}", run.stderr);
    assert!(run.stderr.contains("no effect: topology.worker.childopts"), "{}", run.stderr);
    assert_exact_counts(&run.stderr);

    let cluster = user.cluster().start();
    cluster.ok(&["submit", "flux/main.yaml", "--var", "input=gale.txt", "--name", "w", "--wait"]);
    assert_exact_counts(&cluster.ok(&["logs", "w"]));
}

#[test]
fn a_malformed_file_is_refused_and_submits_nothing() {
    let cluster = squall!().cluster().start();
    let example = fs::read_to_string(format!("{EXAMPLE}/topology.yaml")).unwrap();
    assert_eq!(cluster.ok(&["check", &cluster.write("flux/t.yaml", &example)]), "words is valid\n");
    let cases = [
        ("args: [word]}", "args: [wrod]}", "no field `wrod`"),
        ("name: words\n\n", "", "needs `name`"),
        ("{type: SHUFFLE}", "{type: SHUFFLE", "not valid YAML"),
        ("parallelism: 2", "parallelism: ${tasks}", "${tasks} has no value"),
        ("bolts.FluxShellBolt", "bolts.LogInfoBolt", "LogInfoBolt, which Squall cannot run"),
    ];
    for (old, new, expected) in cases {
        let file = cluster.write("flux/t.yaml", example.replace(old, new));
        let error = cluster.fails(&["submit", &file]);
        assert!(error.contains(expected), "{error}");
        let report = cluster.run(&["check", "--json", &file]).stdout;
        let report: Value = serde_json::from_str(&report).unwrap();
        assert!(report["problems"][0]["message"].as_str().unwrap().contains(expected), "{report}");
    }
    assert_eq!(cluster.json(&["list"]), Value::Array(Vec::new()));
}
