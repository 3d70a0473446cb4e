//! Rebalance, update, rollback and kill: when all is well, and with a death at each step.

use squall_tests::chaos::{JOB, Rig, Step};
use squall_tests::{Running, Signal, signal_if_alive};

use crate::*;

#[test]
fn a_rebalance_goes_past_the_size_at_submit_and_back_and_replays_nothing() {
    let (mut rig, _) = start();
    for (workers, spouts, sinks) in [(4, 1, 7), (1, 2, 1), (2, 2, 2)] {
        let flags = format!(
            "--workers {workers} --parallelism numbers={spouts} --parallelism sink={sinks}"
        );
        rig.ok(&Vec::from_iter(["rebalance", JOB].into_iter().chain(flags.split(' '))));
        rig.wait_for_status(JOB, &flags, |now| {
            let tasks = |component: &str| &now["components"][component]["tasks"];
            containers(now, "worker").len() == workers
                && tasks("numbers") == spouts
                && tasks("sink") == sinks
        });
        rig.settle();
    }
    assert_no_replay(&mut rig);
    rig.finish();
}

#[test]
fn an_update_and_a_rollback_replay_nothing() {
    let (mut rig, _) = start();
    assert_eq!(rig.update(2, &[]).wait().code, Some(0));
    rig.wait_for_build(2);
    rig.ok(&["rollback", JOB]);
    rig.wait_for_build(1);
    assert_no_replay(&mut rig);
    rig.finish();
}

#[test]
fn an_update_that_does_not_come_up_is_rolled_back() {
    let (mut rig, _) = start();
    let refused = rig.update(2, &["broken"]).wait();
    assert_eq!(refused.code, Some(1));
    assert!(refused.stderr.contains("this build is broken"), "{}", refused.stderr);
    rig.settle();
    assert_eq!(rig.checked().build, 1);
    rig.finish();
}

#[test]
fn a_kill_waits_for_what_is_pending_and_no_longer() {
    let (mut rig, _) = start();
    rig.back_up(2);
    rig.hold(Step::Deactivate);
    let mut kill = rig.spawn(&["kill", JOB, "--wait", "1h"]);
    rig.wait_until_held(Step::Deactivate);
    rig.release(Step::Deactivate);
    replace_leader(&mut rig);
    assert!(!kill.has_exited());
    rig.release(Step::Deliver);
    assert_eq!(kill.wait().code, Some(0));
    assert_no_replay(&mut rig);
    rig.check_ended();
}

#[test]
fn a_spout_that_is_killed_resumes_from_a_stored_position() {
    let (mut rig, _) = start();
    wait_until("both lanes to open beyond their start", || {
        rig.flow_for(PAST_EVERY_TIMEOUT);
        rig.kill_job_processes();
        rig.settle();
        !rig.checked().positions.contains(&0)
    });
    rig.finish();
}

/// A change between two forms of the job.
struct Change {
    forms: [u32; 2],
    start: fn(&Rig, u32) -> Running,
    form: fn(&mut Rig) -> u32,
}

const REBALANCE: Change = Change {
    forms: [2, 3],
    start: |rig, workers| rig.spawn(&["rebalance", JOB, "--workers", &workers.to_string()]),
    form: |rig| containers(&rig.settle(), "worker").len() as u32,
};

const UPDATE: Change = Change {
    forms: [1, 2],
    start: |rig, build| rig.update(build, &[]),
    form: |rig| rig.checked().build,
};

/// The change must end either way, and its command must say which.
fn survives_at_each_step(change: Change, strike: fn(&mut Rig)) {
    let (mut rig, _) = start();
    for step in
        [Step::Deactivate, Step::Deliver, Step::Save, Step::Start, Step::Open, Step::Activate]
    {
        eprintln!("striking at {step:?}");
        let old = (change.form)(&mut rig);
        let new = change.forms.into_iter().find(|&form| form != old).unwrap();
        // The sink is always delivering, so that is a step only once the spouts have paused.
        let first = if step == Step::Deliver { Step::Deactivate } else { step };
        rig.hold(first);
        if step == Step::Deliver {
            rig.back_up(2);
        }
        let mut command = (change.start)(&rig, new);
        rig.wait_until_held(first);
        if step == Step::Deliver {
            rig.release(first);
        }
        strike(&mut rig);
        rig.release(step);

        let expected = if command.wait().code == Some(0) { new } else { old };
        wait_until(&format!("form {expected}"), || (change.form)(&mut rig) == expected);
        let settled = rig.settle();
        assert_eq!(Rig::pids(&rig.settle(), "worker"), Rig::pids(&settled, "worker"));
        wait_until(&format!("form {expected} still"), || (change.form)(&mut rig) == expected);
    }
    rig.finish();
}

fn kill_master(rig: &mut Rig) {
    rig.kill_container(JOB, "master");
}

#[test]
fn a_rebalance_ends_whenever_the_master_dies() {
    survives_at_each_step(REBALANCE, kill_master);
}

#[test]
fn a_rebalance_ends_whenever_the_leader_dies() {
    survives_at_each_step(REBALANCE, replace_leader);
}

#[test]
fn an_update_ends_whenever_the_master_dies() {
    survives_at_each_step(UPDATE, kill_master);
}

#[test]
fn an_update_ends_whenever_the_leader_dies() {
    survives_at_each_step(UPDATE, replace_leader);
}

#[test]
fn a_rebalance_ends_whenever_a_worker_dies() {
    survives_at_each_step(REBALANCE, |rig| {
        let master = live_master(rig);
        // At some steps the workers are ending, or have yet to start.
        let mut workers = rig.job_processes().into_iter().filter(|&pid| pid != master);
        workers.any(|pid| signal_if_alive(pid, Signal::KILL));
    });
}
