use proptest::prelude::*;
use squall_protocol::BlobHash;
use squall_protocol::container::{Artifacts, ContainerRole, Executable, Process};

use super::held::{HOLD_TIME, MAX_BYTES_PER_JOB};
use super::*;

const ONE: Resources = Resources::new(1000, 1 << 30);
const ROOM: u64 = 3;
const MASTER: Master = Master { job: JobId(1), grant: GrantId(100), attempt: 1 };

fn grant(id: u64) -> NodeGrant {
    NodeGrant {
        id: GrantId(id),
        job: MASTER.job,
        job_name: "job".parse().unwrap(),
        tenant: Default::default(),
        slot: id as u32,
        resources: ONE,
        artifacts: Artifacts { program: BlobHash([0; 32]), files: None },
        revision: 1,
        layout: Default::default(),
        successor: None,
        leased: false,
        volumes: BTreeSet::new(),
        master_grant: Some(MASTER.grant),
        master: None,
    }
}

fn launch(attempt: u32, launch: u64) -> Launch {
    let process = Process {
        executable: Executable::Program,
        args: Vec::new(),
        env: BTreeMap::new(),
        definition: Vec::new(),
    };
    Launch {
        epoch: Epoch { attempt, launch },
        revision: 1,
        role: ContainerRole::Task,
        restarts: 0,
        process,
    }
}

fn whole_set(version: u64, granted: Vec<NodeGrant>) -> GrantChange {
    GrantChange { version, complete: true, granted, ..GrantChange::default() }
}

fn crashed() -> Exit {
    crate::exit::because(ExitKind::Code(1), "crashed")
}

/// A reconciler whose decisions come out as short phrases.
struct Bench {
    reconciler: Reconciler,
    now: Instant,
}

impl Bench {
    fn with_grants(ids: &[u64]) -> Self {
        let mut bench = Self { reconciler: Reconciler::new(ONE * ROOM), now: Instant::now() };
        bench.set_grants(1, ids);
        bench
    }

    fn set_grants(&mut self, version: u64, ids: &[u64]) -> Vec<String> {
        self.reconciler.change_grants(whole_set(version, ids.iter().copied().map(grant).collect()));
        self.decisions()
    }

    fn change(&mut self, change: GrantChange) -> Vec<String> {
        self.reconciler.change_grants(GrantChange { version: self.reconciler.version, ..change });
        self.decisions()
    }

    fn revise(&mut self, grant: NodeGrant) -> Vec<String> {
        self.change(GrantChange { granted: vec![grant], ..GrantChange::default() })
    }

    fn launch_revision(&mut self, revision: u32, count: u64) -> Vec<String> {
        let launch = Launch { revision, ..launch(1, count) };
        self.reconciler.order(MASTER, Order::Launch { grant: GrantId(1), launch }, self.now);
        self.decisions()
    }

    fn renew(&mut self, asked_at: u64, now: u64) -> Vec<String> {
        self.reconciler.set_uptime(Duration::from_secs(now));
        let lease = Some(Duration::from_secs(asked_at));
        self.change(GrantChange { lease, ..GrantChange::default() })
    }

    fn launch(&mut self, master: Master, id: u64, count: u64) -> Vec<String> {
        let order = Order::Launch { grant: GrantId(id), launch: launch(master.attempt, count) };
        self.reconciler.order(master, order, self.now);
        self.decisions()
    }

    fn stop(&mut self, id: u64, count: u64) -> Vec<String> {
        let (epoch, reason) = (Epoch { attempt: 1, launch: count }, "enough".into());
        let order = Order::Stop { grant: GrantId(id), epoch, grace: Duration::ZERO, reason };
        self.reconciler.order(MASTER, order, self.now);
        self.decisions()
    }

    fn exit(&mut self, id: u64) -> Vec<String> {
        self.reconciler.exited(GrantId(id), crashed());
        self.decisions()
    }

    fn decisions(&mut self) -> Vec<String> {
        let describe = |action| match action {
            Action::Start { grant, launch } => {
                Some(format!("start {}.{}", grant.id, launch.epoch.launch))
            }
            Action::Stop { grant, .. } => Some(format!("stop {grant}")),
            Action::Report(ContainerReport {
                grant, state: ContainerState::Exited(exit), ..
            }) => Some(format!("report {grant}: {}", exit.reason)),
            Action::Report(_) => None,
            Action::Decline(report) => Some(format!("decline {}", report.grant)),
            Action::Forget(grant) => Some(format!("forget {grant}")),
            Action::Prefetch { revision, .. } => Some(format!("prefetch {revision}")),
            Action::ForgetPrefetch(_) => Some("forget prefetch".to_owned()),
            Action::Lease { until } => Some(format!("lease {}", until.as_secs())),
        };
        self.reconciler.actions.drain(..).filter_map(describe).collect()
    }
}

#[test]
fn a_repeated_or_older_launch_changes_nothing() {
    let mut bench = Bench::with_grants(&[1]);
    assert_eq!(bench.launch(MASTER, 1, 5), ["start 1.5"]);
    assert!(bench.launch(MASTER, 1, 5).is_empty());
    assert_eq!(bench.exit(1), ["report 1: crashed"]);
    assert!(bench.launch(MASTER, 1, 5).is_empty() && bench.launch(MASTER, 1, 4).is_empty());
}

#[test]
fn a_newer_launch_starts_once_the_old_process_is_gone() {
    let mut bench = Bench::with_grants(&[1]);
    bench.launch(MASTER, 1, 1);
    assert_eq!(bench.launch(MASTER, 1, 2), ["stop 1"]);
    assert!(bench.stop(1, 1).is_empty());
    assert_eq!(bench.exit(1), ["start 1.2"]);
}

#[test]
fn room_is_reused_only_when_its_last_user_is_gone() {
    let mut bench = Bench::with_grants(&[1, 2, 3]);
    (1..=3).for_each(|id| drop(bench.launch(MASTER, id, id)));
    assert_eq!(bench.set_grants(2, &[2, 3, 4]), ["stop 1"]);
    assert!(bench.launch(MASTER, 4, 4).is_empty());
    assert_eq!(bench.exit(1), ["report 1: crashed", "forget 1", "start 4.4"]);
}

#[test]
fn an_older_set_of_grants_is_ignored() {
    let mut bench = Bench::with_grants(&[]);
    bench.set_grants(9, &[1]);
    bench.launch(MASTER, 1, 1);
    assert!(bench.set_grants(8, &[2]).is_empty());
    assert!(bench.launch(MASTER, 2, 2).is_empty());
}

#[test]
fn a_launch_waits_a_while_for_its_grant() {
    let mut bench = Bench::with_grants(&[]);
    (1..=3).for_each(|id| assert!(bench.launch(MASTER, id, id).is_empty()));
    assert_eq!(bench.stop(3, 3), ["decline 3"]);
    assert_eq!(bench.set_grants(2, &[1, 3]), ["start 1.1"]);
    bench.reconciler.expire(bench.now + HOLD_TIME);
    assert_eq!(bench.decisions(), ["decline 2"]);
    assert!(bench.set_grants(3, &[1, 2, 3]).is_empty());
}

#[test]
fn a_job_cannot_fill_the_agent_with_waiting_launches() {
    let mut bench = Bench::with_grants(&[]);
    let mut large = launch(1, 1);
    large.process.definition = vec![0; MAX_BYTES_PER_JOB / 2];
    let mut offer = |master, id| {
        let order = Order::Launch { grant: GrantId(id), launch: large.clone() };
        bench.reconciler.order(master, order, bench.now);
        bench.decisions()
    };
    assert!(offer(MASTER, 1).is_empty());
    assert_eq!(offer(MASTER, 2), ["decline 2"]);
    assert!(offer(Master { job: JobId(2), ..MASTER }, 3).is_empty());
}

#[test]
fn only_the_current_master_of_the_job_is_admitted_and_obeyed() {
    let mut bench = Bench::with_grants(&[1]);
    let own_worker = Master { grant: GrantId(1), ..MASTER };
    let remote_worker = Master { grant: GrantId(7), ..MASTER };
    let stranger = Master { job: JobId(2), ..MASTER };
    assert!(matches!(bench.reconciler.admit(own_worker), Err(Refusal::Denied(_))));
    assert!(bench.reconciler.admit(remote_worker).is_err());
    assert!(bench.reconciler.admit(stranger).is_err());

    let successor = Master { attempt: 2, ..MASTER };
    assert_eq!(bench.reconciler.admit(successor), Ok(()));
    assert!(matches!(bench.reconciler.admit(MASTER), Err(Refusal::Stale(_))));
    for impostor in [own_worker, remote_worker, stranger, MASTER] {
        assert!(bench.launch(impostor, 1, 1).is_empty());
    }
    assert_eq!(bench.launch(successor, 1, 1), ["start 1.1"]);
}

#[test]
fn a_master_is_launched_unasked_and_again_when_its_epoch_rises() {
    let mut bench = Bench::with_grants(&[]);
    let set = |bench: &mut Bench, attempt: u32| {
        let own = NodeGrant { master: Some(launch(attempt, 0)), ..grant(100) };
        bench.reconciler.change_grants(whole_set(attempt.into(), vec![own]));
        bench.decisions()
    };
    assert_eq!(set(&mut bench, 1), ["start 100.0"]);
    assert!(bench.launch(MASTER, 100, 1).is_empty());
    bench.exit(100);
    assert!(!set(&mut bench, 1).contains(&"start 100.0".to_owned()));
    assert_eq!(set(&mut bench, 2), ["start 100.0"]);
}

#[test]
fn adopted_containers_run_on_if_their_grants_do() {
    let mut bench = Bench { reconciler: Reconciler::new(ONE * ROOM), now: Instant::now() };
    for id in [1, 2] {
        let state = ContainerState::Running { pid: 9, address: None };
        let report =
            ContainerReport { state, ..starting(GrantId(id), MASTER.job, 0, &launch(1, 1)) };
        bench.reconciler.adopt(report, ONE);
    }
    assert_eq!(bench.set_grants(1, &[1]), ["stop 2"]);
    assert!(bench.launch(MASTER, 1, 1).is_empty());
}

#[test]
fn a_launch_waits_for_its_revision_and_an_older_one_is_refused() {
    let mut bench = Bench::with_grants(&[1]);
    assert!(bench.launch_revision(3, 1).is_empty());
    assert!(bench.revise(NodeGrant { revision: 2, ..grant(1) }).is_empty());
    assert_eq!(bench.revise(NodeGrant { revision: 3, ..grant(1) }), ["start 1.1"]);
    assert_eq!(bench.launch_revision(2, 2), ["decline 1"]);
}

#[test]
fn a_queued_launch_never_starts_with_a_later_revisions_artifacts() {
    let mut bench = Bench::with_grants(&[1]);
    bench.launch_revision(1, 1);
    assert_eq!(bench.launch_revision(1, 2), ["stop 1"]);
    assert!(bench.revise(NodeGrant { revision: 2, ..grant(1) })[0].contains("later revision"));
    assert!(bench.exit(1).is_empty());
}

#[test]
fn a_successor_is_fetched_once_and_reported_until_it_takes_over() {
    let mut bench = Bench::with_grants(&[1, 2]);
    let awaiting = |id| NodeGrant { successor: Some((2, grant(id).artifacts)), ..grant(id) };
    assert_eq!(bench.revise(awaiting(1)), ["prefetch 2"]);
    assert!(bench.revise(awaiting(2)).is_empty());
    bench.reconciler.fetched(MASTER.job, 1, Ok(()));
    assert!(bench.reconciler.standing().fetched.is_empty());
    bench.reconciler.fetched(MASTER.job, 2, Ok(()));
    assert_eq!(bench.reconciler.standing().fetched[&MASTER.job], (2, Ok(())));
    assert_eq!(bench.revise(NodeGrant { revision: 2, ..grant(1) }), ["forget prefetch"]);
    assert!(bench.reconciler.standing().fetched.is_empty());
}

#[test]
fn a_singleton_starts_only_on_a_fresh_lease() {
    let mut bench = Bench::with_grants(&[]);
    assert_eq!(bench.reconciler.lease_request(), None);
    bench.revise(NodeGrant { leased: true, ..grant(1) });
    assert!(bench.reconciler.lease_request().is_some());
    assert!(bench.launch(MASTER, 1, 1).is_empty());
    // As when the agent was frozen before it read the answer.
    assert_eq!(bench.renew(10, 60), ["lease 15"]);
    assert_eq!(bench.renew(60, 61), ["lease 65", "start 1.1"]);
    assert!(bench.renew(59, 61).is_empty());
}

#[test]
fn an_old_copy_is_reported_gone_only_once_its_process_is() {
    let mut bench = Bench::with_grants(&[1]);
    bench.launch(MASTER, 1, 1);
    bench.change(GrantChange { lingering: vec![GrantId(1), GrantId(2)], ..whole_set(0, vec![]) });
    assert_eq!(bench.reconciler.standing().gone, [GrantId(2)]);
    bench.exit(1);
    assert_eq!(bench.reconciler.standing().gone, [GrantId(1), GrantId(2)]);
}

#[derive(Clone, Debug)]
enum Step {
    /// Ends the oldest grants, and makes as many new ones as there is room for.
    Regrant {
        ended: usize,
    },
    /// In one of the latest grants, or in the next.
    Launch {
        back: u64,
        count: u64,
        by_stranger: bool,
    },
    Stop {
        back: u64,
        count: u64,
    },
    Exit {
        which: usize,
    },
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        1 => (0..=3_usize).prop_map(|ended| Step::Regrant { ended }),
        4 => (0..6_u64, 0..4_u64, prop::bool::weighted(0.2))
            .prop_map(|(back, count, by_stranger)| Step::Launch { back, count, by_stranger }),
        1 => (0..6_u64, 0..4_u64).prop_map(|(back, count)| Step::Stop { back, count }),
        2 => any::<usize>().prop_map(|which| Step::Exit { which }),
    ]
}

/// What is true of the node, whatever the reconciler believes.
#[derive(Default)]
struct World {
    granted: VecDeque<u64>,
    /// Whether each process has been told to stop.
    processes: BTreeMap<GrantId, bool>,
    started: BTreeMap<GrantId, Epoch>,
    ordered: BTreeSet<(GrantId, Epoch)>,
}

impl World {
    fn check(&mut self, reconciler: &mut Reconciler) {
        while let Some(action) = reconciler.next_action() {
            match action {
                Action::Start { grant, launch } => {
                    assert!(self.granted.contains(&grant.id.0), "started without a grant");
                    assert!(self.ordered.contains(&(grant.id, launch.epoch)), "not its master's");
                    assert!(self.processes.insert(grant.id, false).is_none(), "two in one grant");
                    assert!(self.started.insert(grant.id, launch.epoch) < Some(launch.epoch));
                    assert!(self.processes.len() as u64 <= ROOM, "the node is over-committed");
                }
                Action::Stop { grant, .. } => *self.processes.get_mut(&grant).unwrap() = true,
                Action::Forget(grant) => assert!(!self.processes.contains_key(&grant)),
                _ => {}
            }
        }
        for (grant, stopping) in &self.processes {
            assert!(*stopping || self.granted.contains(&grant.0), "left running without a grant");
        }
        if !self.processes.values().any(|stopping| *stopping) {
            assert!(reconciler.queued.is_empty(), "a launch waits for nothing");
        }
    }
}

proptest! {
    #[test]
    fn no_order_of_events_breaks_the_rules_or_leaks(steps in prop::collection::vec(step(), 0..80)) {
        let (mut reconciler, mut world) = (Reconciler::new(ONE * ROOM), World::default());
        let (now, mut next_grant) = (Instant::now(), 10);
        for (version, step) in (1..).zip(steps) {
            match step {
                Step::Regrant { ended } => {
                    world.granted.drain(..ended.min(world.granted.len()));
                    while (world.granted.len() as u64) < ROOM {
                        world.granted.push_back(next_grant);
                        next_grant += 1;
                    }
                    let granted = world.granted.iter().copied().map(grant).collect();
                    reconciler.change_grants(whole_set(version, granted));
                }
                Step::Launch { back, count, by_stranger } => {
                    let (grant, launch) = (GrantId(next_grant - back), launch(1, count));
                    let job = if by_stranger { JobId(2) } else { MASTER.job };
                    if !by_stranger {
                        world.ordered.insert((grant, launch.epoch));
                    }
                    reconciler.order(Master { job, ..MASTER }, Order::Launch { grant, launch }, now);
                }
                Step::Stop { back, count } => {
                    let (grant, epoch) = (GrantId(next_grant - back), launch(1, count).epoch);
                    let (grace, reason) = (Duration::ZERO, String::new());
                    reconciler.order(MASTER, Order::Stop { grant, epoch, grace, reason }, now);
                }
                Step::Exit { which } => {
                    let running = world.processes.keys().nth(which % world.processes.len().max(1));
                    if let Some(&grant) = running {
                        world.processes.remove(&grant);
                        reconciler.exited(grant, crashed());
                    }
                }
            }
            world.check(&mut reconciler);
        }

        reconciler.close();
        world.granted.clear();
        world.check(&mut reconciler);
        while let Some((grant, _)) = world.processes.pop_first() {
            reconciler.exited(grant, crashed());
            world.check(&mut reconciler);
        }
        prop_assert!(reconciler.containers.is_empty() && reconciler.jobs.is_empty());
        prop_assert_eq!(reconciler.used, Resources::ZERO);
    }
}
