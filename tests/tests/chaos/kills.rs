//! `kill -9`, of each kind of process and of whole hosts.

use std::fs::{self, File};

use serde_json::json;
use squall_tests::chaos::{JOB, Rig, Step};
use squall_tests::{Signal, containers, is_alive, signal, wait_until};

use crate::*;

#[test]
fn clients_and_messages_do_not_notice_the_deaths_of_leaders() {
    let (mut rig, before) = start();
    for round in 0..3 {
        let leader = rig.leading_host();
        rig.daemon(leader).kill();
        rig.ok(&["tenant", "set", &format!("round-{round}")]);
        rig.flow();
        rig.daemon(leader).restart();
    }
    assert_undisturbed(&mut rig, &before);
    rig.finish();
}

#[test]
fn messages_flow_while_all_managers_are_dead_and_nothing_is_restarted() {
    let (mut rig, before) = start();
    rig.managers.iter_mut().for_each(|manager| manager.kill());
    rig.flow_for(PAST_EVERY_TIMEOUT);
    rig.managers.iter_mut().for_each(|manager| manager.restart());
    assert_undisturbed(&mut rig, &before);
    assert_eq!(Rig::pids(&rig.whole_status(), "master"), Rig::pids(&before, "master"));
    rig.finish();
}

#[test]
fn a_worker_that_dies_while_all_managers_are_dead_is_restarted() {
    let (mut rig, before) = start();
    rig.managers.iter_mut().for_each(|manager| manager.kill());
    signal(Rig::pids(&before, "worker")[0], Signal::KILL);
    rig.flow();
    rig.managers.iter_mut().for_each(|manager| manager.restart());
    rig.finish();
}

#[test]
fn containers_outlive_their_agents_and_keep_their_logs_and_exit_codes() {
    let (mut rig, before) = start();
    let script = "until [ -e $SQUALL_VOLUME_CHAOS/go ]; do sleep 0.05; done; echo unheard; exit 7";
    submit_script(&rig, "gated", script, json!({"kind": "batch", "attempts": 1}));
    let gated = rig.wait_for_status("gated", "a task", |now| !containers(now, "task").is_empty());

    // With no manager, no node can be lost, however long this takes.
    rig.managers.iter_mut().for_each(|manager| manager.kill());
    rig.agents.iter_mut().for_each(|agent| agent.kill());
    rig.write("volume/go", "");
    wait_until("the task to exit", || !is_alive(Rig::pids(&gated, "task")[0]));
    rig.flow();
    rig.agents.iter_mut().for_each(|agent| agent.restart());
    rig.managers.iter_mut().for_each(|manager| manager.restart());

    let reason = rig.wait_for_state("gated", "failed")["reason"].to_string();
    assert!(reason.contains("code 7"), "{reason}");
    assert_eq!(rig.output("gated"), "unheard\n");
    assert_undisturbed(&mut rig, &before);
    rig.finish();
}

#[test]
fn the_next_master_adopts_the_workers_and_supervises_them() {
    let (mut rig, before) = start();
    for _ in 0..2 {
        let master = Rig::pids(&rig.settle(), "master")[0];
        signal(master, Signal::KILL);
        wait_until("the master to die", || !is_alive(master));
    }
    assert_undisturbed(&mut rig, &before);
    signal(Rig::pids(&before, "worker")[1], Signal::KILL);
    rig.finish();
}

#[test]
fn a_dead_worker_restarts_in_place_and_its_messages_fail_at_once_and_replay() {
    let (mut rig, before) = start();
    for slot in 0..2 {
        let (worker, failed) = (Rig::pids(&rig.settle(), "worker")[slot], rig.checked().failed);
        rig.back_up(2);
        signal(worker, Signal::KILL);
        wait_until("messages to fail", || rig.checked().failed > failed);
        rig.release(Step::Deliver);
    }
    assert_eq!(Rig::nodes(&rig.settle(), "worker"), Rig::nodes(&before, "worker"));
    let errors = wait_for("the cause of the failures", || {
        Some(rig.ok(&["errors", JOB])).filter(|errors| errors.contains("lost touch"))
    });
    assert!(!errors.contains("timed out"), "{errors}");
    rig.finish();
}

#[test]
fn flow_resumes_by_itself_when_a_congested_worker_is_killed() {
    let (mut rig, before) = start();
    File::create(rig.journal.ballast()).unwrap();
    rig.back_up(2);
    rig.wait_for_status(JOB, "the relays to run out of credit", |now| {
        let count =
            |component: &str, what: &str| now["components"][component][what].as_u64().unwrap_or(0);
        count("numbers", "emitted") > count("relay", "acked") + 20
    });
    signal(Rig::pids(&before, "worker")[1], Signal::KILL);
    fs::remove_file(rig.journal.ballast()).unwrap();
    rig.release(Step::Deliver);
    rig.finish();
}

#[test]
fn the_master_and_the_workers_can_die_together() {
    let (mut rig, _) = start();
    rig.kill_job_processes();
    rig.finish();
}

#[test]
fn a_crash_loop_shows_its_cause_and_ends_when_the_cause_does() {
    let (mut rig, before) = start();
    File::create(rig.journal.poison()).unwrap();
    signal(Rig::pids(&before, "worker")[0], Signal::KILL);
    rig.wait_for_status(JOB, "a wait between restarts, and its cause", |now| {
        let mut all = now["containers"].as_array().unwrap().iter();
        all.any(|it| it["restarts"].as_u64() >= Some(4) && it["state"] == "exited")
            && now["reason"].as_str().unwrap().contains("the sink is poisoned")
    });
    fs::remove_file(rig.journal.poison()).unwrap();
    rig.finish();
}

#[test]
fn work_moves_off_a_host_that_loses_power() {
    let (mut rig, _) = start();
    for choose in [worker_node, master_node] {
        let node = choose(&rig.settle());
        rig.network.cut_off(node);
        rig.signal_host(node, Signal::KILL);
        wait_for_replacement(&mut rig, node);
        rig.network.heal();
        rig.daemon(node).restart();
        wait_for_return(&mut rig, node);
    }
    rig.finish();
}

#[test]
fn a_job_comes_back_after_every_host_loses_power() {
    let (mut rig, _) = start();
    let hosts = [Rig::MANAGERS, Rig::AGENTS].concat();
    hosts.iter().for_each(|host| rig.signal_host(host, Signal::KILL));
    hosts.iter().for_each(|host| rig.daemon(host).restart());
    rig.finish();
}

#[test]
fn a_rolling_restart_of_every_daemon_disturbs_nothing() {
    let (mut rig, before) = start();
    for host in [Rig::MANAGERS, Rig::AGENTS].concat() {
        assert_eq!(rig.daemon(host).stop().code, Some(0));
        rig.daemon(host).restart();
        rig.ok(&["tenant", "set", host]);
        rig.flow();
    }
    assert_undisturbed(&mut rig, &before);
    rig.finish();
}
