use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

const REST_PER_WORK: u32 = 9;
/// Rest up to this much may be owed, and one piece of work earns no more. So a task that is slow
/// once, perhaps only because the host was busy, is not held up.
const CREDIT: Duration = Duration::from_millis(200);

/// Keeps a task to about a tenth of the time, since it works under the lock that all others need.
pub struct Pace {
    rested: Instant,
}

impl Pace {
    pub fn new() -> Self {
        Self { rested: Instant::now() }
    }

    pub fn work<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        self.rested = self.rested.max(started) + (started.elapsed() * REST_PER_WORK).min(CREDIT);
        result
    }

    pub async fn rest(&self) {
        if self.rested > Instant::now() + CREDIT {
            sleep_until(self.rested - CREDIT).await;
        }
    }
}

/// Spaces out what many tasks send, once more than [`CREDIT`]'s worth of them want to at once.
/// What a task has to say piles up meanwhile, and goes in one message.
#[derive(Default)]
pub struct Turns(Mutex<Option<Instant>>);

impl Turns {
    const GAP: Duration = Duration::from_micros(100);

    pub async fn take(&self) {
        let now = Instant::now();
        let turn = {
            let mut last = self.0.lock();
            let turn = last.map_or(now, |last| now.max(last + Self::GAP));
            *last.insert(turn)
        };
        if turn > now + CREDIT {
            sleep_until(turn - CREDIT).await;
        }
    }
}
