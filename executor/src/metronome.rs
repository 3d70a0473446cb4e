//! Beats the pulse that ends a task's turn, and sleeps while no task is busy.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use squall_topology::engine::Pulse;

const BEAT: Duration = Duration::from_millis(1);
const QUIET_BEATS: u32 = 20;
/// How long a worker counts as crowded after a sender has had to wait for room.
const CROWDED_BEATS: u32 = 10;

#[derive(Default)]
pub struct Metronome {
    pub pulse: Pulse,
    wanted: AtomicBool,
    crowded_beats: AtomicU32,
    /// Changed only under the lock.
    beating: AtomicBool,
    lock: Mutex<()>,
    start: Condvar,
}

impl Metronome {
    /// The beat that a turn starting now lasts for. With the pulse stopped it is already past, so
    /// the turn is one call long, and an idle spout's polling leaves the pulse asleep.
    pub fn turn(&self) -> u32 {
        let beat = self.pulse.count();
        if self.beating.load(Relaxed) { beat } else { beat.wrapping_sub(1) }
    }

    /// For a task whose turn was too short for its work.
    pub fn keep_beating(&self) {
        self.wanted.store(true, Relaxed);
        if !self.beating.load(Relaxed) {
            let _lock = self.lock.lock();
            self.beating.store(true, Relaxed);
            self.start.notify_one();
        }
    }

    pub fn note_crowding(&self) {
        self.crowded_beats.store(CROWDED_BEATS, Relaxed);
        self.keep_beating();
    }

    /// Whether tuples are queueing anyway, so that a wake-up may as well wait for the next beat.
    /// If so, that beat is sure to come.
    pub fn is_crowded(&self) -> bool {
        self.crowded_beats.load(Relaxed) > 0 && self.beating.load(SeqCst)
    }

    pub fn run(&self, mut on_beat: impl FnMut()) -> ! {
        let mut beat = || {
            std::thread::sleep(BEAT);
            self.pulse.beat();
            self.crowded_beats.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).ok();
            on_beat();
        };
        loop {
            self.start.wait_while(&mut self.lock.lock(), |()| !self.beating.load(Relaxed));
            let mut quiet = 0;
            while quiet < QUIET_BEATS {
                beat();
                quiet = if self.wanted.swap(false, Relaxed) { 0 } else { quiet + 1 };
            }
            let lock = self.lock.lock();
            self.beating.store(false, SeqCst);
            drop(lock);
            // Ends any turn that began just before the stop.
            beat();
        }
    }
}
