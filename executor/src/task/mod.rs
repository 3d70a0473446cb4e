//! One instance of a spout or bolt, and what the two kinds have in common.

mod bolt;
mod guard;
mod pace;
mod spout;
mod station;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use squall_state::{Changes, Part};
use squall_topology::Result;
use squall_topology::engine::{Emitter, Factory, Fault, Settled, Severity};
pub use station::{Activity, Station};

use crate::control::{Mode, Setback};
use crate::errors::{Occurrence, cut_cause};
use crate::inbox::Sleep;
use crate::switchboard::{Halt, Snapshot, Switchboard};
use guard::guard;

/// How a turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// There is more to do at once.
    Busy,
    Sleep(Sleep),
    Ended,
}

pub enum Task {
    Spout(Box<spout::SpoutTask>),
    Bolt(Box<bolt::BoltTask>),
}

impl Task {
    pub fn new(
        board: &Arc<Switchboard>,
        station: &Arc<Station>,
        factory: Factory,
        now: Instant,
    ) -> Self {
        let open = |channel| board.open(station, channel);
        let emitter = Emitter::new(&board.plan, station.context.task(), now, open);
        let post = Post {
            board: Arc::clone(board),
            station: Arc::clone(station),
            settled: Settled::default(),
            started: false,
            retry: Backoff::default(),
        };
        match factory {
            Factory::Spout(make) => Self::Spout(spout::SpoutTask::new(post, make, emitter).into()),
            Factory::Bolt(make) => Self::Bolt(bolt::BoltTask::new(post, make, emitter, now).into()),
        }
    }

    /// Works until there is nothing to do or the pulse leaves `beat`, and then sends all output.
    pub fn turn(&mut self, now: Instant, beat: u32) -> Turn {
        let (turn, post) = match self {
            Self::Spout(spout) => (spout.turn(now, beat), &spout.post),
            Self::Bolt(bolt) => (bolt.turn(now, beat), &bolt.post),
        };
        post.board.dispatch();
        post.station.turns.fetch_add(1, Relaxed);
        if turn == Turn::Ended {
            let closed = post.board.orders().mode == Mode::Closing;
            post.station.set_activity(if closed { Activity::Closed } else { Activity::Ended });
            post.board.changed.notify_one();
        } else if post.started {
            post.station.set_activity(Activity::Sleeping);
        }
        turn
    }
}

/// A task's dealings with its worker.
pub struct Post {
    board: Arc<Switchboard>,
    station: Arc<Station>,
    settled: Settled,
    /// Whether the component has ever opened.
    started: bool,
    retry: Backoff,
}

impl Post {
    fn begin_turn(&self, emitter: &mut Emitter, now: Instant) {
        if self.started {
            self.station.set_activity(Activity::Running);
        }
        emitter.set_now(now);
        emitter.observe_load();
        if let Some(watch) = self.station.watch.lock().take() {
            emitter.watch(watch);
        }
    }

    /// Makes and opens the component, unless it is too soon after the last try.
    fn start<C>(&mut self, now: Instant, open: impl FnOnce(&Station) -> Result<C>) -> Option<C> {
        if self.retry.until.is_some_and(|until| now < until) {
            return None;
        }
        let opened = guard(|| open(&self.station)).map_err(|mut mishap| {
            if !self.started && self.board.resume.untried {
                mishap.fault.severity = Severity::FailsJob;
            }
            self.record(&mishap.fault);
            self.retry.fail(now);
        });
        if opened.is_ok() && !std::mem::replace(&mut self.started, true) {
            self.station.set_activity(Activity::Running);
            self.board.changed.notify_one();
        }
        opened.ok()
    }

    /// Drops a component that can no longer be trusted, so that a fresh one takes its place.
    fn discard<C>(&self, component: C, cause: &str) {
        self.attempt(|| drop(component));
        if self.board.plan.settings.restart_together && !self.board.plan.is_checkpointed() {
            let name = &self.station.context.component().name;
            self.board.halt(Halt::Restart(format!("`{name}` has to restart: {cause}")));
        }
    }

    /// In a job without checkpoints there is nothing to go back to.
    fn roll_back(&self, cause: &str) {
        if self.board.plan.is_checkpointed() {
            let cause = format!("{}: {cause}", self.station.context.component().name);
            self.board.halt(Halt::RollBack(Setback { cause, culprit: None }));
        }
    }

    /// Hands in the task's share of a checkpoint.
    fn submit(&self, number: u64, mut part: Part, changes: Changes) {
        part.component.clone_from(&self.station.context.component().name);
        let task = self.station.context.task();
        self.board.snapshots.lock().push(Snapshot { task, number, part, changes });
        self.board.changed.notify_one();
    }

    /// For user code whose panic calls for nothing more than a record.
    fn attempt(&self, call: impl FnOnce()) {
        let called = guard(|| {
            call();
            Ok(())
        });
        if let Err(mishap) = called {
            self.record(&mishap.fault);
        }
    }

    fn record(&self, fault: &Fault) {
        let component = &self.station.context.component().name;
        let (sample, backtrace) = (fault.sample.as_deref(), fault.backtrace.as_deref());
        self.note(Occurrence { component, cause: &fault.cause, count: 1, sample, backtrace });
        if fault.severity == Severity::FailsJob {
            self.board.halt(Halt::FailJob(format!("`{component}`: {}", fault.cause)));
        }
    }

    fn note(&self, occurrence: Occurrence) {
        if self.board.errors.lock().record(occurrence) {
            self.station.context.log(cut_cause(occurrence.cause));
        }
        self.board.stir();
    }

    /// Returns whether anything was emitted.
    fn publish(&mut self) -> bool {
        let Settled { emitted, acked, observed, .. } = &mut self.settled;
        if !observed.is_empty() {
            let task = self.station.context.task();
            self.board.observed.lock().extend(observed.drain(..).map(|tuple| (task, tuple)));
        }
        let emitted = std::mem::take(emitted);
        self.station.emitted.fetch_add(emitted, Relaxed);
        let acked = std::mem::take(acked);
        self.station.acked.fetch_add(acked, Relaxed);
        if emitted + acked > 0 {
            self.board.stir();
        }
        emitted > 0
    }

    fn until_retry(&self) -> Turn {
        Turn::Sleep(Sleep {
            until: self.retry.until,
            wants_envelopes: false,
            on_outside_work: false,
            occupied: !self.station.context.component().is_spout(),
        })
    }
}

/// No pause after a first failure, then a longer one after each that follows closely.
#[derive(Default)]
struct Backoff {
    pause: Duration,
    until: Option<Instant>,
}

impl Backoff {
    const SHORTEST: Duration = Duration::from_millis(20);
    const LONGEST: Duration = Duration::from_secs(5);
    const FORGOTTEN_AFTER: Duration = Duration::from_secs(10);

    fn fail(&mut self, now: Instant) {
        let recent = self.until.is_some_and(|until| now < until + Self::FORGOTTEN_AFTER);
        self.pause = match recent {
            true => (self.pause * 2).clamp(Self::SHORTEST, Self::LONGEST),
            false => Duration::ZERO,
        };
        self.until = Some(now + self.pause);
    }
}
