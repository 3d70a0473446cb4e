use serde_json::json;
use squall_tests::{Signal, containers, is_alive, signal, squall, wait_until};

use super::{lines, pids, submit, wait_for_reason, wait_for_tasks};

#[test]
fn a_killed_task_of_a_service_restarts_and_the_others_are_left_alone() {
    let cluster = squall!().cluster().start();
    submit(&cluster, "web", "exec sleep 600", json!({"kind": "service", "count": 2}));
    let before = pids(&wait_for_tasks(&cluster, "web", 2), "task");
    signal(before[0], Signal::KILL);
    let status = cluster.wait_for_status("web", "a restart", |status| {
        containers(status, "task").iter().map(|task| &task["restarts"]).eq([1, 0].iter())
    });
    assert_eq!(pids(&status, "task")[1], before[1]);
    assert!(containers(&status, "task")[0]["reason"].as_str().unwrap().contains("SIGKILL"));

    cluster.ok(&["kill", "web"]);
    assert_eq!(cluster.status("web")["state"], "killed");
    wait_until("the tasks to end", || !pids(&status, "task").into_iter().any(is_alive));
}

#[test]
fn a_service_that_keeps_crashing_is_never_given_up_and_shows_the_cause() {
    let cluster = squall!().cluster().start();
    let script = "echo run >> $DIR/runs; echo port in use >&2; exit 3";
    submit(&cluster, "web", script, json!({"kind": "service"}));
    wait_until("more runs than a batch task gets", || lines(&cluster, "runs").len() > 4);
    let status = wait_for_reason(&cluster, "web", "exited with code 3: port in use");
    assert_eq!(status["state"], "running");
}

#[test]
fn a_killed_service_has_time_to_clean_up() {
    let cluster = squall!().cluster().start();
    let script = "trap 'sleep 0.2; echo clean > $DIR/left; exit' TERM; echo > $DIR/up; await never";
    submit(&cluster, "web", script, json!({"kind": "service"}));
    wait_until("the trap to be set", || cluster.path("up").exists());
    cluster.ok(&["kill", "web"]);
    assert_eq!(lines(&cluster, "left"), ["clean"]);
}
