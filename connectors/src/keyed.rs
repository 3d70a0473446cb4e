//! The key of a bolt that keeps something for each value of some fields.

use squall_topology::{Grouping, Key, Output, Picked, Result, Row, Streams, TaskContext};

use crate::columns::Columns;

#[derive(Clone, Debug)]
pub struct Keyed {
    pub by: Columns,
    /// Whether every input is grouped by exactly those fields.
    routed: bool,
}

impl Keyed {
    pub fn by(fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { by: Columns::new(fields), routed: false }
    }

    /// Refuses inputs that lack the fields, or that scatter a key's tuples over the tasks.
    pub fn check(&self, streams: &Streams) -> Result<()> {
        let by = self.by.names();
        for feed in streams.feeds().iter().filter(|_| streams.parallelism() > 1) {
            let scatters = match &feed.grouping {
                Grouping::Fields(key) => !key.iter().all(|field| by.contains(field)),
                // The others are chosen on purpose.
                other => {
                    matches!(other, Grouping::Shuffle | Grouping::LocalOrShuffle | Grouping::None)
                }
            };
            anyhow::ensure!(
                !scatters,
                "each of its tasks would count only a part of each key: give its input from `{}` \
                 the fields grouping, by {}",
                feed.component,
                by.join(", ")
            );
        }
        self.by.check(streams)
    }

    pub fn prepare(&mut self, context: &TaskContext) {
        let mut groupings = context.component().inputs.iter().map(|input| &input.grouping);
        self.routed =
            groupings.all(|it| matches!(it, Grouping::Fields(key) if key == self.by.names()));
    }

    /// The tuple's key, as values and for managed state.
    #[inline(always)]
    pub fn of<'a, 'o>(
        &'a mut self,
        row: Row<'a>,
        out: &'o mut Output,
    ) -> Result<(Picked<'a, Row<'a>>, Key<'o>)> {
        let values = Picked(row, self.by.of(row, out)?);
        let key = if self.routed { out.key() } else { out.key_of(&values) };
        Ok((values, key))
    }
}
