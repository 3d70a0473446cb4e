//! What autoscaling has learnt. Each change brings a new master, so this is in the job's record.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use squall_protocol::UnixMillis;
use squall_protocol::job::Layout;
use squall_topology::plan::Plan;

const SECOND: UnixMillis = 1000;
const SETTLING: UnixMillis = 30 * SECOND;
/// How long what has not worked is left untried.
const HOLD: UnixMillis = 300 * SECOND;
/// Having to grow this soon after shrinking shows that shrinking was a mistake.
const REGRET: UnixMillis = 60 * SECOND;
const REGRETS_LAST: UnixMillis = 1800 * SECOND;
const MOST_REGRETS: u32 = 5;
/// New tasks have helped if they added this share of what the old ones each did.
const WORTHWHILE: f64 = 0.25;
/// Follows a component's name, which has no control characters, in the key of a size it outgrew.
const OUTGROWN: char = '\n';

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// Until it is known whether the job got it.
    asked: Option<Layout>,
    failed_at: Option<UnixMillis>,
    /// The most workers to ask for, and since when.
    worker_limit: Option<(u32, UnixMillis)>,
    grown_at: Option<UnixMillis>,
    shrunk_at: Option<UnixMillis>,
    /// How many in a row, and when the last was.
    regrets: Option<(u32, UnixMillis)>,
    /// By component: how it did before it was last doubled; and, under [`OUTGROWN`], the most that
    /// it could do before it last grew.
    trials: BTreeMap<String, Trial>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Trial {
    tasks: u32,
    rate: f64,
    at: UnixMillis,
}

/// A time from another host's clock may lie ahead.
fn within(span: UnixMillis, then: UnixMillis, now: UnixMillis) -> bool {
    now.abs_diff(then) < span
}

fn recent(count: Option<(u32, UnixMillis)>, span: UnixMillis, now: UnixMillis) -> Option<u32> {
    count.filter(|&(_, at)| within(span, at, now)).map(|(count, _)| count)
}

impl Memory {
    /// The manager would not begin the change. If it has more workers, they may be past the quota.
    pub fn note_refusal(&mut self, plan: &Plan, now: UnixMillis) {
        let present = plan.settings.workers;
        match self.asked.take().and_then(|asked| asked.workers) {
            Some(asked) if asked > present => {
                self.worker_limit = Some((present.midpoint(asked), now))
            }
            _ => self.failed_at = Some(now),
        }
    }

    /// Someone else's change came first, so nothing has been learnt.
    pub fn forget_asking(&mut self) {
        self.asked = None;
    }

    /// First learns from a change that was declined or rolled back.
    pub(super) fn may_ask(&mut self, plan: &Plan, now: UnixMillis) -> bool {
        let Layout { workers, parallelism } = self.asked.take().unwrap_or_default();
        let present = plan.settings.workers;
        let differs = |(name, tasks): (&String, &u32)| {
            plan.component(name).is_some_and(|it| it.tasks.len() != *tasks as usize)
        };
        if workers > Some(present) {
            self.worker_limit = Some((present, now));
        } else if workers.is_some_and(|it| it != present) || parallelism.iter().any(differs) {
            self.failed_at = Some(now);
        }
        let longer = HOLD * self.caution(now) as UnixMillis;
        self.trials.retain(|key, trial| {
            within(if key.ends_with(OUTGROWN) { longer } else { HOLD }, trial.at, now)
        });
        !self.failed_at.is_some_and(|at| within(HOLD, at, now))
    }

    pub(super) fn note_asking(&mut self, layout: Layout) -> Layout {
        self.asked.insert(layout).clone()
    }

    pub(super) fn most_workers(&self, now: UnixMillis) -> u32 {
        recent(self.worker_limit, HOLD, now).unwrap_or(u32::MAX)
    }

    pub(super) fn is_settling(&self, now: UnixMillis) -> bool {
        self.grown_at.is_some_and(|at| within(SETTLING, at, now))
    }

    /// How many times longer than usual a lull must last.
    pub(super) fn caution(&self, now: UnixMillis) -> usize {
        1 << recent(self.regrets, REGRETS_LAST, now).unwrap_or(0)
    }

    pub(super) fn note_growth(&mut self, now: UnixMillis) {
        self.grown_at = Some(now);
        if let Some(shrunk_at) = self.shrunk_at.take() {
            let regrets = recent(self.regrets, REGRETS_LAST, now).unwrap_or(0) + 1;
            self.regrets =
                within(REGRET, shrunk_at, now).then_some((regrets.min(MOST_REGRETS), now));
        }
    }

    pub(super) fn note_shrinking(&mut self, now: UnixMillis) {
        (self.shrunk_at, self.grown_at) = (Some(now), None);
    }

    /// Refuses if the last doubling brought little, as with one hot key or a slow database.
    pub(super) fn begin_trial(
        &mut self,
        name: &str,
        tasks: u32,
        rate: f64,
        now: UnixMillis,
    ) -> bool {
        let was_futile = self.trials.get(name).is_some_and(|before| {
            let added = f64::from(tasks) / f64::from(before.tasks) - 1.0;
            added > 0.0 && rate <= before.rate * (1.0 + WORTHWHILE * added)
        });
        if !was_futile {
            self.trials.insert(name.to_owned(), Trial { tasks, rate, at: now });
        }
        !was_futile
    }

    /// These tasks were too few, and could handle no more than `rate`.
    pub(super) fn note_outgrown(&mut self, name: &str, tasks: u32, rate: f64, now: UnixMillis) {
        if rate > 0.0 {
            self.trials.insert(format!("{name}{OUTGROWN}"), Trial { tasks, rate, at: now });
        }
    }

    /// How many tasks this rate would saturate, going by the size last outgrown. Zero if unknown.
    pub(super) fn saturated_by(&self, name: &str, rate: f64) -> f64 {
        let outgrown = self.trials.get(&format!("{name}{OUTGROWN}"));
        outgrown.map_or(0.0, |then| f64::from(then.tasks) * rate / then.rate)
    }

    pub(super) fn forget_trial(&mut self, name: &str) {
        self.trials.remove(name);
    }
}
