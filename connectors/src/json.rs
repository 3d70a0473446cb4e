use anyhow::ensure;
use squall_topology::{Bolt, DEFAULT_STREAM, Output, Result, Row, Streams, Value};

use crate::columns::Columns;

/// Reads a text field as a JSON object, and emits some of its members as fields.
///
/// `user.id` reaches into a nested object. A missing member is null, blank text is skipped, and
/// anything else that is not an object fails the tuple.
#[derive(Clone, Debug)]
pub struct ParseJson {
    field: Columns,
    members: Vec<String>,
}

impl ParseJson {
    pub fn new(field: &str, members: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            field: Columns::new([field]),
            members: members.into_iter().map(Into::into).collect(),
        }
    }
}

impl Bolt for ParseJson {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        streams.fields(DEFAULT_STREAM, &self.members);
        self.field.check(streams)
    }

    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        let text: &str = row.field_at(self.field.of(row, out)?[0])?;
        if text.trim_start().is_empty() {
            return Ok(());
        }
        let object = Value::from_json(text)?;
        ensure!(matches!(object, Value::Map(_)), "expected a JSON object");
        out.emit(self.members.iter().map(|path| member(&object, path)).collect::<Vec<_>>());
        Ok(())
    }
}

/// A key that itself has a dot in it goes before a nested one.
fn member<'a>(object: &'a Value, path: &str) -> Option<&'a Value> {
    let Value::Map(entries) = object else { return None };
    let get = |wanted: &str| entries.iter().rfind(|(key, _)| key == wanted).map(|(_, value)| value);
    get(path).or_else(|| {
        let (first, rest) = path.split_once('.')?;
        member(get(first)?, rest)
    })
}
