//! How often a task sends its watermark, which goes down every one of its channels.

use std::time::{Duration, Instant};

use squall_topology::engine::Watermark;
use squall_topology::{END_OF_TIME, EventTime};

const INTERVAL: Duration = Duration::from_millis(10);

pub struct WatermarkPace {
    sent: Watermark,
    next_turn: Option<Instant>,
}

impl Default for WatermarkPace {
    fn default() -> Self {
        Self { sent: Watermark::UNKNOWN, next_turn: None }
    }
}

impl WatermarkPace {
    pub fn is_news(&self, watermark: Watermark) -> bool {
        watermark.time > self.sent.time || watermark.idle != self.sent.idle
    }

    pub fn allows(&self, watermark: Watermark, now: Instant, urgent: bool) -> bool {
        urgent || watermark.time == END_OF_TIME || self.next_turn.is_none_or(|turn| turn <= now)
    }

    pub fn send(&mut self, watermark: Watermark, now: Instant) -> Watermark {
        self.next_turn = Some(now + INTERVAL);
        self.sent = Watermark { time: watermark.time.max(self.sent.time), ..watermark };
        self.sent
    }

    pub fn next_turn(&self) -> Option<Instant> {
        self.next_turn
    }
}

/// The watermark that follows from the latest event time. No tuple can make it the end of time.
pub fn lagging(latest: i64, event_time: &EventTime) -> i64 {
    let lag = event_time.max_lag.as_millis().try_into().unwrap_or(i64::MAX);
    latest.saturating_sub(lag).min(END_OF_TIME - 1)
}
