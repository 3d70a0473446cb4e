//! Managers that die, freeze and restart while people write.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use squall_tests::{Cluster, Signal, squall, wait_until};

use super::support::*;

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Runs `faults` beside a user who makes tokens, each of which must succeed and count once.
/// `faults` is given a function that waits for further writes.
fn while_writing(cluster: &mut Cluster, faults: impl FnOnce(&mut Cluster, &dyn Fn())) {
    let user = cluster.log_in(&cluster.token(&["--for", "admin"]));
    let count = || user.json(&["token", "list"]).as_array().unwrap().len();
    let (before, written, done) = (count(), AtomicUsize::new(0), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            while !done.load(Relaxed) {
                user.token(&["--for", "agent"]);
                written.fetch_add(1, Relaxed);
            }
        });
        let _done = SetOnDrop(&done);
        faults(cluster, &|| {
            let goal = written.load(Relaxed) + 3;
            wait_until("more writes", || written.load(Relaxed) >= goal || writer.is_finished());
        });
    });
    assert_eq!(count() - before, written.into_inner());
}

fn wait_for_all_managers(cluster: &Cluster) {
    wait_until("every manager", || managers(cluster).iter().all(|it| it["reachable"] == true));
}

#[test]
fn no_write_fails_is_lost_or_applies_twice_as_leaders_die_and_freeze() {
    let mut cluster = squall!().cluster().managers(3).agents(0).start();
    while_writing(&mut cluster, |cluster, await_writes| {
        for _ in 0..2 {
            let leader = cluster.leader();
            cluster.managers[leader].kill();
            await_writes();
            cluster.managers[leader].restart();
            wait_for_all_managers(cluster);

            let leader = cluster.leader();
            cluster.managers[leader].process.signal(Signal::STOP);
            await_writes();
            cluster.managers[leader].process.signal(Signal::CONT);
            await_writes();
            wait_for_all_managers(cluster);
        }
    });
}

#[test]
fn restarting_each_daemon_in_turn_goes_unnoticed() {
    let mut cluster = squall!().cluster().managers(3).losing_no_node().start();
    cluster.ok(&["submit", &job(&cluster, "steady", "service", "exec sleep 600")]);
    let processes = |cluster: &Cluster| ["master", "task"].map(|it| running(cluster, "steady", it));
    let before = processes(&cluster);
    while_writing(&mut cluster, |cluster, await_writes| {
        for index in 0..3 {
            let was_leading = cluster.leader() == index;
            let stopped = cluster.managers[index].stop();
            assert_eq!(stopped.code, Some(0));
            assert!(!was_leading || stopped.stderr.contains("no longer leading"), "{stopped:?}");
            await_writes();
            cluster.managers[index].restart();
            wait_for_all_managers(cluster);
        }
        cluster.agents[0].stop();
        cluster.agents[0].restart();
    });
    run_a_job(&cluster, "after");
    assert_eq!(processes(&cluster), before);
}

#[test]
fn jobs_are_adopted_again_after_every_manager_has_died() {
    let mut cluster = squall!().cluster().managers(3).losing_no_node().start();
    cluster.ok(&["submit", &job(&cluster, "steady", "service", "exec sleep 600")]);
    let processes = |cluster: &Cluster| ["master", "task"].map(|it| running(cluster, "steady", it));
    let before = processes(&cluster);
    cluster.managers.iter_mut().for_each(|manager| manager.kill());
    cluster.agents[0].process.wait_for_text("out of touch with the managers");
    cluster.managers.iter_mut().for_each(|manager| manager.restart());
    run_a_job(&cluster, "after");
    assert_eq!(processes(&cluster), before);
}
