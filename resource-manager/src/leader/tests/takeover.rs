//! A new leader, before agents and masters have reported to it.

use super::*;

impl Bench {
    fn taken_over() -> Self {
        let mut bench = Self::new();
        bench.run(2);
        assert!(!bench.awaits_reports());
        bench.elect_another();
        bench
    }

    fn awaits_reports(&self) -> bool {
        self.leader.awaits_reports(&self.state, JOB, self.now)
    }

    fn agent_reports(&mut self) {
        self.connect();
        self.hear(AgentUpdate::Containers(Vec::new()));
    }
}

#[test]
fn a_job_is_shown_once_both_its_agent_and_its_master_have_reported() {
    let reports: [fn(&mut Bench); 2] = [Bench::agent_reports, |bench| bench.run(2)];
    for order in [[0, 1], [1, 0]] {
        let mut bench = Bench::taken_over();
        for index in order {
            assert!(bench.awaits_reports());
            reports[index](&mut bench);
        }
        assert!(!bench.awaits_reports());
    }
}

#[test]
fn a_master_is_waited_for_only_briefly_and_not_once_it_has_been_replaced() {
    let mut bench = Bench::taken_over();
    bench.agent_reports();
    bench.pass(49);
    assert!(bench.awaits_reports());
    bench.pass(1);
    assert!(!bench.awaits_reports());

    let mut bench = Bench::taken_over();
    bench.agent_reports();
    bench.crash_master(ExitKind::Signal(9));
    assert!(!bench.awaits_reports());
}

#[test]
fn a_job_that_waits_for_an_agent_to_connect_says_so_and_is_placed_when_it_does() {
    let mut bench = Bench::taken_over();
    bench.run(3);
    assert_eq!(bench.summary().reason, "waiting for the agent of node n to connect");
    assert_eq!(bench.job().grants.len(), 3);
    bench.connect();
    bench.settle();
    assert_eq!(bench.job().grants.len(), 4);
}

#[test]
fn masters_are_not_preempted_for_want_of_a_node_that_has_yet_to_connect() {
    let mut bench = Bench::new();
    bench.commit(submit(TenantName::default(), "other", PROGRAM));
    bench.settle();
    let masters = bench.state.grants.clone();
    assert_eq!(masters.len(), 2);
    bench.elect_another();
    bench.heartbeats = false;
    bench.want(1);
    bench.pass(40);
    assert_eq!(bench.state.grants, masters);
}
