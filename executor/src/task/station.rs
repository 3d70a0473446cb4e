use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use squall_protocol::job::ComponentStats;
use squall_topology::engine::Watch;
use squall_topology::plan::Plan;
use squall_topology::{TaskContext, TaskId};

use crate::inbox::Inbox;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Starting,
    Running,
    Sleeping,
    /// Waiting for a receiver to make room.
    Blocked,
    Ended,
}

/// The part of a task that other threads see.
pub struct Station {
    pub context: TaskContext,
    pub inbox: Arc<Inbox>,
    pub emitted: AtomicU64,
    pub acked: AtomicU64,
    pub failed: AtomicU64,
    pub turns: AtomicU64,
    /// A change that the task has yet to make.
    pub watch: Mutex<Option<Watch>>,
    activity: Mutex<Activity>,
}

impl Station {
    pub fn new(plan: &Arc<Plan>, task: TaskId) -> Self {
        let inbox = Arc::new(Inbox::default());
        let context = TaskContext::new(Arc::clone(plan), task, Arc::clone(&inbox).into());
        let (emitted, acked, failed, turns, watch) = Default::default();
        let activity = Mutex::new(Activity::Starting);
        Self { context, inbox, emitted, acked, failed, turns, watch, activity }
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
