//! The master of a topology: it places tasks on a gang of workers and keeps them connected.

mod commits;
mod crew;
mod figures;
mod history;
mod report;
mod scaling;
#[cfg(test)]
mod tests;
mod transition;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use squall_executor::control::{Orders, Phase, Resume, WorkerReport};
use squall_protocol::container::{ContainerRole, Context, Exit, ExitKind, Process};
use squall_protocol::job::Layout;
use squall_protocol::limits::MAX_RECORD_BYTES;
use squall_protocol::master::{Ask, Goal};
use squall_protocol::units::format_size;
use squall_topology::plan::Plan;

use self::commits::Commits;
use self::crew::Crew;
pub use self::history::{History, outline};
use self::scaling::Scaling;
use self::transition::Transition;
use crate::errors::Errors;
use crate::master::{Action, Event, Master, Now, Post};
use crate::record::{Recorder, Stored};
use crate::supervisor::{Change, STEADY_AFTER, Supervisor, Updates};
use crate::totals::{self, Totals};

/// A build that has never run fails when one of its workers has crashed this often.
const CRASHES_BEFORE_RUNNING: u32 = 3;
/// How long a new master waits to hear from every worker before it acts on what it has.
const ADOPTION_TIME: Duration = Duration::from_secs(2);

/// Says why this build would not be valid under a layout.
type CheckLayout = Box<dyn Fn(&Layout) -> Result<(), String>>;

/// Supervises the topology until the manager ends it.
pub fn run_topology(
    context: Context,
    plan: Arc<Plan>,
    check_layout: CheckLayout,
) -> anyhow::Result<()> {
    let emitting = plan.components.iter().filter(|component| !component.streams.is_empty());
    let components = emitting.map(|component| component.name.clone()).collect();
    crate::driver::run(&context, components, |stored, now| TopologyMaster {
        check_layout,
        ..TopologyMaster::new(plan, Post::of(&context), stored, now)
    })
}

pub struct TopologyMaster {
    plan: Arc<Plan>,
    process: Process,
    revision: u32,
    layout: Layout,
    check_layout: CheckLayout,
    supervisor: Supervisor,
    updates: Updates,
    recorder: Recorder,
    history: History,
    /// The stored record lacks something that new workers would rely on.
    unbound: bool,
    crew: Crew,
    commits: Commits,
    transition: Transition,
    scaling: Option<Scaling>,
    /// By slot, while the build is untried.
    crashes: BTreeMap<u32, u32>,
    launch_after: Option<Instant>,
    /// Crashes, and the errors of workers that have ended.
    errors: Errors,
    /// The last crash or rollback, and when it stops being news if no other follows.
    trouble: Option<(String, Instant)>,
    adopting_until: Option<Instant>,
    failed: Option<String>,
}

impl TopologyMaster {
    pub fn new(plan: Arc<Plan>, post: Post, stored: Stored, now: Now) -> Self {
        let (history, failed) = match History::take_over(stored, post.job, &plan) {
            Ok(history) => (history, None),
            Err(why) => (History::default(), Some(why)),
        };
        Self {
            scaling: Scaling::of(&plan),
            plan,
            supervisor: Supervisor::new(post.attempt, post.revision),
            process: post.process,
            revision: post.revision,
            layout: post.layout,
            check_layout: Box::new(|_| Ok(())),
            updates: Updates::default(),
            recorder: Recorder::default(),
            unbound: false,
            crew: Crew::default(),
            commits: Commits::new(&history.checkpoint, now.instant),
            transition: Transition::default(),
            crashes: BTreeMap::new(),
            launch_after: None,
            errors: Errors::default(),
            trouble: None,
            adopting_until: history.ran.map(|_| now.instant + ADOPTION_TIME),
            history,
            failed,
        }
    }

    fn has_run(&self) -> bool {
        self.history.ran == Some(self.revision)
    }

    /// Whether a failure to start should end the job, or its revision.
    fn is_untried(&self) -> bool {
        self.history.ran.is_none() || (self.supervisor.on_trial() && !self.has_run())
    }

    /// Whether no worker can start again without the others. A task that has ended cannot.
    fn restarts_together(&self) -> bool {
        self.plan.settings.restart_together
            || self.plan.is_checkpointed()
            || self.crew.reports().any(|report| report.ending)
    }

    fn handle_change(&mut self, slot: u32, change: Change, now: Now) {
        match change {
            Change::Running { peer } => self.crew.handle_running(slot, peer, now.instant),
            Change::Exited { exit, .. } => {
                self.note_exit(slot, &exit, now);
                self.lose(slot, now);
                self.supervisor.restart(slot, now.instant);
            }
            Change::Gone => self.lose(slot, now),
        }
    }

    fn note_exit(&mut self, slot: u32, exit: &Exit, now: Now) {
        let cause = match exit.kind {
            ExitKind::Stopped => return,
            ExitKind::OutOfMemory if self.plan.is_checkpointed() => format!(
                "{}. The job's state ({} when last stored) is held in its workers' memory, and may \
                 have outgrown it: give them more, or add workers with `squall rebalance`",
                exit.reason,
                format_size(self.history.checkpoint.bytes())
            ),
            _ => exit.reason.clone(),
        };
        if self.is_untried() {
            let times = *self.crashes.entry(slot).and_modify(|times| *times += 1).or_insert(1);
            if times >= CRASHES_BEFORE_RUNNING {
                self.failed
                    .get_or_insert(format!("worker {slot} failed to start {times} times: {cause}"));
            }
        }
        self.errors.add_crash("worker", &cause, now.unix);
        self.note_trouble(format!("worker {slot} is being restarted: {cause}"), now);
    }

    fn note_trouble(&mut self, trouble: String, now: Now) {
        self.trouble = Some((trouble, now.instant + STEADY_AFTER));
    }

    fn lose(&mut self, slot: u32, now: Now) {
        if self.crew.assigned && self.history.seats.contains(&slot) && self.restarts_together() {
            self.stop_all("the job's workers restart together", now);
        } else {
            self.retire(slot);
            self.crew.expect_newcomer(slot, self.history.seats.contains(&slot));
        }
    }

    /// Keeps what a worker that has ended last said.
    fn retire(&mut self, slot: u32) {
        let Some(mut report) = self.crew.disconnect(slot) else { return };
        for (component, stats) in &mut report.components {
            let gauges = report.gauges.remove(component).unwrap_or_default();
            stats.metrics.retain(|name, _| !gauges.contains(name));
        }
        report.errors.iter().for_each(|error| self.errors.add(error));
        totals::add(&mut self.history.retired, &report.components);
        totals::shrink_to(&mut self.history.retired, MAX_RECORD_BYTES / 4);
        self.recorder.outdated |= !report.components.is_empty();
    }

    /// The next workers start afresh, from the last checkpoint.
    fn stop_all(&mut self, reason: &str, now: Now) {
        for slot in self.history.seats.clone() {
            self.retire(slot);
            self.supervisor.stop(slot, Duration::ZERO, reason);
        }
        if self.plan.settings.restart_together && !self.plan.is_checkpointed() {
            // The job starts over, and so do its counts.
            self.history.retired = Totals::new();
        }
        self.store_positions(now);
        self.crew.disband();
        self.commits.restart(self.history.checkpoint.number, now.instant);
        self.transition.restart();
        self.adopting_until = None;
    }

    fn handle_report(&mut self, slot: u32, report: WorkerReport, now: Now) {
        if !self.crew.handle_report(slot, report) || !self.history.seats.contains(&slot) {
            return;
        }
        let report = self.crew.report(slot).expect("just noted");
        self.commits.moved |= self.history.checkpoint.note_positions(&report.positions);
        match report.phase.clone() {
            Phase::Failed(reason) => drop(self.failed.get_or_insert(reason)),
            Phase::SetBack(setback) => self.roll_back(setback, now),
            // The news that a task has ended can cross with another worker's death.
            _ if report.ending && self.crew.has_newcomer() => {
                self.stop_all("the job's workers restart together", now);
            }
            _ => {}
        }
    }

    /// Returns whether the workers can be given tasks, or go on with those that they have.
    fn muster(&mut self, now: Now) -> bool {
        let seats = &self.history.seats;
        if self.crew.assigned || !self.crew.all(seats, |_| true) {
            return self.crew.assigned;
        }
        if self.crew.all(seats, |report| report.peers.is_empty()) {
            return !self.unbound;
        }
        // They are an earlier master's, which may have been part-way through stopping them.
        let closed = self.crew.reports().any(|report| report.phase == Phase::Closed);
        if closed || (self.restarts_together() && !self.crew.is_whole(seats)) {
            self.stop_all("the job's workers restart together", now);
            return false;
        }
        let barriers = self.crew.reports().map(|report| report.barrier);
        self.commits.barrier = barriers.max_by_key(|barrier| barrier.number).unwrap_or_default();
        true
    }

    fn direct(&mut self, goal: Goal, actions: &mut Vec<Action>) {
        let (barrier, limit) = (self.commits.barrier, self.commits.setbacks.limit());
        let committed = self.commits.stored.number.min(barrier.number);
        if self.crew.assigned {
            let orders = Orders { mode: self.mode(goal), barrier, committed, limit };
            self.crew.assign(&self.history.seats, orders, self.supervisor.managers());
        }
        let untried = self.is_untried();
        let resume = || Resume {
            checkpoint: self.history.checkpoint.clone(),
            untried,
            culprits: self.commits.setbacks.culprits(),
        };
        self.crew.direct(&self.history.seats, resume, actions);
    }

    fn launch(&mut self, now: Instant, actions: &mut Vec<Action>) -> Option<Instant> {
        self.launch_after.take_if(|after| *after <= now);
        let mut slots = self.history.seats.clone();
        // A spare is started early so that its node has the build by the time that it is needed.
        slots
            .extend(self.leavers().filter_map(|it| it.2).filter(|_| !self.plan.settings.singleton));
        let held = self.launch_after.is_some() || self.transition.holds_launches();
        let process = |slot, _| (!held && slots.contains(&slot)).then(|| self.process.clone());
        self.supervisor.decide(ContainerRole::Worker, process, now, actions)
    }

    /// Returns when the next will be given up on.
    fn replace_frozen(&mut self, now: Now) -> Option<Instant> {
        let expired = self.crew.expiries().filter(|&(_, at)| at <= now.instant);
        for (slot, _) in Vec::from_iter(expired) {
            let cause = "it stopped answering its master";
            self.note_trouble(format!("worker {slot} is being restarted: {cause}"), now);
            self.supervisor.stop(slot, Duration::ZERO, cause);
            self.lose(slot, now);
        }
        self.crew.expiries().map(|(_, at)| at).min()
    }

    fn outcome(&mut self, goal: Goal, now: Now) -> Option<Result<(), String>> {
        let (seats, killed) = (&self.history.seats, matches!(goal, Goal::Stop { .. }));
        // Draining takes every worker, and none is launched once the job has been killed.
        let cannot_drain = killed
            && self.adopting_until.is_none()
            && (!self.has_run() || !self.crew.all_linked(seats));
        let finished = self.crew.all(seats, |report| report.phase == Phase::Finished);
        let outcome =
            self.failed.clone().map(Err).or((cannot_drain || finished).then_some(Ok(())))?;
        let checkpoint = &mut self.history.checkpoint;
        if outcome.is_ok() && !killed {
            // The next job of this name must not resume at the end of the input.
            let is_stored = checkpoint.number > 0;
            self.recorder.outdated |= !std::mem::replace(&mut checkpoint.closed, true) && is_stored;
        } else if killed {
            self.store_positions(now);
        }
        Some(outcome)
    }

    fn record(&mut self, actions: &mut Vec<Action>) {
        if !self.supervisor.on_trial() {
            self.history
                .checkpoint
                .components
                .retain(|name, _| self.plan.component(name).is_some());
        }
        if self.recorder.write(|| Stored::Topology(self.history.clone()), actions) {
            self.commits.storing.clone_from(&self.history.checkpoint);
        }
    }
}

impl Master for TopologyMaster {
    fn handle(&mut self, event: Event, now: Now) {
        match event {
            Event::Allocation(allocation) => {
                self.supervisor.handle_allocation(allocation, now.instant)
            }
            Event::RecordWritten => {
                self.recorder.written();
                self.commits.handle_stored(now);
                self.unbound &= !self.recorder.is_settled();
            }
            Event::Rescaled(answer) => self.handle_rescaled(answer, now),
            Event::RecordRefused => self.handle_refusal(now),
            Event::Containers(node, reports) => {
                self.supervisor.handle_containers(node, reports, now.instant);
            }
            Event::AgentLost(node) => self.supervisor.handle_agent_lost(node),
            Event::WorkerReport(slot, report) => self.handle_report(slot, report, now),
            Event::WorkerLost(slot) => self.crew.handle_link_lost(slot, now.instant),
            Event::Taps(components) => self.crew.taps = components,
        }
        while let Some((slot, change)) = self.supervisor.next_change() {
            self.handle_change(slot, change, now);
        }
    }

    fn decide(&mut self, now: Now, actions: &mut Vec<Action>) -> Option<Instant> {
        let goal = self.supervisor.goal()?;
        let all_heard = self.crew.all(&self.history.seats, |_| true);
        self.adopting_until.take_if(|until| all_heard || *until <= now.instant);
        if let Some(outcome) = self.outcome(goal, now) {
            self.record(actions);
            if self.recorder.is_settled() {
                self.trouble = None;
                self.updates.finish(&outcome, self.report(now.instant), actions);
            }
            return None;
        }

        let frozen_at = self.replace_frozen(now);
        if self.muster(now) {
            self.crew.assigned = true;
        }
        if self.crew.assigned && !self.has_run() && self.crew.all_started(&self.history.seats) {
            (self.history.ran, self.recorder.outdated) = (Some(self.revision), true);
        }
        self.commit();
        self.collect(actions);
        let transition_at = self.advance(goal, now);
        let routine_at = self.transition.is_flowing().then(|| self.keep_routine(now)).flatten();
        let launch_at = self.launch(now.instant, actions);
        let sample_at = self.scale(goal, now, actions);
        self.direct(goal, actions);
        self.record(actions);

        let settings = &self.plan.settings;
        let (each, placement) = (settings.resources, settings.placement.clone());
        let ask = Ask { each, slots: self.wanted_slots(), gang: true, placement };
        self.updates.want(ask, self.supervisor.given_up(), actions);
        if let Some((revision, outcome)) = self.hand_over() {
            self.updates.hand_over(revision, outcome, actions);
        }
        let report_at = self.adopting_until.or_else(|| self.send_report(now.instant, actions));
        let due = [
            frozen_at,
            transition_at,
            routine_at,
            launch_at,
            self.launch_after,
            report_at,
            sample_at,
        ];
        due.into_iter().flatten().min()
    }
}
