//! Masters: what they ask for, starting them again, and ending their jobs.

use std::time::{Duration, Instant};

use squall_protocol::access::Hidden;
use squall_protocol::container::{ContainerState, Exit, ExitKind};
use squall_protocol::job::{JobReport, JobState};
use squall_protocol::master::{Allocation, Goal, Grant, MasterUpdate};
use squall_protocol::{JobId, Refusal, UnixMillis};

use super::changes::ChangeWatch;
use super::nodes::News;
use super::timeline::Told;
use super::{Leader, Now, SessionId, Topic, drains};
use crate::state::{CONTAINERS_REMEMBERED, Command, Job, State};
use crate::words::{clean, hide_secrets};

/// A master that lasts this long starts with a clean record.
const STEADY_AFTER: Duration = Duration::from_secs(10);
/// The first restart is immediate. Then the waits are 1, 3, 7 and so on of these.
const BACKOFF_UNIT: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
pub const MAX_QUICK_FAILURES: u32 = 5;
/// A far deadline is approached in steps, so that it cannot overflow the clock.
const LONGEST_TIMER: Duration = Duration::from_secs(3600);
/// A master that runs and has no session is replaced: after this long if it has had one,
const RECONNECTING_TIME: Duration = Duration::from_secs(3);
/// and otherwise after this long.
const CONNECTING_TIME: Duration = Duration::from_secs(10);
const SIGKILL: i32 = 9;

pub struct JobWatch {
    pub report: JobReport,
    pub told: Told,
    session: Option<SessionId>,
    had_session: bool,
    /// Since when its master has run with no session, while its agent has had one.
    silent_since: Option<Instant>,
    launched: Instant,
    /// Masters in a row that did not last.
    quick_exits: u32,
    /// Those of them that were not stopped from outside.
    quick_failures: u32,
    pub master: Master,
    /// A change of readiness has been proposed, and not yet applied.
    readiness_proposed: bool,
    /// Why the present revision has failed. That ends the job, unless a change takes it further.
    pub failure: Option<String>,
    pub change: ChangeWatch,
    /// Its end has been proposed.
    pub ending: bool,
    timer: Option<Instant>,
}

impl JobWatch {
    /// Nothing that the last revision did is held against a new one.
    pub fn start_afresh(&mut self) {
        (self.quick_exits, self.quick_failures, self.failure) = (0, 0, None);
        self.change = ChangeWatch::default();
        self.report.note.clear();
    }

    fn forget_master(&mut self) {
        (self.master, self.session, self.had_session) = (Master::Running, None, false);
        (self.silent_since, self.change.steady_since) = (None, None);
    }

    /// While a job switches revisions, its counts stay until the new master has some.
    fn take_report(&mut self, mut report: JobReport, is_switching: bool, now: Now) {
        let steady_since = self.change.steady_since.unwrap_or(now.instant);
        self.change.steady_since = report.ready.then_some(steady_since);
        if is_switching && report.components.is_empty() && !report.ready {
            report.components = std::mem::take(&mut self.report.components);
            report.figures = std::mem::take(&mut self.report.figures);
        }
        self.set_report(report);
    }

    fn set_report(&mut self, report: JobReport) {
        self.report = JobReport { events: std::mem::take(&mut self.report.events), ..report };
    }
}

pub enum Master {
    /// Or yet to be placed.
    Running,
    BackingOff {
        until: Instant,
        cause: String,
    },
    /// The next attempt has been proposed.
    Restarting,
}

fn replaced() -> Refusal {
    Refusal::Unavailable("this master's session has ended: open another".to_owned())
}

pub fn is_own_fault(exit: &Exit) -> bool {
    !matches!(exit.kind, ExitKind::Stopped | ExitKind::Signal(SIGKILL))
}

pub fn time_until(deadline: UnixMillis, now: Now) -> Duration {
    Duration::from_millis(deadline.saturating_sub(now.unix)).min(LONGEST_TIMER)
}

fn time_to_drain(job: &Job, now: Now) -> Option<Duration> {
    job.kill.as_ref().map(|kill| Duration::from_millis(kill.deadline.saturating_sub(now.unix)))
}

impl Leader {
    pub(super) fn job_submitted(&mut self, state: &State, id: JobId, now: Now) {
        let job = &state.jobs[&id];
        self.scheduler.add_job(id, &job.tenant, &job.spec, &job.platform);
        self.scheduler.hold_back(id, state.awaits_old_copy(job));
        let watch = JobWatch {
            report: JobReport { ready: job.ready, ..JobReport::default() },
            told: Told::of(id, job),
            session: None,
            had_session: false,
            silent_since: None,
            launched: now.instant,
            quick_exits: 0,
            quick_failures: 0,
            master: Master::Running,
            readiness_proposed: false,
            failure: None,
            change: ChangeWatch::default(),
            ending: false,
            timer: None,
        };
        self.jobs.insert(id, watch);
        self.review(state, id, now);
    }

    pub(super) fn watch(&mut self, id: JobId) -> &mut JobWatch {
        self.jobs.get_mut(&id).expect("every live job is watched")
    }

    pub(super) fn job_changed(&mut self, state: &State, id: JobId, now: Now) {
        let watch = self.watch(id);
        (watch.readiness_proposed, watch.change.decided) = (false, false);
        self.review(state, id, now);
        self.wake_job(id);
    }

    pub(super) fn job_ended(&mut self, id: JobId) {
        self.set_timer(id, None);
        self.jobs.remove(&id);
        self.scheduler.remove_job(id);
        self.wake_job(id);
    }

    pub(super) fn master_launched(&mut self, state: &State, id: JobId, now: Now) {
        self.unheard.masters.remove(&id);
        let watch = self.watch(id);
        watch.forget_master();
        watch.launched = now.instant;
        let grant = state.jobs[&id].master_grant().expect("a master is launched in its grant");
        self.observed.remove(&grant);
        self.announce_grant(state.grants[&grant].node, grant, News::Changed);
        self.review(state, id, now);
        self.wake_job(id);
    }

    /// Its grant has ended. That is not its fault, and the scheduler finds it another.
    pub(super) fn master_gone(&mut self, state: &State, id: JobId, now: Now) {
        let Some(job) = state.jobs.get(&id) else { return };
        self.unheard.masters.remove(&id);
        let watch = self.watch(id);
        watch.forget_master();
        watch.report.ready &= !job.grants.is_empty();
        self.announce_grants(state, id);
        self.review(state, id, now);
    }

    pub(super) fn master_exited(
        &mut self,
        state: &State,
        id: JobId,
        attempt: u32,
        exit: &Exit,
        now: Now,
    ) {
        let watch = self.watch(id);
        if attempt != state.jobs[&id].attempt || !matches!(watch.master, Master::Running) {
            return;
        }
        if now.instant >= watch.launched + STEADY_AFTER {
            (watch.quick_exits, watch.quick_failures) = (0, 0);
        }
        let backoff = BACKOFF_UNIT.saturating_mul(2u32.saturating_pow(watch.quick_exits) - 1);
        watch.quick_exits += 1;
        watch.quick_failures += u32::from(is_own_fault(exit));
        watch.change.steady_since = None;
        let until = now.instant + backoff.min(MAX_BACKOFF);
        watch.master = Master::BackingOff { until, cause: exit.reason.clone() };
        if watch.quick_failures >= MAX_QUICK_FAILURES {
            let reason =
                format!("its master failed {MAX_QUICK_FAILURES} times in a row: {}", exit.reason);
            watch.failure = Some(reason);
        }
        self.review(state, id, now);
    }

    /// A master that is frozen or hung keeps its process, so only its silence shows it.
    pub(super) fn replace_silent_masters(&mut self, state: &State, was_held_up: bool, now: Now) {
        let mut silent = Vec::new();
        for (id, watch) in self.jobs.iter_mut().filter(|(_, watch)| watch.session.is_none()) {
            let job = &state.jobs[id];
            let is_seen_running = job.master_grant().is_some_and(|grant| {
                let node = self.nodes.get(&state.grants[&grant].node);
                node.is_some_and(|node| node.session.is_some())
                    && self.observed.get(&grant).is_some_and(|(epoch, observed)| {
                        epoch.attempt == job.attempt
                            && matches!(observed.state, ContainerState::Running { .. })
                    })
            });
            let since = watch.silent_since.filter(|_| !was_held_up).unwrap_or(now.instant);
            watch.silent_since = is_seen_running.then_some(since);
            let allowed = if watch.had_session { RECONNECTING_TIME } else { CONNECTING_TIME };
            if is_seen_running && now.instant >= since + allowed {
                silent.push((*id, job.attempt));
            }
        }
        let exit = Exit { kind: ExitKind::Stopped, reason: "it stopped answering".to_owned() };
        for (id, attempt) in silent {
            self.master_exited(state, id, attempt, &exit, now);
        }
    }

    /// Proposes whatever is due for the job, and sets its timer for the next thing.
    pub(super) fn review(&mut self, state: &State, id: JobId, now: Now) {
        let job = &state.jobs[&id];
        let change_due = self.review_change(state, id, now);
        let watch = self.watch(id);
        let has_master = job.master_grant().is_some() && matches!(watch.master, Master::Running);
        let mut due = None;
        if watch.ending {
            // Nothing else matters now.
        } else if let Some(reason) = watch.change.succeeded.clone() {
            if !watch.change.decided {
                self.end_job(state, id, JobState::Succeeded, reason);
            }
        } else if let Some(left) = time_to_drain(job, now) {
            if left.is_zero() || !has_master || watch.failure.is_some() {
                self.end_job(state, id, JobState::Killed, String::new());
            } else {
                due = Some(now.instant + left.min(LONGEST_TIMER));
            }
        } else if let Some(failure) = watch.failure.clone() {
            if job.successor().is_none() && job.fallback().is_none() {
                self.end_job(state, id, JobState::Failed, failure);
            }
        } else if let Master::BackingOff { until, cause } = &watch.master {
            if now.instant >= *until {
                let cause = cause.clone();
                watch.master = Master::Restarting;
                self.propose(Command::RestartMaster { job: id, attempt: job.attempt, cause });
            } else {
                due = Some(*until);
            }
        } else if watch.report.ready != job.ready
            && !watch.readiness_proposed
            && !job.is_switching()
        {
            watch.readiness_proposed = true;
            self.propose(Command::SetReady { job: id, ready: !job.ready });
        }
        self.set_timer(id, due.into_iter().chain(change_due).min());
    }

    fn set_timer(&mut self, id: JobId, due: Option<Instant>) {
        if let Some(old) = std::mem::replace(&mut self.watch(id).timer, due) {
            self.job_timers.remove(&(old, id));
        }
        if let Some(due) = due {
            self.job_timers.insert((due, id));
            self.wake(Topic::Decisions);
        }
    }

    pub(super) fn run_job_timers(&mut self, state: &State, now: Now) {
        while let Some(&(_, job)) = self.job_timers.first().filter(|(due, _)| *due <= now.instant) {
            self.review(state, job, now);
        }
    }

    fn end_job(&mut self, state: &State, id: JobId, end: JobState, reason: String) {
        let watch = self.watch(id);
        if std::mem::replace(&mut watch.ending, true) {
            return;
        }
        let report = watch.report.clone();
        let remembered = state.jobs[&id].grants.values().take(CONTAINERS_REMEMBERED);
        let containers =
            remembered.filter_map(|id| Some((*id, self.observed.get(id)?.1.clone()))).collect();
        // A rollback may be on its way, whose revision has yet to run.
        let revision = (end != JobState::Killed).then_some(state.jobs[&id].revision);
        self.propose(Command::EndJob { job: id, revision, state: end, reason, report, containers });
    }

    /// Any earlier session of the job ends.
    pub fn open_master_session(
        &mut self,
        state: &State,
        master: MasterSession,
    ) -> Result<(), Refusal> {
        state.job_at_attempt(master.job, master.attempt)?;
        let watch = self.watch(master.job);
        (watch.session, watch.had_session, watch.silent_since) = (Some(master.id), true, None);
        self.wake_job(master.job);
        Ok(())
    }

    pub fn close_master_session(&mut self, job: JobId, session: SessionId) {
        if let Some(watch) = self.jobs.get_mut(&job) {
            watch.session.take_if(|open| *open == session);
        }
    }

    fn job_in_session<'a>(
        &self,
        state: &'a State,
        master: MasterSession,
    ) -> Result<&'a Job, Refusal> {
        let job = state.job_at_attempt(master.job, master.attempt)?;
        (self.jobs[&master.job].session == Some(master.id)).then_some(job).ok_or_else(replaced)
    }

    /// The update has been checked against the protocol's limits.
    pub fn handle_master_update(
        &mut self,
        state: &State,
        master: MasterSession,
        update: MasterUpdate,
        now: Now,
    ) -> Result<(), Refusal> {
        let is_switching = self.job_in_session(state, master)?.is_switching();
        let id = master.job;
        match update {
            MasterUpdate::Want { ask, give_up } => {
                let mut ended = self.scheduler.set_ask(id, ask, &give_up);
                for (grant, reason) in &mut ended {
                    let node = state.grants.get(grant).map(|grant| &state.nodes[&grant.node]);
                    if let Some(node) = node.filter(|node| node.drain_deadline.is_some()) {
                        *reason = drains::why_drained(node);
                    }
                }
                self.end_grants(ended);
                self.reschedule(now);
            }
            MasterUpdate::Report(report) => {
                self.unheard.masters.remove(&id);
                let report = cleaned(report, &state.secret_values(id));
                self.watch(id).take_report(report, is_switching, now);
                self.review(state, id, now);
            }
            MasterUpdate::Finish { succeeded, mut reason, report } => {
                self.watch(id).set_report(cleaned(report, &state.secret_values(id)));
                clean(&mut reason, &state.secret_values(id));
                if succeeded {
                    self.watch(id).change.succeeded = Some(reason);
                } else {
                    self.watch(id).failure = Some(reason);
                }
                self.review(state, id, now);
            }
            MasterUpdate::HandOver { revision, mut outcome } => {
                if let Err(reason) = &mut outcome {
                    clean(reason, &state.secret_values(id));
                }
                self.watch(id).change.hand_over = Some((revision, outcome));
                self.review(state, id, now);
            }
        }
        self.wake(Topic::Status(id));
        Ok(())
    }

    /// It lists no managers, since only Raft knows them.
    pub fn allocation(
        &self,
        state: &State,
        master: MasterSession,
        now: Now,
    ) -> Result<Allocation, Refusal> {
        let job = self.job_in_session(state, master)?;
        let grants = job.grants.iter().filter_map(|(slot, &id)| {
            let node = state.grants[&id].node;
            Some(Grant { id, slot: (*slot)?, node, agent: state.nodes[&node].spec.address.clone() })
        });
        let mut preemptions = self.scheduler.preemptions(master.job, now.instant);
        preemptions.extend(drains::preemptions(state, job, now));
        Ok(Allocation {
            goal: match time_to_drain(job, now) {
                Some(within) => Goal::Stop { within },
                None if job.active => Goal::Active,
                None => Goal::Inactive,
            },
            grants: grants.collect(),
            preemptions,
            successor: self.successor(state, master.job),
            on_trial: job.fallback().is_some(),
            managers: Vec::new(),
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct MasterSession {
    pub job: JobId,
    pub attempt: u32,
    pub id: SessionId,
}

fn cleaned(mut report: JobReport, secrets: &[&Hidden]) -> JobReport {
    clean(&mut report.note, secrets);
    for error in &mut report.errors {
        let texts = [Some(&mut error.cause), error.sample.as_mut(), error.backtrace.as_mut()];
        texts.into_iter().flatten().for_each(|text| hide_secrets(text, secrets));
    }
    report
}
