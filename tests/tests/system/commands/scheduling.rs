use serde_json::{Value, json};
use squall_tests::{containers, is_alive, squall, wait_until};

use super::{lines, manifest, pids, sorted, submit, wait_for_reason, wait_for_tasks};

fn nodes(status: &Value) -> Vec<&str> {
    sorted(containers(status, "task").iter().map(|task| task["node"].as_str().unwrap()))
}

#[test]
fn a_gang_waits_until_all_of_it_can_start() {
    let cluster = squall!().cluster().agent_flags(&["--cpu", "4.5"]).start();
    submit(&cluster, "blocker", "await go", json!({}));
    wait_for_tasks(&cluster, "blocker", 1);
    let script = "echo > $DIR/$SQUALL_INDEX; for other in 0 1 2 3; do await $other; done";
    submit(&cluster, "gang", script, json!({"count": 4, "gang": true}));
    let status = wait_for_reason(&cluster, "gang", "only cpu=3.4 is free");
    assert_eq!((&status["state"], &status["containers"]), (&json!("pending"), &json!([])));
    cluster.write("go", "");
    cluster.wait_for_state("gang", "succeeded");
}

#[test]
fn tasks_follow_labels_and_spread() {
    let mut cluster = squall!().cluster().agents(0).start();
    cluster.add_agent(&["--label", "zone=a", "--cpu", "64", "--memory", "64GiB"]);
    cluster.add_agent(&["--label", "zone=a"]);
    let placed =
        |count: u32, placement| json!({"kind": "service", "count": count, "placement": placement});
    submit(&cluster, "in-b", "exec sleep 600", placed(2, json!({"labels": {"zone": "b"}})));
    wait_for_reason(&cluster, "in-b", "no node has the labels zone=b");

    cluster.add_agent(&["--label", "zone=b"]);
    assert_eq!(nodes(&wait_for_tasks(&cluster, "in-b", 2)), ["agent-2"; 2]);
    submit(&cluster, "by-node", "exec sleep 600", placed(3, json!({"spread": "node"})));
    assert_eq!(nodes(&wait_for_tasks(&cluster, "by-node", 3)), ["agent-0", "agent-1", "agent-2"]);
    submit(&cluster, "by-zone", "exec sleep 600", placed(4, json!({"spread": "zone"})));
    let status = wait_for_tasks(&cluster, "by-zone", 4);
    assert_eq!(nodes(&status).iter().filter(|&&node| node == "agent-2").count(), 2);
}

#[test]
fn waiting_jobs_start_in_order_of_priority() {
    let cluster = squall!().cluster().agent_flags(&["--cpu", "1.1"]).start();
    submit(&cluster, "blocker", "await go", json!({}));
    wait_for_tasks(&cluster, "blocker", 1);
    for (name, priority) in [("low", -1), ("usual", 0), ("high", 5)] {
        submit(&cluster, name, "echo $SQUALL_JOB >> $DIR/order", json!({"priority": priority}));
    }
    cluster.write("go", "");
    cluster.wait_for_state("low", "succeeded");
    assert_eq!(lines(&cluster, "order"), ["high", "usual", "low"]);
}

#[test]
fn status_says_which_limit_holds_a_job_back() {
    let cluster = squall!().cluster().start();
    submit(&cluster, "huge", "true", json!({"resources": {"memory": "64GiB"}}));
    wait_for_reason(&cluster, "huge", "needs memory=64GiB, and the largest node has memory=16GiB");

    cluster.ok(&["tenant", "set", "default", "--max", "cpu=2.5"]);
    submit(&cluster, "many", "exec sleep 600", json!({"count": 4}));
    wait_for_reason(&cluster, "many", "tenant default has taken cpu=2.1 of its maximum of cpu=2.5");
    cluster.ok(&["tenant", "set", "default", "--max", "cpu=5"]);
    wait_for_tasks(&cluster, "many", 4);
}

#[test]
fn a_job_that_could_never_fit_its_quota_is_refused_with_the_numbers() {
    let cluster = squall!().cluster().start();
    cluster.ok(&["tenant", "set", "default", "--max", "cpu=3"]);
    let job = manifest(&cluster, "gang", "true", json!({"count": 3, "gang": true}));
    let error = cluster.fails(&["submit", &job]);
    assert!(error.contains("needs cpu=3.1") && error.contains("default is cpu=3"), "{error}");
    assert_eq!(cluster.json(&["list"]), json!([]));
}

#[test]
fn preemption_does_not_use_up_a_tasks_attempts() {
    let cluster = squall!().cluster().start();
    let script = "echo $SQUALL_ATTEMPT >> $DIR/attempts; await go";
    submit(&cluster, "job", script, json!({"count": 3, "attempts": 1}));
    wait_until("all three to start", || lines(&cluster, "attempts").len() == 3);
    let tasks = pids(&wait_for_tasks(&cluster, "job", 3), "task");
    cluster.ok(&["tenant", "set", "default", "--max", "cpu=1.5"]);
    cluster.wait_for_status("job", "one task, and why the others ended", |status| {
        containers(status, "task").len() == 1
            && status["containers"].to_string().contains("is over its maximum")
    });
    wait_until("them to be gone", || tasks.iter().filter(|&&pid| is_alive(pid)).count() == 1);
    cluster.write("go", "");
    cluster.wait_for_state("job", "succeeded");
    assert_eq!(lines(&cluster, "attempts"), ["1"; 5]);
}

#[test]
fn many_small_jobs_do_not_fill_a_quota_with_their_masters() {
    let cluster = squall!().cluster().start();
    cluster.ok(&["tenant", "set", "default", "--max", "cpu=0.6"]);
    let names = Vec::from_iter((0..7).map(|job| format!("job-{job}")));
    for name in &names {
        submit(&cluster, name, "await go", json!({"resources": {"cpu": 0.2}}));
    }
    cluster.write("go", "");
    for name in &names {
        cluster.wait_for_state(name, "succeeded");
    }
}

#[test]
fn a_job_of_5000_tasks_does_not_stall_its_neighbour() {
    let cluster = squall!().cluster().agent_flags(&["--cpu", "4.1"]).start();
    submit(&cluster, "flood", "echo >> $DIR/flooded; sleep 0.2", json!({"count": 5000}));
    wait_until("the flood to fill the node", || lines(&cluster, "flooded").len() >= 4);
    let neighbour = manifest(&cluster, "neighbour", "true", json!({"count": 3}));
    cluster.ok(&["submit", &neighbour, "--wait"]);
    assert_eq!(cluster.status("flood")["state"], "running");
    cluster.ok(&["kill", "flood"]);
}
