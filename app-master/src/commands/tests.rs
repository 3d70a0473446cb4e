use std::time::Duration;

use squall_protocol::container::ContainerState;

use super::*;
use crate::testing::{Cluster, NODE, Rig, post, process};

const SECOND: Duration = Duration::from_secs(1);

fn job(kind: CommandKind, count: u32) -> CommandJob {
    CommandJob {
        kind,
        process: process(),
        count,
        resources: Resources::DEFAULT_CONTAINER,
        gang: false,
        placement: Placement::default(),
        attempts: DEFAULT_ATTEMPTS,
    }
}

fn start(job: CommandJob, room: usize) -> Rig<CommandMaster> {
    Rig::start(CommandMaster::new(job, &post(1, 1), Stored::Nothing), Cluster::default(), room)
}

fn succeed(rig: Rig<CommandMaster>, job: CommandJob) -> Rig<CommandMaster> {
    let master = CommandMaster::new(job, &post(2, 1), rig.cluster.stored());
    Rig::start(master, rig.cluster, rig.room)
}

fn launched(rig: &Rig<CommandMaster>) -> Vec<u32> {
    rig.cluster.launches.iter().map(|&(slot, _)| slot).collect()
}

#[test]
fn a_batch_far_larger_than_one_ask_runs_each_task_once_with_a_small_record() {
    let count = MAX_SLOTS as u32 + 500;
    let mut rig = start(job(CommandKind::Batch, count), 500);
    // Task 0 outlasts all the rest.
    while rig.running().len() > 1 {
        let done = ContainerState::Exited(Exit { kind: ExitKind::Code(0), reason: String::new() });
        let mut reports = Vec::new();
        for slot in rig.running().split_off(1) {
            rig.set_state(slot, done.clone());
            reports.push(rig.cluster.containers[&slot].clone());
        }
        rig.send(Event::Containers(NODE, reports));
        assert!(rig.ask.slots.len() <= MAX_SLOTS && rig.cluster.record.len() < 16);
    }
    assert_eq!(rig.outcome, None);
    rig.exit(0, 0);
    assert_eq!(rig.outcome, Some(Ok(())));
    assert_eq!(launched(&rig), Vec::from_iter(0..count));
}

#[test]
fn the_set_of_finished_tasks_is_right_in_any_order() {
    let (mut finished, mut expected) = (Finished::default(), BTreeSet::new());
    for index in (0..300).map(|step| step * step * 7 % 101) {
        finished.insert(index);
        expected.insert(index);
        assert_eq!(finished.count() as usize, expected.len());
        assert!(finished.remaining(120).eq((0..120).filter(|index| !expected.contains(index))));
    }
}

#[test]
fn a_task_that_finished_just_before_its_master_died_is_not_run_again() {
    let mut rig = start(job(CommandKind::Batch, 4), 2);
    rig.exit(0, 0);
    rig.confirms_writes = false;
    rig.exit(1, 0);
    assert!(rig.cluster.grants.contains_key(&1), "the grant holds the only proof");
    let rig = succeed(rig, job(CommandKind::Batch, 4));
    assert_eq!(launched(&rig), [0, 1, 2, 3]);
    assert_eq!(rig.running(), [2, 3]);
}

#[test]
fn attempts_are_counted_across_masters() {
    let mut rig = start(job(CommandKind::Batch, 1), 1);
    rig.exit(0, 9);
    let mut rig = succeed(rig, job(CommandKind::Batch, 1));
    rig.exit(0, 9);
    rig.pass(SECOND);
    rig.exit(0, 9);
    assert_eq!(rig.outcome, Some(Err("task 0 failed 3 times: exited with code 9".into())));
}

#[test]
fn restarts_back_off_and_recover_after_a_steady_run() {
    let mut rig = start(job(CommandKind::Service, 1), 1);
    let mut time_to_restart = |ran: Duration| {
        rig.pass(ran);
        rig.exit(0, 0);
        let crashed = rig.now.instant;
        while rig.running().is_empty() {
            rig.pass(Duration::from_millis(100));
        }
        (rig.now.instant - crashed).as_millis()
    };
    let waits = [(); 12].map(|()| time_to_restart(Duration::ZERO));
    assert_eq!(waits, [0, 100, 200, 400, 800, 1600, 3200, 6400, 12800, 25600, 30000, 30000]);
    assert_eq!(time_to_restart(STEADY_AFTER), 0);

    rig.pass(SECOND);
    assert_eq!(rig.reports.last().unwrap().note, "task 0 is being restarted: exited with code 0");
    rig.pass(STEADY_AFTER);
    assert_eq!(rig.reports.last().unwrap().note, "");
    assert_eq!(rig.wake_at, None, "an idle master sleeps");
}

#[test]
fn preemption_takes_the_task_that_started_last() {
    let mut rig = start(job(CommandKind::Service, 3), 3);
    rig.pass(SECOND);
    rig.exit(1, 1);
    rig.preempt(1);
    assert_eq!(rig.running(), [0, 2]);
    assert_eq!(Vec::from_iter(rig.cluster.grants.keys().copied()), [0, 2]);
    assert_eq!(rig.ask.slots, [0, 1, 2]);
}

#[test]
fn orders_lost_with_a_session_are_made_good_on_the_next() {
    let mut rig = start(job(CommandKind::Service, 2), 2);
    rig.hears_orders = false;
    rig.exit(0, 1);
    rig.hears_orders = true;
    rig.send(Event::AgentLost(NODE));
    rig.pass(SECOND);
    assert_eq!(rig.running(), [0, 1]);

    rig.hears_orders = false;
    rig.goal = Goal::Stop { within: 30 * SECOND };
    rig.allocate(Vec::new());
    assert_eq!(rig.outcome, None);
    rig.hears_orders = true;
    rig.send(Event::AgentLost(NODE));
    assert_eq!((rig.running(), rig.outcome), (vec![], Some(Ok(()))));
}

#[test]
fn reports_are_throttled_and_the_last_is_not_lost() {
    let mut rig = start(job(CommandKind::Batch, 101), 101);
    (0..100).for_each(|slot| rig.exit(slot, 0));
    rig.pass(60 * SECOND);
    assert_eq!(rig.reports.len(), 2);
    assert_eq!(rig.reports[1].note, "100 of 101 tasks have finished");
}
