//! The records in a file or a request: lines, JSON Lines or CSV, gzipped or not.

mod csv;
mod decoder;
mod framing;
mod input;
mod reader;
pub(crate) mod scan;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use squall_topology::{Result, TaskContext};

pub use self::csv::{Csv, Scratch};
pub(crate) use self::csv::{check_separator, is_blank};
pub use self::decoder::{Decoder, Format};
pub use self::input::{Content, Encoding};
use self::input::{Input, Origin};
pub use self::reader::Reader;

/// Files that have been joined have one at the start of each.
pub(crate) const BOM: &str = "\u{feff}";
/// Ctrl-Z, with which some Windows programs end a file.
const END_MARK: u8 = 0x1a;

/// How to read documents.
#[derive(Clone, Debug)]
pub struct Reading {
    pub format: Format,
    pub encoding: Option<Encoding>,
    pub max_record_bytes: usize,
}

impl Default for Reading {
    fn default() -> Self {
        Self { format: Format::Lines, encoding: None, max_record_bytes: 16 << 20 }
    }
}

impl Reading {
    /// Limits a record to what the job's tuples can hold.
    pub fn fit(&mut self, context: &TaskContext) {
        let max_tuple_bytes = context.plan().settings.max_tuple_bytes;
        self.max_record_bytes = crate::source::room_for_record(max_tuple_bytes);
    }
}

/// One file or request, past its header.
pub struct Document {
    pub reader: Reader,
    pub decoder: Arc<Decoder>,
    origin: Origin,
    /// A second reader, and the lines that it has passed. Only errors need line numbers.
    counter: Option<Box<(Reader, u64)>>,
}

impl Document {
    /// `None` if too little has been written to it to hold a record.
    pub fn open(
        content: Arc<dyn Content>,
        reading: &Reading,
        growing: bool,
    ) -> Result<Option<Self>> {
        let Some(origin) = Origin::examine(content, reading.encoding, growing)? else {
            return Ok(None);
        };
        let start = || io::Result::Ok(Reader::new(Input::open(&origin)?, reading.max_record_bytes));
        let mut reader = start()?;
        let decoder = match &reading.format {
            Format::Lines => Decoder::Lines,
            Format::JsonLines(members) => Decoder::Json(members.clone()),
            Format::Csv(csv) => match csv.read_header(&mut reader, start)? {
                Some(layout) => Decoder::Csv(layout),
                None => return Ok(None),
            },
        };
        Ok(Some(Self { reader, decoder: Arc::new(decoder), origin, counter: None }))
    }

    /// The number of the line at `offset`, which is no less than last time.
    pub fn line_number(&mut self, offset: u64) -> io::Result<u64> {
        let (reader, passed) = &mut **match &mut self.counter {
            Some(counter) => counter,
            none => {
                let reader =
                    Reader::new(Input::open(&self.origin)?, self.reader.max_record_bytes());
                none.insert(Box::new((reader, 0)))
            }
        };
        reader.turn_to(0..offset)?;
        while reader.next()?.is_some() {
            *passed += 1;
        }
        Ok(*passed + 1)
    }
}
