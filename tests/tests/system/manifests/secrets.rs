use serde_json::json;
use squall_tests::{Cluster, squall};

use super::tuples;

const VALUE: &str = "hunter 2, \"quoted\"";

fn cluster() -> Cluster {
    let cluster = squall!().cluster().start();
    assert_eq!(cluster.run_with_input(&["secret", "set", "db-password"], VALUE).code, Some(0));
    cluster
}

#[test]
fn a_secret_reaches_a_task_as_a_variable_and_as_an_argument() {
    let cluster = cluster();
    let manifest = r#"
name: task
kind: batch
command: [sh, -c, 'printf "%s\n" "$PASSWORD" "$1"; env | grep -c SQUALL_SECRET; true', sh, {secret: db-password}]
env: {PASSWORD: {secret: db-password}}
"#;
    cluster.ok(&["submit", &cluster.write("job/job.yaml", manifest), "--wait"]);
    assert_eq!(cluster.output("task"), format!("{VALUE}\n{VALUE}\n0\n"));
    assert!(!cluster.status("task").to_string().contains("hunter"));
}

#[test]
fn a_secret_reaches_a_built_in_setting() {
    let cluster = cluster();
    let manifest = "\
name: flow
spouts:
  lines: {use: generate, with: {count: 1, lines: [{secret: db-password}]}}
bolts:
  trim: {use: project, with: {fields: [line]}, inputs: [{from: lines}]}
  out: {use: print, inputs: [{from: trim}]}
";
    cluster.ok(&["submit", &cluster.write("job/job.yaml", manifest), "--wait"]);
    assert_eq!(tuples(&cluster.output("flow")), [json!({"line": VALUE})]);
}

#[test]
fn an_error_names_a_secret_and_never_shows_it() {
    let cluster = cluster();
    let manifest =
        "{name: flow, spouts: {lines: {use: file, with: {path: {secret: db-password}}}}}";
    let mut shown = cluster.fails(&["submit", &cluster.write("job/job.yaml", manifest), "--wait"]);
    assert!(shown.contains("secret `db-password`"), "{shown}");
    for command in ["status", "errors", "logs"] {
        shown += &cluster.ok(&[command, "flow"]);
    }
    assert!(!shown.contains("hunter"), "{shown}");
}
