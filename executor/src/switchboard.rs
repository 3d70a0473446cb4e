//! What a worker's tasks share: where every task is, and how the worker is doing.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use squall_protocol::job::ComponentStats;
use squall_topology::TaskId;
use squall_topology::engine::{Channel, Observed};
use squall_topology::plan::{ChannelId, Plan};
use tokio::sync::Notify;

use crate::acking::{Notice, Verdicts};
use crate::channel::{Gate, Route, Sender, Spares};
use crate::control::{Mode, Phase, WorkerReport};
use crate::errors::ErrorLog;
use crate::link::Link;
use crate::metronome::Metronome;
use crate::task::{Activity, Station};

/// Where a task is, as this worker sees it.
pub enum Place {
    Here(Arc<Station>),
    Across(Arc<Link>),
}

/// Why a worker cannot go on.
#[derive(Clone, Debug)]
pub enum Halt {
    FailJob(String),
    /// Exit, so that the master starts all workers afresh.
    Restart(String),
}

pub struct Switchboard {
    pub plan: Arc<Plan>,
    /// From task 1.
    places: Vec<Place>,
    pub links: Vec<Arc<Link>>,
    credit_bytes: usize,
    /// The job has never run before, so an error in `open` or `prepare` is not a passing one.
    pub first_launch: bool,
    pub metronome: Metronome,
    pub errors: Mutex<ErrorLog>,
    /// Taken by whoever asked for them.
    pub observed: Mutex<Vec<(TaskId, Observed)>>,
    mode: Mutex<Mode>,
    halt: Mutex<Option<Halt>>,
    /// The phase may have changed.
    pub changed: Notify,
}

impl Switchboard {
    pub fn new(
        plan: Arc<Plan>,
        places: Vec<Place>,
        links: Vec<Arc<Link>>,
        credit_bytes: usize,
        first_launch: bool,
    ) -> Self {
        let (metronome, errors, observed, halt, changed) = Default::default();
        let mode = Mutex::new(Mode::Inactive);
        Self {
            plan,
            places,
            links,
            credit_bytes,
            first_launch,
            metronome,
            errors,
            observed,
            mode,
            halt,
            changed,
        }
    }

    pub fn stations(&self) -> impl Iterator<Item = &Arc<Station>> {
        self.plan.tasks().filter_map(|task| self.station(task))
    }

    pub fn station(&self, task: TaskId) -> Option<&Arc<Station>> {
        match self.place(task)? {
            Place::Here(station) => Some(station),
            Place::Across(_) => None,
        }
    }

    pub fn open(&self, from: &Arc<Station>, id: ChannelId) -> Box<dyn Channel> {
        let gate = Gate::new(self.credit_bytes);
        let route = match self.place(id.to).expect("a channel leads to a task") {
            Place::Here(to) => {
                let shared = Arc::new((gate, Spares::new(self.credit_bytes)));
                Route::Local { to: Arc::clone(to), shared }
            }
            Place::Across(link) => {
                Route::Remote { link: Arc::clone(link), gate: link.guard(id, gate) }
            }
        };
        Box::new(Sender { id, from: Arc::clone(from), route })
    }

    /// What goes to another worker leaves at the next [`Self::dispatch`].
    pub fn tell(&self, spout: TaskId, verdicts: Verdicts) {
        match self.place(spout) {
            Some(Place::Here(station)) if station.activity() != Activity::Ended => {
                station.inbox.put(|mail| mail.verdicts.push(verdicts));
            }
            Some(Place::Across(link)) => link.send_verdicts(spout, verdicts),
            _ => {}
        }
    }

    pub fn tell_all_spouts(&self, from: TaskId, notice: &Notice) {
        for spout in self.plan.spout_tasks() {
            self.tell(spout, Verdicts { from, notices: vec![notice.clone()], credits: Vec::new() });
        }
        self.dispatch();
    }

    pub fn dispatch(&self) {
        self.links.iter().for_each(|link| link.dispatch());
    }

    pub fn mode(&self) -> Mode {
        *self.mode.lock()
    }

    pub fn set_mode(&self, mode: Mode) {
        *self.mode.lock() = mode;
        self.stations().for_each(|station| station.inbox.put(|mail| mail.nudged = true));
    }

    pub fn halt(&self, halt: Halt) {
        self.halt.lock().get_or_insert(halt);
        self.changed.notify_one();
    }

    pub fn halted(&self) -> Option<Halt> {
        self.halt.lock().clone()
    }

    pub fn report(&self) -> WorkerReport {
        // The phase is read first, so that `Finished` comes with the final counts.
        let activities: Vec<_> = self.stations().map(|station| station.activity()).collect();
        let phase = match self.halted() {
            Some(Halt::FailJob(reason)) => Phase::Failed(reason),
            _ if activities.iter().all(|&activity| activity == Activity::Ended) => Phase::Finished,
            _ if activities.contains(&Activity::Starting) => Phase::Starting,
            _ => Phase::Running,
        };
        let mut components = BTreeMap::<_, ComponentStats>::new();
        for station in self.stations() {
            station.add_to(components.entry(station.context.component().name.clone()).or_default());
        }
        let ending = activities.contains(&Activity::Ended);
        WorkerReport { phase, ending, components, errors: self.errors.lock().reports() }
    }

    fn place(&self, task: TaskId) -> Option<&Place> {
        self.places.get((task as usize).checked_sub(1)?)
    }
}
