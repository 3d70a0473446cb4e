//! What must hold of a run, whatever was done to it.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::journal::{Entry, Event, LANES, Message, PARTS, Step};

/// A set of numbers that fills up from 0.
#[derive(Debug, Default)]
struct Numbers {
    first_missing: u64,
    beyond: BTreeSet<u64>,
}

impl Numbers {
    fn contains(&self, n: u64) -> bool {
        n < self.first_missing || self.beyond.contains(&n)
    }

    fn insert(&mut self, n: u64) {
        self.beyond.extend((n >= self.first_missing).then_some(n));
        while self.beyond.remove(&self.first_missing) {
            self.first_missing += 1;
        }
    }
}

#[derive(Debug, Default)]
struct Lane {
    /// One more than the highest number that was emitted.
    end: u64,
    delivered: Numbers,
    acked: Numbers,
    last_ack: Option<Duration>,
}

struct Pending {
    message: Message,
    build: u32,
    parts: BTreeSet<u32>,
}

/// Reads the journal in order. The public counts may be reset at will.
#[derive(Default)]
pub struct Checker {
    singleton: bool,
    lanes: [Lane; LANES],
    pending: HashMap<u64, Pending>,
    pub acked: u64,
    pub failed: u64,
    /// Messages that were emitted again after their ack, as they are from an old position.
    pub repeated: u64,
    /// Lanes that were opened while another spout had them.
    pub overlaps: u64,
    /// The position at which each lane was last opened.
    pub positions: [u64; LANES],
    /// The build that emitted the last message to be acked.
    pub build: u32,
    /// The longest that any lane went without an ack.
    pub longest_pause: Duration,
    pub held_at: Vec<Step>,
}

impl Checker {
    pub(super) fn new(singleton: bool) -> Self {
        Self { singleton, ..Self::default() }
    }

    /// The error is the promise that the entry breaks.
    pub(super) fn observe(&mut self, Entry { at, event }: Entry) -> Result<(), String> {
        match event {
            Event::Opened { lane, position, overlaps } => {
                self.positions[lane] = position;
                self.overlaps += u64::from(overlaps);
                let unacked = self.lanes[lane].acked.first_missing;
                if position > unacked {
                    return Err(format!(
                        "lane {lane} resumed at {position}, past unacked {unacked}"
                    ));
                }
                if overlaps && self.singleton {
                    return Err(format!("two copies of a singleton had lane {lane}"));
                }
            }
            Event::Emitted { message, build } => {
                let lane = &mut self.lanes[message.lane];
                lane.end = lane.end.max(message.n + 1);
                self.repeated += u64::from(lane.acked.contains(message.n));
                self.pending.insert(message.id, Pending { message, build, parts: BTreeSet::new() });
            }
            Event::Arrived { id, part, build: receiver } => {
                // A message that has failed may still arrive.
                let Some(Pending { message, build, parts }) = self.pending.get_mut(&id) else {
                    return Ok(());
                };
                if *build != receiver {
                    return Err(format!("{message:?} of build {build} reached build {receiver}"));
                }
                parts.insert(part);
                if parts.len() == PARTS as usize {
                    self.lanes[message.lane].delivered.insert(message.n);
                }
            }
            Event::Acked { id } => {
                let Pending { message, build, parts } = self.settle(id)?;
                if parts.len() < PARTS as usize {
                    return Err(format!("{message:?} was acked when the sink had only {parts:?}"));
                }
                let lane = &mut self.lanes[message.lane];
                lane.acked.insert(message.n);
                let pause = at.saturating_sub(lane.last_ack.replace(at).unwrap_or(at));
                self.longest_pause = self.longest_pause.max(pause);
                (self.acked, self.build) = (self.acked + 1, build);
            }
            Event::Failed { id } => {
                self.settle(id)?;
                self.failed += 1;
            }
            Event::HeldAt(step) => self.held_at.push(step),
        }
        Ok(())
    }

    fn settle(&mut self, id: u64) -> Result<Pending, String> {
        self.pending.remove(&id).ok_or(format!("message {id} had a verdict and was not pending"))
    }

    /// For each lane, one more than the highest number that was emitted.
    pub(super) fn ends(&self) -> [u64; LANES] {
        self.lanes.each_ref().map(|lane| lane.end)
    }

    /// The error names a number below `ends` that the sink has not had.
    pub(super) fn delivered(&self, ends: [u64; LANES]) -> Result<(), String> {
        for (index, (lane, end)) in self.lanes.iter().zip(ends).enumerate() {
            let missing = lane.delivered.first_missing;
            if missing < end {
                return Err(format!("the sink lacks {missing} of lane {index}, of {}", lane.end));
            }
        }
        Ok(())
    }

    pub(super) fn has_acked(&self, ends: [u64; LANES]) -> bool {
        self.lanes.iter().zip(ends).all(|(lane, end)| lane.acked.first_missing >= end)
    }

    /// Each acknowledged write must be stored, and no write more than once.
    pub(super) fn check_writes(acknowledged: &[String], stored: &[&str]) -> Result<(), String> {
        let mut distinct = BTreeSet::new();
        if let Some(twice) = stored.iter().find(|&&name| !distinct.insert(name)) {
            return Err(format!("{twice} was applied twice"));
        }
        let missing = acknowledged.iter().find(|name| !distinct.contains(name.as_str()));
        missing.map_or(Ok(()), |name| Err(format!("{name} was acknowledged, and is missing")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn emitted(n: u64) -> Event {
        Event::Emitted { message: Message { lane: 0, n, id: n }, build: 1 }
    }

    fn arrived(id: u64, part: u32) -> Event {
        Event::Arrived { id, part, build: 1 }
    }

    fn completed(n: u64) -> Vec<Event> {
        vec![emitted(n), arrived(n, 0), arrived(n, 1), Event::Acked { id: n }]
    }

    fn verdict(events: Vec<Event>) -> Result<(), String> {
        let mut checker = Checker::new(true);
        let mut entries = events.into_iter().map(|event| Entry { at: Duration::ZERO, event });
        entries.try_for_each(|entry| checker.observe(entry))?;
        checker.delivered(checker.ends())
    }

    #[test]
    fn each_broken_promise_is_named() {
        let opened = |position, overlaps| Event::Opened { lane: 0, position, overlaps };
        let after_one = |events: &[Event]| verdict([&completed(0), events].concat());
        assert_eq!(after_one(&[opened(1, false)]), Ok(()));
        for (events, complaint) in [
            (completed(2), "lacks 1"),
            (vec![emitted(1), arrived(1, 0), arrived(1, 0), Event::Acked { id: 1 }], "had only"),
            (vec![Event::Failed { id: 0 }], "not pending"),
            (vec![emitted(1), arrived(1, 0), arrived(1, 1), opened(2, false)], "past unacked 1"),
            (vec![opened(1, true)], "two copies"),
            (vec![emitted(1), Event::Arrived { id: 1, part: 0, build: 2 }], "reached build 2"),
        ] {
            let error = after_one(&events).unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }

    #[test]
    fn a_write_that_was_not_acknowledged_may_be_stored_but_only_once() {
        let check = |stored| Checker::check_writes(&["a".to_owned()], stored);
        assert_eq!(check(&["a", "b"]), Ok(()));
        assert!(check(&["b"]).unwrap_err().contains("missing"));
        assert!(check(&["a", "b", "b"]).unwrap_err().contains("twice"));
    }
}
