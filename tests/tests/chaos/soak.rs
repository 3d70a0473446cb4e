//! Faults at random, for as long as `SOAK_FOR` says, as `SOAK_SEED` picks them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{env, fs};

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use squall_protocol::units::parse_duration;
use squall_tests::chaos::{Checker, JOB, Rig, Setup};
use squall_tests::{Running, Signal, signal_if_alive};

use crate::*;

/// These are never killed, so that what they leak adds up over the whole run.
const ELDERS: [&str; 2] = [Rig::MANAGERS[0], Rig::AGENTS[0]];
/// What a daemon may gain by becoming the leader, or by being given more of the job's containers.
const SLACK: [(&str, u64); 2] = [("KiB", 8 << 10), ("descriptors", 12)];

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill(&'static str),
    PowerOff(&'static str),
    Freeze(&'static str),
    /// One of the job's processes.
    KillProcess(usize),
    FreezeProcess(usize),
    CutOff(&'static str),
    Mute(&'static str),
    Deafen(&'static str),
    Block(&'static str, &'static str),
    Lose(u32),
    Rebalance(u32),
    Update(u32),
    BrokenUpdate,
    Rollback,
    Drain(&'static str),
}

fn daemons() -> Vec<&'static str> {
    [Rig::MANAGERS, Rig::AGENTS].concat()
}

impl Fault {
    /// The draws do not depend on what happens, so a seed always gives the same faults.
    fn pick(random: &mut Xoshiro256PlusPlus) -> Self {
        let [host, other] = [(); 2].map(|()| *daemons().choose(random).unwrap());
        let mortals = Vec::from_iter(daemons().into_iter().filter(|it| !ELDERS.contains(it)));
        let (mortal, process) = (*mortals.choose(random).unwrap(), random.random_range(0..60));
        let faults = [
            Self::Kill(mortal),
            Self::PowerOff(mortal),
            Self::Freeze(host),
            Self::KillProcess(process),
            Self::FreezeProcess(process),
            Self::CutOff(host),
            Self::Mute(host),
            Self::Deafen(host),
            Self::Block(host, other),
            Self::Lose(random.random_range(1..30)),
            Self::Rebalance(random.random_range(1..=4)),
            Self::Update(random.random_range(1..=3)),
            Self::BrokenUpdate,
            Self::Rollback,
            Self::Drain(Rig::AGENTS.choose(random).unwrap()),
        ];
        *faults.choose(random).unwrap()
    }

    /// Returns the command that it started, if any. That may well be refused.
    fn inflict(self, rig: &mut Rig) -> Option<Running> {
        let signal_process = |which: usize, signal| {
            let pids = Vec::from_iter(rig.job_processes());
            // An earlier fault may have ended this one, or all.
            if let Some(&pid) = pids.get(which % pids.len().max(1)) {
                signal_if_alive(pid, signal);
            }
        };
        match self {
            Self::Kill(host) => rig.daemon(host).kill(),
            Self::PowerOff(host) => rig.signal_host(host, Signal::KILL),
            Self::Freeze(host) => rig.signal_host(host, Signal::STOP),
            Self::KillProcess(which) => signal_process(which, Signal::KILL),
            Self::FreezeProcess(which) => signal_process(which, Signal::STOP),
            Self::CutOff(host) => rig.network.cut_off(host),
            Self::Mute(host) => mute(&rig.network, host),
            Self::Deafen(host) => deafen(&rig.network, host),
            Self::Block(from, to) => rig.network.block(&[from], &[to]),
            Self::Lose(percent) => rig.network.lose(percent),
            Self::Rebalance(workers) => {
                return Some(rig.spawn(&["rebalance", JOB, "--workers", &workers.to_string()]));
            }
            Self::Update(build) => return Some(rig.update(build, &[])),
            Self::BrokenUpdate => return Some(rig.update(4, &["broken"])),
            Self::Rollback => return Some(rig.spawn(&["rollback", JOB])),
            Self::Drain(node) => return Some(rig.spawn(&["node", "drain", node])),
        }
        None
    }
}

fn heal(rig: &mut Rig, faults: &[Fault], commands: Vec<Running>) {
    rig.network.heal();
    daemons().into_iter().for_each(|host| rig.signal_host(host, Signal::CONT));
    for &fault in faults {
        if let Fault::Kill(host) | Fault::PowerOff(host) = fault {
            rig.daemon(host).restart();
        }
    }
    for mut command in commands {
        command.wait();
    }
    for &fault in faults {
        if let Fault::Drain(node) = fault {
            rig.ok(&["node", "undrain", node]);
        }
    }
    Rig::AGENTS.into_iter().for_each(|node| rig.wait_for_node(node, "ready"));
}

/// KiB of heap and stack, and open descriptors.
fn usage(pid: u32) -> [u64; 2] {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    let memory = line.trim_end_matches("kB").trim().parse().unwrap();
    [memory, fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64]
}

/// The least, median and most in each third of the run.
fn by_thirds(samples: &[u64]) -> [[u64; 3]; 3] {
    [0, 1, 2].map(|third| {
        let mut part = samples[third * samples.len() / 3..(third + 1) * samples.len() / 3].to_vec();
        part.sort_unstable();
        [part[0], part[part.len() / 2], part[part.len() - 1]]
    })
}

#[test]
fn random_faults_lose_nothing_and_leak_nothing() {
    let length = env::var("SOAK_FOR").map_or(Duration::ZERO, |it| parse_duration(&it).unwrap());
    let seed = env::var("SOAK_SEED").map_or(1, |it| it.parse().unwrap());
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);

    // Copies, so that a build during a long run changes nothing.
    let (built, copies) = (setup(), tempfile::tempdir().unwrap());
    let [squall, program] = [&built.squall, &built.program].map(|path| {
        let copy = copies.path().join(path.file_name().unwrap());
        fs::copy(path, &copy).map(|_| copy).unwrap()
    });
    // Each write is a token, which the managers rightly keep, so a long run makes them slowly.
    let write_interval = built.write_interval.max(length / 200);
    let mut rig = Setup { squall, program, write_interval, ..built }.start();

    let (started, mut rounds) = (Instant::now(), 0);
    let mut samples = BTreeMap::<_, Vec<[u64; 2]>>::new();
    while started.elapsed() < length || rounds < 3 {
        let faults =
            Vec::from_iter((0..random.random_range(1..=3)).map(|_| Fault::pick(&mut random)));
        let lasting = Duration::from_millis(random.random_range(0..9000));
        println!(
            "{:>6.0?} seed {seed}, round {rounds}: {faults:?} for {lasting:?}",
            started.elapsed()
        );
        let mut commands = Vec::new();
        for fault in &faults {
            commands.extend(fault.inflict(&mut rig));
            std::thread::sleep(Duration::from_millis(random.random_range(0..300)));
        }
        std::thread::sleep(lasting);
        heal(&mut rig, &faults, commands);
        rig.settle();
        for host in daemons() {
            samples.entry(host).or_default().push(usage(rig.daemon(host).process.pid()));
        }
        rounds += 1;
    }

    let writes = rig.finish();
    let Checker { acked, failed, repeated, .. } = *rig.checked();
    println!(
        "{rounds} rounds: {acked} acks, {failed} failures, {repeated} repeats, {writes} writes"
    );
    let mut grown = Vec::new();
    for (host, samples) in samples {
        for (column, (what, slack)) in SLACK.into_iter().enumerate() {
            let thirds = by_thirds(&Vec::from_iter(samples.iter().map(|sample| sample[column])));
            println!("{host}, {what}, least, median and most by thirds: {thirds:?}");
            // A leak lifts the floor above what was the ceiling.
            let [[_, _, ceiling], _, [floor, _, _]] = thirds;
            grown.extend((floor > ceiling + slack).then_some((host, what)));
        }
    }
    assert_eq!(grown, []);
}
