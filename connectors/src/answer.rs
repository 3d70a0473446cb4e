use anyhow::ensure;
use squall_topology::{Bolt, Output, Result, Row, Streams, ValueRef};

/// Answers a request with one field of each tuple: text as it is, and anything else as JSON.
#[derive(Clone, Debug)]
pub struct Answer(pub String);

impl Bolt for Answer {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        for fields in streams.inputs() {
            let (field, has) = (&self.0, fields.join(", "));
            ensure!(fields.contains(field), "an input has no field `{field}`, only {has}");
        }
        Ok(())
    }

    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        match row.field(&self.0)? {
            ValueRef::Text(text) => out.answer(text),
            other => out.answer(other.to_value()),
        }
        Ok(())
    }
}
