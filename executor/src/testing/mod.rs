//! Test a bolt alone, or a whole topology, under plain `cargo test`.
//!
//! The tasks are the real ones. They take turns on the test's thread, and their clock is fake, so
//! ticks and timeouts cost no time.

#[cfg(test)]
mod acking_properties;
mod bolt_test;
mod commits;
#[cfg(test)]
mod late_orders;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
pub use bolt_test::BoltTest;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use squall_protocol::drpc::DEFAULT_DEADLINE;
pub use squall_protocol::job::{ComponentStats, ErrorReport};
use squall_state::{MemoryStore, Store};
use squall_topology::engine::{Program, Watch};
use squall_topology::{DEFAULT_STREAM, Topology, Value};

use self::commits::Commits;
use crate::channel::Credits;
use crate::control::Mode;
use crate::inbox::Sleep;
use crate::switchboard::{Halt, Place, Switchboard};
use crate::task::{Station, Task, Turn};

/// A run that needs more turns than this is taken to be endless.
const MAX_TURNS: u64 = 2_000_000;
/// How long to wait, in real time, for futures and child processes that make no progress.
const OUTSIDE_PATIENCE: Duration = Duration::from_secs(60);
const OUTSIDE_SLICE: Duration = Duration::from_millis(1);

/// A topology running in this thread. Nothing happens except inside the methods that run it, and
/// those fail if the job does.
pub struct TestRun {
    program: Program,
    store: Arc<dyn Store>,
    commits: Commits,
    board: Arc<Switchboard>,
    tasks: Vec<Runner>,
    now: Instant,
    random: SmallRng,
    /// By component and stream.
    emitted: BTreeMap<(String, String), Vec<Vec<Value>>>,
}

struct Runner {
    task: Task,
    station: Arc<Station>,
    last: Turn,
}

impl TestRun {
    pub fn new(topology: Topology) -> Result<Self> {
        Self::with_seed(topology, 0)
    }

    /// The seed decides the order in which tasks take turns and channels deliver.
    pub fn with_seed(topology: Topology, seed: u64) -> Result<Self> {
        let (program, now) = (topology.validate()?, Instant::now());
        let store: Arc<dyn Store> = Arc::new(MemoryStore::default());
        let mut commits = Commits::default();
        let (board, tasks) = start(&program, &store, &mut commits, now);
        let (random, emitted) = (SmallRng::seed_from_u64(seed), BTreeMap::new());
        Ok(Self { program, store, commits, board, tasks, now, random, emitted })
    }

    /// Drops every task, as if its worker had died, and starts again from the last checkpoint.
    /// What [`Self::emitted`] has seen stays.
    pub fn crash(&mut self) {
        self.commits.interrupt(&self.board);
        self.tasks.clear();
        (self.board, self.tasks) = start(&self.program, &self.store, &mut self.commits, self.now);
    }

    /// Takes a checkpoint, and then goes on with another topology, as an update or a rebalance does.
    pub fn update(&mut self, topology: Topology) -> Result<()> {
        self.checkpoint()?;
        self.program = topology.validate()?;
        self.crash();
        Ok(())
    }

    /// Runs until a checkpoint that begins now has committed. A job with state also takes them by
    /// itself, on the fake clock.
    pub fn checkpoint(&mut self) -> Result<()> {
        let number = self.commits.request();
        self.run_until(|run| run.commits.number() >= number)
    }

    /// Runs until every task waits, with the clock standing still.
    pub fn settle(&mut self) -> Result<()> {
        self.advance(Duration::ZERO)
    }

    /// Runs while this much time passes on the fake clock.
    pub fn advance(&mut self, time: Duration) -> Result<()> {
        let end = self.now + time;
        self.run(Some(end), |_| false)?;
        self.now = end;
        Ok(())
    }

    /// Runs, and moves the clock as needed, until `done` holds.
    pub fn run_until(&mut self, done: impl FnMut(&Self) -> bool) -> Result<()> {
        ensure!(self.run(None, done)?, "every task has ended or waits for ever");
        Ok(())
    }

    /// Runs until the spouts are exhausted and every task has ended.
    pub fn finish(&mut self) -> Result<()> {
        self.run_until(|run| run.tasks.iter().all(|runner| runner.last == Turn::Ended))
    }

    /// Stops the spouts and finishes, as `squall kill` does.
    pub fn drain(&mut self) -> Result<()> {
        self.commits.set_goal(Mode::Draining);
        self.finish()
    }

    /// Calls a function that the topology serves, and runs until it has answered.
    pub fn call(&mut self, function: &str, args: &str) -> Result<String> {
        self.settle()?;
        let station = self.board.serving(function).next();
        let reply =
            station.and_then(|it| it.context.put_call(args.into(), self.now + DEFAULT_DEADLINE));
        let mut reply =
            reply.with_context(|| format!("no task serves the function `{function}`"))?;
        self.run_until(|_| !reply.is_empty())?;
        Ok(reply.try_recv()?.context("the job is not active")??)
    }

    pub fn set_active(&mut self, active: bool) {
        self.commits.set_goal(if active { Mode::Active } else { Mode::Inactive });
    }

    /// The time on the fake clock.
    pub fn now(&self) -> Instant {
        self.now
    }

    /// All that a component has emitted on its default stream.
    pub fn emitted(&self, component: &str) -> &[Vec<Value>] {
        self.emitted_on(component, DEFAULT_STREAM)
    }

    pub fn emitted_on(&self, component: &str, stream: &str) -> &[Vec<Value>] {
        self.emitted.get(&(component.to_owned(), stream.to_owned())).map_or(&[], Vec::as_slice)
    }

    /// What `squall status` would show. Panics if there is no such component.
    pub fn stats(&self, component: &str) -> ComponentStats {
        let stats = self.board.report().components.remove(component);
        stats.unwrap_or_else(|| panic!("the topology has no component `{component}`"))
    }

    /// Why a task of that component says that it is held up, if one does.
    pub fn trouble(&self, component: &str) -> Option<String> {
        self.board.report().troubles.remove(component)
    }

    /// What `squall errors` would show.
    pub fn errors(&self) -> Vec<ErrorReport> {
        self.board.errors.lock().reports()
    }

    /// Returns whether `done` came to hold, before there was nothing left to do until `end`.
    fn run(&mut self, end: Option<Instant>, mut done: impl FnMut(&Self) -> bool) -> Result<bool> {
        let mut waited = Duration::ZERO;
        for _ in 0..MAX_TURNS {
            let checkpoint_at = self.commits.decide(&self.board, self.now)?;
            if done(self) {
                return Ok(true);
            }
            if self.give_turn()? {
                continue;
            }
            let sleeps = self.tasks.iter().filter_map(Runner::sleep);
            let due = sleeps.clone().filter_map(|sleep| sleep.until).chain(checkpoint_at).min();
            if end.is_none() && sleeps.clone().any(|sleep| sleep.on_outside_work) {
                ensure!(waited < OUTSIDE_PATIENCE, "outside work took over {OUTSIDE_PATIENCE:?}");
                std::thread::sleep(OUTSIDE_SLICE);
                (self.now, waited) = (self.now + OUTSIDE_SLICE, waited + OUTSIDE_SLICE);
                continue;
            }
            match due.filter(|&due| end.is_none_or(|end| due <= end)) {
                Some(due) => self.now = due,
                None => return Ok(false),
            }
        }
        bail!("the topology is still busy after {MAX_TURNS} turns; its errors: {:?}", self.errors())
    }

    /// Returns whether any task had something to do.
    fn give_turn(&mut self) -> Result<bool> {
        let now = self.now;
        let mut ready: Vec<_> =
            self.tasks.iter_mut().filter(|runner| runner.is_ready(now)).collect();
        if ready.is_empty() {
            return Ok(false);
        }
        let runner = ready.swap_remove(self.random.random_range(..ready.len()));
        runner.reorder_mail(self.random.random());
        runner.last = runner.task.turn(now, self.board.metronome.pulse.count());
        for (task, tuple) in self.board.observed.lock().drain(..) {
            let component = self.board.plan.component_of(task).name.clone();
            self.emitted.entry((component, tuple.stream)).or_default().push(tuple.values);
        }
        match self.board.halted() {
            Some(Halt::FailJob(why) | Halt::Restart(why)) => bail!(why),
            Some(Halt::RollBack(setback)) => {
                self.commits.setbacks.note(setback);
                self.crash();
                Ok(true)
            }
            None => Ok(true),
        }
    }
}

fn start(
    Program { plan, factories }: &Program,
    store: &Arc<dyn Store>,
    commits: &mut Commits,
    now: Instant,
) -> (Arc<Switchboard>, Vec<Runner>) {
    let resume = commits.resume();
    let station = |task| Place::Here(Arc::new(Station::new(plan, task, &resume.checkpoint, store)));
    let places = plan.tasks().map(station).collect();
    // With one thread, a sender could never be given room, so its credit has no limit.
    let board = Arc::new(Switchboard::new(
        Arc::clone(plan),
        places,
        Vec::new(),
        Credits::UNLIMITED,
        resume,
    ));
    let runner = |station: &Arc<Station>| {
        *station.watch.lock() = Some(Watch::Everything);
        let factory = factories[plan.component_index(station.context.task())].clone();
        let task = Task::new(&board, station, factory, now);
        Runner { task, station: Arc::clone(station), last: Turn::Busy }
    };
    let tasks = board.stations().map(runner).collect();
    (board, tasks)
}

impl Runner {
    fn sleep(&self) -> Option<Sleep> {
        if let Turn::Sleep(sleep) = self.last { Some(sleep) } else { None }
    }

    fn is_ready(&self, now: Instant) -> bool {
        let is_over = |sleep: Sleep| {
            sleep.until.is_some_and(|until| until <= now) || self.station.inbox.mail().ends(sleep)
        };
        self.last == Turn::Busy || self.sleep().is_some_and(is_over)
    }

    /// Lets some senders overtake others, as a network would. Each keeps its own order.
    fn reorder_mail(&self, salt: u32) {
        let rank = |sender: u32| (sender ^ salt).wrapping_mul(salt | 1);
        let mut mail = self.station.inbox.mail();
        mail.envelopes.make_contiguous().sort_by_key(|envelope| rank(envelope.channel.from));
        mail.verdicts.sort_by_key(|verdicts| rank(verdicts.from));
    }
}
