//! Picks fields that are named at run time out of a row, and builds tuples without copying.

use std::ops::Range;

use anyhow::Context;
use squall_topology::value::Cell;
use squall_topology::{Output, Result, Row, Streams, Tuple, ValueRef};

/// Named fields, and their place in each of a bolt's inputs once that is known.
#[derive(Clone, Debug)]
pub struct Columns {
    names: Vec<String>,
    by_input: Vec<Option<Vec<usize>>>,
}

impl Columns {
    pub fn new(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { names: names.into_iter().map(Into::into).collect(), by_input: Vec::new() }
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Refuses a topology in which an input lacks one of the fields.
    pub fn check(&self, streams: &Streams) -> Result<()> {
        streams.inputs().iter().try_for_each(|fields| locate(&self.names, fields).map(drop))
    }

    #[inline]
    pub fn of(&mut self, row: Row, out: &Output) -> Result<&[usize]> {
        let input = out.origin().input;
        if self.by_input.len() <= input {
            self.by_input.resize(input + 1, None);
        }
        Ok(match &mut self.by_input[input] {
            Some(columns) => columns,
            unknown => unknown.insert(locate(&self.names, row.names())?),
        })
    }
}

fn locate(names: &[String], fields: &[String]) -> Result<Vec<usize>> {
    let column = |name| {
        let found = fields.iter().position(|field| field == name);
        found.with_context(|| format!("an input has no field `{name}`, only {}", fields.join(", ")))
    };
    names.iter().map(column).collect()
}

/// A tuple and one more value.
pub struct Appended<'a, T>(pub T, pub Cell<'a>);

impl<T: Tuple> Tuple for Appended<'_, T> {
    #[inline]
    fn width(&self) -> usize {
        self.0.width() + 1
    }

    #[inline]
    fn cell(&self, index: usize) -> Cell<'_> {
        if index < self.0.width() { self.0.cell(index) } else { self.1 }
    }
}

/// Text and bytes go as they are, and other values as JSON.
#[inline]
pub(crate) fn append(value: ValueRef, buffer: &mut Vec<u8>) -> Result<Option<Range<usize>>> {
    let start = buffer.len();
    match value {
        ValueRef::Null => return Ok(None),
        ValueRef::Text(text) => buffer.extend_from_slice(text.as_bytes()),
        ValueRef::Bytes(bytes) => buffer.extend_from_slice(bytes),
        other => other.write_json(buffer)?,
    }
    Ok(Some(start..buffer.len()))
}
