//! A spout's part in checkpoints, and its positions between them.

use std::time::{Duration, Instant};

use squall_state::{Changes, Part};
use squall_topology::engine::{Marker, Occasion, SavedPositions};
use squall_topology::{Failure, Guarantee, Positions};

use super::SpoutTask;
use crate::control::{Culprit, Orders, Setback};
use crate::switchboard::Halt;

/// How often a job without checkpoints saves its positions.
const SAVE_INTERVAL: Duration = Duration::from_millis(200);

impl SpoutTask {
    /// Acks what has committed, and sends the barrier that the master has asked for.
    pub(super) fn take_part(&mut self, orders: &Orders, now: Instant) {
        if let Some(released) = self.transactions.handle_committed(orders.committed) {
            self.call(now, |spout| {
                spout.ack_all(&released);
                spout.committed();
            });
        }
        let barrier = orders.barrier;
        let settled = barrier.occasion == Occasion::Routine || self.is_settled();
        if barrier.number <= self.transactions.passed() || !settled {
            return;
        }
        let exact = self.save(&[], now);
        let cautious = match self.post.board.plan.settings.guarantee {
            Guarantee::ExactlyOnce => exact.clone(),
            _ => self.save(&Vec::from_iter(self.ledger.pending_ids()), now),
        };
        if self.spout.is_none() {
            return;
        }
        // The news that such an old message failed may be on its way still.
        let unsettled = self.ledger.oldest() < self.last_barrier_at && !self.serves;
        self.last_barrier_at = self.ledger.opened();
        self.transactions.seal(barrier.number);
        let part = Part { unsettled, exact, cautious, ..Part::default() };
        self.post.submit(barrier.number, part, Changes::default());
        self.out.emitter().mark(Marker::Barrier(barrier));
    }

    /// Something has happened that may have moved its positions.
    pub(super) fn plan_save(&mut self, now: Instant) {
        if self.saves_alone {
            self.next_save.get_or_insert(now + SAVE_INTERVAL);
        }
    }

    /// Puts its positions where the worker's report, and the task's next spout, find them.
    pub(super) fn publish_positions(&mut self, now: Instant) {
        let positions = self.save(&Vec::from_iter(self.ledger.pending_ids()), now);
        self.post.station.context.note_positions(positions.clone());
        self.post.station.positions.lock().extend(positions);
        self.call(now, |spout| spout.committed());
    }

    fn save(&mut self, unacked: &[u64], now: Instant) -> SavedPositions {
        let (mut positions, mut whole) = (Positions::new(unacked), false);
        self.call(now, |spout| {
            spout.save(&mut positions);
            whole = true;
        });
        if whole { positions.into_saved() } else { SavedPositions::new() }
    }

    /// Under exactly-once, a failed message is not replayed alone.
    pub(super) fn roll_back_for(&self, id: u64, failure: &Failure) {
        let (task, messages) = (self.post.station.context.task(), self.transactions.uncommitted());
        let (component, cause) = (failure.component.to_string(), failure.cause.to_string());
        let culprit = Some((Culprit { task, id, component, cause, times: 1 }, messages));
        self.post.board.halt(Halt::RollBack(Setback { cause: failure.to_string(), culprit }));
    }
}
