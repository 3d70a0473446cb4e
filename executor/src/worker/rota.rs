//! Which sleeping tasks a beat wakes.
//!
//! Waking a task costs more than a small batch does. So while many tasks use up the cores, they
//! take turns, and each finds more to do. If that leaves the cores idle, all are woken again.

use std::time::{Duration, Instant};

const WAKES_PER_CORE: usize = 4;
/// The share of the cores at which they count as used up.
const SATURATED: f64 = 0.75;
/// The kernel's count of CPU time lags too much for a single beat.
const SAMPLE: Duration = Duration::from_millis(8);

pub struct Rota {
    tasks: usize,
    cores: usize,
    next: usize,
    is_saturated: bool,
    /// The last sample's time, and the CPU time until then.
    sampled: (Instant, Duration),
}

impl Rota {
    pub fn new(tasks: usize, cores: usize, now: Instant, cpu_time: Duration) -> Self {
        Self { tasks, cores, next: 0, is_saturated: false, sampled: (now, cpu_time) }
    }

    /// Whether tasks must take turns on this beat.
    pub fn rations(&mut self, now: Instant, cpu_time: impl FnOnce() -> Duration) -> bool {
        let (since, before) = self.sampled;
        if self.tasks > self.cores * WAKES_PER_CORE && now - since >= SAMPLE {
            self.sampled = (now, cpu_time());
            let cores_used = self.sampled.1.saturating_sub(before).div_duration_f64(now - since);
            self.is_saturated = cores_used >= SATURATED * self.cores as f64;
        }
        self.is_saturated
    }

    /// `wake` takes a task's place, and says whether anything was waiting for that task.
    pub fn beat(&mut self, mut wake: impl FnMut(usize) -> bool) {
        let mut left = if self.is_saturated { self.cores * WAKES_PER_CORE } else { self.tasks };
        for _ in 0..self.tasks {
            left -= usize::from(wake(self.next));
            self.next = (self.next + 1) % self.tasks;
            if left == 0 {
                break;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn woken(rota: &mut Rota) -> Vec<usize> {
        let mut woken = Vec::new();
        rota.beat(|place| {
            woken.extend((place % 2 == 0).then_some(place));
            place % 2 == 0
        });
        woken
    }

    #[test]
    fn many_tasks_take_turns_only_while_the_cores_are_used_up() {
        let start = Instant::now();
        let mut rota = Rota::new(12, 1, start, Duration::ZERO);
        assert!(rota.rations(start + SAMPLE, || SAMPLE));
        assert_eq!([woken(&mut rota), woken(&mut rota)], [[0, 2, 4, 6], [8, 10, 0, 2]]);

        assert!(!rota.rations(start + 3 * SAMPLE, || 2 * SAMPLE));
        assert_eq!(woken(&mut rota), [4, 6, 8, 10, 0, 2]);

        assert!(!Rota::new(4, 1, start, Duration::ZERO).rations(start + SAMPLE, || SAMPLE));
    }
}
