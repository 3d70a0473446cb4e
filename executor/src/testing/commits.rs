//! Plays the master to a test's tasks: it orders checkpoints and commits them at once.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::Result;
use squall_state::{Checkpoint, Part};
use squall_topology::engine::{Barrier, Occasion};

use crate::Setbacks;
use crate::control::{Mode, Orders, Resume};
use crate::switchboard::Switchboard;

pub struct Commits {
    pub setbacks: Setbacks,
    last: Checkpoint,
    /// The last that has begun.
    barrier: Barrier,
    parts: Vec<Part>,
    goal: Mode,
    /// Checkpoints are taken at once until this one has committed.
    requested: u64,
    /// What the tasks had done when the last began, and when the next is due.
    work: u64,
    due: Option<Instant>,
    untried: bool,
}

impl Default for Commits {
    fn default() -> Self {
        let (setbacks, last, barrier, parts, requested, work, due) = Default::default();
        Self {
            setbacks,
            last,
            barrier,
            parts,
            goal: Mode::Active,
            requested,
            work,
            due,
            untried: true,
        }
    }
}

impl Commits {
    pub fn number(&self) -> u64 {
        self.last.number
    }

    pub fn set_goal(&mut self, goal: Mode) {
        self.goal = goal;
    }

    /// Returns the number of a checkpoint that will begin after this.
    pub fn request(&mut self) -> u64 {
        self.requested = self.barrier.number + 1;
        self.requested
    }

    /// Keeps the positions that spouts have saved by themselves, and drops the open checkpoint.
    pub fn interrupt(&mut self, board: &Switchboard) {
        self.last.note_positions(&board.report().positions);
        self.barrier = Barrier { number: self.last.number, occasion: Occasion::Routine };
        (self.parts, self.work, self.due) = Default::default();
    }

    pub fn resume(&mut self) -> Resume {
        let untried = std::mem::take(&mut self.untried);
        Resume { checkpoint: self.last.clone(), untried, culprits: self.setbacks.culprits() }
    }

    /// Returns when a checkpoint will be due.
    pub fn decide(&mut self, board: &Switchboard, now: Instant) -> Result<Option<Instant>> {
        for mut snapshot in std::mem::take(&mut *board.snapshots.lock()) {
            snapshot.store(board)?;
            self.parts.push(snapshot.part);
        }
        if self.parts.len() == board.plan.tasks().len() {
            self.last.advance(self.barrier.number, std::mem::take(&mut self.parts).iter());
            self.last.closed = self.barrier.occasion == Occasion::End;
            self.setbacks.note_commit();
        }
        let checkpointed = board.plan.is_checkpointed();
        let mut mode = self.goal;
        if self.barrier.number == self.last.number {
            if self.barrier.occasion != Occasion::Routine || self.last.closed {
                mode = Mode::Draining;
            } else if let Some(occasion) = self.occasion(board, checkpointed, now) {
                self.barrier = Barrier { number: self.last.number + 1, occasion };
            }
        }
        if self.barrier.number > self.last.number {
            mode = match (self.barrier.occasion, mode) {
                (Occasion::Routine, Mode::Draining) => Mode::Inactive,
                (Occasion::Routine, mode) => mode,
                _ => Mode::Pausing,
            };
        }
        let (barrier, committed, limit) = (self.barrier, self.last.number, self.setbacks.limit());
        let orders = Orders { mode, barrier, committed, limit };
        if orders != board.orders() {
            board.set_orders(orders);
        }
        Ok(self.due.filter(|&due| due > now))
    }

    fn occasion(
        &mut self,
        board: &Switchboard,
        checkpointed: bool,
        now: Instant,
    ) -> Option<Occasion> {
        let requested = (self.requested > self.last.number).then_some(Occasion::Routine);
        if !checkpointed {
            return requested;
        }
        let mut spouts = board.stations().filter(|station| station.context.component().is_spout());
        let counts = board.stations().flat_map(|it| [&it.emitted, &it.acked, &it.failed]);
        let work = counts.map(|count| count.load(Relaxed)).sum();
        if work != self.work {
            self.due.get_or_insert(now + board.plan.settings.checkpoint_interval);
        }
        let wanted = board.stations().any(|station| station.wants_checkpoint.load(Relaxed));
        let occasion = if self.goal == Mode::Draining {
            Occasion::Pause
        } else if spouts.all(|spout| spout.exhausted.load(Relaxed)) {
            Occasion::End
        } else if wanted || self.due.is_some_and(|due| due <= now) {
            Occasion::Routine
        } else {
            requested?
        };
        (self.work, self.due) = (work, None);
        Some(occasion)
    }
}
