use foldhash::HashMap;
use squall_topology::value::Cell;
use squall_topology::{Bolt, DEFAULT_STREAM, Output, Result, Row, Streams, ValueRef};

use crate::columns::{Appended, Columns, Picked};

/// Emits each tuple's key and that key's running `count`.
///
/// The counts are in the task's memory: they start again when it does, and a replayed tuple counts
/// again.
#[derive(Clone, Debug)]
pub struct Count {
    by: Columns,
    counts: HashMap<Box<[u8]>, i64>,
    key: Vec<u8>,
}

impl Count {
    pub fn by(fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { by: Columns::new(fields), counts: HashMap::default(), key: Vec::new() }
    }
}

impl Bolt for Count {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        streams.fields(DEFAULT_STREAM, &[self.by.names(), &["count".to_owned()]].concat());
        self.by.check(streams)
    }

    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        let columns = self.by.of(row, out)?;
        self.key.clear();
        for &column in columns {
            encode(row.value_at(column), &mut self.key)?;
        }
        let count = match self.counts.get_mut(&self.key[..]) {
            Some(count) => count,
            None => self.counts.entry(self.key[..].into()).or_default(),
        };
        *count += 1;
        out.emit(Appended(Picked(row, columns), Cell::Plain(ValueRef::Int(*count))));
        Ok(())
    }
}

/// Values are one key if the fields grouping takes them for one: `1.0` is `1`, and a map's order
/// does not count. The marks are bytes that UTF-8 never uses.
#[inline]
fn encode(value: ValueRef, key: &mut Vec<u8>) -> Result<()> {
    const TEXT_END: u8 = 0xff;
    const END: u8 = 0xfe;
    const LIST: u8 = 0xfd;
    const MAP: u8 = 0xfc;
    match value {
        ValueRef::Text(text) => {
            key.extend_from_slice(text.as_bytes());
            key.push(TEXT_END);
            return Ok(());
        }
        // Adding zero turns -0.0 into 0.0.
        ValueRef::Float(float) if float.fract() == 0.0 => {
            key.extend(format!("{:.0}", float + 0.0).bytes())
        }
        ValueRef::List(mut items) => {
            key.push(LIST);
            items.try_for_each(|item| encode(item, key))?;
        }
        ValueRef::Map(entries) => {
            key.push(MAP);
            let mut entries: Vec<_> = entries.collect();
            entries.sort_by_key(|(name, _)| *name);
            for (name, value) in entries {
                encode(ValueRef::Text(name), key)?;
                encode(value, key)?;
            }
        }
        other => other.write_json(key)?,
    }
    key.push(END);
    Ok(())
}
