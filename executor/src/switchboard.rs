//! What a worker's tasks share: where every task is, and how the worker is doing.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use parking_lot::Mutex;
use squall_state::{Changes, Part};
use squall_topology::TaskId;
use squall_topology::engine::{Channel, Observed};
use squall_topology::plan::{ChannelId, Plan};
use tokio::sync::Notify;

use crate::acking::{Notice, Verdicts};
use crate::channel::{Credits, Gate, Route, Sender, Spares};
use crate::control::{Orders, Phase, Resume, Setback, WorkerReport};
use crate::errors::{ErrorLog, cut_cause};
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
    RollBack(Setback),
}

/// A task's share of a checkpoint, on its way to the store.
pub struct Snapshot {
    pub task: TaskId,
    pub number: u64,
    pub part: Part,
    pub changes: Changes,
}

impl Snapshot {
    /// Completes the part. It blocks if there are changes.
    pub fn store(&mut self, board: &Switchboard) -> anyhow::Result<()> {
        let mut chain = board.station(self.task).expect("its own task").chain.lock();
        if !self.changes.is_empty() {
            chain.append(self.number, &mut self.changes)?;
        }
        self.part.segments = chain.segments().to_vec();
        Ok(())
    }
}

pub struct Switchboard {
    pub plan: Arc<Plan>,
    /// From task 1.
    places: Vec<Place>,
    pub links: Vec<Arc<Link>>,
    credits: Credits,
    pub resume: Resume,
    pub metronome: Arc<Metronome>,
    pub errors: Mutex<ErrorLog>,
    /// Taken by whoever asked for them.
    pub observed: Mutex<Vec<(TaskId, Observed)>>,
    /// At most one for each task. Taken by whoever stores them.
    pub snapshots: Mutex<Vec<Snapshot>>,
    orders: Mutex<Orders>,
    halt: Mutex<Option<Halt>>,
    /// There is something that the master should hear of at once.
    pub changed: Notify,
    /// The worker has stopped looking at the counts, until it is [stirred](Self::stir).
    pub dozing: AtomicBool,
}

impl Switchboard {
    pub fn new(
        plan: Arc<Plan>,
        places: Vec<Place>,
        links: Vec<Arc<Link>>,
        credits: Credits,
        resume: Resume,
    ) -> Self {
        let (metronome, errors, observed, snapshots, orders, halt, changed, dozing) =
            Default::default();
        Self {
            plan,
            places,
            links,
            credits,
            resume,
            metronome,
            errors,
            observed,
            snapshots,
            orders,
            halt,
            changed,
            dozing,
        }
    }

    pub fn stations(&self) -> impl Iterator<Item = &Arc<Station>> {
        self.plan.tasks().filter_map(|task| self.station(task))
    }

    /// The tasks here that can take a call of the function.
    pub fn serving(&self, function: &str) -> impl Iterator<Item = &Arc<Station>> {
        self.stations().filter(move |station| {
            station.context.component().function.as_deref() == Some(function)
                && !station.activity().is_over()
        })
    }

    pub fn station(&self, task: TaskId) -> Option<&Arc<Station>> {
        match self.place(task)? {
            Place::Here(station) => Some(station),
            Place::Across(_) => None,
        }
    }

    pub fn open(&self, from: &Arc<Station>, id: ChannelId) -> Box<dyn Channel> {
        let credit = self.credits.of_channel_into(&self.plan, id.to);
        let route = match self.place(id.to).expect("a channel leads to a task") {
            Place::Here(to) => {
                let shared = Arc::new((Gate::local(credit), Spares::new(credit)));
                Route::Local { to: Arc::clone(to), shared }
            }
            Place::Across(link) => {
                Route::Remote { link: Arc::clone(link), gate: link.guard(id, Gate::remote(credit)) }
            }
        };
        Box::new(Sender {
            id,
            from: Arc::clone(from),
            metronome: Arc::clone(&self.metronome),
            route,
        })
    }

    /// What goes to another worker leaves at the next [`Self::dispatch`].
    pub fn tell(&self, spout: TaskId, verdicts: Verdicts) {
        match self.place(spout) {
            Some(Place::Here(station)) if !station.activity().is_over() => {
                station.inbox.put_unhurried(&self.metronome, |mail| mail.verdicts.push(verdicts));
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

    pub fn orders(&self) -> Orders {
        *self.orders.lock()
    }

    pub fn set_orders(&self, orders: Orders) {
        *self.orders.lock() = orders;
        self.stations().for_each(|station| station.inbox.put(|mail| mail.nudged = true));
    }

    /// Something that a report shows has changed.
    pub fn stir(&self) {
        if self.dozing.load(SeqCst) && self.dozing.swap(false, SeqCst) {
            self.changed.notify_one();
        }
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
            Some(Halt::RollBack(setback)) => Phase::SetBack(setback),
            _ if activities.contains(&Activity::Closed)
                && activities.iter().all(|it| it.is_over()) =>
            {
                Phase::Closed
            }
            _ if activities.iter().all(|&activity| activity == Activity::Ended) => Phase::Finished,
            _ if activities.contains(&Activity::Starting) => Phase::Starting,
            _ => Phase::Running,
        };
        let mut report = WorkerReport {
            phase,
            ending: activities.iter().any(|activity| activity.is_over()),
            barrier: self.orders().barrier,
            exhausted: true,
            errors: self.errors.lock().reports(),
            ..WorkerReport::default()
        };
        for station in self.stations() {
            let component = station.context.component();
            station.add_to(report.components.entry(component.name.clone()).or_default());
            for gauge in station.context.gauge_names() {
                report.gauges.entry(component.name.clone()).or_default().insert(gauge);
            }
            if let Some(cause) = station.context.trouble() {
                report.troubles.entry(component.name.clone()).or_insert(cut_cause(&cause));
            }
            report.functions.extend(component.function.clone());
            if component.is_spout() {
                report.exhausted &= station.exhausted.load(Relaxed);
                report.wants_checkpoint |= station.wants_checkpoint.load(Relaxed);
                let positions = report.positions.entry(component.name.clone()).or_default();
                positions.extend(station.positions.lock().clone());
            }
        }
        report
    }

    fn place(&self, task: TaskId) -> Option<&Place> {
        self.places.get((task as usize).checked_sub(1)?)
    }
}
