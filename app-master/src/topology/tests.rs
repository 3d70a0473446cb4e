use squall_protocol::job::{ComponentStats, ErrorReport};
use squall_protocol::limits::MAX_REPORT_BYTES;
use squall_topology::plan::{Component, Settings};

use super::*;
use crate::testing::{Cluster, Rig, process, start_of_time};

const SECOND: Duration = Duration::from_secs(1);

type TopologyRig = Rig<TopologyMaster>;

fn start_on(cluster: Cluster, attempt: u32, restart_together: bool) -> TopologyRig {
    let component = |name: &str, tasks| Component {
        name: name.into(),
        tasks,
        streams: Vec::new(),
        inputs: Vec::new(),
        tick: None,
    };
    let plan = Plan {
        name: "job".parse().unwrap(),
        settings: Settings { workers: 2, restart_together, ..Settings::default() },
        components: vec![component("count", 1..4), component("lines", 4..5)],
    };
    let history = record::decode(&cluster.record).unwrap();
    let master = TopologyMaster::new(plan.into(), process(), attempt, history, start_of_time());
    Rig::start(master, cluster, 2)
}

fn report(phase: Phase, emitted: u64) -> WorkerReport {
    let stats = ComponentStats { emitted, ..ComponentStats::default() };
    WorkerReport { phase, components: [("count".into(), stats)].into(), ..WorkerReport::default() }
}

/// Both workers run, and have each emitted ten.
fn running(restart_together: bool) -> TopologyRig {
    let mut rig = start_on(Cluster::default(), 1, restart_together);
    (0..2).for_each(|slot| rig.send(Event::WorkerReport(slot, report(Phase::Running, 10))));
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

#[test]
fn tasks_go_round_a_gang_of_workers_and_the_job_ends_when_all_have_finished() {
    let mut rig = start_on(Cluster::default(), 1, false);
    assert!(rig.ask.gang && rig.ask.placement.spread.as_deref() == Some("node"));
    assert_eq!(assignments(&mut rig)[0].1.slots, [0, 1, 0, 1]);
    rig.send(Event::WorkerReport(0, report(Phase::Finished, 1)));
    assert!(rig.outcome.is_none() && !rig.reports.last().unwrap().ready);
    rig.send(Event::WorkerReport(1, report(Phase::Finished, 2)));
    assert_eq!((emitted(&mut rig), rig.outcome), (3, Some(Ok(()))));
}

#[test]
fn a_dead_worker_restarts_alone_and_counts_never_go_back_even_under_a_new_master() {
    let mut rig = running(false);
    rig.exit(1, 101);
    assert_eq!(peers_told(&mut rig), [1, 3]);
    assert_eq!(emitted(&mut rig), 20);
    rig.send(Event::WorkerReport(1, report(Phase::Running, 5)));
    assert_eq!(emitted(&mut rig), 25);

    let mut rig = start_on(rig.cluster, 2, false);
    assert_eq!(peers_told(&mut rig), [1, 3]);
    rig.send(Event::WorkerReport(0, report(Phase::Running, 10)));
    assert_eq!(rig.reports, []);
    rig.send(Event::WorkerReport(1, report(Phase::Running, 5)));
    assert_eq!((emitted(&mut rig), rig.cluster.launches.len()), (25, 3));
}

#[test]
fn workers_restart_together_when_asked_to_or_once_a_task_has_ended() {
    for by_setting in [true, false] {
        let mut rig = running(by_setting);
        let ending = WorkerReport { ending: !by_setting, ..report(Phase::Running, 10) };
        rig.send(Event::WorkerReport(0, ending));
        rig.exit(1, 101);
        assert_eq!(peers_told(&mut rig), [4, 3]);
        assert_eq!((emitted(&mut rig), rig.cluster.launches.len()), (0, 4));
    }
}

#[test]
fn news_of_an_ended_task_that_crosses_a_death_restarts_all() {
    let mut rig = running(false);
    rig.exit(1, 101);
    rig.directives.clear();
    rig.send(Event::WorkerReport(0, WorkerReport { ending: true, ..report(Phase::Running, 10) }));
    rig.pass(SECOND);
    assert_eq!(peers_told(&mut rig), [4, 5]);
}

#[test]
fn a_crash_loop_fails_only_a_job_that_has_never_run() {
    let never_ran = start_on(Cluster::default(), 1, false);
    let failed = Err("worker 0 failed to start 3 times: exited with code 1".to_owned());
    for (mut rig, outcome) in [(never_ran, Some(failed)), (running(false), None)] {
        for _ in 0..3 {
            rig.exit(0, 1);
            rig.pass(SECOND);
        }
        assert_eq!(rig.outcome, outcome);
    }
}

#[test]
fn a_fatal_error_fails_the_job() {
    let mut rig = running(false);
    rig.send(Event::WorkerReport(1, report(Phase::Failed("no such file".into()), 0)));
    assert_eq!(rig.outcome, Some(Err("no such file".into())));
}

#[test]
fn goals_and_taps_reach_workers_and_are_repeated_on_a_new_link() {
    let mut rig = running(false);
    for (goal, mode) in
        [(Goal::Inactive, Mode::Inactive), (Goal::Stop { within: SECOND }, Mode::Draining)]
    {
        rig.goal = goal;
        rig.allocate(Vec::new());
        assert_eq!(Vec::from_iter(assignments(&mut rig).iter().map(|(_, it)| it.mode)), [mode; 2]);
    }
    rig.send(Event::Taps(vec!["count".into()]));
    rig.directives.clear();
    rig.send(Event::WorkerLost(1));
    assert!(matches!(rig.directives[..], [(1, Directive::Assign(_)), (1, Directive::Tap(_))]));

    assert_eq!(rig.outcome, None);
    rig.exit(0, 1);
    assert_eq!((rig.running(), rig.outcome), (vec![1], Some(Ok(()))));
}

#[test]
fn errors_merge_by_kind_and_a_report_stays_within_its_limit() {
    let mut rig = running(false);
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
