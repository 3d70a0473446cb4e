use std::io::Read;
use std::process::Stdio;

use serde_json::{Value, json};
use squall_tests::{containers, is_alive, squall, wait_until};

use super::{assert_says, shell_job};

#[test]
fn a_service_is_submitted_watched_and_killed() {
    let cluster = squall!().cluster().agent_flags(&["--label", "zone=a"]).start();
    let job = shell_job(&cluster, "sleeper", "service", "exec sleep 600", "");
    cluster.ok(&["submit", &job, "--name", "web", "--priority", "-3", "--wait-ready", "80s"]);
    assert_says(&cluster.fails(&["submit", &job, "--name", "web"]), "web");

    let status = cluster.wait_for_status("web", "a task", |it| containers(it, "task").len() == 1);
    assert_eq!(containers(&status, "master")[0]["node"], "agent-0");
    let pid = containers(&status, "task")[0]["pid"].as_u64().unwrap() as u32;
    assert!(is_alive(pid));
    for command in ["status", "top"] {
        let text = cluster.ok(&[command, "web"]);
        let row = text.lines().find(|line| line.starts_with("task")).unwrap_or_default();
        assert_says(row, &pid.to_string());
    }
    let listed = &cluster.json(&["list"])[0];
    for (key, value) in [("name", "web"), ("tenant", "default"), ("state", "running")] {
        assert_eq!(listed[key], value);
    }
    assert_eq!(listed["priority"], -3);
    assert_says(&cluster.ok(&["list"]), "running");
    assert_eq!(cluster.json(&["errors", "web"]), json!([]));

    let node = &cluster.json(&["node", "list"])[0];
    assert_eq!(node["capacity"], json!({"cpu": 16.0, "memory": 16_u64 << 30}));
    assert_eq!(node["version"], squall_protocol::RELEASE);
    assert_says(&cluster.ok(&["node", "list"]), "zone=a");
    assert_says(&cluster.ok(&["cluster", "status"]), "leader");

    cluster.ok(&["kill", "web"]);
    assert_eq!(cluster.status("web")["state"], "killed");
    wait_until("the task to end", || !is_alive(pid));
    assert_says(&cluster.fails(&["status", "absent"]), "absent");
}

#[test]
fn waiting_for_a_job_that_fails_exits_1_with_a_harmless_reason() {
    let cluster = squall!().cluster().start();
    let script = r"printf 'no \033[2J luck\n' >&2; exit 7";
    let job = shell_job(&cluster, "doomed", "batch", script, "attempts: 1");
    let error = cluster.fails(&["submit", &job, "--wait"]);
    assert_says(&error, "doomed failed");
    for text in [error, cluster.ok(&["status", "doomed"])] {
        assert_says(&text, "luck");
        assert!(!text.contains('\x1b'), "{text:?}");
    }
}

#[test]
fn logs_are_filtered_by_stream_component_and_age() {
    let cluster = squall!().cluster().start();
    let script = "echo $GREETING; echo '[split:2] one' >&2; echo '[splitter:3] two' >&2";
    let job = shell_job(&cluster, "talk", "batch", script, "env: {GREETING: '${word}'}");
    let ended = cluster.json(&["submit", &job, "--var", "word=a=b", "--wait"]);
    assert_eq!(ended["state"], "succeeded");

    let all = cluster.ok(&["logs", "talk", "--since", "1h", "-f"]);
    assert!(all.contains("a=b\n") && all.contains("two\n"), "{all}");
    assert_eq!(cluster.output("talk"), "a=b\n");
    assert_eq!(cluster.ok(&["logs", "talk", "--component", "split"]), "[split:2] one\n");
    wait_until("the lines to age", || cluster.ok(&["logs", "talk", "--since", "1ms"]).is_empty());
    let line: Value = cluster.json(&["logs", "talk", "--only", "stdout"]);
    assert_eq!((&line["role"], &line["line"]), (&json!("task"), &json!("a=b")));
}

#[test]
fn logs_name_their_containers_and_pick_among_them() {
    let cluster = squall!().cluster().start();
    let job =
        shell_job(&cluster, "pair", "batch", "echo I am $SQUALL_INDEX", "count: 2\ngang: true");
    cluster.ok(&["submit", &job, "--wait"]);
    let logs =
        |flags: &[&str]| cluster.ok(&[&["logs", "pair", "--only", "stdout"], flags].concat());
    let prefixed = logs(&["--prefix"]);
    let mut said = Vec::new();
    for (container, line) in prefixed.lines().map(|it| it.split_once(" | ").unwrap()) {
        assert!(container.starts_with("task-"), "{prefixed}");
        assert_eq!(logs(&["--container", container]), format!("{line}\n"));
        said.push(line);
    }
    said.sort();
    assert_eq!(said, ["I am 0", "I am 1"]);
    assert_eq!(logs(&["--container", "task"]).lines().count(), 2);
    assert_eq!(logs(&["--container", "master"]), "");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let cluster = squall!().cluster().start();
    cluster.ok(&["submit", &shell_job(&cluster, "long", "batch", "seq 100000", ""), "--wait"]);
    let mut command = cluster.command(&["logs", "long"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    assert_eq!(String::from_utf8_lossy(&child.wait_with_output().unwrap().stderr), "");
}
