use squall_topology::{Bolt, DEFAULT_STREAM, Output, Picked, Result, Row, Streams};

use crate::columns::Columns;

/// Passes on only the named fields, in that order.
#[derive(Clone, Debug)]
pub struct Project(Columns);

impl Project {
    pub fn new(fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(Columns::new(fields))
    }
}

impl Bolt for Project {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        streams.fields(DEFAULT_STREAM, self.0.names());
        self.0.check(streams)
    }

    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        let columns = self.0.of(row, out)?;
        out.emit(Picked(row, columns));
        Ok(())
    }
}
