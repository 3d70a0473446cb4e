use squall_topology::value::Cell;
use squall_topology::{Bolt, DEFAULT_STREAM, Grouping, Output, Result, Row, State, States};
use squall_topology::{Streams, TaskContext, ValueRef};

use crate::columns::{Appended, Columns, Picked};

/// Emits each tuple's key and that key's running `count`, which is managed state.
#[derive(Clone, Debug)]
pub struct Count {
    by: Columns,
    /// Whether every input is grouped by exactly those fields.
    routed: bool,
    counts: State<i64>,
}

impl Count {
    pub fn by(fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { by: Columns::new(fields), routed: false, counts: State::default() }
    }
}

impl Bolt for Count {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        streams.fields(DEFAULT_STREAM, &[self.by.names(), &["count".to_owned()]].concat());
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

    fn state(&mut self, states: &mut States) {
        states.add(&format!("counts by {}", self.by.names().join(", ")), &mut self.counts);
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        let mut groupings = context.component().inputs.iter().map(|input| &input.grouping);
        self.routed =
            groupings.all(|it| matches!(it, Grouping::Fields(key) if key == self.by.names()));
        Ok(())
    }

    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        let key = Picked(row, self.by.of(row, out)?);
        let count = self.counts.entry(if self.routed { out.key() } else { out.key_of(&key) });
        *count += 1;
        out.emit(Appended(key, Cell::Plain(ValueRef::Int(*count))));
        Ok(())
    }
}
