//! A grouping at work in one sending task.

use super::Batch;
use super::outbox::Outbox;
use crate::grouping::Chooser;
use crate::value::key;
use crate::{Grouping, TaskId, Tuple};

/// A task is behind once its backlog is this much over twice the shortest.
const BACKLOG_SLACK_BYTES: usize = 1024;

pub(super) enum Router {
    First,
    Shuffle { candidates: Vec<usize>, ring: Vec<usize>, turn: usize },
    Fields { key: Vec<usize> },
    PartialKey { key: Vec<usize>, sent: Vec<u64> },
    Several(Several),
}

/// The groupings that do not pick exactly one task from the tuple.
pub(super) enum Several {
    All,
    Direct,
    Custom { choose: Chooser, tasks: Vec<TaskId>, row: Batch },
}

impl Router {
    pub fn new(
        grouping: &Grouping,
        fields: &[String],
        outboxes: &[Outbox],
        sender: TaskId,
    ) -> Self {
        let columns = |key: &[String]| {
            key.iter().filter_map(|name| fields.iter().position(|field| field == name)).collect()
        };
        let shuffle = |candidates: Vec<usize>| {
            // Senders start at different tasks, so that a trickle is spread too.
            let turn = sender as usize % candidates.len();
            Self::Shuffle { ring: candidates.clone(), candidates, turn }
        };
        let all = 0..outboxes.len();
        let local: Vec<_> =
            all.clone().filter(|&index| outboxes[index].channel.is_local()).collect();
        match grouping {
            Grouping::Direct => Self::Several(Several::Direct),
            Grouping::Custom(make) => {
                let tasks = outboxes.iter().map(|outbox| outbox.task).collect();
                Self::Several(Several::Custom { choose: make(), tasks, row: Batch::default() })
            }
            _ if outboxes.len() == 1 => Self::First,
            Grouping::Global => Self::First,
            Grouping::All => Self::Several(Several::All),
            Grouping::LocalOrShuffle if !local.is_empty() => shuffle(local),
            Grouping::Shuffle | Grouping::LocalOrShuffle | Grouping::None => shuffle(all.collect()),
            Grouping::Fields(key) => Self::Fields { key: columns(key) },
            Grouping::PartialKey(key) => {
                Self::PartialKey { key: columns(key), sent: vec![0; outboxes.len()] }
            }
        }
    }

    /// The one of `count` receivers that gets the tuple, for a grouping that picks one.
    #[inline(always)]
    pub fn pick(&mut self, tuple: &impl Tuple, count: usize) -> Result<usize, &mut Several> {
        Ok(match self {
            Self::First => 0,
            Self::Fields { key } => key::pick(hash(tuple, key), count),
            Self::Shuffle { ring, turn, .. } => {
                *turn = if *turn + 1 < ring.len() { *turn + 1 } else { 0 };
                ring[*turn]
            }
            Self::PartialKey { key, sent } => {
                let hash = hash(tuple, key);
                let first = key::pick(hash, count);
                let other = key::pick(key::fold(hash, !hash), count - 1);
                let second = other + usize::from(other >= first);
                let index = if sent[second] < sent[first] { second } else { first };
                sent[index] += 1;
                index
            }
            Self::Several(several) => return Err(several),
        })
    }

    /// Has a shuffle pass over the tasks that have fallen behind.
    pub fn observe_load(&mut self, outboxes: &[Outbox]) {
        let Self::Shuffle { candidates, ring, .. } = self else { return };
        let backlog = |index: usize| outboxes[index].channel.backlog();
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

impl Several {
    /// Fills `chosen` with task ids, which the caller checks.
    pub fn choose(
        &mut self,
        tuple: &impl Tuple,
        fields: &[String],
        outboxes: &[Outbox],
        direct: Option<TaskId>,
        chosen: &mut Vec<TaskId>,
    ) {
        chosen.clear();
        match self {
            Self::All => chosen.extend(outboxes.iter().map(|outbox| outbox.task)),
            Self::Direct => {
                chosen.extend(direct.filter(|&task| index_of(task, outboxes).is_some()));
            }
            Self::Custom { choose, tasks, row } => {
                row.reset(fields.len());
                row.push(tuple);
                choose(row.row(fields, 0), tasks, chosen);
            }
        }
    }
}

/// A bolt's tasks are consecutive.
#[inline]
pub(super) fn index_of(task: TaskId, outboxes: &[Outbox]) -> Option<usize> {
    Some(task.wrapping_sub(outboxes[0].task) as usize).filter(|&index| index < outboxes.len())
}

#[inline(always)]
fn hash(tuple: &impl Tuple, key: &[usize]) -> u64 {
    // With one field there is nothing to look up, and the compiler knows its type.
    if tuple.width() == 1 {
        return key::extend(0, tuple.cell(0));
    }
    key.iter().fold(0, |hash, &column| key::extend(hash, tuple.cell(column)))
}
