//! Updates, rebalances and rollbacks.

use squall_protocol::Resources;
use squall_protocol::agent::Standing;
use squall_protocol::job::{ChangePhase, JobChange, JobSpec, Layout};

use super::*;
use crate::state::tests::{PATIENCE, spec, update};

impl Bench {
    fn running() -> Self {
        let mut bench = Self::new();
        bench.run(2);
        bench
    }

    fn update(&mut self, edit: impl FnOnce(&mut JobSpec)) {
        let mut spec = JobSpec { priority: 1, ..spec(PROGRAM) };
        edit(&mut spec);
        self.commit(update(TenantName::default(), "j", spec, false));
        self.settle();
    }

    fn answer(&mut self, outcome: Result<(), String>) {
        let revision = self.change().revision;
        self.say(MasterUpdate::HandOver { revision, outcome });
        self.settle();
    }

    fn on_trial(edit: impl FnOnce(&mut JobSpec)) -> Self {
        let mut bench = Self::running();
        bench.update(edit);
        bench.answer(Ok(()));
        assert_eq!(bench.change().phase, ChangePhase::Trial);
        bench
    }

    fn change(&self) -> JobChange {
        self.job().changes.last().unwrap().clone()
    }

    fn fetch(&mut self, outcome: Result<(), String>) {
        let fetched = [(JOB, (self.change().revision, outcome))].into();
        self.hear(AgentUpdate::Standing(Standing { fetched, gone: Vec::new() }));
        self.settle();
    }

    fn fail(&mut self) {
        let (reason, report) = ("bad build".to_owned(), JobReport::default());
        self.say(MasterUpdate::Finish { succeeded: false, reason, report });
        self.settle();
    }
}

#[test]
fn an_update_waits_for_the_master_reuses_the_grants_and_never_looks_pending() {
    let mut bench = Bench::running();
    let grants = bench.state.grants.clone();
    bench.update(|_| {});
    assert!(!bench.allocation().successor.unwrap().fetched);
    bench.fetch(Ok(()));
    assert!(bench.allocation().successor.unwrap().fetched);
    assert_eq!(bench.job().revision, 1);

    bench.answer(Ok(()));
    assert_eq!((bench.job().revision, bench.attempt(), bench.job().master_restarts()), (2, 2, 0));
    bench.say(MasterUpdate::Report(JobReport::default()));
    bench.pass(50);
    assert_eq!(
        (bench.summary().state, bench.change().phase),
        (JobState::Running, ChangePhase::Trial)
    );
    bench.run(2);
    bench.pass(20);
    assert_eq!((bench.change().phase, &bench.state.grants), (ChangePhase::Done, &grants));

    bench.commit(Command::Rollback { job: JOB, patience: PATIENCE });
    bench.answer(Ok(()));
    assert_eq!((bench.job().revision, &bench.job().spec), (3, &spec(PROGRAM)));
}

#[test]
fn a_declined_change_leaves_the_job_untouched_and_its_answer_does_not_count_for_the_next() {
    let mut bench = Bench::running();
    let layout = Layout { workers: Some(5), ..Layout::default() };
    bench.commit(Command::Rebalance { job: JOB, layout, reset: false, patience: PATIENCE });
    let successor = bench.allocation().successor.unwrap();
    assert!(successor.same_build && successor.unit.count == 5);
    bench.answer(Err("no room".to_owned()));
    assert_eq!((bench.change().phase, &*bench.change().reason), (ChangePhase::Declined, "no room"));

    bench.update(|_| {});
    assert_eq!((bench.change().revision, bench.change().phase), (3, ChangePhase::Waiting));
    bench.fetch(Err("the disk is full".to_owned()));
    assert!(bench.change().reason.contains("node n cannot take its files: the disk is full"));
    assert_eq!((bench.attempt(), &bench.job().spec), (1, &spec(PROGRAM)));
}

#[test]
fn a_revision_that_fails_crashes_or_is_never_ready_is_rolled_back_once() {
    let crash = |bench: &mut Bench| {
        bench.run(2);
        for launch in 1..=3 {
            bench.pass(15);
            bench.report(Some(0), Epoch { attempt: 2, launch }, exited(ExitKind::Code(1)));
        }
    };
    let hang = |bench: &mut Bench| bench.pass(300);
    let faults = [
        (Bench::fail as fn(&mut Bench), "bad build"),
        (crash, "no such file"),
        (hang, "not ready"),
    ];
    for (fault, words) in faults {
        let mut bench = Bench::on_trial(|_| {});
        fault(&mut bench);
        assert_eq!((bench.job().revision, &bench.job().spec), (3, &spec(PROGRAM)));
        assert!(bench.summary().reason.contains(words));
        bench.pass(1000);
        assert_eq!((bench.job().revision, bench.change().phase), (3, ChangePhase::RolledBack));
        assert_eq!(bench.job().previous, None, "`rollback` must not lead to the bad build");
        bench.fail();
        assert_eq!(bench.summary().state, JobState::Failed);
    }
}

#[test]
fn a_change_completes_whichever_step_its_leader_or_master_dies_at() {
    for (fatal_step, leader_dies) in (0..4).flat_map(|step| [(step, true), (step, false)]) {
        let mut bench = Bench::running();
        bench.update(|_| {});
        for step in 0..6 {
            if step == fatal_step && leader_dies {
                bench.elect_another();
                bench.connect();
            } else if step == fatal_step {
                bench.crash_master(ExitKind::Signal(9));
            }
            match bench.change().phase {
                ChangePhase::Waiting => bench.answer(Ok(())),
                _ => bench.run(2),
            }
            bench.pass(12);
        }
        assert_eq!((bench.job().revision, bench.change().phase), (2, ChangePhase::Done));
    }
}

#[test]
fn a_master_that_never_answers_is_replaced_at_a_deadline_that_outlasts_its_leader() {
    let mut bench = Bench::running();
    bench.update(|_| {});
    bench.pass(200);
    bench.elect_another();
    bench.connect();
    bench.pass(99);
    assert_eq!(bench.job().revision, 1);
    bench.pass(1);
    assert_eq!(bench.job().revision, 2);
}

#[test]
fn a_job_that_is_not_running_switches_at_once() {
    let mut bench = Bench::new();
    bench.update(|_| {});
    assert_eq!(bench.job().revision, 2);
}

#[test]
fn an_update_of_sizes_replaces_the_grants() {
    let mut bench = Bench::on_trial(|spec| {
        spec.master_resources = Resources::MASTER * 2;
        spec.smallest_unit.each = WORKER * 3;
    });
    assert_eq!(bench.job().used, Resources::MASTER * 2);
    bench.run(2);
    assert_eq!(bench.job().used, Resources::MASTER * 2 + WORKER * 6);
}

#[test]
fn the_room_of_a_resized_job_is_kept_for_its_rollback() {
    let mut bench = Bench::new();
    bench.run(99);
    let mut rival = spec(PROGRAM);
    rival.priority = 9;
    bench.commit(update(TenantName::default(), "rival", rival, false));
    bench.update(|spec| spec.smallest_unit.each = WORKER * 101);
    bench.answer(Ok(()));
    bench.want(1);
    bench.pass(300);
    assert!(bench.change().reason.contains("no node is large enough"));
    bench.run(99);
    assert_eq!((bench.job().grants.len(), bench.change().phase), (100, ChangePhase::RolledBack));
}

#[test]
fn an_update_keeps_a_rebalance_unless_it_changes_the_workers_itself() {
    let layout = Layout { workers: Some(5), parallelism: [("c".to_owned(), 8)].into() };
    let mut bench = Bench::new();
    bench.commit(Command::Rebalance {
        job: JOB,
        layout: layout.clone(),
        reset: false,
        patience: PATIENCE,
    });
    bench.settle();
    let mut next = spec(PROGRAM);
    assert_eq!(bench.job().updated(next.clone()).layout, layout);
    next.smallest_unit.count = 3;
    assert_eq!(bench.job().updated(next).layout, Layout { workers: None, ..layout });
}

#[test]
fn autoscaling_gives_way_to_a_rollback_and_is_never_what_it_returns_to() {
    for steps_taken in 0..3 {
        let mut bench = Bench::on_trial(|_| {});
        bench.run(2);
        bench.pass(30);
        let layout = Layout { workers: Some(2), ..Layout::default() };
        bench.commit(Command::Rescale { job: JOB, attempt: bench.attempt(), layout });
        if steps_taken > 0 {
            bench.answer(Ok(()));
        }
        if steps_taken > 1 {
            bench.run(2);
            bench.pass(30);
        }
        let phases = [ChangePhase::Waiting, ChangePhase::Trial, ChangePhase::Done];
        assert_eq!((bench.change().revision, bench.change().phase), (3, phases[steps_taken]));

        bench.commit(Command::Rollback { job: JOB, patience: PATIENCE });
        assert!(bench.job().changes[1].phase.is_over());
        bench.answer(Ok(()));
        assert_eq!((bench.job().revision, &bench.job().spec), (4, &spec(PROGRAM)));
    }
}

#[test]
fn a_change_is_not_refused_for_a_node_that_is_only_between_sessions() {
    let check = |bench: &Bench, workers| {
        let layout = Layout { workers: Some(workers), ..Layout::default() };
        let spec = bench.job().rebalanced(layout, false);
        bench.leader.check_change(JOB, bench.job(), &spec).map_err(|refusal| refusal.to_string())
    };
    let hang_up = |bench: &mut Bench| bench.leader.close_node_session(NODE, SESSION, bench.now);
    for end_session in [Bench::elect_another as fn(&mut Bench), hang_up] {
        let mut bench = Bench::running();
        end_session(&mut bench);
        assert_eq!(check(&bench, 3), Ok(()));
        assert!(check(&bench, 101).unwrap_err().contains("the nodes are too small"));

        bench.connect();
        bench.commit(Command::DrainNode { node: "n".parse().unwrap(), within: Some(PATIENCE) });
        end_session(&mut bench);
        assert!(check(&bench, 3).unwrap_err().contains("no node is ready"));
    }
}
