//! numbers → relay → sink, each with a task in both workers. All that they do goes in the journal.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use squall::prelude::*;
use squall::{Positions, ensure};

use super::journal::{Event, Journal, LANES, Message, PARTS, Step};

/// The job's name, and the first of its arguments.
pub const JOB: &str = "numbered";
static BALLAST: [u8; 512 << 10] = [0; _];

/// `args` are the journal's folder, and then any of `pace=MILLISECONDS`, `build=N`, `singleton`,
/// and `broken`, whose sink never comes up.
pub fn topology(args: &[&str]) -> Result<Topology> {
    let number = |key| args.iter().find_map(|arg| arg.strip_prefix(key)).unwrap_or("1").parse();
    let (pace, build): (u32, u32) = (number("pace=")?, number("build=")?);
    let (pace, broken) = (Duration::from_millis(pace.into()), args.contains(&"broken"));
    let journal = Journal::open(args[0].as_ref());
    if std::env::var_os("SQUALL_JOB").is_some() {
        journal.pass(Step::Start);
    }

    let mut job = Topology::new(JOB);
    job.workers(2);
    if args.contains(&"singleton") {
        job.singleton();
    }
    let [for_spout, for_relay] = [journal.clone(), journal.clone()];
    let spout = move || Numbers::new(for_spout.clone(), pace, build);
    job.spout("numbers", spout).emits::<Part>().parallelism(2);
    let relay = move || Relay(for_relay.clone());
    job.bolt("relay", relay).emits::<Part>().parallelism(2).shuffle("numbers");
    let sink = move || Sink { journal: journal.clone(), build, broken, kept: Vec::new() };
    job.bolt("sink", sink).parallelism(2).tick(pace * 3 / 2).fields("relay", &["id", "part"]);
    Ok(job)
}

#[derive(Tuple)]
struct Part<'a> {
    id: u64,
    part: u32,
    ballast: &'a [u8],
}

struct Lane {
    index: usize,
    next: u64,
    unacked: BTreeSet<u64>,
    _claim: Option<File>,
}

struct Numbers {
    journal: Journal,
    pace: Duration,
    build: u32,
    lanes: Vec<Lane>,
    paused: bool,
    last_id: u64,
    pending: HashMap<u64, Message>,
    failed: VecDeque<Message>,
}

impl Numbers {
    fn new(journal: Journal, pace: Duration, build: u32) -> Self {
        let (lanes, paused, pending, failed) = Default::default();
        let last_id = RandomState::new().hash_one(()) >> 2;
        Self { journal, pace, build, lanes, paused, last_id, pending, failed }
    }

    fn emit(&mut self, lane: usize, n: u64, out: &mut SpoutOutput) {
        self.last_id += 1;
        let message = Message { lane, n, id: self.last_id };
        self.pending.insert(message.id, message);
        self.journal.record(Event::Emitted { message, build: self.build });
        out.emit(message.id, Part { id: message.id, part: 0, ballast: &[] });
    }
}

impl Spout for Numbers {
    fn open(&mut self, context: &TaskContext) -> Result<()> {
        self.journal.pass(Step::Open);
        for lane in (context.index()..LANES).step_by(context.parallelism()) {
            let position = context.position(&lane.to_string())?.unwrap_or(0);
            let claim = self.journal.claim(lane);
            self.journal.record(Event::Opened { lane, position, overlaps: claim.is_none() });
            let unacked = BTreeSet::new();
            self.lanes.push(Lane { index: lane, next: position, unacked, _claim: claim });
        }
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        if let Some(Message { lane, n, .. }) = self.failed.pop_front() {
            self.emit(lane, n, out);
            return Ok(Next::More);
        }
        for index in 0..self.lanes.len() {
            let lane = &mut self.lanes[index];
            let (index, n) = (lane.index, lane.next);
            lane.unacked.insert(n);
            lane.next += 1;
            self.emit(index, n, out);
        }
        Ok(Next::After(self.pace))
    }

    fn ack(&mut self, id: u64) {
        self.journal.record(Event::Acked { id });
        if let Some(Message { lane, n, .. }) = self.pending.remove(&id) {
            self.lanes.iter_mut().find(|it| it.index == lane).unwrap().unacked.remove(&n);
        }
    }

    fn fail(&mut self, id: u64, _: &Failure) {
        self.journal.record(Event::Failed { id });
        self.failed.extend(self.pending.remove(&id));
    }

    fn save(&mut self, positions: &mut Positions) {
        if self.paused {
            self.journal.pass(Step::Save);
        }
        for lane in &self.lanes {
            let position = lane.unacked.first().unwrap_or(&lane.next);
            positions.set(lane.index.to_string(), position);
        }
    }

    fn activate(&mut self) {
        self.paused = false;
        self.journal.pass(Step::Activate);
    }

    fn deactivate(&mut self) {
        self.paused = true;
        self.journal.pass(Step::Deactivate);
    }
}

struct Relay(Journal);

impl Bolt for Relay {
    type Input<'a> = Part<'a>;

    fn execute(&mut self, Part { id, .. }: Part, out: &mut Output) -> Result<()> {
        let ballast = if self.0.ballast().exists() { &BALLAST[..] } else { &[] };
        (0..PARTS).for_each(|part| out.emit(Part { id, part, ballast }));
        Ok(())
    }
}

/// Keeps tuples until its next tick, so that a death at any moment takes some with it, and an ack
/// that comes too early shows.
struct Sink {
    journal: Journal,
    build: u32,
    broken: bool,
    kept: Vec<(Event, Kept)>,
}

impl Bolt for Sink {
    type Input<'a> = Part<'a>;

    fn prepare(&mut self, _: &TaskContext) -> Result<()> {
        if self.journal.poison().exists() {
            eprintln!("the sink is poisoned");
            std::process::exit(3);
        }
        ensure!(!self.broken, "this build is broken");
        Ok(())
    }

    fn execute(&mut self, Part { id, part, .. }: Part, out: &mut Output) -> Result<()> {
        self.kept.push((Event::Arrived { id, part, build: self.build }, out.keep()));
        Ok(())
    }

    fn tick(&mut self, _: &mut Output) -> Result<()> {
        self.journal.pass(Step::Deliver);
        for (arrival, kept) in self.kept.drain(..) {
            self.journal.record(arrival);
            kept.ack();
        }
        Ok(())
    }
}
