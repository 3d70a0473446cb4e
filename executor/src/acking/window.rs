use std::time::Duration;

const FLOOR: usize = 16;
const INITIAL: usize = 64;
const CEILING: usize = 1 << 17;
/// Queueing that is accepted for the sake of full batches and busy tasks.
const PATIENCE: Duration = Duration::from_millis(250);

/// How many messages a spout task may have pending.
///
/// It doubles each round trip while messages complete promptly, and halves while they queue.
#[derive(Debug)]
pub struct Window {
    limit: usize,
    cap: usize,
    patience: Duration,
    /// The age of a message that met no queue, as far as is known.
    unqueued: Duration,
}

impl Window {
    pub fn new(cap: Option<usize>, timeout: Option<Duration>) -> Self {
        let cap = cap.unwrap_or(CEILING);
        let patience = timeout.map_or(PATIENCE, |timeout| PATIENCE.min(timeout / 8));
        Self { limit: INITIAL.min(cap), cap, patience, unqueued: Duration::MAX }
    }

    pub fn room(&self, pending: usize) -> usize {
        self.limit.saturating_sub(pending)
    }

    /// `pending` still counts the messages that completed.
    pub fn completed(&mut self, messages: usize, age: Duration, pending: usize) {
        // At the floor the spout causes no queue, so a bolt that has become slower shows as that.
        self.unqueued = if self.limit <= FLOOR { age } else { self.unqueued.min(age) };
        if age > self.patience.max(self.unqueued * 2) {
            self.shrink(messages.div_ceil(2));
        } else {
            self.grow(messages, pending);
        }
    }

    /// A window that is not being used has not been put to the test, and stays.
    pub fn grow(&mut self, messages: usize, pending: usize) {
        if pending >= self.limit / 2 {
            self.limit = self.limit.saturating_add(messages).min(self.cap);
        }
    }

    pub fn shrink(&mut self, messages: usize) {
        self.limit = self.limit.saturating_sub(messages).max(FLOOR).min(self.cap);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The window after many round trips through `tasks` tasks that each take `each` per tuple.
    fn settle(window: &mut Window, tasks: usize, each: Duration) -> usize {
        for _ in 0..200 {
            let pending = window.limit;
            window.completed(1, each * pending.div_ceil(tasks) as u32, pending);
            window.completed(pending - 1, each * pending.div_ceil(tasks) as u32, pending);
        }
        window.limit
    }

    #[test]
    fn it_follows_the_speed_of_the_bolts() {
        let mut window = Window::new(None, None);
        assert_eq!(settle(&mut window, 1, Duration::from_nanos(100)), CEILING);
        assert!((FLOOR..=64).contains(&settle(&mut window, 1, Duration::from_millis(20))));
        assert!(settle(&mut window, 200, Duration::from_secs(2)) >= 200);
    }

    #[test]
    fn it_stays_under_the_cap() {
        let mut window = Window::new(Some(1), None);
        assert_eq!(settle(&mut window, 1, Duration::from_nanos(100)), 1);
        assert_eq!(settle(&mut window, 1, Duration::from_secs(100)), 1);
    }
}
