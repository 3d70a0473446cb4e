//! From tuples to the bytes of a file.

use anyhow::{bail, ensure};
use squall_topology::{Result, Row, ValueRef};

/// How a sink writes each tuple.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SinkFormat {
    /// An object on each line.
    #[default]
    JsonLines,
    /// One text field, which must not hold a line's end.
    Lines,
    /// With a header in each file. Null is empty, and what is not text is written as JSON.
    Csv { separator: u8 },
}

impl SinkFormat {
    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::JsonLines => "jsonl",
            Self::Lines => "txt",
            Self::Csv { .. } => "csv",
        }
    }
}

/// The records of one batch.
pub enum Encoder {
    Json(Vec<u8>),
    Lines(Vec<u8>),
    Csv(Box<csv::Writer<Vec<u8>>>, Vec<u8>),
}

impl Encoder {
    pub fn new(format: SinkFormat) -> Self {
        match format {
            SinkFormat::JsonLines => Self::Json(Vec::new()),
            SinkFormat::Lines => Self::Lines(Vec::new()),
            SinkFormat::Csv { separator } => {
                let writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
                Self::Csv(Box::new(writer), Vec::new())
            }
        }
    }

    /// What each file opens with.
    pub fn header(format: SinkFormat, fields: &[String]) -> Result<Vec<u8>> {
        let mut encoder = Self::new(format);
        if let Self::Csv(writer, _) = &mut encoder {
            writer.write_record(fields)?;
        }
        encoder.into_bytes()
    }

    #[inline]
    pub fn add(&mut self, row: Row, columns: &[usize]) -> Result<()> {
        match self {
            Self::Json(bytes) => {
                let entry = |&column: &usize| (&*row.names()[column], row.value_at(column));
                ValueRef::write_json_object(columns.iter().map(entry), bytes)?;
                bytes.push(b'\n');
            }
            Self::Lines(bytes) => {
                let line: &str = row.field_at(columns[0])?;
                let is_one = memchr::memchr2(b'\n', b'\r', line.as_bytes()).is_none();
                ensure!(is_one, "the text has a line break: write it as jsonl or csv");
                bytes.extend_from_slice(line.as_bytes());
                bytes.push(b'\n');
            }
            Self::Csv(writer, json) => {
                for &column in columns {
                    match row.value_at(column) {
                        ValueRef::Null => writer.write_field("")?,
                        ValueRef::Text(text) => writer.write_field(text)?,
                        other => {
                            json.clear();
                            other.write_json(json)?;
                            // Bytes come as base64 in quotes.
                            let quotes = usize::from(matches!(other, ValueRef::Bytes(_)));
                            writer.write_field(&json[quotes..json.len() - quotes])?;
                        }
                    }
                }
                writer.write_record(None::<&[u8]>)?;
            }
        }
        Ok(())
    }

    pub fn into_bytes(self) -> Result<Vec<u8>> {
        match self {
            Self::Json(bytes) | Self::Lines(bytes) => Ok(bytes),
            Self::Csv(writer, _) => writer.into_inner().or_else(|error| bail!("{error}")),
        }
    }
}
