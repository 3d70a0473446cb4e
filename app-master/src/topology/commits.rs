//! When checkpoints begin and commit, and how a job goes back to the last.

use std::time::{Duration, Instant};

use squall_executor::Setbacks;
use squall_executor::control::{Phase, Setback};
use squall_protocol::figures::CheckpointFigures;
use squall_protocol::limits::MAX_RECORD_BYTES;
use squall_state::Checkpoint;
use squall_topology::engine::{Barrier, Occasion};

use super::TopologyMaster;
use crate::master::{Action, Now};
use crate::totals::encoded_size;

const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// A revision on trial fails when it has rolled back this often without a commit.
const SETBACKS_ON_TRIAL: u32 = 3;
/// Of a job without state. The master has fresher positions for a worker that restarts, so these
/// matter only when both die, and each write costs the managers a sync.
const POSITIONS_INTERVAL: Duration = Duration::from_secs(5);
/// A checkpoint that takes this long shows in `status`.
pub const SLOW_AFTER: Duration = Duration::from_secs(10);

pub struct Commits {
    /// The latest that the present workers have been told of.
    pub barrier: Barrier,
    /// The checkpoint in the stored record.
    pub stored: Checkpoint,
    /// That in the record being written.
    pub storing: Checkpoint,
    /// The number of the last whose leftovers were collected.
    collected: u64,
    pub began: Instant,
    /// What the workers had done by then.
    work: u64,
    /// Positions have changed that the record lacks.
    pub moved: bool,
    pub setbacks: Setbacks,
    in_a_row: u32,
    pub latest: Option<CheckpointFigures>,
}

impl Commits {
    pub fn new(stored: &Checkpoint, now: Instant) -> Self {
        let (barrier, work, moved, setbacks, in_a_row) = Default::default();
        let mut commits = Self {
            barrier,
            stored: stored.clone(),
            storing: stored.clone(),
            collected: stored.number,
            began: now,
            work,
            moved,
            setbacks,
            in_a_row,
            latest: None,
        };
        commits.restart(stored.number, now);
        commits
    }

    /// New workers are to start from that checkpoint.
    pub fn restart(&mut self, number: u64, now: Instant) {
        self.barrier = Barrier { number, occasion: Occasion::Routine };
        (self.began, self.work) = (now, 0);
    }

    /// The record that was being written is stored.
    pub fn handle_stored(&mut self, now: Now) {
        if self.is_open() && self.storing.number >= self.barrier.number {
            let (took, bytes) = (now.instant - self.began, self.storing.bytes());
            self.latest = Some(CheckpointFigures { stored: now.unix, took, bytes });
        }
        self.stored.clone_from(&self.storing);
    }

    /// Whether a checkpoint has begun that is not yet stored.
    pub fn is_open(&self) -> bool {
        self.barrier.number > self.stored.number
    }
}

impl TopologyMaster {
    /// From the clock, so that an outside store never sees a number again, even after `--fresh`.
    fn next_number(&self, now: Now) -> u64 {
        now.unix.max(self.commits.barrier.number.max(self.history.checkpoint.number) + 1)
    }

    /// Whether every task is there to take part in a new checkpoint.
    pub(super) fn can_begin(&self) -> bool {
        let checkpointed = self.plan.is_checkpointed();
        self.crew.assigned
            && !self.commits.is_open()
            && self.crew.all(&self.history.seats, |report| match report.phase {
                Phase::Running => !(checkpointed && report.ending),
                Phase::Finished => !checkpointed,
                _ => false,
            })
    }

    pub(super) fn begin(&mut self, occasion: Occasion, now: Now) {
        self.commits.barrier = Barrier { number: self.next_number(now), occasion };
        (self.commits.began, self.commits.work) = (now.instant, self.work());
    }

    fn work(&self) -> u64 {
        let components = self.crew.reports().flat_map(|report| report.components.values());
        components.map(|stats| stats.emitted + stats.acked + stats.failed).sum()
    }

    /// Begins a checkpoint, or stores positions, if it is time. Returns when it will be.
    pub(super) fn keep_routine(&mut self, now: Now) -> Option<Instant> {
        let checkpointed = self.plan.is_checkpointed();
        let needed = match checkpointed {
            true => self.can_begin() && self.work() != self.commits.work,
            false => self.commits.moved && !self.commits.is_open(),
        };
        let wanted = self.can_begin()
            && self
                .crew
                .reports()
                .any(|it| it.wants_checkpoint && it.barrier == self.commits.barrier);
        let interval =
            if checkpointed { self.plan.settings.checkpoint_interval } else { POSITIONS_INTERVAL };
        let due = self.commits.began.checked_add(interval);
        let is_due = wanted || (needed && due.is_some_and(|due| due <= now.instant));
        if !is_due {
            return due.filter(|_| needed);
        }
        if checkpointed {
            self.begin(Occasion::Routine, now);
        } else {
            self.store_positions(now);
        }
        None
    }

    pub(super) fn store_positions(&mut self, now: Now) {
        if std::mem::take(&mut self.commits.moved) {
            self.commits.began = now.instant;
            self.history.checkpoint.number = self.next_number(now);
            self.record_checkpoint();
        }
    }

    /// Puts the open checkpoint in the record, once every worker has prepared it.
    pub(super) fn commit(&mut self) {
        let Barrier { number, occasion } = self.commits.barrier;
        let prepared = self.history.seats.iter().map(|&slot| {
            self.crew.report(slot)?.prepared.as_ref().filter(|prepared| prepared.number == number)
        });
        let prepared = prepared.collect::<Option<Vec<_>>>();
        let Some(prepared) = prepared.filter(|_| number > self.history.checkpoint.number) else {
            return;
        };
        let parts = prepared.iter().flat_map(|prepared| &prepared.parts);
        let (checkpoint, checkpointed) =
            (&mut self.history.checkpoint, self.plan.is_checkpointed());
        if checkpointed && parts.clone().count() != self.plan.tasks().len() {
            return;
        }
        let resumes = checkpointed || !self.plan.settings.restart_together;
        checkpoint.advance(number, parts.filter(|_| resumes));
        checkpoint.closed = occasion == Occasion::End;
        self.commits.setbacks.note_commit();
        self.commits.in_a_row = 0;
        // Workers that started from the last one would go on to list blobs that this one deletes.
        self.unbound |= checkpointed;
        self.record_checkpoint();
    }

    /// A revision on trial may yet be rolled back to state that it has set aside.
    pub(super) fn collect(&mut self, actions: &mut Vec<Action>) {
        let Commits { stored, collected, .. } = &mut self.commits;
        if let Some(url) = &self.plan.settings.state_store
            && !self.supervisor.on_trial()
            && std::mem::replace(collected, stored.number) != stored.number
        {
            actions.push(Action::Collect(url.clone(), stored.clone()));
        }
    }

    fn record_checkpoint(&mut self) {
        let bytes = encoded_size(&self.history.checkpoint);
        if bytes > MAX_RECORD_BYTES / 2 {
            self.failed.get_or_insert(format!(
                "its positions and its list of stored state take {bytes} bytes, and the limit is {}: \
                 save fewer positions, or lower the parallelism of its bolts with state",
                MAX_RECORD_BYTES / 2
            ));
        } else {
            self.recorder.outdated = true;
        }
    }

    /// The managers lack segments that the workers have built on, as after a recovery from a backup.
    pub(super) fn handle_refusal(&mut self, now: Now) {
        self.recorder.written();
        let cause = "the managers have lost part of its state";
        if self.commits.storing.blobs() == self.commits.stored.blobs() {
            self.failed.get_or_insert(format!("{cause}: submit it with --fresh"));
            self.recorder.outdated = false;
            return;
        }
        self.history.checkpoint = self.commits.stored.clone();
        self.recorder.outdated = true;
        self.roll_back(Setback { cause: cause.to_owned(), culprit: None }, now);
    }

    pub(super) fn roll_back(&mut self, setback: Setback, now: Now) {
        // The component's own error has the rest, which may be a whole backtrace.
        let cause = setback.cause.lines().next().unwrap_or_default().to_owned();
        let backoff = FIRST_BACKOFF.saturating_mul((1 << self.commits.in_a_row.min(16)) - 1);
        self.launch_after = Some(now.instant + backoff.min(LONGEST_BACKOFF));
        self.commits.in_a_row += 1;
        if self.supervisor.on_trial() && self.commits.in_a_row >= SETBACKS_ON_TRIAL {
            self.failed.get_or_insert(format!("it kept rolling back: {cause}"));
        }
        self.commits.setbacks.note(setback);
        self.errors.add_crash("rollback", &cause, now.unix);
        self.note_trouble(format!("it went back to its last checkpoint, after {cause}"), now);
        self.stop_all("the job goes back to its last checkpoint", now);
    }
}
