use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A timeout may come this fraction of itself late, which keeps the marks few.
const STEPS: u32 = 32;

/// When each message times out.
///
/// Channels keep their order, so while older messages still complete, a younger one is only waiting
/// its turn. Its clock therefore starts at its emit or at the last sign of life of any older
/// message, whichever is later, and queueing alone never times it out.
#[derive(Debug)]
pub struct Deadlines {
    timeout: Option<Duration>,
    /// From this message up to the next mark's, the deadline is this. Both rise.
    marks: VecDeque<(u64, Instant)>,
    latest: Option<Instant>,
}

impl Deadlines {
    pub fn new(timeout: Option<Duration>) -> Self {
        Self { timeout, marks: VecDeque::new(), latest: None }
    }

    /// The deadline of a clock that starts now.
    pub fn starting(&mut self, now: Instant) -> Option<Instant> {
        let timeout = self.timeout?;
        let due = now.checked_add(timeout)?;
        if self.latest.is_none_or(|latest| latest < due) {
            self.latest = due.checked_add(timeout / STEPS);
        }
        self.latest
    }

    /// Restarts the clocks of this message and all younger ones.
    pub fn renew_from(&mut self, message: u64, now: Instant) {
        let Some(due) = self.starting(now) else { return };
        while self.marks.pop_back_if(|(first, _)| *first >= message).is_some() {}
        if self.marks.back().is_none_or(|&(_, last)| last < due) {
            self.marks.push_back((message, due));
        }
    }

    pub fn next(&self) -> Option<Instant> {
        self.marks.front().map(|&(_, due)| due)
    }

    /// Forgets the deadlines that have passed. Messages before the one returned are out of time.
    pub fn expire(&mut self, now: Instant) -> u64 {
        while self.marks.pop_front_if(|(_, due)| *due <= now).is_some() {}
        self.marks.front().map_or(u64::MAX, |&(first, _)| first)
    }
}
