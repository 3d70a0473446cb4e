//! A grouping at work in one sending task.

use std::ops::Range;

use super::{Batch, Channel};
use crate::grouping::Chooser;
use crate::value::{Cell, key};
use crate::{Grouping, Row, TaskId};

/// A task is behind once its backlog is this much over twice the shortest.
pub const BACKLOG_SLACK_BYTES: usize = 1024;

/// One bolt's subscription to a stream.
pub(super) struct Route {
    router: Router,
    /// One for each of the bolt's tasks, whose ids are consecutive.
    pub outlets: Vec<Outlet>,
    /// The rows before this one have been dealt.
    dealt: u32,
}

pub(super) struct Outlet {
    pub task: TaskId,
    pub channel: Box<dyn Channel>,
    /// Those of the batch that it gets, in order.
    pub rows: Vec<u32>,
}

enum Router {
    First,
    Shuffle { candidates: Vec<usize>, ring: Vec<usize>, turn: usize },
    Fields { key: Vec<usize> },
    PartialKey { key: Vec<usize>, sent: Vec<u64> },
    All,
    Direct,
    Custom { choose: Chooser, tasks: Vec<TaskId>, chosen: Vec<TaskId> },
}

impl Route {
    pub fn new(
        grouping: &Grouping,
        fields: &[String],
        outlets: Vec<Outlet>,
        sender: TaskId,
    ) -> Self {
        let columns = |key: &[String]| {
            key.iter().filter_map(|name| fields.iter().position(|field| field == name)).collect()
        };
        let shuffle = |candidates: Vec<usize>| {
            // Senders start at different tasks, so that a trickle is spread too.
            let turn = sender as usize % candidates.len();
            Router::Shuffle { ring: candidates.clone(), candidates, turn }
        };
        let all = 0..outlets.len();
        let local: Vec<_> =
            all.clone().filter(|&index| outlets[index].channel.is_local()).collect();
        let router = match grouping {
            Grouping::Direct => Router::Direct,
            Grouping::Custom(make) => {
                let tasks = outlets.iter().map(|outlet| outlet.task).collect();
                Router::Custom { choose: make(), tasks, chosen: Vec::new() }
            }
            _ if outlets.len() == 1 => Router::First,
            Grouping::Global => Router::First,
            Grouping::All => Router::All,
            Grouping::LocalOrShuffle if !local.is_empty() => shuffle(local),
            Grouping::Shuffle | Grouping::LocalOrShuffle | Grouping::None => shuffle(all.collect()),
            Grouping::Fields(key) => Router::Fields { key: columns(key) },
            Grouping::PartialKey(key) => {
                Router::PartialKey { key: columns(key), sent: vec![0; outlets.len()] }
            }
        };
        Self { router, outlets, dealt: 0 }
    }

    /// Whether the first task gets every tuple.
    pub fn takes_all(&self) -> bool {
        matches!(self.router, Router::First)
    }

    /// Among how many tasks the tuples are shared.
    pub fn fan_out(&self) -> usize {
        match self.router {
            Router::First | Router::All => 1,
            _ => self.outlets.len(),
        }
    }

    pub fn is_direct(&self) -> bool {
        matches!(self.router, Router::Direct)
    }

    pub fn leads_to(&self, task: TaskId) -> bool {
        index_of(task, &self.outlets).is_some()
    }

    /// Whether users' code chooses the tasks, so that each row must be [shown](Self::show).
    pub fn is_by_hand(&self) -> bool {
        matches!(self.router, Router::Direct | Router::Custom { .. })
    }

    /// Routes a row that has just been emitted, if that is done by hand. The error is a task that
    /// is not the bolt's.
    pub fn show(&mut self, row: Row, direct: Option<TaskId>) -> Result<(), TaskId> {
        let Self { router, outlets, .. } = self;
        let add = |task| -> Result<(), TaskId> {
            let index = index_of(task, outlets).ok_or(task)?;
            outlets[index].rows.push(row.index as u32);
            Ok(())
        };
        match router {
            // The task may be another bolt's.
            Router::Direct => _ = direct.map(add),
            Router::Custom { choose, tasks, chosen } => {
                chosen.clear();
                choose(row, tasks, chosen);
                chosen.iter().copied().try_for_each(add)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Tells each outlet which of the batch's new rows are for it.
    pub fn deal(&mut self, batch: &Batch) {
        let rows = std::mem::replace(&mut self.dealt, batch.rows)..batch.rows;
        let outlets = &mut self.outlets[..];
        match &mut self.router {
            Router::First => outlets[0].rows.extend(rows),
            Router::All => outlets.iter_mut().for_each(|it| it.rows.extend(rows.clone())),
            Router::Shuffle { ring, turn, .. } => {
                // In runs, which are quicker to copy and to track than single rows.
                let (each, extra) = (rows.len() / ring.len(), rows.len() % ring.len());
                let mut start = rows.start;
                for place in 0..ring.len().min(rows.len()) {
                    let end = start + (each + usize::from(place < extra)) as u32;
                    outlets[ring[(*turn + place) % ring.len()]].rows.extend(start..end);
                    start = end;
                }
                *turn = (*turn + extra) % ring.len();
            }
            Router::Fields { key } => hash_each(batch, key, rows, move |row, hash| {
                outlets[key::pick(hash, outlets.len())].rows.push(row);
            }),
            Router::PartialKey { key, sent } => hash_each(batch, key, rows, |row, hash| {
                let first = key::pick(hash, sent.len());
                let other = key::pick(key::fold(hash, !hash), sent.len() - 1);
                let second = other + usize::from(other >= first);
                let index = if sent[second] < sent[first] { second } else { first };
                sent[index] += 1;
                outlets[index].rows.push(row);
            }),
            Router::Direct | Router::Custom { .. } => {}
        }
    }

    /// The task of each copy of the last row that was dealt.
    pub fn receivers_of_last(&self) -> impl Iterator<Item = TaskId> {
        self.outlets.iter().flat_map(|outlet| {
            let copies = outlet.rows.iter().rev().take_while(|&&row| row + 1 == self.dealt);
            copies.map(|_| outlet.task)
        })
    }

    /// Readies it for the next batch.
    pub fn reset(&mut self) {
        self.dealt = 0;
        self.outlets.iter_mut().for_each(|outlet| outlet.rows.clear());
    }

    /// Has a shuffle pass over the tasks that have fallen behind.
    pub fn observe_load(&mut self) {
        let Router::Shuffle { candidates, ring, .. } = &mut self.router else { return };
        let backlog = |index: usize| self.outlets[index].channel.backlog();
        let Some(shortest) = candidates.iter().copied().min_by_key(|&index| backlog(index)) else {
            return;
        };
        let tolerated = backlog(shortest) * 2 + BACKLOG_SLACK_BYTES;
        ring.clear();
        ring.extend(
            candidates.iter().filter(|&&index| index == shortest || backlog(index) <= tolerated),
        );
    }
}

#[inline]
fn index_of(task: TaskId, outlets: &[Outlet]) -> Option<usize> {
    Some(task.wrapping_sub(outlets[0].task) as usize).filter(|&index| index < outlets.len())
}

/// Hashes a stretch of rows before it places any, so that neither kind of work waits for the other.
#[inline(always)]
fn hash_each(batch: &Batch, key: &[usize], rows: Range<u32>, mut each: impl FnMut(u32, u64)) {
    const STRETCH: usize = 64;
    let mut hashes = [0; STRETCH];
    for first in rows.clone().step_by(STRETCH) {
        let hashes = &mut hashes[..STRETCH.min((rows.end - first) as usize)];
        hash_rows(batch, key, first as usize, hashes);
        hashes.iter().zip(first..).for_each(|(&hash, row)| each(row, hash));
    }
}

#[inline(never)]
fn hash_rows(batch: &Batch, key: &[usize], first: usize, hashes: &mut [u64]) {
    if let [column] = key
        && let Some((slots, long_values)) = batch.texts(*column)
    {
        for (hash, slot) in hashes.iter_mut().zip(&slots[first..]) {
            *hash = match slot.is_short() {
                true => key::of_short_text(slot),
                false => key::of_one_text(&long_values[slot.range()]),
            };
        }
        return;
    }
    for (hash, row) in hashes.iter_mut().zip(first..) {
        let field = |&column: &usize| Cell::Plain(batch.value(column, row));
        *hash = key.iter().map(field).fold(0, key::extend);
    }
}
