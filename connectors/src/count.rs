use squall_topology::value::Cell;
use squall_topology::{Bolt, DEFAULT_STREAM, Output, Result, Row, State, States};
use squall_topology::{Streams, TaskContext, ValueRef};

use crate::columns::Appended;
use crate::keyed::Keyed;

/// Emits each tuple's key and that key's running `count`, which is managed state.
#[derive(Clone, Debug)]
pub struct Count {
    key: Keyed,
    counts: State<i64>,
}

impl Count {
    pub fn by(fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: Keyed::by(fields), counts: State::default() }
    }
}

impl Bolt for Count {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        streams.fields(DEFAULT_STREAM, &[self.key.by.names(), &["count".to_owned()]].concat());
        self.key.check(streams)
    }

    fn state(&mut self, states: &mut States) {
        states.add(&format!("counts by {}", self.key.by.names().join(", ")), &mut self.counts);
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        self.key.prepare(context);
        Ok(())
    }

    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        let (values, key) = self.key.of(row, out)?;
        let count = self.counts.entry(key);
        *count += 1;
        out.emit(Appended(values, Cell::Plain(ValueRef::Int(*count))));
        Ok(())
    }
}
