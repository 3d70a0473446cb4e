//! Starting and ending containers.

use std::fs;
use std::io::ErrorKind;
use std::net::UdpSocket;

use squall_tests::{Signal, containers, is_alive, signal, squall, wait_for, wait_until};

use super::scripts::*;

/// Prints the pids of a child, and of a grandchild that has left the session and lost its parent.
const SPAWN_STRAYS: &str = "sleep 300 & echo $!; setsid sh -c 'sleep 300 & echo $!'";

fn pids_in(output: &str) -> Vec<u32> {
    output.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn a_failure_is_reported_with_its_cause() {
    let cluster = squall!().cluster().start();
    submit(&cluster, "exits", ONCE, "echo 'the disk is on fire' >&2; exit 7");
    submit(&cluster, "dies", ONCE, "kill -SEGV $$");
    let missing = format!("name: missing\ncommand: [no-such-program]\n{ONCE}");
    cluster.ok(&["submit", &cluster.write("missing/job.yaml", missing)]);

    assert!(failure_of(&cluster, "exits").contains("exited with code 7: the disk is on fire"));
    assert!(failure_of(&cluster, "dies").contains("SIGSEGV"));
    assert!(failure_of(&cluster, "missing").contains("no-such-program"));
}

#[test]
fn each_task_has_its_own_copy_of_files_that_were_fetched_once() {
    let cluster = squall!().cluster().start();
    cluster.write("many/data/note", "original\n");
    let keys = "kind: batch\ncount: 12\nresources: {cpu: 0.1, memory: 64MiB}";
    submit(&cluster, "many", keys, "cat data/note; echo changed > data/note");
    cluster.wait_for_state("many", "succeeded");
    assert_eq!(cluster.output("many"), "original\n".repeat(12));
    // The master's program, and the job's files.
    assert_eq!(cluster.agents[0].log().matches("fetched an artifact").count(), 2);
    wait_until("the agent to tidy up", || is_tidy(&cluster.agents[0].data));
}

#[test]
fn a_task_is_told_of_its_job_and_shares_a_cache_with_later_ones() {
    let cluster = squall!().with_env("OF_THE_AGENT", "leaked").cluster().start();
    let script = "echo $SQUALL_JOB $SQUALL_TENANT $OF_THE_AGENT > $SQUALL_CACHE/note";
    output_of(&cluster, "first", script);
    assert_eq!(output_of(&cluster, "second", "cat $SQUALL_CACHE/note"), "first default\n");
}

#[test]
fn no_descendant_outlives_the_main_process() {
    let cluster = squall!().cluster().start();
    let strays = pids_in(&output_of(&cluster, "exits", SPAWN_STRAYS));
    assert_eq!(strays.len(), 2);
    assert!(!strays.into_iter().any(is_alive));

    submit(&cluster, "killed", ONCE, &format!("{SPAWN_STRAYS}; exec sleep 300"));
    let strays = wait_for("the strays", || {
        Some(pids_in(&cluster.output("killed"))).filter(|pids| pids.len() == 2)
    });
    signal(task_pid(&cluster, "killed"), Signal::KILL);
    assert!(failure_of(&cluster, "killed").contains("SIGKILL"));
    assert!(!strays.into_iter().any(is_alive));
}

#[test]
fn a_container_ends_with_its_shim() {
    let cluster = squall!().cluster().start();
    submit(&cluster, "job", ONCE, "sleep 300 & echo $!; wait");
    let child = wait_for("the child", || pids_in(&cluster.output("job")).pop());
    let main = task_pid(&cluster, "job");
    signal(parent_of(main), Signal::KILL);
    assert!(failure_of(&cluster, "job").contains("shim was killed"));
    wait_until("its processes to end", || !is_alive(main) && !is_alive(child));
}

#[test]
fn containers_run_on_and_start_when_the_parent_of_the_shims_is_killed() {
    let cluster = squall!().cluster().start();
    submit(&cluster, "old", SERVICE, "exec sleep 300");
    let task = task_pid(&cluster, "old");
    signal(parent_of(parent_of(task)), Signal::KILL);
    assert_eq!(output_of(&cluster, "new", "echo ran"), "ran\n");
    assert!(is_alive(task));
    cluster.ok(&["kill", "old"]);
    wait_until("the task to end", || !is_alive(task));
}

#[test]
fn a_process_that_ignores_sigterm_is_warned_and_then_killed() {
    let cluster = squall!().cluster().start();
    let script = "trap 'echo warned' TERM; echo ready; while :; do sleep 1; done";
    submit(&cluster, "stubborn", SERVICE, script);
    wait_until("the trap", || cluster.output("stubborn") == "ready\n");
    let pid = task_pid(&cluster, "stubborn");
    cluster.ok(&["kill", "stubborn", "--wait", "6s"]);
    wait_until("it to be killed", || !is_alive(pid));
    assert_eq!(cluster.output("stubborn"), "ready\nwarned\n");
}

#[test]
fn a_task_restarts_with_its_secret_while_no_manager_runs() {
    let mut cluster = squall!().cluster().start();
    assert_eq!(cluster.run_with_input(&["secret", "set", "pin"], "1234").code, Some(0));
    let starts = cluster.path("starts");
    let script = format!("echo $PIN >> '{}'; exec sleep 300", starts.display());
    submit(&cluster, "job", "kind: service\nenv: {PIN: {secret: pin}}", &script);
    let has_started = |text: &str| fs::read_to_string(&starts).is_ok_and(|starts| starts == text);
    wait_until("the first start", || has_started("1234\n"));
    let pid = task_pid(&cluster, "job");
    cluster.managers[0].kill();
    signal(pid, Signal::KILL);
    wait_until("the second start", || has_started("1234\n1234\n"));
}

#[test]
fn files_past_the_disk_limit_are_refused_with_the_limit() {
    let cluster = squall!().cluster().agent_flags(&["--container-disk", "1MiB"]).start();
    cluster.write("large/zeros", vec![0; 2 << 20]);
    submit(&cluster, "large", ONCE, "true");
    assert!(failure_of(&cluster, "large").contains("limit of 1MiB"));
    assert_eq!(output_of(&cluster, "small", "echo fine"), "fine\n");
}

#[test]
fn a_worker_keeps_its_port_from_the_range_across_a_restart() {
    let cluster = squall!().cluster().agent_flags(&["--worker-ports", "19001-19003"]).start();
    let manifest = "name: job
spouts: {numbers: {use: generate, with: {rate: 5}}}
bolts: {out: {use: print, inputs: [{from: numbers}]}}";
    cluster.ok(&["submit", &cluster.write("job/job.yaml", manifest)]);
    let ip = cluster.agents[0].address.split_once(':').unwrap().0;
    let mut previous = 0;
    for _ in 0..2 {
        let worker = wait_for("a new worker", || {
            let pid = containers(&cluster.status("job"), "worker").first()?["pid"].as_u64()?;
            Some(pid as u32).filter(|pid| *pid != previous)
        });
        assert_eq!(UdpSocket::bind((ip, 19_001)).unwrap_err().kind(), ErrorKind::AddrInUse);
        signal(worker, Signal::KILL);
        previous = worker;
    }
}
