//! Tells spouts what a busy bolt cannot tell them itself: that it is stuck, or that their
//! messages are only waiting their turn.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use squall_topology::TaskId;
use squall_topology::engine::Root;

use crate::acking::{Notice, Verdicts};
use crate::inbox::Content;
use crate::switchboard::Switchboard;
use crate::task::{Activity, Station};

#[derive(Default)]
pub struct Watchdog {
    /// Each bolt task's turns, and the tuples that it had settled, at the last round.
    seen: BTreeMap<TaskId, (u64, u64)>,
}

impl Watchdog {
    /// To be called about four times in each message timeout.
    pub fn round(&mut self, board: &Switchboard) {
        for station in board.stations().filter(|station| !station.context.component().is_spout()) {
            let from = station.context.task();
            let turns = station.turns.load(Relaxed);
            let settled = station.acked.load(Relaxed) + station.failed.load(Relaxed);
            let Some(before) = self.seen.insert(from, (turns, settled)) else { continue };
            if settled != before.1 {
                for (spout, root) in first_queued(station) {
                    let notices = vec![Notice::Queued(root)];
                    board.tell(spout, Verdicts { from, notices, credits: Vec::new() });
                }
            } else if turns == before.0 && station.activity() == Activity::Running {
                board.tell_all_spouts(from, &Notice::Stuck);
            }
        }
        board.dispatch();
    }
}

fn first_queued(station: &Station) -> BTreeMap<TaskId, Root> {
    let mut first = BTreeMap::new();
    for envelope in &station.inbox.mail().envelopes {
        if let Content::Tuples(batch, _) = &envelope.content {
            batch.roots().for_each(|root| _ = first.entry(root.spout()).or_insert(root));
        }
    }
    first
}
