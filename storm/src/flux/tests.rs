use serde_json::json;

use super::*;
use crate::testing::folder_with;

const WORDS: &str = "
name: words
spouts:
- id: lines
  className: org.apache.storm.flux.wrappers.spouts.FluxShellSpout
  constructorArgs: [[node, lines.js], [line, n]]
bolts:
- id: cut
  className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
  constructorArgs: [[python3, cut.py]]
  parallelism: 3
streams:
- {from: lines, to: cut, grouping: {type: FIELDS, args: [line]}}
";

/// The first file is the topology.
fn translate_files(files: &[(&str, &str)], vars: &[(&str, &str)]) -> Result<Translation> {
    let folder = folder_with(files);
    let vars: Vec<_> = vars.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let filter = Some(folder.path().join("dev.properties")).filter(|path| path.exists());
    let options = Options { filter: filter.as_deref(), vars: &vars, target: Target::Cluster };
    translate(&folder.path().join(files[0].0), &options)
}

fn with(more: &str) -> Translation {
    translate_files(&[("t.yaml", &format!("{WORDS}{more}"))], &[]).unwrap()
}

fn edited(old: &str, new: &str) -> Result<Translation> {
    assert!(WORDS.contains(old), "{old}");
    translate_files(&[("t.yaml", &WORDS.replace(old, new))], &[])
}

#[test]
fn shell_components_become_commands_that_run_in_resources() {
    let translation = translate_files(&[("t.yaml", WORDS), ("resources/cut.py", "")], &[]).unwrap();
    let expected = json!({
        "name": "words",
        "workers": 1,
        "resources": {"cpu": 1.0, "memory": "512MiB"},
        "spouts": {"lines": {
            "command": ["node", "lines.js"], "streams": {"default": ["line", "n"]}, "parallelism": 1,
        }},
        "bolts": {"cut": {
            "command": ["python3", "cut.py"], "streams": {}, "parallelism": 3,
            "inputs": [{"from": "lines", "stream": "default", "grouping": "fields", "by": ["line"]}],
        }},
    });
    assert_eq!(translation.json(), expected);
    assert!(translation.folder.ends_with("resources") && translation.notes.is_empty());
}

#[test]
fn config_methods_declare_streams_and_a_components_own_settings() {
    let methods = "numTasks: '20'
  cpuLoad: 50
  offHeapMemoryLoad: -1
  configMethods:
  - {name: setDefaultStream, args: [[word]]}
  - {name: setNamedStream, args: [bad, [why]]}
  - {name: addComponentConfig, args: [topology.tick.tuple.freq.secs, 5]}
  - {name: addComponentConfig, args: [answers, [no, 'no', n]]}";
    let manifest = edited("parallelism: 3", methods).unwrap().json();
    let cut = &manifest["bolts"]["cut"];
    assert_eq!(cut["streams"], json!({"default": ["word"], "bad": ["why"]}));
    assert_eq!((&cut["tick"], &cut["parallelism"]), (&json!("5000ms"), &json!(20)));
    assert_eq!(cut["config"]["answers"], json!([false, "no", "n"]));
    assert_eq!(manifest["resources"], json!({"cpu": 10.1, "memory": "2688MiB"}));
}

#[test]
fn settings_are_mapped_or_listed() {
    let translation = with(
        "config:
  topology.workers: 9
  topology.acker.executors: 0
  topology.message.timeout.secs: '45'
  topology.max.spout.pending: 100
  topology.max.task.parallelism: 2
  topology.priority: 9
  topology.environment: {TZ: UTC}
  topology.tasks: null
  topology.worker.childopts: -Xmx1g
  topology.stats.sample.rate: 1
  pystorm.log.path: /var/log/storm
  squall.resources.memory: 1GiB
  mine: {deep: off}",
    );
    let manifest = translation.json();
    let expected = json!({
        "workers": 3, "guarantee": "at-most-once", "message_timeout": "45000ms", "priority": 20,
        "max_pending": 100, "env": {"TZ": "UTC"}, "resources": {"cpu": 1.0, "memory": "1GiB"},
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&manifest[key], value, "{key}");
    }
    assert_eq!(manifest["config"]["mine"], json!({"deep": false}));
    assert_eq!(manifest["config"].get("pystorm.log.path"), None);
    let [logs, idle] = &translation.notes[..] else { panic!("{:?}", translation.notes) };
    assert!(logs.contains("squall logs"));
    assert!(idle.ends_with("effect: topology.stats.sample.rate, topology.worker.childopts"));

    let untimed = with("config: {topology.enable.message.timeouts: no}");
    assert_eq!(untimed.json()["message_timeout"], "never");
}

#[test]
fn properties_come_from_the_filter_the_flags_and_the_environment() {
    let config = "config: # ${in.a.comment}
  hosts: ${hosts}
  picked: ['${hosts[1]}', ${count}]
  path: '${ENV-PATH}'
  shell: '${K:-x} ${kept}'";
    let filter = ("dev.properties", "hosts: [\"a\", \"b\"]\ncount = 1");
    let vars = [("count", "2"), ("kept", "${kept}")];
    let translation = translate_files(&[("t.yaml", &format!("{WORDS}{config}")), filter], &vars);
    let path = std::env::var("PATH").unwrap();
    assert_eq!(
        translation.unwrap().json()["config"],
        json!({"hosts": ["a", "b"], "picked": ["b", 2], "path": path, "shell": "$${K:-x} $${kept}"})
    );
}

#[test]
fn an_include_fills_gaps_unless_it_overrides() {
    let root = "name: root\nconfig: {a: 1, b: 1}
includes:
- {file: /parts/words.yaml, resource: true}
- {file: late.yaml, override: true}";
    let words = format!("{WORDS}config: {{a: 2, c: 2}}");
    let late = "config: {b: 3}\nincludes: [{file: t.yaml}]";
    let files = [("t.yaml", root), ("parts/words.yaml", &words), ("late.yaml", late)];
    let translation = translate_files(&files, &[]).unwrap();
    let manifest = translation.json();
    assert_eq!(
        (&manifest["name"], &manifest["config"]),
        (&json!("root"), &json!({"a": 1, "b": 3, "c": 2}))
    );
    assert_eq!(manifest["bolts"]["cut"]["inputs"][0]["from"], "lines");
    assert!(translation.notes[0].contains("late.yaml are not followed"));
}

#[test]
fn a_bolt_with_no_input_is_left_out() {
    let translation = edited("bolts:", "bolts:\n- {id: idle, className: a.Idle}").unwrap();
    assert_eq!(translation.json()["bolts"].get("idle"), None);
    assert!(translation.notes[0].contains("`idle` has no input"));
}

#[test]
fn every_java_class_is_refused_by_name_with_the_nearest_built_in() {
    let text = WORDS
        .replace(SHELL_SPOUT, "org.apache.storm.kafka.spout.KafkaSpout")
        .replace(SHELL_BOLT, "com.example.Enrich")
        .replace("FIELDS, args: [line]", "CUSTOM, customClass: {className: a.PartialKeyGrouping}");
    let error = translate_files(&[("t.yaml", &text)], &[]).unwrap_err().to_string();
    let [spout, bolt, grouping] = error.lines().collect::<Vec<_>>()[..] else { panic!("{error}") };
    assert!(spout.contains("kafka.spout.KafkaSpout") && spout.contains("`use: kafka`"));
    assert!(bolt.contains("`cut` is the Java class com.example.Enrich"));
    assert!(grouping.contains("a.PartialKeyGrouping") && grouping.contains("partial-key"));
}

#[test]
fn a_malformed_file_is_refused_with_the_cause() {
    let cases = [
        ("parallelism: 3", "paralelism: 3", "line 11"),
        ("className:", "classname:", "classname"),
        (
            "streams:\n- {from: lines",
            "- {id: idle, className: a.Idle}\nstreams:\n- {from: idle",
            "bolt `idle` has no input, and `cut` reads it",
        ),
        ("parallelism: 3", "parallelism: many", "line 11"),
        ("parallelism: 3", "parallelism: 0", "bolt `cut`: parallelism"),
        ("parallelism: 3", "parallelism: ${n}", "line 11: ${n} has no value"),
        ("parallelism: 3", "configMethods: [{name: setUp}]", "cannot call `setUp`"),
        ("[[python3, cut.py]]", "[python3, cut.py]", "a list of text"),
        ("[[python3, cut.py]]", "[]", "a command and its fields"),
        ("bolts.FluxShellBolt", "FluxShellBolt", "did you mean"),
        ("id: cut", "id: lines", "two components are named `lines`"),
        ("to: cut", "to: cat", "there is no bolt `cat`"),
        ("FIELDS", "HASH", "`HASH` is not one of"),
        (", args: [line]", "", "FIELDS needs `args`"),
        ("name: words", "config: {topology.workers: 1.5}", "topology.workers: expected a whole"),
        ("name: words", "config: {topology.multilang.serializer: a.Pack}", "only JSON"),
        ("name: words", "config: {squall.workers.x: 1}", "squall.workers.x: a manifest has"),
        ("name: words", "includes: [{file: absent.yaml}]", "cannot read absent.yaml"),
        ("name: words", "topologySource: {className: a.Source}", "the Java class a.Source"),
    ];
    for (old, new, expected) in cases {
        let error = format!("{:#}", edited(old, new).unwrap_err());
        assert!(error.contains(expected), "{new}: {error}");
    }
}

#[test]
fn only_flux_is_taken_for_flux() {
    let is_flux = |text| recognizes(&folder_with(&[("t.yaml", text)]).path().join("t.yaml"));
    assert!(is_flux(WORDS) && is_flux("includes: [{file: ${part}}]"));
    assert!(is_flux("spouts: [{id: a, classname: b}]"));
    let manifests = [
        "{name: a, config: {className: b}, spouts: {className: {use: file}}}",
        "{name: a, spouts: [{use: file}]}",
        "[",
        "",
    ];
    assert!(!manifests.into_iter().any(is_flux));
}
