//! Processes that stop for a while, and then go on as if no time had passed.

use squall_tests::chaos::Rig;
use squall_tests::{Signal, signal, signal_if_alive};

use crate::*;

#[test]
fn a_leader_that_thaws_after_its_successor_took_over_does_no_harm() {
    let (mut rig, before) = start();
    let leader = rig.leading_host();
    rig.signal_host(leader, Signal::STOP);
    rig.ok(&["tenant", "set", "during"]);
    // By its own clock, every node has then been silent for too long.
    rig.flow_for(PAST_EVERY_TIMEOUT);
    rig.signal_host(leader, Signal::CONT);
    assert!(rig.ok(&["tenant", "list"]).contains("during"));
    rig.flow_for(PAST_EVERY_TIMEOUT / 4);
    assert_undisturbed(&mut rig, &before);
    rig.finish();
}

fn host_thaws_after_its_replacement(choose: fn(&Value) -> &'static str) {
    let (mut rig, before) = start();
    let node = choose(&before);
    rig.signal_host(node, Signal::STOP);
    let replacements = wait_for_replacement(&mut rig, node);
    // The old copies get a head start on the agent that will stop them.
    for pid in rig.job_processes_on(node) {
        signal_if_alive(pid, Signal::CONT);
    }
    rig.flow_for(PAST_EVERY_TIMEOUT / 4);
    rig.signal_host(node, Signal::CONT);
    wait_for_return(&mut rig, node);
    let after = rig.whole_status();
    for role in ["master", "worker"] {
        assert_eq!(Rig::pids(&after, role), Rig::pids(&replacements, role));
    }
    rig.finish();
}

#[test]
fn a_worker_that_thaws_after_its_replacement_does_no_harm() {
    host_thaws_after_its_replacement(worker_node);
}

#[test]
fn a_master_that_thaws_after_its_replacement_does_no_harm() {
    host_thaws_after_its_replacement(master_node);
}

#[test]
fn a_worker_that_thaws_after_its_messages_have_failed_acks_none_of_them() {
    let (mut rig, before) = start();
    let node = worker_node(&before);
    rig.job_processes_on(node).into_iter().for_each(|pid| signal(pid, Signal::STOP));
    wait_for_failures(&mut rig);
    rig.signal_host(node, Signal::CONT);
    rig.finish();
}

#[test]
fn a_worker_that_stays_frozen_is_restarted() {
    let (mut rig, before) = start();
    signal(Rig::pids(&before, "worker")[1], Signal::STOP);
    rig.finish();
}

#[test]
fn a_frozen_master_is_replaced_while_messages_flow() {
    let (mut rig, before) = start();
    let master = Rig::pids(&before, "master")[0];
    signal(master, Signal::STOP);
    rig.flow();
    wait_until("the master to be ended", || !is_alive(master));
    assert_undisturbed(&mut rig, &before);
    rig.finish();
}
