//! From a tuple to the bytes of a message.

use std::ops::Range;

use squall_topology::{Result, Row, Streams, ValueRef};

use crate::columns::{Columns, append};

/// A place in a buffer. `None` is a null.
pub type Span = Option<Range<usize>>;

/// Which of a tuple's values make a message's key and its payload.
#[derive(Clone, Debug, Default)]
pub struct Encoder {
    pub key: Option<String>,
    /// Without it, the payload is the whole tuple as a JSON object.
    pub value: Option<String>,
}

impl Encoder {
    pub fn check(&self, streams: &Streams) -> Result<()> {
        Columns::new(self.key.iter().chain(&self.value)).check(streams)
    }

    /// Appends the key and the payload to `buffer`.
    #[inline]
    pub fn encode(&self, row: Row, buffer: &mut Vec<u8>) -> Result<[Span; 2]> {
        let key = match &self.key {
            Some(field) => append(row.field(field)?, buffer)?,
            None => None,
        };
        let start = buffer.len();
        let payload = match &self.value {
            Some(field) => append(row.field(field)?, buffer)?,
            None => {
                ValueRef::write_json_object(row.entries(), buffer)?;
                Some(start..buffer.len())
            }
        };
        Ok([key, payload])
    }
}
