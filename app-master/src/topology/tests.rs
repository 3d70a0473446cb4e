use squall_executor::control::{Assignment, Directive, Mode, Prepared, Setback};
use squall_protocol::job::{ComponentStats, ErrorReport, Unit};
use squall_protocol::limits::MAX_REPORT_BYTES;
use squall_protocol::master::Successor;
use squall_state::Part;
use squall_topology::engine::Occasion;
use squall_topology::plan::{Component, Settings};

use super::*;
use crate::testing::{Cluster, Rig, post, start_of_time};

const SECOND: Duration = Duration::from_secs(1);

type TopologyRig = Rig<TopologyMaster>;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    Together,
    Stateful,
}

fn plan(kind: Kind) -> Plan {
    let component =
        |name: &str, tasks| Component { name: name.into(), tasks, ..Component::default() };
    let states = Vec::from_iter((kind == Kind::Stateful).then(|| "counts".to_owned()));
    Plan {
        name: "job".parse().unwrap(),
        settings: Settings {
            workers: 2,
            restart_together: kind == Kind::Together,
            ..Settings::default()
        },
        components: vec![
            Component { states, ..component("count", 1..4) },
            component("lines", 4..5),
        ],
    }
}

fn start_on(cluster: Cluster, attempt: u32, kind: Kind) -> TopologyRig {
    let master =
        TopologyMaster::new(plan(kind).into(), post(attempt, 1), cluster.stored(), start_of_time());
    let check_layout: CheckLayout = Box::new(|layout| match layout.workers {
        Some(5..) => Err("there are only 4 tasks".into()),
        _ => Ok(()),
    });
    Rig::start(TopologyMaster { check_layout, ..master }, cluster, 2)
}

fn report(phase: Phase, emitted: u64) -> WorkerReport {
    let stats = ComponentStats { emitted, ..ComponentStats::default() };
    WorkerReport { phase, components: [("count".into(), stats)].into(), ..WorkerReport::default() }
}

/// Has a worker that is at work with the present launches report.
fn tell(rig: &mut TopologyRig, slot: u32, report: WorkerReport) {
    let peers = rig.cluster.containers.values().map(|container| container.epoch).collect();
    rig.cluster.reports.insert(slot, WorkerReport { peers, ..report });
    rig.send(Event::WorkerReport(slot, rig.cluster.reports[&slot].clone()));
}

/// Both workers run, and have each emitted ten.
fn running(kind: Kind) -> TopologyRig {
    let mut rig = start_on(Cluster::default(), 1, kind);
    (0..2).for_each(|slot| tell(&mut rig, slot, report(Phase::Running, 10)));
    rig.directives.clear();
    rig
}

fn assignments(rig: &mut TopologyRig) -> Vec<(u32, Assignment)> {
    let assignment = |(slot, directive)| match directive {
        Directive::Assign(assignment) => Some((slot, assignment)),
        _ => None,
    };
    rig.directives.drain(..).filter_map(assignment).collect()
}

#[track_caller]
fn orders(rig: &mut TopologyRig) -> Orders {
    assignments(rig).pop().expect("new orders").1.orders
}

fn prepare(rig: &mut TopologyRig, slot: u32, orders: Orders) {
    let part = Part { component: "count".into(), watermark: Some(5), ..Part::default() };
    let prepared = Some(Prepared { number: orders.barrier.number, parts: vec![part; 2] });
    tell(
        rig,
        slot,
        WorkerReport { prepared, barrier: orders.barrier, ..report(Phase::Running, 10) },
    );
}

/// The launch counters of the peers that both workers have just been told of.
#[track_caller]
fn peers_told(rig: &mut TopologyRig) -> Vec<u64> {
    let [(0, first), (1, second)] = &assignments(rig)[..] else { panic!("each is told once") };
    assert_eq!(first, second);
    first.peers.iter().map(|peer| peer.epoch.launch).collect()
}

fn emitted(rig: &mut TopologyRig) -> u64 {
    rig.pass(SECOND);
    rig.reports.last().unwrap().components["count"].emitted
}

fn propose(rig: &mut TopologyRig, workers: u32, kind: Kind) {
    let Settings { resources: each, placement, .. } = Settings::default();
    rig.successor = Some(Successor {
        revision: 2,
        layout: Layout { workers: Some(workers), ..Layout::default() },
        unit: Unit { each, count: workers, placement },
        outline: outline(&plan(kind)),
        same_build: true,
        fetched: true,
    });
    rig.allocate(Vec::new());
}

#[test]
fn workers_hear_of_a_commit_only_once_it_is_stored_and_a_new_master_completes_an_open_one() {
    let mut rig = running(Kind::Stateful);
    rig.pass(SECOND);
    let begun = orders(&mut rig);
    assert!(begun.barrier.number > begun.committed);
    prepare(&mut rig, 0, begun);

    let mut rig = start_on(rig.cluster, 2, Kind::Stateful);
    assert_eq!((orders(&mut rig), rig.cluster.launches.len()), (begun, 2));
    rig.confirms_writes = false;
    prepare(&mut rig, 1, begun);
    assert_eq!(rig.directives, []);
    rig.send(Event::RecordWritten);
    assert_eq!(orders(&mut rig).committed, begun.barrier.number);
}

#[test]
fn a_setback_restarts_all_but_not_before_a_commit_under_way_is_stored() {
    let mut rig = running(Kind::Stateful);
    rig.pass(SECOND);
    let begun = orders(&mut rig);
    rig.confirms_writes = false;
    (0..2).for_each(|slot| prepare(&mut rig, slot, begun));
    tell(&mut rig, 0, report(Phase::SetBack(Setback { cause: "no".into(), culprit: None }), 10));
    assert_eq!((rig.cluster.launches.len(), &rig.directives[..]), (4, &[][..]));
    rig.confirms_writes = true;
    rig.send(Event::RecordWritten);
    let Directive::Resume(resume) = &rig.directives[0].1 else { panic!("{:?}", rig.directives) };
    assert_eq!(resume.checkpoint.number, begun.barrier.number);
}

#[test]
fn workers_that_are_ahead_of_a_recovered_record_go_back_to_it() {
    let mut rig = running(Kind::Stateful);
    rig.pass(SECOND);
    let begun = orders(&mut rig);
    rig.confirms_writes = false;
    let segment = squall_state::Segment {
        blob: squall_protocol::BlobHash([1; 32]),
        checkpoint: 1,
        bytes: 1,
        groups: 0..1,
    };
    let part = Part { component: "count".into(), segments: vec![segment], ..Part::default() };
    let prepared = Some(Prepared { number: begun.barrier.number, parts: vec![part; 2] });
    for slot in 0..2 {
        tell(
            &mut rig,
            slot,
            WorkerReport { prepared: prepared.clone(), ..report(Phase::Running, 10) },
        );
    }
    rig.confirms_writes = true;
    rig.send(Event::RecordRefused);
    assert_eq!((rig.cluster.launches.len(), &rig.outcome), (4, &None));
    assert_eq!(rig.directives[0].1, Directive::Resume(Resume::default()));
}

#[test]
fn a_handover_waits_for_room_and_then_pauses_commits_and_closes() {
    let mut rig = running(Kind::Plain);
    propose(&mut rig, 3, Kind::Plain);
    assert_eq!((&rig.ask.slots[..], &rig.directives[..]), (&[0, 1, 2][..], &[][..]));
    rig.cluster.grants.insert(2, squall_protocol::GrantId(99));
    rig.allocate(Vec::new());
    let pausing = orders(&mut rig);
    assert_eq!((pausing.mode, pausing.barrier.occasion), (Mode::Pausing, Occasion::Pause));
    (0..2).for_each(|slot| prepare(&mut rig, slot, pausing));
    assert_eq!((orders(&mut rig).mode, &rig.handed_over), (Mode::Closing, &None));
    (0..2).for_each(|slot| tell(&mut rig, slot, report(Phase::Closed, 10)));
    assert_eq!((rig.running(), &rig.handed_over), (vec![], &Some(Ok(()))));

    rig.successor = None;
    rig.allocate(Vec::new());
    assert_eq!((rig.running(), orders(&mut rig).mode), (vec![0, 1], Mode::Active));
}

#[test]
fn a_successor_that_cannot_work_is_declined_and_the_job_is_not_touched() {
    let cases = [
        (5, Kind::Stateful, "4 tasks"),
        (3, Kind::Stateful, "no room"),
        (2, Kind::Plain, "orphaned"),
    ];
    for (workers, kind, why) in cases {
        let mut rig = running(Kind::Stateful);
        propose(&mut rig, workers, kind);
        rig.pass(30 * SECOND);
        assert!(rig.handed_over.clone().unwrap().unwrap_err().contains(why));
        assert_eq!((rig.ask.slots.len(), orders(&mut rig).mode), (2, Mode::Active));
    }
}

#[test]
fn a_worker_that_stops_answering_is_replaced() {
    let mut rig = running(Kind::Plain);
    rig.workers_answer = false;
    rig.send(Event::WorkerLost(1));
    rig.pass(11 * SECOND);
    assert_eq!(rig.cluster.launches.last().map(|(slot, it)| (*slot, it.restarts)), Some((1, 1)));
}

#[test]
fn workers_start_as_a_gang_and_the_job_ends_when_all_have_finished() {
    let mut rig = start_on(Cluster::default(), 1, Kind::Plain);
    assert!(rig.ask.gang && rig.ask.placement.spread.as_deref() == Some("node"));
    assert_eq!(peers_told(&mut rig), [1, 2]);
    rig.send(Event::WorkerReport(0, report(Phase::Finished, 1)));
    assert!(rig.outcome.is_none() && !rig.reports.last().unwrap().ready);
    rig.send(Event::WorkerReport(1, report(Phase::Finished, 2)));
    assert_eq!((emitted(&mut rig), rig.outcome), (3, Some(Ok(()))));
}

#[test]
fn a_dead_worker_restarts_alone_and_counts_never_go_back_even_under_a_new_master() {
    let mut rig = running(Kind::Plain);
    rig.exit(1, 101);
    assert_eq!(peers_told(&mut rig), [1, 3]);
    assert_eq!(emitted(&mut rig), 20);
    tell(&mut rig, 1, report(Phase::Running, 5));
    assert_eq!(emitted(&mut rig), 25);

    let mut rig = start_on(rig.cluster, 2, Kind::Plain);
    assert_eq!(peers_told(&mut rig), [1, 3]);
    assert_eq!((emitted(&mut rig), rig.cluster.launches.len()), (25, 3));
}

#[test]
fn workers_restart_together_when_asked_to_or_once_a_task_has_ended() {
    for by_setting in [true, false] {
        let mut rig = running(if by_setting { Kind::Together } else { Kind::Plain });
        let ending = WorkerReport { ending: !by_setting, ..report(Phase::Running, 10) };
        rig.send(Event::WorkerReport(0, ending));
        rig.exit(1, 101);
        assert_eq!(peers_told(&mut rig), [4, 3]);
        let counted = if by_setting { 0 } else { 20 };
        assert_eq!((emitted(&mut rig), rig.cluster.launches.len()), (counted, 4));
    }
}

#[test]
fn news_of_an_ended_task_that_crosses_a_death_restarts_all() {
    let mut rig = running(Kind::Plain);
    rig.exit(1, 101);
    rig.directives.clear();
    rig.send(Event::WorkerReport(0, WorkerReport { ending: true, ..report(Phase::Running, 10) }));
    rig.pass(SECOND);
    assert_eq!(peers_told(&mut rig), [4, 5]);
}

#[test]
fn a_crash_loop_fails_only_a_job_that_has_never_run() {
    let never_ran = start_on(Cluster::default(), 1, Kind::Plain);
    let failed = Err("worker 0 failed to start 3 times: exited with code 1".to_owned());
    for (mut rig, outcome) in [(never_ran, Some(failed)), (running(Kind::Plain), None)] {
        for _ in 0..3 {
            rig.exit(0, 1);
            rig.pass(SECOND);
        }
        assert_eq!(rig.outcome, outcome);
    }
}

#[test]
fn a_fatal_error_fails_the_job() {
    let mut rig = running(Kind::Plain);
    rig.send(Event::WorkerReport(1, report(Phase::Failed("no such file".into()), 0)));
    assert_eq!(rig.outcome, Some(Err("no such file".into())));
}

#[test]
fn goals_and_taps_reach_workers_and_are_repeated_on_a_new_link() {
    let mut rig = running(Kind::Plain);
    for (goal, mode) in
        [(Goal::Inactive, Mode::Inactive), (Goal::Stop { within: SECOND }, Mode::Draining)]
    {
        rig.goal = goal;
        rig.allocate(Vec::new());
        assert_eq!(
            Vec::from_iter(assignments(&mut rig).iter().map(|(_, it)| it.orders.mode)),
            [mode; 2]
        );
    }
    rig.send(Event::Taps(vec!["count".into()]));
    rig.directives.clear();
    rig.send(Event::WorkerLost(1));
    assert!(matches!(
        rig.directives[..],
        [(1, Directive::Resume(_)), (1, Directive::Assign(_)), (1, Directive::Tap(_))]
    ));

    assert_eq!(rig.outcome, None);
    rig.exit(0, 1);
    assert_eq!((rig.running(), rig.outcome), (vec![1], Some(Ok(()))));
}

#[test]
fn errors_merge_by_kind_and_a_report_stays_within_its_limit() {
    let mut rig = running(Kind::Plain);
    let error = |cause: String, last_seen| ErrorReport {
        component: "count".into(),
        cause,
        count: 2,
        last_seen,
        sample: None,
        backtrace: Some("frame\n".repeat(2000)),
    };
    for slot in 0..2 {
        let mut errors = Vec::from_iter((1..100).map(|kind| error("x".repeat(kind), 0)));
        errors.push(error(format!("bad line {slot}"), 1));
        rig.send(Event::WorkerReport(slot, WorkerReport { errors, ..report(Phase::Running, 10) }));
    }
    assert_eq!(emitted(&mut rig), 20);
    let report = rig.reports.last().unwrap();
    assert!(totals::encoded_size(report) <= MAX_REPORT_BYTES);
    assert_eq!((report.errors[0].cause.as_str(), report.errors[0].count), ("bad line 1", 4));
}

#[test]
fn a_components_trouble_and_gauges_last_as_long_as_its_worker_reports_them() {
    let mut rig = running(Kind::Stateful);
    let mut held_up = report(Phase::Running, 10);
    held_up.components.get_mut("count").unwrap().metrics =
        [("lag".into(), 7.0), ("seen".into(), 2.0)].into();
    held_up.gauges.insert("count".into(), ["lag".into()].into());
    held_up.troubles.insert("count".into(), "the server is down".into());
    (0..2).for_each(|slot| tell(&mut rig, slot, held_up.clone()));
    rig.pass(SECOND);
    let report = rig.reports.last().unwrap();
    assert_eq!(report.note, "`count`: the server is down");
    assert_eq!(report.components["count"].metrics["lag"], 14.0);

    let setback = Setback { cause: "a test".into(), culprit: None };
    tell(&mut rig, 0, WorkerReport { phase: Phase::SetBack(setback), ..held_up });
    rig.cluster.reports.clear();
    rig.pass(SECOND);
    let report = rig.reports.last().unwrap();
    assert!(!report.note.contains("server"), "{}", report.note);
    assert_eq!(report.components["count"].metrics, [("seen".into(), 4.0)].into());
}
