//! Takes the tasks' snapshots to the store, off their threads, and gathers their parts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use squall_state::Part;
use squall_topology::TaskId;
use tokio::task::JoinSet;

use crate::control::Prepared;
use crate::errors::Occurrence;
use crate::switchboard::{Snapshot, Switchboard};
use crate::task::Activity;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Checkpointer {
    /// At most one for each task.
    storing: JoinSet<Snapshot>,
    number: u64,
    parts: BTreeMap<TaskId, Part>,
}

impl Checkpointer {
    /// Starts on what the tasks have left on the board.
    pub fn collect(&mut self, board: &Arc<Switchboard>) {
        for mut snapshot in std::mem::take(&mut *board.snapshots.lock()) {
            if snapshot.changes.is_empty() {
                snapshot.store(board).expect("there is nothing to store");
                self.note(snapshot);
            } else {
                let board = Arc::clone(board);
                self.storing.spawn_blocking(move || insist(snapshot, &board));
            }
        }
    }

    /// Resolves when a snapshot has been stored, and at once to `None` if none is under way.
    pub async fn stored(&mut self) -> Option<()> {
        let snapshot = self.storing.join_next().await?.expect("storing does not panic");
        self.note(snapshot);
        Some(())
    }

    /// The parts of all this worker's tasks, until they have committed.
    pub fn prepared(&self, board: &Switchboard) -> Option<Prepared> {
        let orders = board.orders();
        let number = orders.barrier.number;
        let parts = self.parts.iter().filter(|_| self.number == number);
        let has_part = |task| self.number == number && self.parts.contains_key(&task);
        let complete = board
            .stations()
            .all(|it| has_part(it.context.task()) || it.activity() == Activity::Ended);
        (complete && number > orders.committed)
            .then(|| Prepared { number, parts: parts.map(|(_, part)| part.clone()).collect() })
    }

    fn note(&mut self, Snapshot { task, number, part, .. }: Snapshot) {
        if std::mem::replace(&mut self.number, number) != number {
            self.parts.clear();
        }
        self.parts.insert(task, part);
    }
}

fn insist(mut snapshot: Snapshot, board: &Switchboard) -> Snapshot {
    let mut pause = FIRST_PAUSE;
    while let Err(error) = snapshot.store(board) {
        let (component, cause) =
            (&snapshot.part.component, &format!("cannot store its state: {error:#}"));
        board.errors.lock().record(Occurrence {
            component,
            cause,
            count: 1,
            sample: None,
            backtrace: None,
        });
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    snapshot
}
