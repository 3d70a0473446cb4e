//! The master of a job that is a plain command, run some number of times.

mod finished;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use squall_protocol::Resources;
use squall_protocol::container::{ContainerRole, Context, EnvValue, Exit, ExitKind, Process};
use squall_protocol::job::{FIRST_REVISION, JobReport, Unit};
use squall_protocol::limits::MAX_SLOTS;
use squall_protocol::master::{Ask, Goal, Placement, Successor};

use self::finished::Finished;
use crate::errors::Errors;
use crate::master::{Action, Event, Master, Now, Post};
use crate::record::{Recorder, Stored};
use crate::supervisor::{Change, GRACE, STEADY_AFTER, Supervisor, Updates};

pub const DEFAULT_ATTEMPTS: u32 = 3;
/// A batch asks for at least this many slots beyond those it holds, and at most as many again.
const LOOKAHEAD: usize = 1024;
/// On a draining node, a batch task may run until this long before the deadline.
const LAST_CALL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommandKind {
    /// Each task runs until it succeeds. The job fails when one has used up its attempts.
    Batch,
    /// Each task is restarted for ever.
    Service,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandJob {
    pub kind: CommandKind,
    /// Each task also gets `SQUALL_INDEX` (from 0), `SQUALL_COUNT`, `SQUALL_ATTEMPT` (from 1),
    /// `SQUALL_JOB` and `SQUALL_TENANT`.
    pub process: Process,
    /// At most [`MAX_SLOTS`] for a service or a gang.
    pub count: u32,
    /// Of each task.
    pub resources: Resources,
    pub gang: bool,
    pub placement: Placement,
    /// For a batch task.
    pub attempts: u32,
}

impl CommandJob {
    pub fn smallest_unit(&self) -> Unit {
        let count = if self.gang { self.count } else { 1 };
        Unit { each: self.resources, count, placement: self.placement.clone() }
    }
}

/// Supervises the job until the manager ends it.
pub fn run_commands(context: Context, job: CommandJob) -> anyhow::Result<()> {
    crate::driver::run(&context, Vec::new(), |stored, _| {
        CommandMaster::new(job, &Post::of(&context), stored)
    })
}

/// What the job's next master must know. Another revision runs every task again.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    revision: u32,
    finished: Finished,
}

/// A task's last failure, until it has run steadily again.
struct Trouble {
    cause: String,
    over_at: Option<Instant>,
}

pub struct CommandMaster {
    job: CommandJob,
    revision: u32,
    supervisor: Supervisor,
    updates: Updates,
    recorder: Recorder,
    finished: Finished,
    /// Finished tasks keep their grants, and so their exit records, until the job's record has them.
    unrecorded: Vec<u32>,
    recording: Vec<u32>,
    failures: BTreeMap<u32, u32>,
    troubles: BTreeMap<u32, Trouble>,
    errors: Errors,
    ready: bool,
    /// Whether the ask may have changed.
    must_ask: bool,
    failed: Option<String>,
}

impl CommandMaster {
    pub fn new(mut job: CommandJob, post: &Post, stored: Stored) -> Self {
        if job.kind == CommandKind::Service {
            job.count = post.layout.workers.unwrap_or(job.count);
        }
        let in_the_way = stored.checkpoint().filter(|it| !it.closed && it.bytes() > 0).map(|_| {
            "a topology's state is kept under this name: choose another, or drop it with --fresh".to_owned()
        });
        let finished = match stored {
            Stored::Commands(progress) if progress.revision == post.revision => progress.finished,
            _ => Finished::default(),
        };
        let all_at_once = job.gang || job.kind == CommandKind::Service;
        let failed = (all_at_once && job.count as usize > MAX_SLOTS)
            .then(|| format!("a service or gang can have {MAX_SLOTS} tasks, not {}", job.count))
            .or(in_the_way);
        Self {
            job,
            revision: post.revision,
            supervisor: Supervisor::new(post.attempt, post.revision),
            updates: Updates::default(),
            recorder: Recorder::default(),
            ready: finished.count() > 0,
            finished,
            unrecorded: Vec::new(),
            recording: Vec::new(),
            failures: BTreeMap::new(),
            troubles: BTreeMap::new(),
            errors: Errors::default(),
            must_ask: true,
            failed,
        }
    }

    fn handle_change(&mut self, slot: u32, change: Change, now: Now) {
        match change {
            Change::Running { .. } => {
                self.ready = true;
                if let Some(trouble) = self.troubles.get_mut(&slot) {
                    trouble.over_at = Some(now.instant + STEADY_AFTER);
                }
            }
            Change::Exited { exit, launches } => self.handle_exit(slot, exit, launches, now),
            Change::Gone => drop(self.troubles.remove(&slot)),
        }
    }

    fn handle_exit(&mut self, slot: u32, exit: Exit, launches: u32, now: Now) {
        self.must_ask = true;
        // A short-lived process may never be seen running.
        self.ready |= !matches!(exit.kind, ExitKind::NotStarted | ExitKind::Stopped);
        let is_batch = self.job.kind == CommandKind::Batch;
        if is_batch && exit.kind == ExitKind::Code(0) {
            self.finished.insert(slot);
            self.unrecorded.push(slot);
            self.recorder.outdated = true;
            self.failures.remove(&slot);
            self.troubles.remove(&slot);
            return self.supervisor.retire(slot);
        }
        if exit.kind == ExitKind::Stopped {
            // Not the task's fault, so a count is started that leaves this launch out.
            self.failures.entry(slot).or_default();
        } else {
            // With no count of our own, the earlier launches were failures under another master,
            // unless they may have been another revision's.
            let failures = self
                .failures
                .entry(slot)
                .or_insert(if self.revision == FIRST_REVISION { launches - 1 } else { 0 });
            *failures += 1;
            if is_batch && *failures >= self.job.attempts {
                let times = match *failures {
                    1 => String::new(),
                    times => format!(" {times} times"),
                };
                self.failed.get_or_insert(format!("task {slot} failed{times}: {}", exit.reason));
            }
            self.errors.add_crash("task", &exit.reason, now.unix);
            self.troubles.insert(slot, Trouble { cause: exit.reason, over_at: None });
        }
        self.supervisor.restart(slot, now.instant);
    }

    fn ask(&self, goal: Goal) -> Ask {
        let held = self
            .supervisor
            .slots()
            .filter(|&slot| slot < self.job.count && !self.finished.contains(slot));
        let unsaved = self.unrecorded.iter().chain(&self.recording).copied();
        let mut slots: BTreeSet<u32> = held.chain(unsaved).collect();
        let limit = match goal {
            Goal::Active if self.job.gang => MAX_SLOTS,
            Goal::Active => (slots.len() + slots.len().max(LOOKAHEAD)).min(MAX_SLOTS),
            Goal::Inactive | Goal::Stop { .. } => 0,
        };
        let mut remaining = self.finished.remaining(self.job.count);
        while slots.len() < limit
            && let Some(slot) = remaining.next()
        {
            slots.insert(slot);
        }
        Ask {
            each: self.job.resources,
            slots: slots.into_iter().collect(),
            gang: self.job.gang,
            placement: self.job.placement.clone(),
        }
    }

    /// Gives up the grants that the manager wants back, and returns when more will be due.
    fn evict(&mut self, now: Instant) -> Option<Instant> {
        let leaving = self.supervisor.slots().filter_map(|slot| {
            let leave = self.supervisor.leave(slot)?;
            let may_finish = leave.draining
                && self.job.kind == CommandKind::Batch
                && !self.supervisor.is_vacant(slot);
            let at = leave.by.checked_sub(LAST_CALL).filter(|&at| may_finish && at > now);
            Some((slot, leave.by.saturating_duration_since(now), at))
        });
        let leaving = Vec::from_iter(leaving);
        for &(slot, within, _) in leaving.iter().filter(|(_, _, later)| later.is_none()) {
            self.supervisor.evict(slot, within.min(GRACE));
            self.must_ask = true;
        }
        leaving.into_iter().filter_map(|(_, _, later)| later).min()
    }

    fn check(&self, successor: &Successor) -> Result<(), String> {
        match self.job.kind {
            _ if !successor.same_build => Ok(()),
            CommandKind::Batch => {
                Err("a batch cannot be rebalanced: it runs what fits its quota".to_owned())
            }
            CommandKind::Service if !successor.layout.parallelism.is_empty() => {
                Err("a service has no components: set its count with --workers".to_owned())
            }
            CommandKind::Service => Ok(()),
        }
    }

    fn report(&self) -> JobReport {
        let progress = (self.job.kind == CommandKind::Batch && self.job.count > 1 && self.ready)
            .then(|| {
                format!("{} of {} tasks have finished", self.finished.count(), self.job.count)
            });
        let trouble = self.troubles.first_key_value().map(|(slot, trouble)| {
            let others = match self.troubles.len() - 1 {
                0 => String::new(),
                others => format!(" (and {others} more)"),
            };
            format!("task {slot}{others} is being restarted: {}", trouble.cause)
        });
        let trouble = trouble.filter(|_| self.failed.is_none());
        JobReport {
            ready: self.ready,
            note: progress.into_iter().chain(trouble).collect::<Vec<_>>().join("; "),
            errors: self.errors.list(),
            ..JobReport::default()
        }
    }

    fn outcome(&self, goal: Goal) -> Option<Result<(), String>> {
        let stopped = matches!(goal, Goal::Stop { .. }) && self.supervisor.is_idle();
        let done = stopped || self.finished.count() == self.job.count;
        self.failed.clone().map(Err).or(done.then_some(Ok(())))
    }
}

impl Master for CommandMaster {
    fn handle(&mut self, event: Event, now: Now) {
        match event {
            Event::Allocation(allocation) => {
                let goal = allocation.goal;
                self.supervisor.handle_allocation(allocation, now.instant);
                for slot in self.supervisor.slots().collect::<Vec<_>>() {
                    if self.finished.contains(slot) {
                        self.supervisor.retire(slot);
                    } else if let Goal::Stop { within } = goal {
                        self.supervisor.stop(slot, within, "its job was killed");
                    }
                }
                self.must_ask = true;
            }
            Event::RecordWritten => {
                self.recorder.written();
                self.recording.clear();
                self.must_ask = true;
            }
            Event::Containers(node, reports) => {
                self.supervisor.handle_containers(node, reports, now.instant);
            }
            Event::AgentLost(node) => self.supervisor.handle_agent_lost(node),
            Event::RecordRefused
            | Event::WorkerReport(..)
            | Event::WorkerLost(_)
            | Event::Taps(_)
            | Event::Rescaled(_) => {}
        }
        while let Some((slot, change)) = self.supervisor.next_change() {
            self.handle_change(slot, change, now);
        }
    }

    fn decide(&mut self, now: Now, actions: &mut Vec<Action>) -> Option<Instant> {
        let (goal, now) = (self.supervisor.goal()?, now.instant);
        if let Some(outcome) = self.outcome(goal) {
            self.updates.finish(&outcome, self.report(), actions);
            return None;
        }

        let evict_at = self.evict(now);
        if let Some(successor) = self.supervisor.successor().filter(|it| it.fetched) {
            self.updates.hand_over(successor.revision, self.check(successor), actions);
        }
        let process = |slot: u32, restarts: u32| {
            let failures = self.failures.get(&slot).copied();
            let failures =
                failures.unwrap_or(if self.revision == FIRST_REVISION { restarts } else { 0 });
            let numbers = [("INDEX", slot), ("COUNT", self.job.count), ("ATTEMPT", failures + 1)];
            let mut process = self.job.process.clone();
            for (key, number) in numbers {
                process.env.insert(format!("SQUALL_{key}"), EnvValue::Text(number.to_string()));
            }
            (slot < self.job.count).then_some(process)
        };
        let launch_at = self.supervisor.decide(ContainerRole::Task, process, now, actions);
        let progress = || {
            Stored::Commands(Progress { revision: self.revision, finished: self.finished.clone() })
        };
        if self.recorder.write(progress, actions) {
            self.recording = take(&mut self.unrecorded);
        }
        if take(&mut self.must_ask) {
            self.updates.want(self.ask(goal), self.supervisor.given_up(), actions);
        }

        self.troubles.retain(|_, trouble| trouble.over_at.is_none_or(|at| now < at));
        let mut updates = take(&mut self.updates);
        let report_at = updates.report(self.ready, || self.report(), now, actions);
        self.updates = updates;
        let steady_at = self.troubles.values().filter_map(|trouble| trouble.over_at);
        steady_at.chain(launch_at).chain(evict_at).chain(report_at).min()
    }
}
