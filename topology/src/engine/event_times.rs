//! Follows the event times that a task emits, and keeps absurd ones from its watermark.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::Batch;

/// As milliseconds these are in 1970; as seconds, from 2001 to 2286.
const LIKELY_SECONDS: Range<i64> = 1_000_000_000..10_000_000_000;

pub(super) struct EventTimes {
    field: String,
    column: usize,
    max_ahead: Duration,
    /// `max_ahead` past the host's clock, when that was last read.
    horizon: i64,
    /// Among those that were sent and are within the horizon.
    pub latest: Option<i64>,
    too_far: Option<i64>,
    likely_seconds: Option<i64>,
}

impl EventTimes {
    pub fn new(field: String, column: usize, max_ahead: Duration) -> Self {
        let (horizon, latest, too_far, likely_seconds) = Default::default();
        Self { field, column, max_ahead, horizon, latest, too_far, likely_seconds }
    }

    pub fn note(&mut self, batch: &Batch) {
        let column = self.column;
        let times =
            || (0..batch.rows as usize).filter_map(|row| batch.value(column, row).unix_millis());
        let mut latest = times().max();
        if latest > Some(self.horizon) {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let horizon = now.saturating_add(self.max_ahead).as_millis();
            self.horizon = horizon.try_into().unwrap_or(i64::MAX);
        }
        if latest > Some(self.horizon) {
            self.too_far = latest;
            latest = times().filter(|&time| time <= self.horizon).max();
        }
        let likely_seconds = latest.filter(|time| LIKELY_SECONDS.contains(time));
        self.likely_seconds = likely_seconds.or(self.likely_seconds);
        self.latest = self.latest.max(latest);
    }

    /// What has looked wrong since the last call.
    pub fn take_doubts(&mut self) -> impl Iterator<Item = String> {
        let field = &self.field;
        let too_far = self.too_far.take().map(|time| {
            format!(
                "the event time {time} in `{field}` is too far past this host's clock to move the \
                 watermark: give milliseconds since 1970, or raise `max_ahead`"
            )
        });
        let likely_seconds = self.likely_seconds.take().map(|time| {
            format!(
                "the event time {time} in `{field}` looks like seconds, and is read as a time in \
                 1970: give milliseconds since 1970"
            )
        });
        too_far.into_iter().chain(likely_seconds)
    }
}
