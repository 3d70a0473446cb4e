//! Drains, singletons and masters that fall silent.

use squall_protocol::agent::Standing;
use squall_protocol::job::JobSpec;

use super::*;
use crate::state::tests::{spec, update};

const OTHER: NodeId = NodeId(2);

impl Bench {
    fn connect_other(&mut self) {
        self.commit(Command::RegisterNode { node: OTHER, spec: node("other", 100) });
        self.leader.open_node_session(&self.state, OTHER, SESSION, self.now).unwrap();
    }

    fn pass_with_other(&mut self, ticks: u32) {
        for _ in 0..ticks {
            let beat = AgentUpdate::Heartbeat;
            self.leader.handle_agent_update(&self.state, OTHER, SESSION, beat, self.now).unwrap();
            self.pass(1);
        }
    }

    fn drain(&mut self, ticks: u32) {
        self.commit(Command::DrainNode { node: "n".parse().unwrap(), within: Some(TICK * ticks) });
    }

    fn singleton() -> Self {
        let mut bench = Self::new();
        let spec = JobSpec { singleton: true, ..spec(PROGRAM) };
        bench.commit(update(TenantName::default(), "j", spec, false));
        bench.settle();
        bench.run(1);
        bench.pass(100);
        bench
    }

    fn has_worker(&self) -> bool {
        self.job().grants.contains_key(&Some(0))
    }
}

#[test]
fn a_draining_node_gets_nothing_new_and_its_master_leaves_last() {
    let mut bench = Bench::new();
    bench.run(2);
    bench.connect_other();
    bench.drain(1000);
    let preemption = &bench.allocation().preemptions[0];
    assert!(preemption.draining && preemption.containers == 2);
    bench.want(4);
    bench.pass_with_other(30);
    assert_eq!(bench.state.nodes[&NODE].grants.len(), 3);
    let ask = Ask { each: WORKER, slots: vec![2, 3], ..Ask::default() };
    bench.say(MasterUpdate::Want { ask, give_up: Vec::new() });
    bench.pass_with_other(12);
    assert_eq!((bench.state.nodes[&OTHER].grants.len(), bench.state.grants.len()), (3, 3));
}

#[test]
fn a_master_with_nowhere_to_go_stays_until_a_deadline_that_holds_across_leaders() {
    let mut bench = Bench::new();
    bench.drain(50);
    bench.pass(30);
    bench.elect_another();
    bench.connect();
    bench.pass(19);
    assert_eq!(bench.state.grants.len(), 1);
    bench.pass(6);
    assert!(bench.state.grants.is_empty());
    bench.commit(Command::DrainNode { node: "n".parse().unwrap(), within: None });
    bench.settle();
    assert_eq!(bench.attempt(), 2);
}

#[test]
fn a_singleton_is_replaced_only_a_lease_after_its_last_renewal_and_the_last_election() {
    for election in [false, true] {
        let mut bench = Bench::singleton();
        bench.connect_other();
        bench.leader.renew_lease(NODE, SESSION, Duration::ZERO, bench.now).unwrap();
        bench.heartbeats = false;
        bench.commit(Command::LoseNode(NODE));
        bench.settle();
        if election {
            bench.pass_with_other(40);
            bench.elect_another();
            bench.connect_other();
        }
        bench.want(1);
        bench.pass_with_other(59);
        assert!(!bench.has_worker() && bench.summary().reason.contains("earlier copy"));
        bench.pass_with_other(6);
        assert!(bench.has_worker());
    }
}

#[test]
fn a_singleton_is_replaced_at_once_when_its_agent_says_that_it_is_gone() {
    let mut bench = Bench::singleton();
    bench.leader.renew_lease(NODE, SESSION, TICK, bench.now).unwrap();
    let ask = Ask { each: WORKER, slots: vec![0], ..Ask::default() };
    bench.say(MasterUpdate::Want { ask, give_up: vec![bench.job().grants[&Some(0)]] });
    bench.pass(10);
    assert!(!bench.has_worker());
    let news = bench.news().unwrap();
    assert_eq!((news.lease, news.lingering.len()), (Some(TICK), 1));
    bench.hear(AgentUpdate::Standing(Standing { gone: news.lingering, ..Standing::default() }));
    bench.settle();
    assert!(bench.has_worker());
}

#[test]
fn a_node_may_be_allowed_a_longer_silence() {
    let mut bench = Bench::new();
    bench.leader = Leader::new(&bench.state, bench.now).with_lost_after(TICK * 300);
    bench.heartbeats = false;
    bench.pass(299);
    assert!(bench.state.nodes[&NODE].is_ready());
    bench.pass(7);
    assert!(!bench.state.nodes[&NODE].is_ready());
}

#[test]
fn a_master_that_runs_without_a_session_is_replaced() {
    let mut bench = Bench::new();
    let running = ContainerState::Running { pid: 1, address: None };
    bench.report(None, Epoch { attempt: 1, launch: 0 }, running);
    bench.run(1);
    bench.pass(300);
    bench.leader.close_master_session(JOB, SESSION);
    bench.pass(29);
    assert_eq!(bench.attempt(), 1);
    bench.pass(12);
    assert_eq!((bench.attempt(), &*bench.job().master_restarted_for), (2, "it stopped answering"));
}

#[test]
fn a_grant_that_was_never_used_is_freed_when_its_job_has_no_room_for_a_master() {
    let mut bench = Bench::new();
    let mut snug = node("other", 100);
    snug.capacity = WORKER;
    bench.commit(Command::RegisterNode { node: OTHER, spec: snug });
    bench.leader.open_node_session(&bench.state, OTHER, SESSION, bench.now).unwrap();
    bench.drain(20);
    bench.want(1);
    bench.pass_with_other(40);
    assert!(bench.has_worker() && bench.job().master_grant().is_none());

    let nothing = AgentUpdate::Containers(Vec::new());
    bench.leader.handle_agent_update(&bench.state, OTHER, SESSION, nothing, bench.now).unwrap();
    bench.pass_with_other(20);
    assert!(!bench.has_worker());
}
