use std::io::{self, Write};

use anyhow::Context;
use squall_topology::{Bolt, Output, Result, Row, ValueRef};

/// Writes each tuple to the job's output as a line of JSON, before it is acked.
#[derive(Clone, Debug, Default)]
pub struct Print {
    lines: Vec<u8>,
}

impl Bolt for Print {
    type Input<'a> = Row<'a>;

    fn execute(&mut self, row: Row, _: &mut Output) -> Result<()> {
        ValueRef::write_json_object(row.entries(), &mut self.lines)?;
        self.lines.push(b'\n');
        Ok(())
    }

    fn end_batch(&mut self) -> Result<()> {
        // Under one lock, so that the lines of two tasks never mix.
        let mut stdout = io::stdout().lock();
        let written = stdout.write_all(&self.lines).and_then(|()| stdout.flush());
        self.lines.clear();
        written.context("cannot write to the job's output")
    }
}
