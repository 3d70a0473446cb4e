use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use squall_topology::TaskId;
use squall_topology::engine::{Credit, Root};

use super::deadlines::Deadlines;

/// Settled slots that the ring may hold, beyond one for each pending message.
const RING_SLACK: usize = 4096;

/// One register for each pending message of a spout task, zero when the message's tree is done.
///
/// Messages are numbered as they are emitted, so a register is found by position in a ring.
#[derive(Debug)]
pub struct Ledger {
    /// The root and the number of the ring's first slot.
    first: Root,
    first_number: u64,
    ring: VecDeque<Slot>,
    /// By number: messages that would pin the ring, or that have something noted of them.
    stragglers: BTreeMap<u64, Straggler>,
    pending: usize,
    deadlines: Deadlines,
    /// When the first of the extended messages that are past their normal deadline is due.
    overtime: Option<Instant>,
    /// The first number and the time of each flush, from the one that last had a completion.
    flushes: VecDeque<(u64, Instant)>,
}

#[derive(Clone, Copy, Debug)]
struct Slot {
    /// Zero once settled or moved to the stragglers.
    xor: u64,
    id: u64,
}

#[derive(Debug)]
struct Straggler {
    slot: Slot,
    extended_until: Option<Instant>,
    holder: Option<Holder>,
}

/// A task that has kept a tuple of a message.
#[derive(Clone, Debug)]
pub struct Holder {
    pub task: TaskId,
    pub sample: Option<Arc<str>>,
}

impl Ledger {
    pub fn new(first: Root, timeout: Option<Duration>) -> Self {
        let (first_number, ring, stragglers, pending, overtime, flushes) = Default::default();
        let deadlines = Deadlines::new(timeout);
        Self { first, first_number, ring, stragglers, pending, deadlines, overtime, flushes }
    }

    pub fn pending(&self) -> usize {
        self.pending
    }

    /// How many messages there have been, which is the number of the next.
    pub fn opened(&self) -> u64 {
        self.first_number + self.ring.len() as u64
    }

    /// No message with a lower number is pending.
    pub fn oldest(&self) -> u64 {
        let straggler = self.stragglers.first_key_value().map(|(&number, _)| number);
        straggler.map_or(self.first_number, |number| number.min(self.first_number))
    }

    pub fn pending_ids(&self) -> impl Iterator<Item = u64> {
        let stragglers = self.stragglers.values().map(|straggler| &straggler.slot);
        stragglers.chain(&self.ring).filter(|slot| slot.xor != 0).map(|slot| slot.id)
    }

    /// Takes the next messages, each with the XOR of its first edges. One that went to no task is
    /// complete at once.
    pub fn open(&mut self, ids: &[u64], credits: &[Credit], now: Instant, acked: &mut Vec<u64>) {
        if ids.is_empty() {
            return;
        }
        let number = self.opened();
        debug_assert_eq!(credits[0].root, self.first.plus(self.ring.len() as u64));
        let slots = ids.iter().zip(credits).map(|(&id, credit)| Slot { xor: credit.xor, id });
        self.ring.extend(slots.clone());
        let before = acked.len();
        acked.extend(slots.filter(|slot| slot.xor == 0).map(|slot| slot.id));
        let opened = ids.len() - (acked.len() - before);
        if opened > 0 {
            self.pending += opened;
            self.deadlines.renew_from(number, now);
            self.flushes.push_back((number, now));
        }
        self.trim();
    }

    /// Adds the ids of the messages that complete to `acked`, and returns the age of the youngest.
    /// Credits for no pending message are dropped.
    pub fn apply(
        &mut self,
        credits: &[Credit],
        now: Instant,
        acked: &mut Vec<u64>,
    ) -> Option<Duration> {
        let before = acked.len();
        let (mut oldest, mut youngest) = (u64::MAX, 0);
        for credit in credits {
            let offset = credit.root.since(self.first);
            let completed = match self.ring.get_mut(offset as usize) {
                Some(slot) if slot.xor != 0 => {
                    slot.xor ^= credit.xor;
                    (slot.xor == 0).then_some((self.first_number + offset, slot.id))
                }
                _ => self.apply_to_straggler(credit),
            };
            if let Some((number, id)) = completed {
                acked.push(id);
                (oldest, youngest) = (oldest.min(number), youngest.max(number));
            }
        }
        if acked.len() == before {
            return None;
        }
        self.pending -= acked.len() - before;
        self.deadlines.renew_from(oldest, now);
        while self.flushes.get(1).is_some_and(|&(first, _)| first <= youngest) {
            self.flushes.pop_front();
        }
        let age = self.flushes.front().map(|&(_, emitted)| now.saturating_duration_since(emitted));
        self.trim();
        age
    }

    /// Returns the message's id, if it was pending.
    pub fn fail(&mut self, root: Root, now: Instant) -> Option<u64> {
        let number = self.single_out(root)?;
        self.deadlines.renew_from(number, now);
        self.pending -= 1;
        let id = self.stragglers.remove(&number).map(|straggler| straggler.slot.id);
        self.trim();
        id
    }

    pub fn id_of(&mut self, root: Root) -> Option<u64> {
        self.single_out(root).map(|number| self.stragglers[&number].slot.id)
    }

    /// Returns their ids, oldest first.
    pub fn fail_all(&mut self) -> Vec<u64> {
        self.take_before(u64::MAX, |_| false).into_iter().map(|(id, _)| id).collect()
    }

    pub fn extend(&mut self, root: Root, now: Instant) {
        let until = self.deadlines.starting(now);
        self.note(root, |straggler| straggler.extended_until = until);
    }

    pub fn note_holder(&mut self, root: Root, holder: Holder) {
        self.note(root, |straggler| straggler.holder = Some(holder));
    }

    /// The message waits in a queue that is moving, and so may younger ones.
    pub fn note_queued(&mut self, root: Root, now: Instant) {
        if let Some(number) = self.single_out(root) {
            self.deadlines.renew_from(number, now);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.next().into_iter().chain(self.overtime).min().filter(|_| self.pending > 0)
    }

    /// Takes out the messages whose time is up, each with the task known to hold it.
    pub fn expire(&mut self, now: Instant) -> Vec<(u64, Option<Holder>)> {
        if self.next_deadline().is_none_or(|due| now < due) {
            return Vec::new();
        }
        let boundary = self.deadlines.expire(now);
        let expired = self.take_before(boundary, |until| now < until);
        let spared = self.stragglers.range(..boundary);
        self.overtime = spared.filter_map(|(_, straggler)| straggler.extended_until).min();
        expired
    }

    fn take_before(
        &mut self,
        boundary: u64,
        spare: impl Fn(Instant) -> bool,
    ) -> Vec<(u64, Option<Holder>)> {
        let due =
            |_: &u64, straggler: &mut Straggler| !straggler.extended_until.is_some_and(&spare);
        let stragglers = self.stragglers.extract_if(..boundary, due);
        let mut taken: Vec<_> = stragglers.map(|(_, each)| (each.slot.id, each.holder)).collect();
        let in_ring = boundary.saturating_sub(self.first_number).min(self.ring.len() as u64);
        for slot in self.ring.range_mut(..in_ring as usize).filter(|slot| slot.xor != 0) {
            slot.xor = 0;
            taken.push((slot.id, None));
        }
        self.pending -= taken.len();
        self.trim();
        taken
    }

    fn apply_to_straggler(&mut self, credit: &Credit) -> Option<(u64, u64)> {
        let number = self.number_of(credit.root)?;
        let slot = &mut self.stragglers.get_mut(&number)?.slot;
        slot.xor ^= credit.xor;
        let completed = (slot.xor == 0).then_some((number, slot.id))?;
        self.stragglers.remove(&number);
        Some(completed)
    }

    fn note(&mut self, root: Root, change: impl FnOnce(&mut Straggler)) {
        let number = self.single_out(root);
        number.and_then(|number| self.stragglers.get_mut(&number)).map(change);
    }

    /// Makes a pending message a straggler, and returns its number.
    fn single_out(&mut self, root: Root) -> Option<u64> {
        let number = self.number_of(root)?;
        let offset = root.since(self.first) as usize;
        if let Some(slot) = self.ring.get_mut(offset).filter(|slot| slot.xor != 0) {
            self.stragglers.insert(number, Straggler::of(*slot));
            slot.xor = 0;
        }
        self.stragglers.contains_key(&number).then_some(number)
    }

    fn number_of(&self, root: Root) -> Option<u64> {
        let end = self.ring.len() as u64;
        (self.first_number + end).checked_sub(self.first.plus(end).since(root))
    }

    /// Drops settled slots off the front, and with them any pending one that pins too many.
    fn trim(&mut self) {
        let excess = self.ring.len().saturating_sub(2 * self.pending + RING_SLACK);
        let settled = self.ring.range(excess..).take_while(|slot| slot.xor == 0).count();
        for (slot, number) in self.ring.range(..excess).zip(self.first_number..) {
            if slot.xor != 0 {
                self.stragglers.insert(number, Straggler::of(*slot));
            }
        }
        let dropped = excess + settled;
        self.ring.drain(..dropped);
        self.first = self.first.plus(dropped as u64);
        self.first_number += dropped as u64;
        while self.flushes.get(1).is_some_and(|&(first, _)| first < self.first_number) {
            self.flushes.pop_front();
        }
    }
}

impl Straggler {
    fn of(slot: Slot) -> Self {
        Self { slot, extended_until: None, holder: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(32);

    /// Message `n` has id `n` and register `n + 1`. The sequence wraps round at message 5.
    fn credit(message: u64) -> Credit {
        Credit { root: Root::new(1, (1 << 48) - 5).plus(message), xor: message + 1 }
    }

    fn open(ledger: &mut Ledger, messages: std::ops::Range<u64>, now: Instant) {
        let (ids, credits): (Vec<_>, Vec<_>) = messages.map(|n| (n, credit(n))).unzip();
        ledger.open(&ids, &credits, now, &mut Vec::new());
    }

    fn ack(ledger: &mut Ledger, message: u64, now: Instant) -> Vec<u64> {
        let mut acked = Vec::new();
        ledger.apply(&[credit(message)], now, &mut acked);
        acked
    }

    fn expired(ledger: &mut Ledger, now: Instant) -> Vec<u64> {
        ledger.expire(now).into_iter().map(|(id, _)| id).collect()
    }

    #[test]
    fn a_million_failed_trees_and_one_that_lingers_leave_memory_flat() {
        let (mut ledger, now) = (Ledger::new(credit(0).root, None), Instant::now());
        open(&mut ledger, 0..1, now);
        for first in (1..1_000_000).step_by(100) {
            open(&mut ledger, first..first + 100, now);
            for message in first..first + 100 {
                assert_eq!(ledger.fail(credit(message).root, now), Some(message));
            }
        }
        assert!(ledger.ring.capacity() <= 4 * RING_SLACK && ledger.flushes.capacity() < 1000);
        assert_eq!((ledger.stragglers.len(), ledger.next_deadline()), (1, None));
        assert_eq!(ack(&mut ledger, 0, now), [0]);
        assert_eq!(ledger.pending(), 0);
    }

    #[test]
    fn a_verdict_after_the_first_is_dropped() {
        let (mut ledger, now) = (Ledger::new(credit(0).root, Some(TIMEOUT)), Instant::now());
        open(&mut ledger, 0..10, now);
        assert_eq!(ack(&mut ledger, 7, now), [7]);
        assert_eq!(ledger.fail(credit(7).root, now), None);
        assert_eq!(ledger.fail(credit(8).root, now), Some(8));
        for stale in [7, 8, 10, 1 << 40] {
            assert!(ack(&mut ledger, stale, now).is_empty());
        }
        assert_eq!(ledger.pending(), 8);
    }

    #[test]
    fn waiting_behind_messages_that_complete_is_not_timing_out() {
        let (mut ledger, start) = (Ledger::new(credit(0).root, Some(TIMEOUT)), Instant::now());
        open(&mut ledger, 0..10, start);
        let mut now = start;
        for message in 1..10 {
            now += TIMEOUT * 3 / 4;
            // Younger messages do nothing for message 0, which is lost.
            let lost = if message == 2 { vec![0] } else { vec![] };
            assert_eq!(expired(&mut ledger, now), lost);
            assert_eq!(ack(&mut ledger, message, now), [message]);
        }
    }

    #[test]
    fn an_extension_spares_that_message_alone() {
        let (mut ledger, start) = (Ledger::new(credit(0).root, Some(TIMEOUT)), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        open(&mut ledger, 0..3, start);
        ledger.extend(credit(1).root, at(20));
        assert!(expired(&mut ledger, at(31)).is_empty());
        assert_eq!(expired(&mut ledger, at(33)), [0, 2]);
        assert!(expired(&mut ledger, at(51)).is_empty());
        assert_eq!(expired(&mut ledger, at(53)), [1]);
    }
}
