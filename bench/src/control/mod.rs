//! The workloads of the control plane: three managers with their logs on disk and one isolating
//! agent, beside Nomad and YARN. One cluster runs at a time.

mod functions;
mod grants;
mod links;
pub mod meter;
mod nomad;
mod ours;
mod roll_call;
mod sharing;
mod simulation;
mod sizes;
mod tasks;
mod yarn;

use std::panic::resume_unwind;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::UnshareFlags;

use self::nomad::Nomad;
use self::ours::Ours;
use self::roll_call::RollCall;
use crate::Bench;
use crate::peers::{Peer, Rivals};
use crate::report::{Row, Sample, Unit};

pub const WORKLOADS: &[crate::Workload] = &[
    ("submit", |bench| on_stage(bench, tasks::submit)),
    ("launch", |bench| on_stage(bench, tasks::launch)),
    ("grants", |bench| on_stage(bench, grants::one_job)),
    ("grants-at-scale", |bench| on_stage(bench, grants::at_scale)),
    ("failover", |bench| on_stage(bench, tasks::failover)),
    ("restart", |bench| on_stage(bench, tasks::restart)),
    ("footprint", |bench| on_stage(bench, tasks::footprint)),
    ("idle", |bench| on_stage(bench, sharing::idle)),
    ("neighbour", |bench| on_stage(bench, sharing::neighbour)),
    ("links", |bench| on_stage(bench, links::links)),
    ("artifact", |bench| on_stage(bench, sizes::artifact)),
    ("many-jobs", |bench| on_stage(bench, sizes::many_jobs)),
    ("reclaim", |bench| on_stage(bench, sharing::reclaim)),
    ("drpc", |bench| on_stage(bench, functions::drpc)),
    ("state", |bench| on_stage(bench, functions::state)),
];

/// `/tmp` is often in memory, where a log's syncs would be free.
const ON_DISK: &str = "/var/tmp";

/// A running cluster, of either make.
trait Cluster {
    /// The command that submits a service, whose tasks answer the roll call and then sleep.
    fn submit(&self, name: &str, tasks: usize) -> Result<Command>;
    fn roll_call(&self) -> &RollCall;
    /// Their pids. Every process of a job descends from one of them.
    fn daemons(&self) -> Vec<u32>;
    /// The leader's pid.
    fn leader(&self) -> Result<u32>;
    /// A command that stores `name`, and one that prints it again. Neither needs the leader.
    fn write_and_read(&self, name: &str) -> Result<[Command; 2]>;
}

#[derive(Clone, Copy)]
enum Contestant {
    Squall,
    Nomad,
}

/// Exists only in a network namespace that has nothing but loopback.
struct Stage<'a> {
    bench: &'a Bench,
    /// The executable, if peers are wanted.
    nomad: Option<PathBuf>,
}

/// For any workload that starts a whole cluster.
pub fn prepare_host() -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "this workload needs root, to make a network namespace and to isolate containers"
    );
    // Only the first call has an effect.
    tempfile::env::override_temp_dir(ON_DISK.as_ref()).ok();
    let files = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?)
}

fn on_stage(bench: &Bench, workload: fn(&Stage) -> Result<Vec<Row>>) -> Result<Vec<Row>> {
    prepare_host()?;
    let nomad = bench.wants(Peer::Nomad).then(|| nomad::install(&bench.cache()?)).transpose()?;
    offline(|_| workload(&Stage { bench, nomad }))
}

/// Shows that the thread's network has nothing but loopback.
pub struct Offline(());

pub fn offline<T: Send>(work: impl FnOnce(&Offline) -> Result<T> + Send) -> Result<T> {
    // The namespace is this thread's, and that of every thread and process that it starts.
    let perform = || {
        #[allow(unsafe_code)]
        // SAFETY: only unsharing the descriptor table can break Rust's assumptions.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }
            .context("cannot make a network namespace")?;
        run(Command::new("ip").args(["link", "set", "lo", "up"]))?;
        work(&Offline(()))
    };
    std::thread::scope(|scope| scope.spawn(perform).join().unwrap_or_else(|it| resume_unwind(it)))
}

impl Stage<'_> {
    fn contestants(&self) -> &'static [Contestant] {
        match self.nomad {
            Some(_) => &[Contestant::Squall, Contestant::Nomad],
            None => &[Contestant::Squall],
        }
    }

    fn start(&self, contestant: Contestant) -> Result<Box<dyn Cluster>> {
        Ok(match contestant {
            Contestant::Squall => Box::new(Ours::start(self, &ours::ROOMY)?),
            Contestant::Nomad => Box::new(Nomad::start(self)?),
        })
    }

    /// Gives both makes the same task, on a new cluster each time.
    fn contest(&self, task: impl Fn(&dyn Cluster) -> Result<Sample>) -> Result<Vec<Vec<Sample>>> {
        self.contest_with(&mut Rivals::default(), task)
    }

    fn contest_with(
        &self,
        rivals: &mut Rivals,
        task: impl Fn(&dyn Cluster) -> Result<Sample>,
    ) -> Result<Vec<Vec<Sample>>> {
        rivals.interleave(self.bench, self.contestants(), |it| task(&*self.start(*it)?))
    }
}

/// `samples` are those of [`Stage::contestants`].
fn beside_nomad(workload: &str, unit: Unit, samples: &[Vec<Sample>], target: f64) -> Row {
    let row = Row::new(workload, unit, &samples[0]);
    match samples.get(1) {
        Some(theirs) => row.beside("Nomad", theirs, target),
        None => row,
    }
}

/// Expects success, and returns stdout.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {said}");
    Ok(String::from_utf8(output.stdout)?)
}
