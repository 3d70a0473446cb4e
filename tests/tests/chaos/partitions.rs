//! Packets that are dropped: both ways, one way, or at random.

use squall_tests::Network;
use squall_tests::chaos::Rig;

use crate::*;

fn node_is_replaced_and_returns(choose: fn(&Value) -> &'static str, cut: fn(&Network, &str)) {
    let (mut rig, before) = start();
    let node = choose(&before);
    let old_copies = rig.job_processes_on(node);
    cut(&rig.network, node);
    wait_for_replacement(&mut rig, node);
    assert_eq!(rig.job_processes_on(node), old_copies, "nothing could tell them to stop");
    rig.network.heal();
    wait_for_return(&mut rig, node);
    assert!(rig.job_processes().is_disjoint(&old_copies.into_iter().collect()));
    rig.finish();
}

fn from_managers(network: &Network, host: &str) {
    network.part(&[host], &Rig::MANAGERS);
}

#[test]
fn a_node_that_is_cut_off_is_replaced_and_stops_its_old_copies_when_it_returns() {
    node_is_replaced_and_returns(worker_node, Network::cut_off);
}

#[test]
fn a_node_that_cannot_be_heard_is_replaced() {
    node_is_replaced_and_returns(worker_node, mute);
}

#[test]
fn a_node_that_cannot_hear_is_replaced() {
    node_is_replaced_and_returns(worker_node, deafen);
}

#[test]
fn an_old_worker_that_can_still_reach_its_peers_is_fenced() {
    node_is_replaced_and_returns(worker_node, from_managers);
}

#[test]
fn an_old_master_that_can_still_reach_its_workers_is_fenced() {
    node_is_replaced_and_returns(master_node, from_managers);
}

#[test]
fn a_leader_that_is_cut_off_either_way_gives_way_and_no_node_is_lost() {
    let (mut rig, before) = start();
    for cut in [Network::cut_off, mute, deafen] {
        let leader = rig.leading_host();
        cut(&rig.network, leader);
        wait_for_successor(&rig, leader);
        rig.flow_for(PAST_EVERY_TIMEOUT);
        rig.network.heal();
        assert_undisturbed(&mut rig, &before);
    }
    rig.finish();
}

#[test]
fn a_leader_with_clients_but_no_followers_acknowledges_nothing_and_loses_no_node() {
    let (mut rig, before) = start();
    let leader = rig.leading_host();
    from_managers(&rig.network, leader);
    rig.ok(&["tenant", "set", "during"]);
    assert_ne!(rig.leading_host(), leader);
    rig.flow_for(PAST_EVERY_TIMEOUT);
    rig.daemon(leader).kill();
    assert!(rig.ok(&["tenant", "list"]).contains("during"));
    assert_undisturbed(&mut rig, &before);
    rig.finish();
}

#[test]
fn writes_go_on_when_two_managers_reach_each_other_only_through_the_third() {
    let (mut rig, before) = start();
    let leader = rig.leading_host();
    let follower = Rig::MANAGERS.into_iter().find(|&host| host != leader).unwrap();
    rig.network.part(&[leader], &[follower]);
    rig.flow_for(PAST_EVERY_TIMEOUT);
    rig.ok(&["tenant", "set", "during"]);
    assert_undisturbed(&mut rig, &before);
    rig.finish();
}

#[test]
fn workers_that_lose_each_other_replay_when_they_meet_again() {
    let (mut rig, before) = start();
    let [first, second] = Rig::nodes(&before, "worker")[..] else { panic!("{before}") };
    for (from, to) in [(first, second), (second, first)] {
        rig.network.block(&[from], &[to]);
        wait_for_failures(&mut rig);
        rig.network.heal();
        rig.settle();
    }
    rig.finish();
}

#[test]
fn messages_flow_and_a_worker_restarts_while_a_tenth_of_all_packets_is_lost() {
    let (mut rig, before) = start();
    rig.network.lose(10);
    rig.flow_for(PAST_EVERY_TIMEOUT / 2);
    squall_tests::signal(Rig::pids(&before, "worker")[0], squall_tests::Signal::KILL);
    rig.flow_for(PAST_EVERY_TIMEOUT / 2);
    rig.finish();
}
