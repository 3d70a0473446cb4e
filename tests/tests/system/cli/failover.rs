use squall_tests::{containers, squall};

use super::shell_job;

#[test]
fn commands_and_jobs_outlive_the_leader() {
    let mut cluster = squall!().cluster().managers(3).start();
    let gate = cluster.path("gate");
    let script = format!("echo before; until [ -e {gate:?} ]; do sleep 0.05; done; echo after");
    let job = shell_job(&cluster, "gated", "batch", &script, "");
    let mut waiting = cluster.spawn(&["submit", &job, "--wait"]);
    waiting.wait_for_text("Submitted");
    let mut following = cluster.spawn(&["logs", "gated", "-f", "--only", "stdout"]);
    following.wait_for_text("before");
    let task = |status: &_| containers(status, "task").first().map(|task| task["pid"].clone());
    let before = task(&cluster.wait_for_status("gated", "a task", |now| task(now).is_some()));

    let old = cluster.leader();
    cluster.managers[old].kill();
    cluster.ok(&["submit", &shell_job(&cluster, "later", "batch", "echo hi", ""), "--wait"]);
    assert_ne!(cluster.leader(), old);
    assert_eq!(cluster.output("later"), "hi\n");
    cluster.wait_for_status("gated", "the same task", |now| task(now) == before);

    cluster.write("gate", "");
    assert_eq!(waiting.wait().code, Some(0));
    assert_eq!(following.wait().stdout, "before\nafter\n");
}

#[test]
fn a_login_learns_of_managers_that_joined_after_it() {
    let mut cluster = squall!().cluster().agents(0).start();
    let early = cluster.log_in(&cluster.token(&["--for", "admin"]));
    cluster.add_manager();
    cluster.add_manager();
    squall_tests::wait_until("the login to list three managers", || {
        early.ok(&["list"]);
        early.json(&["context", "list"])[0]["managers"].as_array().unwrap().len() == 3
    });
    cluster.managers[0].kill();
    early.ok(&["tenant", "set", "ads"]);
}

#[test]
fn the_same_command_lines_restart_a_whole_cluster() {
    let mut cluster = squall!().cluster().start();
    cluster.ok(&["tenant", "set", "ads"]);
    assert_eq!(cluster.agents[0].stop().code, Some(0));
    cluster.managers[0].restart();
    cluster.agents[0].restart();
    let job = shell_job(&cluster, "hello", "batch", "true", "");
    cluster.ok(&["submit", &job, "--tenant", "ads", "--wait"]);
}
