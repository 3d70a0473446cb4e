use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use squall_protocol::job::ComponentStats;
use squall_state::{Chain, Checkpoint, Positions, Store};
use squall_topology::engine::Watch;
use squall_topology::plan::Plan;
use squall_topology::{TaskContext, TaskId};

use crate::inbox::Inbox;
use crate::meter::Tally;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Starting,
    Running,
    Sleeping,
    /// Waiting for a receiver to make room.
    Blocked,
    Ended,
    /// Stopped, to go on in another process.
    Closed,
}

impl Activity {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Ended | Self::Closed)
    }
}

/// The part of a task that other threads see.
pub struct Station {
    pub context: TaskContext,
    pub inbox: Arc<Inbox>,
    pub emitted: AtomicU64,
    pub acked: AtomicU64,
    pub failed: AtomicU64,
    pub turns: AtomicU64,
    pub tally: Tally,
    /// A change that the task has yet to make.
    pub watch: Mutex<Option<Watch>>,
    /// Its stored state.
    pub chain: Mutex<Chain>,
    /// These three are a spout's: see [`WorkerReport`](crate::control::WorkerReport).
    pub positions: Mutex<Positions>,
    pub exhausted: AtomicBool,
    pub wants_checkpoint: AtomicBool,
    activity: Mutex<Activity>,
}

impl Station {
    pub fn new(plan: &Arc<Plan>, task: TaskId, from: &Checkpoint, store: &Arc<dyn Store>) -> Self {
        let inbox = Arc::new(Inbox::default());
        let context = TaskContext::new(Arc::clone(plan), task, Arc::clone(&inbox).into());
        let (emitted, acked, failed, turns, watch) = Default::default();
        let activity = Mutex::new(Activity::Starting);
        let (positions, exhausted, wants_checkpoint) = Default::default();
        let saved = from.components.get(&context.component().name);
        let stored = saved.into_iter().flat_map(|saved| saved.positions.clone());
        context.note_positions(stored.map(|(key, position)| (key, Some(position))).collect());
        let segments = saved.map_or(&[][..], |saved| &saved.segments);
        let chain = Mutex::new(Chain::new(Arc::clone(store), plan.key_groups(task), segments));
        Self {
            tally: Tally::new(context.component().inputs.len()),
            context,
            inbox,
            emitted,
            acked,
            failed,
            turns,
            watch,
            chain,
            positions,
            exhausted,
            wants_checkpoint,
            activity,
        }
    }

    pub fn activity(&self) -> Activity {
        *self.activity.lock()
    }

    /// Returns the activity before.
    pub fn set_activity(&self, activity: Activity) -> Activity {
        std::mem::replace(&mut self.activity.lock(), activity)
    }

    pub fn add_to(&self, stats: &mut ComponentStats) {
        stats.tasks += 1;
        stats.emitted += self.emitted.load(Relaxed);
        stats.acked += self.acked.load(Relaxed);
        stats.failed += self.failed.load(Relaxed);
        for (name, value) in self.context.metrics() {
            *stats.metrics.entry(name).or_default() += value;
        }
    }
}
