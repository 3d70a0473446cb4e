//! The master of a topology: it places tasks on a gang of workers and keeps them connected.

#[cfg(test)]
mod tests;

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use squall_executor::control::{Assignment, Directive, Mode, Peer, Phase, WorkerReport};
use squall_protocol::container::{ContainerRole, Context, Exit, ExitKind, Process};
use squall_protocol::job::JobReport;
use squall_protocol::limits::MAX_RECORD_BYTES;
use squall_protocol::master::{Ask, Goal};
use squall_topology::plan::Plan;

use crate::errors::Errors;
use crate::master::{Action, Event, Master, Now};
use crate::record::{self, Recorder};
use crate::supervisor::{Change, STEADY_AFTER, Supervisor, Updates, redial_after};
use crate::totals::{self, Totals};

/// A job that has never run fails when one of its workers has crashed this often.
const CRASHES_BEFORE_RUNNING: u32 = 3;
/// How long a new master waits to hear from every worker before it reports partial counts.
const ADOPTION_TIME: Duration = Duration::from_secs(2);

/// Supervises the topology until the manager ends it.
pub fn run_topology(context: Context, plan: Arc<Plan>) -> anyhow::Result<()> {
    let components = plan.components.iter().map(|component| component.name.clone()).collect();
    let (attempt, process) = (context.launch.epoch.attempt, context.launch.process.clone());
    crate::driver::run(&context, components, |stored, now| {
        Ok(TopologyMaster::new(plan, process, attempt, record::decode(stored)?, now))
    })
}

/// What the job's next master must know.
#[derive(Default, Serialize, Deserialize)]
struct History {
    has_run: bool,
    /// The counts of workers that have died.
    retired: Totals,
}

#[derive(Default)]
struct Worker {
    /// Where the slot's process is, or last was.
    peer: Option<Peer>,
    /// Set while that process is thought to run.
    link: Option<Link>,
    report: Option<WorkerReport>,
    crashes: u32,
    /// It restarted by itself, and is not yet running again.
    rejoining: bool,
}

/// What has been said on the present stream to a worker.
#[derive(Default)]
struct Link {
    failures: u32,
    assignment: Option<Arc<Assignment>>,
    taps: Vec<String>,
}

struct TopologyMaster {
    plan: Arc<Plan>,
    process: Process,
    supervisor: Supervisor,
    updates: Updates,
    recorder: Recorder,
    history: History,
    workers: Vec<Worker>,
    /// The latest, since the workers last all started afresh.
    assignment: Option<Arc<Assignment>>,
    /// Whether any present worker may have been given tasks, by this master or the last.
    assigned: bool,
    taps: Vec<String>,
    /// Crashes, and the errors of workers that have died.
    errors: Errors,
    /// The last crash, and when it stops being news if no other follows.
    trouble: Option<(String, Instant)>,
    adopting_until: Option<Instant>,
    failed: Option<String>,
    actions: Vec<Action>,
}

impl TopologyMaster {
    fn new(plan: Arc<Plan>, process: Process, attempt: u32, history: History, now: Now) -> Self {
        Self {
            workers: (0..plan.settings.workers).map(|_| Worker::default()).collect(),
            plan,
            process,
            supervisor: Supervisor::new(attempt),
            updates: Updates::default(),
            recorder: Recorder::default(),
            assignment: None,
            assigned: history.has_run,
            adopting_until: history.has_run.then_some(now.instant + ADOPTION_TIME),
            history,
            taps: Vec::new(),
            errors: Errors::default(),
            trouble: None,
            failed: None,
            actions: Vec::new(),
        }
    }

    fn reports(&self) -> impl Iterator<Item = &WorkerReport> {
        self.workers.iter().filter_map(|worker| worker.report.as_ref())
    }

    fn all_report(&self, wanted: impl Fn(&Phase) -> bool) -> bool {
        self.reports().filter(|report| wanted(&report.phase)).count() == self.workers.len()
    }

    fn dial(&mut self, slot: u32, failures: u32) {
        let worker = &mut self.workers[slot as usize];
        let Some(peer) = worker.peer.clone() else { return };
        worker.link = Some(Link { failures, ..Link::default() });
        self.actions.push(Action::OpenWorker { slot, peer, after: redial_after(failures) });
    }

    fn handle_change(&mut self, slot: u32, change: Change, now: Now) {
        match change {
            Change::Running { peer } => {
                self.workers[slot as usize].peer = peer;
                self.dial(slot, 0);
            }
            Change::Exited { exit, .. } => {
                self.note_exit(slot, &exit, now);
                self.lose(slot);
                self.supervisor.restart(slot, now.instant);
            }
            Change::Gone => self.lose(slot),
        }
    }

    fn note_exit(&mut self, slot: u32, exit: &Exit, now: Now) {
        if exit.kind == ExitKind::Stopped {
            return;
        }
        let worker = &mut self.workers[slot as usize];
        worker.crashes += 1;
        if !self.history.has_run && worker.crashes >= CRASHES_BEFORE_RUNNING {
            let (times, cause) = (worker.crashes, &exit.reason);
            self.failed
                .get_or_insert(format!("worker {slot} failed to start {times} times: {cause}"));
        }
        self.errors.add_crash("worker", &exit.reason, now.unix);
        let trouble = format!("worker {slot} is being restarted: {}", exit.reason);
        self.trouble = Some((trouble, now.instant + STEADY_AFTER));
    }

    fn lose(&mut self, slot: u32) {
        let together = self.plan.settings.restart_together || self.reports().any(|it| it.ending);
        if together && self.assigned {
            return self.restart_all();
        }
        if let Some(report) = self.disconnect(slot) {
            totals::add(&mut self.history.retired, &report.components);
            totals::shrink_to(&mut self.history.retired, MAX_RECORD_BYTES / 2);
            self.recorder.outdated = true;
        }
        let worker = &mut self.workers[slot as usize];
        worker.rejoining = self.assigned;
        if !self.assigned {
            worker.peer = None;
        }
    }

    /// The job starts over, and so do its counts.
    fn restart_all(&mut self) {
        for slot in 0..self.workers.len() as u32 {
            self.disconnect(slot);
            let worker = &mut self.workers[slot as usize];
            (worker.peer, worker.rejoining) = (None, false);
            self.supervisor.stop(slot, Duration::ZERO, "the job's workers restart together");
        }
        (self.assignment, self.assigned) = (None, false);
        self.recorder.outdated |= !take(&mut self.history.retired).is_empty();
    }

    fn disconnect(&mut self, slot: u32) -> Option<WorkerReport> {
        let worker = &mut self.workers[slot as usize];
        self.actions.extend(worker.link.take().map(|_| Action::CloseWorker(slot)));
        let report = worker.report.take()?;
        report.errors.iter().for_each(|error| self.errors.add(error));
        Some(report)
    }

    fn handle_report(&mut self, slot: u32, report: WorkerReport) {
        let worker = &mut self.workers[slot as usize];
        let Some(link) = &mut worker.link else { return };
        link.failures = 0;
        worker.rejoining &= report.phase == Phase::Starting;
        if let Phase::Failed(reason) = &report.phase {
            self.failed.get_or_insert_with(|| reason.clone());
        }
        let ending = report.ending;
        worker.report = Some(report);

        // The news that a task has ended can cross with another worker's death.
        if ending && self.workers.iter().any(|worker| worker.rejoining) {
            self.restart_all();
        } else if !self.history.has_run && self.all_report(|phase| *phase != Phase::Starting) {
            self.history.has_run = self.failed.is_none();
            self.recorder.outdated = true;
        }
    }

    /// Tasks go round the workers in turn, so each component is spread and no worker is left empty.
    fn assign(&mut self, goal: Goal) {
        let mode = match goal {
            Goal::Active => Mode::Active,
            Goal::Inactive => Mode::Inactive,
            Goal::Stop { .. } => Mode::Draining,
        };
        let peers = self.workers.iter().map(|worker| worker.peer.as_ref());
        let is_current = |last: &Arc<Assignment>| {
            last.mode == mode && peers.clone().zip(&last.peers).all(|(now, then)| now == Some(then))
        };
        if !self.assignment.as_ref().is_some_and(is_current)
            && let Some(peers) = peers.map(|peer| peer.cloned()).collect()
        {
            let workers = self.plan.settings.workers;
            let slots = self.plan.tasks().map(|task| (task - 1) % workers).collect();
            self.assignment = Some(Arc::new(Assignment { peers, slots, mode }));
            self.assigned = true;
        }
    }

    fn direct(&mut self, actions: &mut Vec<Action>) {
        for (slot, worker) in (0..).zip(&mut self.workers) {
            let Some(link) = &mut worker.link else { continue };
            if let Some(assignment) = &self.assignment
                && !link.assignment.as_ref().is_some_and(|sent| Arc::ptr_eq(sent, assignment))
            {
                link.assignment = Some(assignment.clone());
                actions
                    .push(Action::Direct(slot, Directive::Assign(Assignment::clone(assignment))));
            }
            if link.taps != self.taps {
                link.taps = self.taps.clone();
                actions.push(Action::Direct(slot, Directive::Tap(self.taps.clone())));
            }
        }
    }

    fn report(&self) -> JobReport {
        let (mut components, mut errors) = (self.history.retired.clone(), self.errors.clone());
        for report in self.reports() {
            totals::add(&mut components, &report.components);
            report.errors.iter().for_each(|error| errors.add(error));
        }
        for component in &self.plan.components {
            let stats = components.entry(component.name.clone()).or_default();
            stats.tasks = component.tasks.len() as u32;
        }
        let trouble = self.trouble.as_ref().filter(|_| self.failed.is_none());
        let note = trouble.map(|(note, _)| note.clone()).unwrap_or_default();
        JobReport { ready: self.history.has_run, note, components, errors: errors.list() }
    }

    fn outcome(&self, goal: Goal) -> Option<Result<(), String>> {
        // Draining takes every worker, and none is launched once the job has been killed.
        let cannot_drain = matches!(goal, Goal::Stop { .. })
            && self.adopting_until.is_none()
            && (!self.history.has_run || self.workers.iter().any(|worker| worker.link.is_none()));
        let done = cannot_drain || self.all_report(|phase| *phase == Phase::Finished);
        self.failed.clone().map(Err).or(done.then_some(Ok(())))
    }
}

impl Master for TopologyMaster {
    fn handle(&mut self, event: Event, now: Now) {
        match event {
            Event::Allocation(allocation) => {
                self.supervisor.handle_allocation(allocation, now.instant)
            }
            Event::RecordWritten => self.recorder.written(),
            Event::Containers(node, reports) => {
                self.supervisor.handle_containers(node, reports, now.instant);
            }
            Event::AgentLost(node) => self.supervisor.handle_agent_lost(node),
            Event::WorkerReport(slot, report) => self.handle_report(slot, report),
            Event::WorkerLost(slot) => {
                if let Some(link) = &self.workers[slot as usize].link {
                    self.dial(slot, link.failures + 1);
                }
            }
            Event::Taps(components) => self.taps = components,
        }
        while let Some((slot, change)) = self.supervisor.next_change() {
            self.handle_change(slot, change, now);
        }
    }

    fn decide(&mut self, now: Now, actions: &mut Vec<Action>) -> Option<Instant> {
        let (goal, now) = (self.supervisor.goal()?, now.instant);
        if self.all_report(|_| true) || self.adopting_until.is_some_and(|until| until <= now) {
            self.adopting_until = None;
        }
        if let Some(outcome) = self.outcome(goal) {
            self.trouble = None;
            self.updates.finish(&outcome, self.report(), actions);
            return None;
        }

        actions.append(&mut self.actions);
        let process = |_, _| self.process.clone();
        let launch_at = self.supervisor.decide(ContainerRole::Worker, process, now, actions);
        self.assign(goal);
        self.direct(actions);
        self.recorder.write(&self.history, actions);
        let settings = &self.plan.settings;
        let ask = Ask {
            each: settings.resources,
            slots: (0..settings.workers).collect(),
            gang: true,
            placement: settings.placement.clone(),
        };
        self.updates.want(ask, self.supervisor.given_up(), actions);

        // A crash stays in the report until every worker is back, and for a while after.
        let healthy = self.all_report(|phase| *phase != Phase::Starting);
        self.trouble.take_if(|(_, until)| healthy && *until <= now);
        let steady_at = self.trouble.as_ref().filter(|_| healthy).map(|&(_, until)| until);
        let report_at = self.adopting_until.or_else(|| {
            let mut updates = take(&mut self.updates);
            let report_at = updates.report(self.history.has_run, || self.report(), now, actions);
            self.updates = updates;
            report_at
        });
        [launch_at, steady_at, report_at].into_iter().flatten().min()
    }
}
