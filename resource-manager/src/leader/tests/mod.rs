//! The leader and the state together, on a clock that the test moves.

mod changes;
mod nodes;
mod takeover;

use std::time::{Duration, Instant};

use squall_protocol::agent::{AgentUpdate, GrantChange};
use squall_protocol::container::{ContainerReport, ContainerRole, ContainerState, Exit, ExitKind};
use squall_protocol::job::{JobReport, JobState, JobSummary};
use squall_protocol::master::{Allocation, Ask, MasterUpdate};
use squall_protocol::{Epoch, JobId, NodeId, TenantName};

use super::jobs::MAX_QUICK_FAILURES;
use super::{Leader, MasterSession, Now, SessionId};
use crate::state::tests::{PROGRAM, WORKER, node, proposal, state_with_program, submit};
use crate::state::{Command, Job, State};

const NODE: NodeId = NodeId(1);
const JOB: JobId = JobId(1);
const SESSION: SessionId = SessionId(1);
const TICK: Duration = Duration::from_millis(100);

fn exited(kind: ExitKind) -> ContainerState {
    ContainerState::Exited(Exit { kind, reason: "no such file".to_owned() })
}

/// One node in session, and one job whose master has been placed.
struct Bench {
    state: State,
    leader: Leader,
    now: Now,
    heartbeats: bool,
}

impl Bench {
    fn new() -> Self {
        let (state, now) = (state_with_program(), Now { instant: Instant::now(), unix: 0 });
        let mut bench = Self { leader: Leader::new(&state, now), state, now, heartbeats: true };
        bench.commit(Command::RegisterNode { node: NODE, spec: node("n", 100) });
        bench.connect();
        bench.commit(submit(TenantName::default(), "j", PROGRAM));
        bench.settle();
        assert_eq!(bench.attempt(), 1);
        bench
    }

    fn connect(&mut self) {
        self.leader.open_node_session(&self.state, NODE, SESSION, self.now).unwrap();
    }

    fn commit(&mut self, command: Command) {
        for change in self.state.apply(proposal(self.now.unix, command)).1 {
            self.leader.handle_change(&self.state, change, self.now);
        }
    }

    fn settle(&mut self) {
        loop {
            let commands = self.leader.decide(&self.state, self.now);
            if commands.is_empty() {
                return;
            }
            commands.into_iter().for_each(|command| self.commit(command));
        }
    }

    fn jump(&mut self, time: Duration) {
        self.now.instant += time;
        self.now.unix += time.as_millis() as u64;
    }

    /// Decides only when the leader has asked to be woken.
    fn pass(&mut self, ticks: u32) {
        for _ in 0..ticks {
            self.jump(TICK);
            if self.heartbeats {
                self.hear(AgentUpdate::Heartbeat);
            }
            if self.leader.next_deadline() <= self.now.instant {
                self.settle();
            }
        }
    }

    fn hear(&mut self, update: AgentUpdate) {
        self.leader.handle_agent_update(&self.state, NODE, SESSION, update, self.now).unwrap();
    }

    fn elect_another(&mut self) {
        self.leader = Leader::new(&self.state, self.now);
    }

    fn attempt(&self) -> u32 {
        self.state.jobs[&JOB].attempt
    }

    fn job(&self) -> &Job {
        &self.state.jobs[&JOB]
    }

    fn master_exits(&mut self, attempt: u32, kind: ExitKind) {
        self.report(None, Epoch { attempt, launch: 0 }, exited(kind));
    }

    fn report(&mut self, slot: Option<u32>, epoch: Epoch, state: ContainerState) {
        self.hear(AgentUpdate::Containers(vec![ContainerReport {
            grant: self.job().grants[&slot],
            job: JOB,
            slot: 0,
            role: slot.map_or(ContainerRole::Master, |_| ContainerRole::Worker),
            epoch,
            revision: self.job().revision,
            restarts: 0,
            state,
        }]));
        self.settle();
    }

    /// The ticks until the next attempt.
    fn crash_master(&mut self, kind: ExitKind) -> u32 {
        let attempt = self.attempt();
        self.master_exits(attempt, kind);
        let restarted = (0..200).find(|_| {
            let restarted = self.attempt() > attempt;
            self.pass(u32::from(!restarted));
            restarted
        });
        restarted.expect("the master is started again")
    }

    fn master(&mut self) -> MasterSession {
        let master = MasterSession { job: JOB, attempt: self.attempt(), id: SESSION };
        self.leader.open_master_session(&self.state, master).unwrap();
        master
    }

    fn say(&mut self, update: MasterUpdate) {
        let master = self.master();
        self.leader.handle_master_update(&self.state, master, update, self.now).unwrap();
    }

    fn allocation(&mut self) -> Allocation {
        let master = self.master();
        self.leader.allocation(&self.state, master, self.now).unwrap()
    }

    /// The master gets that many workers, and is ready.
    fn run(&mut self, slots: u32) {
        self.want(slots);
        self.say(MasterUpdate::Report(JobReport { ready: true, ..JobReport::default() }));
        self.settle();
    }

    fn want(&mut self, slots: u32) {
        let ask = Ask {
            each: self.job().spec.smallest_unit.each,
            slots: (0..slots).collect(),
            ..Ask::default()
        };
        self.say(MasterUpdate::Want { ask, give_up: Vec::new() });
    }

    fn summary(&self) -> JobSummary {
        self.leader.status(&self.state, JOB).unwrap().summary
    }

    fn news(&mut self) -> Option<GrantChange> {
        self.leader.poll_grant_change(&self.state, NODE, SESSION, 0, Vec::new()).unwrap()
    }
}

#[test]
fn a_master_that_keeps_failing_backs_off_and_then_fails_its_job_with_the_cause() {
    let mut bench = Bench::new();
    let waits = (1..MAX_QUICK_FAILURES).map(|_| bench.crash_master(ExitKind::Code(1)));
    assert_eq!(waits.collect::<Vec<_>>(), [0, 1, 3, 7]);
    assert!(bench.summary().reason.contains("no such file"));
    bench.master_exits(MAX_QUICK_FAILURES, ExitKind::Code(1));
    let JobSummary { state, reason, .. } = bench.summary();
    assert_eq!(state, JobState::Failed);
    assert_eq!(reason, "its master failed 5 times in a row: no such file");
    assert!(bench.state.grants.is_empty());
}

#[test]
fn masters_that_last_or_are_killed_from_outside_never_fail_their_job() {
    let mut bench = Bench::new();
    for _ in 0..2 * MAX_QUICK_FAILURES {
        bench.pass(100);
        assert_eq!(bench.crash_master(ExitKind::Code(1)), 0);
    }
    let waits: Vec<_> = (0..40).map(|_| bench.crash_master(ExitKind::Signal(9))).collect();
    assert_eq!(waits.last(), Some(&100), "the backoff is capped");
}

#[test]
fn an_exit_that_is_reported_again_restarts_nothing() {
    let mut bench = Bench::new();
    bench.crash_master(ExitKind::Code(1));
    bench.master_exits(1, ExitKind::Code(1));
    bench.pass(20);
    assert_eq!(bench.attempt(), 2);
}

#[test]
fn a_node_is_lost_after_five_silent_seconds_counted_afresh_by_each_leader() {
    let mut bench = Bench::new();
    bench.heartbeats = false;
    bench.pass(49);
    bench.elect_another();
    bench.pass(49);
    assert!(bench.state.nodes[&NODE].is_ready());
    bench.pass(7);
    assert!(!bench.state.nodes[&NODE].is_ready() && bench.state.grants.is_empty());
    assert!(bench.summary().reason.contains("node n was lost"));
}

#[test]
fn a_leader_that_was_itself_frozen_blames_no_node() {
    let mut bench = Bench::new();
    bench.jump(Duration::from_secs(60));
    bench.settle();
    assert!(bench.state.nodes[&NODE].is_ready());
}

#[test]
fn a_kills_deadline_holds_across_leaders() {
    let mut bench = Bench::new();
    bench.commit(Command::Kill { job: JOB, wait: TICK * 30 });
    bench.pass(20);
    bench.elect_another();
    bench.connect();
    bench.pass(9);
    assert!(!bench.summary().state.has_ended());
    bench.pass(1);
    assert_eq!(bench.summary().state, JobState::Killed);
}

#[test]
fn an_ask_repeated_before_its_grants_commit_or_to_a_new_leader_gets_no_more() {
    let mut bench = Bench::new();
    bench.want(3);
    let in_flight = bench.leader.decide(&bench.state, bench.now);
    bench.want(3);
    in_flight.into_iter().for_each(|command| bench.commit(command));
    bench.settle();
    let granted = bench.state.grants.clone();
    assert_eq!(granted.len(), 4);
    bench.elect_another();
    bench.connect();
    bench.settle();
    bench.want(3);
    bench.settle();
    assert_eq!(bench.state.grants, granted);
}

#[test]
fn an_agent_that_does_not_read_is_owed_only_the_difference() {
    let mut bench = Bench::new();
    bench.want(2);
    bench.settle();
    assert_eq!(bench.news().map(|change| (change.complete, change.granted.len())), Some((true, 3)));
    for slots in [50, 0].repeat(20).into_iter().chain([1]) {
        bench.want(slots);
        bench.settle();
    }
    let change = bench.news().unwrap();
    assert_eq!((change.complete, change.granted.len(), change.ended.len()), (false, 1, 2));
    assert_eq!(bench.news(), None);
}
