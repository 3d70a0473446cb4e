//! From tuples to the bytes of a file.

use anyhow::ensure;
use squall_topology::{Result, Row, ValueRef};

use crate::records::scan::find;
use crate::records::{BOM, is_blank};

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
    Csv(CsvRows),
}

impl Encoder {
    pub fn new(format: SinkFormat) -> Self {
        match format {
            SinkFormat::JsonLines => Self::Json(Vec::new()),
            SinkFormat::Lines => Self::Lines(Vec::new()),
            SinkFormat::Csv { separator } => Self::Csv(CsvRows { separator, ..Default::default() }),
        }
    }

    /// What each file opens with.
    pub fn header(format: SinkFormat, fields: &[String]) -> Result<Vec<u8>> {
        let mut encoder = Self::new(format);
        if let Self::Csv(rows) = &mut encoder {
            rows.add(fields.iter().map(|field| ValueRef::Text(field)))?;
        }
        Ok(std::mem::take(encoder.bytes()))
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
            Self::Csv(rows) => rows.add(columns.iter().map(|&column| row.value_at(column)))?,
        }
        Ok(())
    }

    /// The caller empties them.
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        let (Self::Json(bytes) | Self::Lines(bytes) | Self::Csv(CsvRows { bytes, .. })) = self;
        bytes
    }
}

#[derive(Default)]
pub struct CsvRows {
    separator: u8,
    bytes: Vec<u8>,
    json: Vec<u8>,
}

impl CsvRows {
    fn add<'a>(&mut self, values: impl Iterator<Item = ValueRef<'a>>) -> Result<()> {
        let Self { separator, bytes, json } = self;
        let start = bytes.len();
        for (place, value) in values.enumerate() {
            if place > 0 {
                bytes.push(*separator);
            }
            let field: &[u8] = match value {
                ValueRef::Null => continue,
                ValueRef::Text(text) => text.as_bytes(),
                other => {
                    json.clear();
                    other.write_json(json)?;
                    // Bytes come as base64 in quotes.
                    let quotes = usize::from(matches!(other, ValueRef::Bytes(_)));
                    &json[quotes..json.len() - quotes]
                }
            };
            write_field(field, *separator, bytes);
        }
        // Readers skip a blank row.
        if is_blank(&bytes[start..], *separator) {
            let first = bytes[start..].iter().take_while(|byte| *byte != separator).count();
            bytes.insert(start + first, b'"');
            bytes.insert(start, b'"');
        }
        bytes.push(b'\n');
        Ok(())
    }
}

#[inline(always)]
fn write_field(field: &[u8], separator: u8, bytes: &mut Vec<u8>) {
    if find(field, [separator, b'"', b'\n', b'\r']).is_none() && !field.starts_with(BOM.as_bytes())
    {
        return bytes.extend_from_slice(field);
    }
    bytes.push(b'"');
    let mut rest = field;
    while let Some(quote) = find(rest, *b"\"") {
        bytes.extend_from_slice(&rest[..=quote]);
        bytes.push(b'"');
        rest = &rest[quote + 1..];
    }
    bytes.extend_from_slice(rest);
    bytes.push(b'"');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_is_quoted_where_a_reader_would_change_or_skip_it() {
        let mut rows = CsvRows { separator: b',', ..Default::default() };
        for row in [["", ""], [" ", ""], ["", "a"], ["\"a\"", "b,c"], ["\u{feff}", "d\n"]] {
            rows.add(row.into_iter().map(ValueRef::Text)).unwrap();
        }
        let expected = "\"\",\n\" \",\n,a\n\"\"\"a\"\"\",\"b,c\"\n\"\u{feff}\",\"d\n\"\n";
        assert_eq!(str::from_utf8(&rows.bytes), Ok(expected));
    }
}
