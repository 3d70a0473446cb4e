use anyhow::ensure;
use squall_topology::{Bolt, DEFAULT_STREAM, Output, Result, Row, Streams};

use crate::columns::Columns;

/// Emits a `word` for each piece of a text field.
#[derive(Clone, Debug)]
pub struct Split {
    field: Columns,
    separator: Option<String>,
}

impl Split {
    /// Splits at runs of white space.
    pub fn new(field: &str) -> Self {
        Self { field: Columns::new([field]), separator: None }
    }

    /// Splits at each `separator`, and keeps empty pieces.
    pub fn separator(self, separator: impl Into<String>) -> Self {
        Self { separator: Some(separator.into()), ..self }
    }
}

impl Bolt for Split {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        streams.fields(DEFAULT_STREAM, &["word"]);
        ensure!(self.separator.as_deref() != Some(""), "the separator is empty");
        self.field.check(streams)
    }

    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        let text: &str = row.field_at(self.field.of(row, out)?[0])?;
        match &self.separator {
            Some(separator) => text.split(separator).for_each(|word| out.emit((word,))),
            None => crate::words(text).for_each(|word| out.emit((word,))),
        }
        Ok(())
    }
}
