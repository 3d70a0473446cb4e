//! Decides how many tasks and workers a topology with bounds should have.
//!
//! A saturated component hides how much more it is asked for, so it doubles until it keeps up. One
//! with time to spare shows what it needs, and is cut to that in one step. Spare time can mislead,
//! so it is never cut to a size that its last growth showed to be too small for its present load.

mod memory;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use squall_protocol::UnixMillis;
use squall_protocol::job::Layout;
use squall_topology::plan::Plan;

pub use self::memory::Memory;

pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
/// How many samples it takes to grow, and at least to shrink.
const GROW_AFTER: usize = 3;
const SHRINK_AFTER: usize = 8;
/// The share of its time that a task is meant to be busy.
const TARGET: f64 = 0.6;
/// Shrinking begins only if fewer tasks would stay under this, so that noise trims none later.
const CLEARLY_SPARE: f64 = 0.5;
/// Within these shares nothing is changed.
const BAND: (f64, f64) = (0.35, 0.85);
/// The band just after growing, so that a job does not come to rest where noise would move it.
const SETTLING_BAND: (f64, f64) = (0.4, 0.75);
const SATURATED: f64 = 0.95;
/// A backlog that will be gone this soon needs no more tasks.
const CATCH_UP: Duration = Duration::from_secs(15);

/// One component, over one interval.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    /// The share of its time that its busiest task could take no more work.
    pub busy: f64,
    /// Tuples handled, each second.
    pub rate: f64,
    /// What waits for a spout, in any unit.
    pub lag: Option<f64>,
}

pub struct Scaler {
    plan: Arc<Plan>,
    /// By component: the spouts whose tuples reach it.
    sources: Vec<BTreeSet<usize>>,
    /// Newest first, and then by component.
    samples: VecDeque<Vec<Sample>>,
}

impl Scaler {
    /// `None` if the job gives no bounds.
    pub fn new(plan: &Arc<Plan>) -> Option<Self> {
        let components = &plan.components;
        components.iter().any(|it| it.bounds.is_some()).then(|| {
            let sources = (0..components.len()).map(|index| sources(plan, index)).collect();
            Self { plan: plan.clone(), sources, samples: VecDeque::new() }
        })
    }

    /// What has been seen so far no longer says how the job runs.
    pub fn start_over(&mut self) {
        self.samples.clear();
    }

    /// Takes a sample of each component, and gives the numbers that should change.
    pub fn observe(
        &mut self,
        samples: Vec<Sample>,
        memory: &mut Memory,
        now: UnixMillis,
    ) -> Option<Layout> {
        self.samples.push_front(samples);
        self.samples.truncate(SHRINK_AFTER * memory.caution(now));
        if self.samples.len() < GROW_AFTER || !memory.may_ask(&self.plan, now) {
            return None;
        }
        let is_settling = memory.is_settling(now);
        let (low, high) = if is_settling { SETTLING_BAND } else { BAND };
        let present = Vec::from_iter(self.plan.components.iter().map(|it| it.tasks.len() as u32));
        let mut tasks = self.grown(high, memory, now);
        if tasks != present {
            memory.note_growth(now);
        } else if self.samples.len() == SHRINK_AFTER * memory.caution(now)
            && self.shrunk(low, if is_settling { TARGET } else { CLEARLY_SPARE }, memory) != present
        {
            tasks = self.shrunk(SETTLING_BAND.0, TARGET, memory);
            memory.note_shrinking(now);
        }
        let workers = self.workers_for(&tasks, memory.most_workers(now));
        let changed = (0..tasks.len()).filter(|&index| tasks[index] != present[index]);
        let layout = Layout {
            workers: Some(workers).filter(|&workers| workers != self.plan.settings.workers),
            parallelism: (changed.map(|it| (self.plan.components[it].name.clone(), tasks[it])))
                .collect(),
        };
        (layout != Layout::default()).then(|| memory.note_asking(layout))
    }

    fn grown(&self, high: f64, memory: &mut Memory, now: UnixMillis) -> Vec<u32> {
        let components = &self.plan.components;
        let mut wanted = Vec::from_iter(components.iter().map(|it| it.tasks.len() as f64));
        let mut doubling = BTreeSet::<usize>::new();
        for (index, component) in components.iter().enumerate() {
            let (tasks, recent) = (component.tasks.len() as u32, self.recent(index));
            if recent.clone().any(|sample| sample.busy < high) {
                memory.forget_trial(&component.name);
                continue;
            }
            let (busy, rate) =
                (mean(recent.clone().map(|it| it.busy)), mean(recent.map(|it| it.rate)));
            if self.bounded(index, f64::MAX) <= tasks || self.is_catching_up(index) {
                continue;
            }
            if busy < SATURATED {
                wanted[index] = (wanted[index] * busy / TARGET).ceil();
            } else if memory.begin_trial(&component.name, tasks, rate, now) {
                wanted[index] *= 2.0;
                doubling.extend(&self.sources[index]);
            } else {
                continue;
            }
            memory.note_outgrown(&component.name, tasks, rate / busy, now);
        }
        // Others on the same path may get twice the tuples too, and must not be the next to stall.
        for (index, component) in components.iter().enumerate() {
            if !self.sources[index].is_disjoint(&doubling) {
                let work =
                    component.tasks.len() as f64 * mean(self.recent(index).map(|it| it.busy));
                wanted[index] = wanted[index].max((2.0 * work).round());
            }
        }
        wanted.into_iter().enumerate().map(|(index, tasks)| self.bounded(index, tasks)).collect()
    }

    fn shrunk(&self, low: f64, target: f64, memory: &Memory) -> Vec<u32> {
        let shrunk = self.plan.components.iter().enumerate().map(|(index, component)| {
            let peak = |of: fn(&Sample) -> f64| {
                self.samples.iter().map(|all| of(&all[index])).fold(0.0, f64::max)
            };
            let (tasks, busy) = (component.tasks.len() as f64, peak(|it| it.busy));
            let share = if busy < low { busy / target } else { 1.0 };
            let fewest = memory.saturated_by(&component.name, peak(|it| it.rate)) / SETTLING_BAND.1;
            self.bounded(index, (tasks * share).max(fewest.min(tasks)).ceil())
        });
        shrunk.collect()
    }

    /// Workers go from their least to their most as the tasks do.
    fn workers_for(&self, tasks: &[u32], most: u32) -> u32 {
        let settings = &self.plan.settings;
        let total: u32 = tasks.iter().sum();
        let Some(bounds) = &settings.worker_bounds else { return settings.workers.min(total) };
        let [fewest, utmost] = [0.0, f64::MAX]
            .map(|wanted| (0..tasks.len()).map(|it| self.bounded(it, wanted)).sum::<u32>());
        let more =
            ((bounds.end() - bounds.start()) * (total - fewest)).div_ceil((utmost - fewest).max(1));
        (bounds.start() + more).min(most.max(settings.workers)).min(total)
    }

    fn bounded(&self, index: usize, tasks: f64) -> u32 {
        let component = &self.plan.components[index];
        let clamped = |bounds: &std::ops::RangeInclusive<u32>| {
            (tasks as u32).clamp(*bounds.start(), *bounds.end())
        };
        component.bounds.as_ref().map_or(component.tasks.len() as u32, clamped)
    }

    fn recent(&self, index: usize) -> impl Iterator<Item = Sample> + Clone {
        self.samples.iter().take(GROW_AFTER).map(move |all| all[index])
    }

    /// Whether it is busy only with a backlog, which each spout that has one will soon be rid of.
    fn is_catching_up(&self, index: usize) -> bool {
        let span = (SAMPLE_INTERVAL * (GROW_AFTER as u32 - 1)).as_secs_f64();
        let lags = self.sources[index].iter().filter_map(|&spout| {
            self.samples[GROW_AFTER - 1][spout].lag.zip(self.samples[0][spout].lag)
        });
        let mut backlogs = lags.filter(|&(then, now)| then > 0.0 || now > 0.0).peekable();
        backlogs.peek().is_some()
            && backlogs.all(|(then, now)| now <= (then - now) / span * CATCH_UP.as_secs_f64())
    }
}

fn mean(recent: impl Iterator<Item = f64>) -> f64 {
    recent.sum::<f64>() / GROW_AFTER as f64
}

fn sources(plan: &Plan, index: usize) -> BTreeSet<usize> {
    let (mut seen, mut next) = (BTreeSet::new(), vec![index]);
    while let Some(index) = next.pop() {
        if seen.insert(index) {
            next.extend(plan.components[index].inputs.iter().map(|input| input.component));
        }
    }
    seen.retain(|&index| plan.components[index].is_spout());
    seen
}
