//! Masters: what they ask for, starting them again, and ending their jobs.

use std::time::{Duration, Instant};

use squall_protocol::access::Hidden;
use squall_protocol::container::{Exit, ExitKind};
use squall_protocol::job::{JobReport, JobState};
use squall_protocol::master::{Allocation, Goal, Grant, MasterUpdate};
use squall_protocol::{JobId, Refusal};

use super::nodes::News;
use super::{Leader, Now, SessionId, Topic};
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
const SIGKILL: i32 = 9;

pub struct JobWatch {
    pub report: JobReport,
    session: Option<SessionId>,
    launched: Instant,
    /// Masters in a row that did not last.
    quick_exits: u32,
    /// Those of them that were not stopped from outside.
    quick_failures: u32,
    pub master: Master,
    /// A change of readiness has been proposed, and not yet applied.
    readiness_proposed: bool,
    /// Its end has been proposed.
    ending: bool,
    timer: Option<Instant>,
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

fn time_to_drain(job: &Job, now: Now) -> Option<Duration> {
    job.kill.as_ref().map(|kill| Duration::from_millis(kill.deadline.saturating_sub(now.unix)))
}

impl Leader {
    pub(super) fn job_submitted(&mut self, state: &State, id: JobId, now: Now) {
        let job = &state.jobs[&id];
        self.scheduler.add_job(id, &job.tenant, &job.spec, &job.platform);
        let watch = JobWatch {
            report: JobReport { ready: job.ready, ..JobReport::default() },
            session: None,
            launched: now.instant,
            quick_exits: 0,
            quick_failures: 0,
            master: Master::Running,
            readiness_proposed: false,
            ending: false,
            timer: None,
        };
        self.jobs.insert(id, watch);
        self.review(state, id, now);
    }

    fn watch(&mut self, id: JobId) -> &mut JobWatch {
        self.jobs.get_mut(&id).expect("every live job is watched")
    }

    pub(super) fn job_changed(&mut self, state: &State, id: JobId, now: Now) {
        self.watch(id).readiness_proposed = false;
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
        let watch = self.watch(id);
        (watch.launched, watch.master, watch.session) = (now.instant, Master::Running, None);
        let grant = state.jobs[&id].master_grant().expect("a master is launched in its grant");
        self.observed.remove(&grant);
        self.announce_grant(state.grants[&grant].node, grant, News::Changed);
        self.wake_job(id);
    }

    /// Its grant has ended. That is not its fault, and the scheduler finds it another.
    pub(super) fn master_gone(&mut self, state: &State, id: JobId, now: Now) {
        let Some(job) = state.jobs.get(&id) else { return };
        let watch = self.watch(id);
        (watch.master, watch.session) = (Master::Running, None);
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
        watch.quick_failures +=
            u32::from(!matches!(exit.kind, ExitKind::Stopped | ExitKind::Signal(SIGKILL)));
        let until = now.instant + backoff.min(MAX_BACKOFF);
        watch.master = Master::BackingOff { until, cause: exit.reason.clone() };
        if watch.quick_failures >= MAX_QUICK_FAILURES {
            let reason =
                format!("its master failed {MAX_QUICK_FAILURES} times in a row: {}", exit.reason);
            self.end_job(state, id, JobState::Failed, reason);
        }
        self.review(state, id, now);
    }

    /// Proposes whatever is due for the job, and sets its timer for the next thing.
    fn review(&mut self, state: &State, id: JobId, now: Now) {
        let job = &state.jobs[&id];
        let watch = self.watch(id);
        let has_master = job.master_grant().is_some() && matches!(watch.master, Master::Running);
        let mut due = None;
        if watch.ending {
            // Nothing else matters now.
        } else if let Some(left) = time_to_drain(job, now) {
            if left.is_zero() || !has_master {
                self.end_job(state, id, JobState::Killed, String::new());
            } else {
                due = Some(now.instant + left.min(LONGEST_TIMER));
            }
        } else if let Master::BackingOff { until, cause } = &watch.master {
            if now.instant >= *until {
                let cause = cause.clone();
                watch.master = Master::Restarting;
                self.propose(Command::RestartMaster { job: id, attempt: job.attempt, cause });
            } else {
                due = Some(*until);
            }
        } else if watch.report.ready != job.ready && !watch.readiness_proposed {
            watch.readiness_proposed = true;
            self.propose(Command::SetReady { job: id, ready: !job.ready });
        }
        self.set_timer(id, due);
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
        self.propose(Command::EndJob { job: id, state: end, reason, report, containers });
    }

    /// Any earlier session of the job ends.
    pub fn open_master_session(
        &mut self,
        state: &State,
        master: MasterSession,
    ) -> Result<(), Refusal> {
        state.job_at_attempt(master.job, master.attempt)?;
        self.watch(master.job).session = Some(master.id);
        self.wake_job(master.job);
        Ok(())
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
        self.job_in_session(state, master)?;
        let id = master.job;
        match update {
            MasterUpdate::Want { ask, give_up } => {
                let ended = self.scheduler.set_ask(id, ask, &give_up);
                self.end_grants(ended);
                self.reschedule(now);
            }
            MasterUpdate::Report(report) => {
                self.watch(id).report = cleaned(report, &state.secret_values(id));
                self.review(state, id, now);
            }
            MasterUpdate::Finish { succeeded, mut reason, report } => {
                self.watch(id).report = cleaned(report, &state.secret_values(id));
                clean(&mut reason, &state.secret_values(id));
                let end = if succeeded { JobState::Succeeded } else { JobState::Failed };
                self.end_job(state, id, end, reason);
            }
            MasterUpdate::HandOver { .. } => {}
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
        Ok(Allocation {
            goal: match time_to_drain(job, now) {
                Some(within) => Goal::Stop { within },
                None if job.active => Goal::Active,
                None => Goal::Inactive,
            },
            grants: grants.collect(),
            preemptions: self.scheduler.preemptions(master.job, now.instant),
            successor: None,
            on_trial: false,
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
