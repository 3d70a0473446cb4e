//! A bolt's part in checkpoints.

use std::time::Instant;

use squall_state::{Changes, Part};
use squall_topology::engine::{Barrier, Fault, Marker, Occasion, Root, Severity};
use squall_topology::{Guarantee, Readiness};

use super::{BoltTask, custody, guard};

/// How the task stands with its job's checkpoints.
#[derive(Default)]
pub struct Standing {
    /// The checkpoint of which the bolt has yet to hear that it committed.
    pub unapplied: Option<u64>,
    /// A message has failed here since the last barrier.
    failed: bool,
    /// The bolt has been asked to release what the barrier waits for.
    prodded: bool,
    /// It has passed a barrier after which it should start nothing by itself.
    pub resting: bool,
    /// `finish` has run, in this process or before the checkpoint that it came from.
    pub finished: bool,
}

impl Standing {
    pub fn new(unapplied: Option<u64>, finished: bool) -> Self {
        Self { unapplied, finished, ..Self::default() }
    }
}

impl BoltTask {
    /// Tells the bolt of a commit. A failure has it restart, and hear again.
    pub(super) fn apply(&mut self, committed: u64, now: Instant) {
        let due = self.standing.unapplied.is_some_and(|number| number <= committed);
        let Some(bolt) = self.bolt.as_mut().filter(|_| due) else { return };
        match guard(|| bolt.committed()) {
            Ok(()) => self.standing.unapplied = None,
            Err(mishap) => self.recover(&mishap, now),
        }
    }

    /// Saves the state and sends the barrier on, unless something from before it is still open.
    /// Returns whether it is worth trying again at once, or going on.
    pub(super) fn pass(&mut self, barrier: Barrier, readiness: Readiness, now: Instant) -> bool {
        let exact = self.is_exact();
        // The spout that hears of the failure has the job roll back.
        if self.standing.unapplied.is_some() || (exact && self.standing.failed) {
            return false;
        }
        let busy =
            readiness != Readiness::Ready && (exact || barrier.occasion != Occasion::Routine);
        if busy || (exact && self.out.held() > 0) || self.out.keeps_any_of_state() {
            let first = !std::mem::replace(&mut self.standing.prodded, true);
            if first {
                self.hook(None, now, |bolt, out| bolt.flush(out));
            }
            return first;
        }
        if barrier.occasion == Occasion::End && !self.standing.finished {
            return self.finish();
        }

        let mut changes = Changes::default();
        if self.post.board.plan.is_checkpointed() {
            self.hook(None, now, |bolt, out| {
                bolt.checkpoint(barrier.number, out)?;
                custody::snapshot(bolt, out).map(|saved| changes = saved)
            });
            self.flush(0);
            if self.post.board.halted().is_some() {
                return false;
            }
            self.standing.unapplied = Some(barrier.number);
        }
        self.send_watermark(now, true);
        let unsettled = std::mem::take(&mut self.standing.failed) || self.out.held() > 0;
        let watermark = Some(self.out.watermark()).filter(|&time| time > i64::MIN);
        self.post.submit(barrier.number, Part { unsettled, watermark, ..Part::default() }, changes);
        self.out.emitter().mark(Marker::Barrier(barrier));
        self.inputs.pass(&mut self.post.station.inbox.mail().envelopes);
        (self.standing.prodded, self.standing.resting) =
            (false, barrier.occasion != Occasion::Routine);
        true
    }

    /// Has the job roll back for a failure that no spout can make good.
    pub(super) fn answer_for(&mut self, fault: &Fault) {
        let is_request = |&root: &Root| self.post.board.plan.is_request(root);
        let only_callers_care = !fault.roots.is_empty() && fault.roots.iter().all(is_request);
        if fault.severity == Severity::Reported || only_callers_care {
            return;
        }
        self.standing.failed = true;
        if fault.roots.contains(&Root::STATE) || (self.is_exact() && fault.roots.is_empty()) {
            self.post.roll_back(&fault.cause);
        }
    }

    pub(super) fn is_exact(&self) -> bool {
        self.post.board.plan.settings.guarantee == Guarantee::ExactlyOnce
    }
}
