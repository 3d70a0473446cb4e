//! Jobs that never run twice.

use serde_json::json;
use squall_tests::{Signal, Squall, is_alive, squall, wait_until};

use super::{lines, pids, submit, wait_for_tasks};

/// Each copy notes whether it got the lock that the copies share. None heeds SIGTERM.
fn start(user: &Squall) {
    let script = "trap '' TERM; exec 9> $DIR/lock; \
                  { flock -n 9 && echo alone || echo twice; } >> $DIR/copies; exec sleep 600";
    submit(user, "one", script, json!({"kind": "service", "singleton": true}));
}

#[track_caller]
fn await_copy(user: &Squall, number: usize) {
    wait_until("another copy", || lines(user, "copies").len() >= number);
    assert!(lines(user, "copies").iter().all(|copy| copy == "alone"));
}

#[test]
fn a_singleton_is_stopped_before_it_is_replaced_though_its_agent_is_frozen_or_dead() {
    for fault in [Signal::STOP, Signal::KILL] {
        let mut cluster = squall!().cluster().start();
        start(&cluster);
        await_copy(&cluster, 1);
        cluster.add_agent(&[]);
        cluster.agents[0].process.signal(fault);
        await_copy(&cluster, 2);
    }
}

#[test]
fn a_singleton_does_not_overlap_with_itself_when_drained_or_submitted_again() {
    let mut cluster = squall!().cluster().start();
    start(&cluster);
    await_copy(&cluster, 1);
    cluster.ok(&["kill", "one", "--wait", "0s"]);
    start(&cluster);
    await_copy(&cluster, 2);
    cluster.add_agent(&[]);
    cluster.ok(&["node", "drain", "agent-0", "--deadline", "5s"]);
    await_copy(&cluster, 3);
}

#[test]
fn when_the_managers_come_back_singletons_and_nothing_else_are_restarted() {
    let mut cluster = squall!().cluster().losing_no_node().start();
    start(&cluster);
    await_copy(&cluster, 1);
    submit(&cluster, "web", "exec sleep 600", json!({"kind": "service"}));
    let (one, web) = (wait_for_tasks(&cluster, "one", 1), wait_for_tasks(&cluster, "web", 1));
    cluster.managers[0].kill();
    wait_until("the lease to run out", || !is_alive(pids(&one, "task")[0]));
    cluster.managers[0].restart();
    await_copy(&cluster, 2);
    let after = wait_for_tasks(&cluster, "web", 1);
    assert_eq!(
        (pids(&after, "task"), pids(&after, "master")),
        (pids(&web, "task"), pids(&web, "master"))
    );
}
