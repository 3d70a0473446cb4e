use std::fmt;
use std::sync::Arc;

use crate::{Row, TaskId};

pub(crate) type Chooser = Box<dyn FnMut(Row, &[TaskId], &mut Vec<TaskId>)>;

/// Which of a bolt's tasks receive each tuple.
#[derive(Clone)]
pub enum Grouping {
    /// Each task in turn, passing over those that have fallen behind.
    Shuffle,
    /// A shuffle among the tasks in the sender's worker, or among all if it has none.
    LocalOrShuffle,
    /// Equal values of these fields go to the same task.
    Fields(Vec<String>),
    /// Equal values go to one of two tasks, whichever has had fewer. This spreads hot keys.
    PartialKey(Vec<String>),
    /// Every task.
    All,
    /// The first task.
    Global,
    /// Any task: a shuffle.
    None,
    /// The task that the sender names.
    Direct,
    /// Made by [`Grouping::custom`].
    Custom(Arc<dyn Fn() -> Chooser + Send + Sync>),
}

impl Grouping {
    /// The fields that decide alone which task a tuple goes to.
    pub(crate) fn state_key(&self) -> Option<&[String]> {
        match self {
            Self::Fields(key) => Some(key),
            Self::Global => Some(&[]),
            _ => None,
        }
    }

    /// `choose(tuple, tasks, chosen)` adds the tasks that should get the tuple to `chosen`. Each
    /// sending task has its own clone of it.
    pub fn custom<F>(choose: F) -> Self
    where
        F: FnMut(Row, &[TaskId], &mut Vec<TaskId>) + Clone + Send + Sync + 'static,
    {
        Self::Custom(Arc::new(move || Box::new(choose.clone())))
    }

    /// As a manifest writes it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Shuffle => "shuffle",
            Self::LocalOrShuffle => "local-or-shuffle",
            Self::Fields(_) => "fields",
            Self::PartialKey(_) => "partial-key",
            Self::All => "all",
            Self::Global => "global",
            Self::None => "none",
            Self::Direct => "direct",
            Self::Custom(_) => "custom",
        }
    }

    /// The fields that it groups by, if it is one that does.
    pub fn key(&self) -> Option<&[String]> {
        match self {
            Self::Fields(key) | Self::PartialKey(key) => Some(key),
            _ => None,
        }
    }
}

impl fmt::Debug for Grouping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.key().map_or(Ok(()), |key| key.fmt(f))
    }
}
