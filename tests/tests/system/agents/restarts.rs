//! Containers outlive their agent.

use squall_tests::{Cluster, containers, is_alive, squall, wait_until};

use super::await_file;
use super::scripts::*;

#[test]
fn a_restarted_agent_adopts_running_containers_and_can_stop_them() {
    let mut cluster = squall!().cluster().losing_no_node().start();
    let gate = await_file(&cluster.path("gate"));
    submit(&cluster, "job", SERVICE, &format!("echo before; {gate}; echo after; exec sleep 300"));
    let pid = task_pid(&cluster, "job");

    cluster.agents[0].restart();
    assert_eq!(cluster.agents[0].stop().code, Some(0));
    cluster.write("gate", "");
    cluster.agents[0].restart();
    let logs = || cluster.run(&["logs", "job", "--only", "stdout"]).stdout;
    wait_until("the logs", || logs() == "before\nafter\n");
    let status = cluster.status("job");
    let task = containers(&status, "task")[0];
    assert_eq!((&task["pid"], &task["restarts"]), (&pid.into(), &0.into()));

    cluster.ok(&["kill", "job"]);
    wait_until("the agent to tidy up", || !is_alive(pid) && is_tidy(&cluster.agents[0].data));
}

#[test]
fn an_exit_while_the_agent_is_down_keeps_its_code_and_logs() {
    let mut cluster = squall!().cluster().losing_no_node().start();
    let gate = await_file(&cluster.path("gate"));
    submit(&cluster, "job", ONCE, &format!("{gate}; echo unseen; echo sorry >&2; exit 42"));
    let shim = parent_of(task_pid(&cluster, "job"));
    cluster.agents[0].kill();
    cluster.write("gate", "");
    wait_until("the task to end", || !is_alive(shim));

    cluster.agents[0].restart();
    assert!(failure_of(&cluster, "job").contains("exited with code 42: sorry"));
    assert_eq!(cluster.output("job"), "unseen\n");
}

#[test]
fn a_stopped_agents_containers_can_be_ended_but_a_running_agent_keeps_its_directory() {
    let mut cluster = squall!().cluster().start();
    submit(&cluster, "job", SERVICE, "exec sleep 300");
    let pid = task_pid(&cluster, "job");
    let data = cluster.agents[0].data.to_str().unwrap().to_owned();
    let (end, address) =
        (["agent", "--data", &data, "--end-containers"], Cluster::unused_address());
    assert!(cluster.fails(&end).contains("another agent"));
    assert!(
        cluster.fails(&["agent", "--data", &data, "--listen", &address]).contains("another agent")
    );

    cluster.agents[0].kill();
    assert!(is_alive(pid));
    cluster.ok(&end);
    assert!(!is_alive(pid) && is_tidy(&cluster.agents[0].data));
}
