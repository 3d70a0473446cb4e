//! Tuples that a bolt acks or fails later.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt::{self, Display};
use std::rc::Rc;
use std::time::Instant;

use smallvec::SmallVec;

use crate::engine::{Credit, Fault, Root, Sample, Span};
use crate::{Error, Row};

/// A tuple whose fate is still open. Dropping it fails the tuple.
///
/// It stays on its task's thread. Work done elsewhere reports back through
/// [`TaskContext::waker`](crate::TaskContext::waker).
#[must_use = "dropping a kept tuple fails it"]
pub struct Kept {
    /// `None` once settled.
    table: Option<Rc<RefCell<Table>>>,
    slot: usize,
}

impl Kept {
    /// Emit what is anchored to it first.
    pub fn ack(mut self) {
        if let Some(table) = self.table.take() {
            table.borrow_mut().ack(self.slot);
        }
    }

    pub fn fail(mut self, cause: impl Display) {
        self.fail_with(Fault::of_tuple(Vec::new(), format!("{cause:#}"), None));
    }

    /// Fails it as if `execute` had returned this error.
    pub fn fail_with_error(mut self, error: &Error) {
        self.fail_with(Fault::of_error(error));
    }

    /// Restarts the timeout of the messages that it came from.
    pub fn extend_timeout(&self) {
        if let Some(table) = &self.table {
            let Table { slots, extended, .. } = &mut *table.borrow_mut();
            extended.extend(&slots[self.slot].roots);
        }
    }

    fn fail_with(&mut self, fault: Fault) {
        if let Some(table) = self.table.take() {
            table.borrow_mut().fail(self.slot, fault);
        }
    }
}

impl Drop for Kept {
    #[inline]
    fn drop(&mut self) {
        if let Some(table) = &self.table {
            let cause = table.borrow().drop_cause.clone();
            let cause =
                cause.as_deref().unwrap_or("a kept tuple was dropped without `ack` or `fail`");
            self.fail_with(Fault::of_tuple(Vec::new(), cause.to_owned(), None));
        }
    }
}

impl fmt::Debug for Kept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kept").field(&self.slot).finish()
    }
}

/// Slots and their buffers are reused, so keeping allocates nothing once warm. Most tuples fit
/// their slot, and slots are reused in turn, so a sink that keeps thousands walks memory in order.
#[derive(Default)]
struct Slot {
    roots: SmallVec<[Root; 1]>,
    edge: u64,
    input: usize,
    sample: Sample,
    /// `None` when free, or once reported as overdue.
    since: Option<Instant>,
    /// Counts the tuples kept, from 1. Zero when free.
    serial: u64,
}

#[derive(Default)]
struct Table {
    slots: Vec<Slot>,
    free: VecDeque<usize>,
    /// The fields of each input.
    names: Rc<[Vec<String>]>,
    credits: Vec<Credit>,
    faults: Vec<Fault>,
    extended: Vec<Root>,
    acked: u64,
    last_serial: u64,
    drop_cause: Option<String>,
}

impl Table {
    fn ack(&mut self, slot: usize) {
        let Slot { roots, edge, .. } = &self.slots[slot];
        self.credits.extend(roots.iter().map(|&root| Credit { root, xor: *edge }));
        self.acked += 1;
        self.release(slot);
    }

    fn fail(&mut self, slot: usize, mut fault: Fault) {
        fault.raise_to_tuple();
        (fault.roots, fault.sample) = (self.slots[slot].roots.to_vec(), Some(self.sample(slot)));
        self.faults.push(fault);
        self.release(slot);
    }

    fn release(&mut self, slot: usize) {
        (self.slots[slot].since, self.slots[slot].serial) = (None, 0);
        self.free.push_back(slot);
    }

    fn sample(&self, slot: usize) -> String {
        let slot = &self.slots[slot];
        slot.sample.to_json(&self.names[slot.input])
    }
}

/// A task's side of its kept tuples.
pub(crate) struct Holdings {
    table: Rc<RefCell<Table>>,
    roots: Vec<Root>,
    scratch: Vec<u8>,
}

impl Holdings {
    pub fn new(names: Rc<[Vec<String>]>) -> Self {
        Self {
            table: Rc::new(RefCell::new(Table { names, ..Table::default() })),
            roots: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub fn keep(
        &mut self,
        row: Row,
        input: usize,
        spans: &[Span],
        edge: u64,
        now: Instant,
    ) -> Kept {
        let Table { slots, free, last_serial, .. } = &mut *self.table.borrow_mut();
        let index = free.pop_front().unwrap_or_else(|| {
            slots.push(Slot::default());
            slots.len() - 1
        });
        let slot = &mut slots[index];
        slot.roots.clear();
        slot.roots.extend(spans.iter().map(|span| span.root));
        slot.sample.take(&row, &mut self.scratch);
        *last_serial += 1;
        (slot.edge, slot.input, slot.since, slot.serial) = (edge, input, Some(now), *last_serial);
        Kept { table: Some(Rc::clone(&self.table)), slot: index }
    }

    /// Each root once: a root credited twice with one edge would cancel.
    pub fn distinct_roots<'k>(&mut self, anchors: impl IntoIterator<Item = &'k Kept>) -> &[Root] {
        self.roots.clear();
        for kept in anchors {
            let ours = kept.table.as_ref().is_some_and(|table| Rc::ptr_eq(table, &self.table));
            assert!(ours, "an anchor was kept by another task");
            self.roots.extend(&self.table.borrow().slots[kept.slot].roots);
        }
        if self.roots.len() > 1 {
            self.roots.sort_unstable();
            self.roots.dedup();
        }
        &self.roots
    }

    pub fn set_drop_cause(&self, cause: Option<String>) {
        self.table.borrow_mut().drop_cause = cause;
    }

    pub fn held(&self) -> usize {
        let table = self.table.borrow();
        table.slots.len() - table.free.len()
    }

    pub fn last_serial(&self) -> u64 {
        self.table.borrow().last_serial
    }

    /// Whether any tuple is still kept for which `wanted`, given its serial and its roots, holds.
    pub fn any(&self, wanted: impl Fn(u64, &[Root]) -> bool) -> bool {
        let table = self.table.borrow();
        let mut kept = table.slots.iter().filter(|slot| slot.serial > 0);
        self.held() > 0 && kept.any(|slot| wanted(slot.serial, &slot.roots))
    }

    /// Moves out what has been settled, and returns how many tuples were acked.
    pub fn drain(
        &self,
        credits: &mut Vec<Credit>,
        faults: &mut Vec<Fault>,
        extended: &mut Vec<Root>,
    ) -> u64 {
        let mut table = self.table.borrow_mut();
        credits.append(&mut table.credits);
        faults.append(&mut table.faults);
        extended.append(&mut table.extended);
        std::mem::take(&mut table.acked)
    }

    /// The roots of tuples kept since before `cutoff`, each told once, and one of those tuples.
    pub fn overdue(&self, cutoff: Instant) -> (Vec<Root>, Option<String>) {
        let mut table = self.table.borrow_mut();
        let (mut roots, mut first) = (Vec::new(), None);
        for (index, slot) in table.slots.iter_mut().enumerate() {
            if slot.since.take_if(|since| *since <= cutoff).is_some() {
                roots.extend(&slot.roots);
                first.get_or_insert(index);
            }
        }
        (roots, first.map(|slot| table.sample(slot)))
    }
}
