//! Storm's `topology.*` settings: their values, and which of them mean something here.

use anyhow::{Result, bail};
use serde_json::Value;

use crate::topology::Config;

pub const ACKERS: &str = "topology.acker.executors";
pub const CPU_PERCENT: &str = "topology.component.cpu.pcore.percent";
pub const ENVIRONMENT: &str = "topology.environment";
pub const MAX_PENDING: &str = "topology.max.spout.pending";
pub const MAX_TASKS: &str = "topology.max.task.parallelism";
pub const OFF_HEAP_MB: &str = "topology.component.resources.offheap.memory.mb";
pub const ON_HEAP_MB: &str = "topology.component.resources.onheap.memory.mb";
pub const PRIORITY: &str = "topology.priority";
pub const TASKS: &str = "topology.tasks";
pub const TICK: &str = "topology.tick.tuple.freq.secs";
pub const TIMEOUT: &str = "topology.message.timeout.secs";
pub const TIMEOUTS_ON: &str = "topology.enable.message.timeouts";
pub const WORKERS: &str = "topology.workers";

const OF_THE_JOB: &[&str] = &[ACKERS, ENVIRONMENT, PRIORITY, TIMEOUT, TIMEOUTS_ON, WORKERS];
const OF_ANY_COMPONENT: &[&str] = &[
    CPU_PERCENT,
    MAX_PENDING,
    MAX_TASKS,
    OFF_HEAP_MB,
    ON_HEAP_MB,
    TASKS,
    TICK,
    // These need no translation.
    "topology.debug",
    "topology.subprocess.timeout.secs",
    // streamparse adds these for its components to read.
    "topology.original_name",
    "topology.python.path",
];

/// The keys that Storm acts on, and Squall does not.
pub fn without_effect(config: &Config, of_the_job: bool) -> impl Iterator<Item = &str> {
    config.keys().map(String::as_str).filter(move |key| {
        let has_effect = OF_ANY_COMPONENT.contains(key) || of_the_job && OF_THE_JOB.contains(key);
        key.starts_with("topology.") && !has_effect
    })
}

/// A component's settings over its topology's.
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub own: Option<&'a Config>,
    pub job: &'a Config,
}

impl<'a> Settings<'a> {
    pub fn get(self, key: &str) -> Option<&'a Value> {
        self.own.into_iter().chain([self.job]).find_map(|config| config.get(key))
    }

    pub fn whole(self, key: &str, least: u32) -> Result<Option<u32>> {
        let fits = |n: f64| n.fract() == 0.0 && (least.into()..=u32::MAX.into()).contains(&n);
        let number = self.number(key, &format!("a whole number, {least} or more"), fits)?;
        Ok(number.map(|number| number as u32))
    }

    pub fn amount(self, key: &str) -> Result<Option<f64>> {
        self.number(key, "a number, 0 or more", |amount| (0.0..1e9).contains(&amount))
    }

    /// Seconds, as a manifest writes them.
    pub fn duration(self, key: &str) -> Result<Option<String>> {
        let seconds = self.number(key, "seconds, above 0", |s| (0.001..1e8).contains(&s))?;
        Ok(seconds.map(|seconds| format!("{}ms", (seconds * 1e3).round())))
    }

    pub fn flag(self, key: &str) -> Result<Option<bool>> {
        self.read(key, "true or false", |value| {
            value.as_bool().or_else(|| value.as_str()?.to_lowercase().parse().ok())
        })
    }

    fn number(self, key: &str, what: &str, fits: impl Fn(f64) -> bool) -> Result<Option<f64>> {
        self.read(key, what, |value| {
            value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|n| fits(*n))
        })
    }

    fn read<T>(
        self,
        key: &str,
        what: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.get(key) else { return Ok(None) };
        match read(value) {
            None => bail!("{key}: expected {what}, found {:.60}", value.to_string()),
            read => Ok(read),
        }
    }
}
