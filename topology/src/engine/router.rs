//! A grouping at work in one sending task.

use super::Channel;
use crate::grouping::Chooser;
use crate::value::key;
use crate::{Grouping, Row, TaskId, Tuple};

/// A task is behind once its backlog is this much over twice the shortest.
const BACKLOG_SLACK_BYTES: usize = 1024;

/// One bolt's subscription to a stream.
pub(super) struct Route {
    router: Router,
    /// One for each of the bolt's tasks, whose ids are consecutive.
    pub outlets: Vec<Outlet>,
    /// A row, and the index of an outlet that gets it.
    picks: Vec<(u32, u32)>,
}

pub(super) struct Outlet {
    pub task: TaskId,
    pub channel: Box<dyn Channel>,
    /// Filled by [`Route::deal`].
    pub rows: Vec<u32>,
}

#[repr(u8)]
enum Router {
    First,
    Shuffle { candidates: Vec<usize>, ring: Vec<usize>, turn: usize },
    Fields { key: Vec<usize> },
    Other(Other),
}

/// The groupings that are not inlined into each emit.
enum Other {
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
            Grouping::Direct => Router::Other(Other::Direct),
            Grouping::Custom(make) => {
                let tasks = outlets.iter().map(|outlet| outlet.task).collect();
                Router::Other(Other::Custom { choose: make(), tasks, chosen: Vec::new() })
            }
            _ if outlets.len() == 1 => Router::First,
            Grouping::Global => Router::First,
            Grouping::All => Router::Other(Other::All),
            Grouping::LocalOrShuffle if !local.is_empty() => shuffle(local),
            Grouping::Shuffle | Grouping::LocalOrShuffle | Grouping::None => shuffle(all.collect()),
            Grouping::Fields(key) => Router::Fields { key: columns(key) },
            Grouping::PartialKey(key) => {
                Router::Other(Other::PartialKey { key: columns(key), sent: vec![0; outlets.len()] })
            }
        };
        Self { router, outlets, picks: Vec::new() }
    }

    /// Whether the first task gets every tuple.
    pub fn takes_all(&self) -> bool {
        matches!(self.router, Router::First)
    }

    /// Among how many tasks the tuples are shared.
    pub fn fan_out(&self) -> usize {
        match self.router {
            Router::First | Router::Other(Other::All) => 1,
            _ => self.outlets.len(),
        }
    }

    pub fn is_direct(&self) -> bool {
        matches!(self.router, Router::Other(Other::Direct))
    }

    pub fn leads_to(&self, task: TaskId) -> bool {
        index_of(task, &self.outlets).is_some()
    }

    /// Routes a row by one of the common groupings, and returns the index of its outlet.
    #[inline(always)]
    pub fn pick(&mut self, tuple: &impl Tuple, row: u32) -> Option<usize> {
        // Few enough cases for plain branches, which cost less than a jump table.
        let index = match &mut self.router {
            Router::First => return Some(0),
            Router::Fields { key } => key::pick(hash(tuple, key), self.outlets.len()),
            Router::Shuffle { ring, turn, .. } => {
                *turn = if *turn + 1 < ring.len() { *turn + 1 } else { 0 };
                ring[*turn]
            }
            Router::Other(_) => return None,
        };
        self.picks.push((row, index as u32));
        Some(index)
    }

    /// Routes a row by any other grouping. The error is a task that is not the bolt's.
    #[inline(never)]
    pub fn pick_otherwise(
        &mut self,
        row: Row,
        direct: Option<TaskId>,
        mut noted: Option<&mut Vec<TaskId>>,
    ) -> Result<(), TaskId> {
        let Self { router: Router::Other(router), outlets, picks } = self else { return Ok(()) };
        let mut add = |index: usize| {
            picks.push((row.index as u32, index as u32));
            noted.iter_mut().for_each(|noted| noted.push(outlets[index].task));
        };
        match router {
            Other::PartialKey { key, sent } => {
                let hash = hash(&row, key);
                let first = key::pick(hash, sent.len());
                let other = key::pick(key::fold(hash, !hash), sent.len() - 1);
                let second = other + usize::from(other >= first);
                let index = if sent[second] < sent[first] { second } else { first };
                sent[index] += 1;
                add(index);
            }
            Other::All => (0..outlets.len()).for_each(add),
            Other::Direct => {
                direct.and_then(|task| index_of(task, outlets)).into_iter().for_each(add)
            }
            Other::Custom { choose, tasks, chosen } => {
                chosen.clear();
                choose(row, tasks, chosen);
                for &task in &*chosen {
                    add(index_of(task, outlets).ok_or(task)?);
                }
            }
        }
        Ok(())
    }

    /// Tells each outlet which of the batch's `rows` are for it.
    pub fn deal(&mut self, rows: u32) {
        if self.takes_all() {
            self.outlets[0].rows.extend(0..rows);
        }
        for (row, index) in self.picks.drain(..) {
            self.outlets[index as usize].rows.push(row);
        }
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

#[inline(always)]
fn hash(tuple: &impl Tuple, key: &[usize]) -> u64 {
    // With one field there is nothing to look up, and the compiler knows its type.
    if tuple.width() == 1 {
        return key::extend(0, tuple.cell(0));
    }
    key.iter().fold(0, |hash, &column| key::extend(hash, tuple.cell(column)))
}
