//! Storm's side of each workload. Its topologies are in `bench/peers/storm`.

use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use squall_tests::{Signal, signal};

use super::jvm::{Jvm, Link, Tuning};
use super::{Peer, Rivals, check_tally, number, paced, percentiles, size_after, warm_up};
use crate::Bench;
use crate::control::meter::pause;
use crate::data::corpus::Repeated;
use crate::report::Sample;

pub const STORM: &str = "Storm";
/// For the workloads that have both.
pub const BY_WORKERS: [&str; 2] = ["Storm, one worker", "Storm, two workers"];

/// With these, no queue fills: Storm would then stop the sender until its next check.
const PENDING_LINES: u64 = 5000;
const PENDING_TUPLES: u64 = 20_000;
const PENDING_BYTES: u64 = 32 << 20;
/// For code that is compiled already.
const SHORT_WARM_UP: Duration = Duration::from_secs(3);

struct Storm {
    jvm: Jvm,
    nimbus: Link,
}

struct Topology {
    storm: Rc<Storm>,
    /// Spouts and sinks, and the callers of functions.
    links: Vec<Link>,
    crosses_workers: bool,
}

impl Storm {
    fn start(bench: &Bench, daemons: Tuning) -> Result<Option<Rc<Self>>> {
        let options = format!("{} -Dstorm.jar=jobs.jar", daemons.options());
        let start = || Jvm::start(bench, Peer::Storm, &options, None);
        let started = bench.wants(Peer::Storm).then(start).transpose()?;
        Ok(started.map(|(jvm, nimbus)| Rc::new(Self { jvm, nimbus })))
    }

    /// Returns once so many of its parts have connected.
    fn submit(
        self: &Rc<Self>,
        tuning: Tuning,
        workers: u64,
        job: &str,
        links: u64,
    ) -> Result<Topology> {
        let links = self.jvm.awake(&[], || {
            self.nimbus.ask(&format!("{}\t{workers}\t{job}", tuning.options()))?;
            (0..links).map(|_| self.jvm.accept()).collect()
        })?;
        let topology = Topology { storm: self.clone(), links, crosses_workers: workers > 1 };
        self.jvm.reserve(&topology.workers());
        Ok(topology)
    }
}

impl Topology {
    fn workers(&self) -> Vec<u32> {
        let of_nimbus = self.storm.nimbus.pid;
        let mut pids = self.storm.jvm.processes();
        pids.retain(|&pid| pid != of_nimbus && self.links.iter().any(|link| link.pid == pid));
        pids
    }

    /// They work on it side by side.
    fn ask_all(&self, role: &str, request: &str) -> Result<Vec<Value>> {
        let links = || self.links.iter().filter(|link| link.role == role);
        links().try_for_each(|link| link.send(request))?;
        links().map(Link::receive).collect()
    }

    /// The seconds until the spouts have every ack, and what the sinks have received.
    fn round(&self, tuples: u64, pending: u64, payload: Payload) -> Result<(Sample, Vec<Value>)> {
        let Payload { bytes, shared } = payload;
        let (usage, (spouts, sinks)) = self.storm.jvm.measure(&self.workers(), || {
            let spouts =
                self.ask_all("spout", &format!("{tuples}\t{pending}\t{bytes}\t{shared}"))?;
            Ok((spouts, self.ask_all("sink", "report")?))
        })?;
        let seconds = spouts.iter().map(|it| number(it, "seconds")).collect::<Result<Vec<_>>>()?;
        Ok((Sample { value: seconds.iter().sum::<f64>() / seconds.len() as f64, ..usage }, sinks))
    }

    /// The seconds that it takes to relay so many numbers, each with a payload.
    fn relay(&self, tuples: u64, payload: Payload) -> Result<Sample> {
        let copied = if self.crosses_workers || !payload.shared { payload.bytes } else { 1 };
        let pending = PENDING_TUPLES.min(PENDING_BYTES / copied);
        let (sample, sinks) = self.round(tuples, pending, payload)?;
        check_tally(&sinks[0], tuples).map(|()| sample)
    }
}

#[derive(Clone, Copy)]
pub struct Payload {
    pub bytes: u64,
    /// Whether all the tuples refer to one array, so that within a worker no byte of it is touched.
    pub shared: bool,
}

impl Payload {
    const NONE: Self = Self { bytes: 1, shared: true };
}

pub fn word_count<'a>(
    bench: &Bench,
    rivals: &mut Rivals<'a>,
    text: &'a Repeated,
    tuning: Tuning,
) -> Result<()> {
    let Some(storm) = Storm::start(bench, Tuning::StartUp)? else { return Ok(()) };
    for (workers, name) in (1..).zip(BY_WORKERS).take(if tuning == Tuning::Speed { 2 } else { 1 }) {
        let job = format!("word-count\t{}", text.path.display());
        let topology = storm.submit(tuning, workers, &job, workers + 2)?;
        let count = move |passes: u64| {
            let (sample, sinks) =
                topology.round(passes * text.lines(), PENDING_LINES, Payload::NONE)?;
            text.check(workers * passes, &sinks).map(|()| sample)
        };
        let passes = match tuning {
            Tuning::Speed => warm_up(bench, 1, |passes| Ok(count(passes)?.value))?,
            _ => 3,
        };
        rivals.add(name, move || Ok(text.figures(workers * passes, count(passes)?)));
    }
    Ok(())
}

/// A figure for each payload.
pub fn pass_through(bench: &Bench, rivals: &mut Rivals, payloads: &[Payload]) -> Result<()> {
    let Some(storm) = Storm::start(bench, Tuning::StartUp)? else { return Ok(()) };
    for (workers, name) in (1..).zip(BY_WORKERS) {
        let topology = storm.submit(Tuning::Speed, workers, "pass-through", 2)?;
        let mut rounds = Vec::new();
        for &payload in payloads {
            let round = |tuples| Ok(topology.relay(tuples, payload)?.value);
            let tuples = match rounds.is_empty() {
                true => warm_up(bench, 1000, round)?,
                false => size_after(bench, SHORT_WARM_UP, 50, round)?,
            };
            rounds.push((tuples, payload));
        }
        rivals.add(name, move || {
            let rate = |&(tuples, payload)| Ok(thousands(tuples, topology.relay(tuples, payload)?));
            rounds.iter().map(rate).collect()
        });
    }
    Ok(())
}

pub fn latency(bench: &Bench, rivals: &mut Rivals) -> Result<()> {
    let Some(storm) = Storm::start(bench, Tuning::StartUp)? else { return Ok(()) };
    let topology = storm.submit(Tuning::Speed, 2, "latency", 2)?;
    ensure!(topology.workers().len() == 1, "Storm parted the source from the sink");
    let round = move |tuples| {
        let (usage, mut sinks) = topology.round(tuples, PENDING_TUPLES, Payload::NONE)?;
        Ok((usage, sinks.remove(0)))
    };
    rivals.add(STORM, paced(bench, 3, round)?);
    Ok(())
}

pub fn multilang(bench: &Bench, rivals: &mut Rivals, python: &Path, script: &Path) -> Result<()> {
    let Some(storm) = Storm::start(bench, Tuning::StartUp)? else { return Ok(()) };
    let job = format!("multilang\t{}\t{}", python.display(), script.display());
    let topology = storm.submit(Tuning::Speed, 1, &job, 2)?;
    let tuples = warm_up(bench, 1000, |tuples| Ok(topology.relay(tuples, Payload::NONE)?.value))?;
    rivals.add(STORM, move || Ok(vec![thousands(tuples, topology.relay(tuples, Payload::NONE)?)]));
    Ok(())
}

/// The median and the 99th percentile for one caller, and the calls a second of many.
pub fn drpc(bench: &Bench, rivals: &mut Rivals, calls: u64, callers: u64) -> Result<()> {
    // The DRPC server and the callers are in the daemons' process.
    let Some(storm) = Storm::start(bench, Tuning::Speed)? else { return Ok(()) };
    let topology = storm.submit(Tuning::Speed, 1, "drpc", 2)?;
    let call = move |callers: u64, each: u64| {
        let ask = || Ok(topology.ask_all("caller", &format!("{callers}\t{each}"))?.remove(0));
        topology.storm.jvm.measure(&topology.workers(), ask)
    };
    let each = warm_up(bench, 2, |each| number(&call(callers, each)?.1, "seconds"))? / 2;
    call(1, calls)?;
    rivals.add(STORM, move || {
        let ((usage, alone), (_, many)) = (call(1, calls)?, call(callers, each)?);
        let rate = (callers * each) as f64 / number(&many, "seconds")?;
        Ok([percentiles(usage, &alone["times"])?, vec![rate.into()]].concat())
    });
    Ok(())
}

/// From the killing of a worker until both spouts have an ack for a later tuple.
pub fn recovery(bench: &Bench, rivals: &mut Rivals) -> Result<()> {
    let Some(storm) = Storm::start(bench, Tuning::StartUp)? else { return Ok(()) };
    let mut topology = storm.submit(Tuning::StartUp, 2, "recovery", 2)?;
    ensure!(topology.workers().len() == 2, "Storm put both spouts in one worker");
    rivals.add(STORM, move || {
        storm.jvm.awake(&topology.workers(), || {
            topology.ask_all("spout", "await an ack")?;
            // The supervisor looks at its workers on waking and each second after.
            pause(1500);
            let victim = topology.links.pop().context("there are two spouts")?;
            let killed = Instant::now();
            signal(victim.pid, Signal::KILL);
            topology.links.push(storm.jvm.accept()?);
            topology.ask_all("spout", "await an ack")?;
            Ok(vec![Sample::from(killed.elapsed().as_secs_f64() * 1e3)])
        })
    });
    Ok(())
}

/// From seconds to thousands of tuples a second.
fn thousands(tuples: u64, sample: Sample) -> Sample {
    Sample { value: tuples as f64 / 1e3 / sample.value, ..sample }
}
