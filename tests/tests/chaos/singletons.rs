//! Jobs that must never run twice. Each copy locks a file that all nodes share, so a second shows.

use std::fs;

use serde_json::json;
use squall_tests::chaos::{Rig, Setup};
use squall_tests::{Network, Signal, signal};

use crate::*;

fn start_singleton() -> (Rig, Value) {
    let rig = Setup { singleton: true, ..setup() }.start();
    let status = rig.whole_status();
    (rig, status)
}

#[test]
fn a_singleton_stops_before_it_is_replaced_however_its_node_is_cut_off() {
    let (mut rig, _) = start_singleton();
    for cut in [Network::cut_off, mute, deafen] {
        let node = worker_node(&rig.settle());
        cut(&rig.network, node);
        wait_for_replacement(&mut rig, node);
        rig.network.heal();
        wait_for_return(&mut rig, node);
    }
    rig.finish();
}

#[test]
fn a_leader_without_a_majority_cannot_keep_a_singleton_running() {
    let (mut rig, before) = start_singleton();
    let minority = [worker_node(&before), rig.leading_host()];
    let mut others = [Rig::MANAGERS, Rig::AGENTS].concat();
    others.push("user");
    others.retain(|host| !minority.contains(host));
    rig.network.part(&minority, &others);
    wait_for_replacement(&mut rig, minority[0]);
    rig.finish();
}

#[test]
fn a_singleton_whose_agent_is_frozen_is_stopped_by_its_shim() {
    let (mut rig, before) = start_singleton();
    let node = worker_node(&before);
    signal(rig.daemon(node).process.pid(), Signal::STOP);
    wait_for_replacement(&mut rig, node);
    rig.signal_host(node, Signal::CONT);
    wait_for_return(&mut rig, node);
    rig.finish();
}

#[test]
fn a_singleton_stops_while_all_managers_are_dead_and_starts_again_with_them() {
    let (mut rig, before) = start_singleton();
    rig.managers.iter_mut().for_each(|manager| manager.kill());
    wait_until("the workers to stop", || !Rig::pids(&before, "worker").into_iter().any(is_alive));
    rig.managers.iter_mut().for_each(|manager| manager.restart());
    rig.finish();
}

#[test]
fn a_singleton_service_never_runs_twice() {
    let (mut rig, _) = start();
    let script = "cd $SQUALL_VOLUME_CHAOS; exec 9>lock; \
                  if flock -n 9; then echo alone; else echo twice; fi >>starts; exec sleep 1d";
    submit_script(&rig, "only", script, json!({"kind": "service", "singleton": true}));
    let path = rig.journal.folder().join("starts");
    let starts = || fs::read_to_string(&path).unwrap_or_default();
    wait_until("the first copy", || !starts().is_empty());
    let status = rig.wait_for_status("only", "a task", |now| !containers(now, "task").is_empty());
    rig.network.cut_off(Rig::nodes(&status, "task")[0]);
    wait_until("the second copy", || starts().lines().count() > 1);
    assert_eq!(starts(), "alone\nalone\n");
    rig.finish();
}
