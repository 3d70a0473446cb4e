use serde_json::json;
use squall_tests::{Signal, containers, is_alive, signal, squall};

use super::{lines, manifest, pids, sorted, submit, wait_for_reason, wait_for_tasks};

#[test]
fn each_task_of_a_batch_runs_once_and_knows_its_place() {
    let cluster = squall!().cluster().agents(2).start();
    let script = "echo $SQUALL_INDEX/$SQUALL_COUNT $SQUALL_TENANT/$SQUALL_JOB $REGION";
    let job = manifest(&cluster, "render", script, json!({"count": 200, "env": {"REGION": "eu"}}));
    cluster.ok(&["submit", &job, "--wait"]);
    let expected = (0..200).map(|index| format!("{index}/200 default/render eu"));
    assert_eq!(sorted(cluster.output("render").lines().map(String::from)), sorted(expected));
    assert_eq!(cluster.json(&["tenant", "list"])[0]["used"]["cpu"], 0.0);
}

#[test]
fn a_failing_task_is_tried_again_until_its_attempts_are_used_up() {
    let cluster = squall!().cluster().start();
    let flaky =
        manifest(&cluster, "flaky", "echo $SQUALL_ATTEMPT; [ $SQUALL_ATTEMPT = 3 ]", json!({}));
    cluster.ok(&["submit", &flaky, "--wait"]);
    assert_eq!(cluster.output("flaky"), "1\n2\n3\n");

    for (name, keys, attempts) in [("three", json!({}), 3), ("five", json!({"attempts": 5}), 5)] {
        let job = manifest(&cluster, name, "echo try; echo no such frame >&2; exit 7", keys);
        let error = cluster.fails(&["submit", &job, "--wait"]);
        let cause = format!("task 0 failed {attempts} times: exited with code 7: no such frame");
        assert!(error.contains(&cause), "{error}");
        assert_eq!(cluster.output(name).lines().count(), attempts);
    }
}

#[test]
fn a_missing_command_fails_the_job_and_is_named() {
    let cluster = squall!().cluster().start();
    let job = manifest(&cluster, "typo", "", json!({"command": ["no-such-command"]}));
    let error = cluster.fails(&["submit", &job, "--wait"]);
    assert!(error.contains("could not start") && error.contains("no-such-command"), "{error}");
}

#[test]
fn a_new_master_adopts_running_tasks_and_repeats_no_finished_one() {
    let cluster = squall!().cluster().start();
    let script = "echo $SQUALL_INDEX >> $DIR/started; [ $SQUALL_INDEX -lt 5 ] || await go";
    submit(&cluster, "job", script, json!({"count": 8}));
    wait_for_reason(&cluster, "job", "5 of 8 tasks have finished");
    let before = cluster.wait_for_status("job", "the other three alone", |status| {
        let tasks = pids(status, "task");
        tasks.len() == 3 && tasks.into_iter().all(is_alive)
    });

    let master = pids(&before, "master");
    signal(master[0], Signal::KILL);
    let after = cluster.wait_for_status("job", "a new master", |status| {
        containers(status, "master").len() == 1 && pids(status, "master") != master
    });
    assert_eq!(pids(&after, "task"), pids(&before, "task"));
    cluster.write("go", "");
    cluster.wait_for_state("job", "succeeded");
    assert_eq!(sorted(lines(&cluster, "started")), ["0", "1", "2", "3", "4", "5", "6", "7"]);
}

#[test]
fn a_batch_goes_on_under_a_new_leader() {
    let mut cluster =
        squall!().cluster().managers(3).agent_flags(&["--cpu", "2.5"]).losing_no_node().start();
    submit(&cluster, "job", "echo $SQUALL_INDEX >> $DIR/started; await go", json!({"count": 6}));
    wait_for_tasks(&cluster, "job", 2);
    let leader = cluster.leader();
    cluster.managers[leader].kill();
    cluster.write("go", "");
    cluster.wait_for_state("job", "succeeded");
    assert_eq!(sorted(lines(&cluster, "started")), ["0", "1", "2", "3", "4", "5"]);
}
