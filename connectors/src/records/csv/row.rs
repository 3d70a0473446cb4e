//! The fields of a row, borrowed from it. Wrong quoting is an error, since any reading is a guess.

use std::ops::{Range, RangeInclusive};

use squall_topology::value::Cell;
use squall_topology::{Tuple, ValueRef};

use crate::numbers::{is_long_decimal, read_number};
use crate::records::framing::closing_quote;
use crate::records::scan::find;
use crate::records::{BOM, END_MARK};

/// The columns of one file.
pub struct Layout {
    pub(super) separator: u8,
    pub(super) columns: Vec<Column>,
    /// A row may leave out the nameless columns at the header's end.
    pub(super) widths: RangeInclusive<usize>,
    pub(super) header: Option<Vec<String>>,
}

pub(super) struct Column {
    pub name: String,
    pub place: usize,
    pub is_number: bool,
}

/// Where the fields of the row at hand are. One serves for any number of rows.
#[derive(Debug, Default)]
pub struct Scratch {
    spans: Vec<Span>,
    unescaped: String,
}

#[derive(Debug)]
enum Span {
    InRow(Range<usize>),
    /// In a column of numbers, once it has been read.
    Int(i64),
    Unescaped(Range<usize>),
}

pub struct Fields<'a> {
    row: &'a str,
    scratch: &'a Scratch,
    columns: &'a [Column],
}

impl Layout {
    /// `None` for a blank row.
    pub fn fields<'a>(
        &'a self,
        row: &'a str,
        scratch: &'a mut Scratch,
    ) -> Result<Option<Fields<'a>>, String> {
        let row = if row.starts_with(BOM) { self.first_of_joined_file(row)? } else { row };
        if is_blank(row, self.separator) {
            return Ok(None);
        }
        scratch.split(row, self.separator)?;
        let width = scratch.spans.len();
        if !self.widths.contains(&width) {
            return Err(format!(
                "has {width} field{} in place of {}: check `separator`, and quote the values that \
                 hold one",
                if width == 1 { "" } else { "s" },
                self.widths.end()
            ));
        }
        for column in self.columns.iter().filter(|column| column.is_number) {
            let text = scratch.field(row, column.place);
            match text.parse() {
                Ok(int) => scratch.spans[column.place] = Span::Int(int),
                Err(_) => check_number(text, &column.name)?,
            }
        }
        Ok(Some(Fields { row, scratch, columns: &self.columns }))
    }

    /// The row without its BOM, or a blank one in place of a repeated header.
    #[cold]
    fn first_of_joined_file<'a>(&self, row: &'a str) -> Result<&'a str, String> {
        let row = row.trim_start_matches(BOM);
        match &self.header {
            Some(header) if names(row, self.separator).as_ref() == Ok(header) => Ok(""),
            Some(_) if !is_blank(row, self.separator) => Err(format!(
                "starts with a byte order mark, so another file was joined on here, and \
                 `{row:.60}` is not the first one's header: keep the files apart"
            )),
            _ => Ok(row),
        }
    }
}

#[inline(never)]
fn check_number(text: &str, name: &str) -> Result<(), String> {
    if !text.trim().is_empty() && read_number(text).is_none() {
        return Err(format!(
            "has `{text:.60}` in column `{name}`, which is not a number such as 1234.5: write it \
             so, or take the column out of `numbers`"
        ));
    }
    if is_long_decimal(text) {
        return Err(format!(
            "has `{text:.60}` in column `{name}`, which a float would round: take the column out \
             of `numbers` to keep it as text"
        ));
    }
    Ok(())
}

/// Spreadsheets write an empty row as its separators.
#[inline]
pub(crate) fn is_blank(row: impl AsRef<[u8]>, separator: u8) -> bool {
    row.as_ref().iter().all(|&byte| byte == separator || matches!(byte, b' ' | b'\t' | END_MARK))
}

/// The fields of a header, without the space around them.
pub(super) fn names(row: &str, separator: u8) -> Result<Vec<String>, &'static str> {
    let mut scratch = Scratch::default();
    scratch.split(row, separator)?;
    Ok((0..scratch.spans.len()).map(|place| scratch.field(row, place).trim().to_owned()).collect())
}

impl Scratch {
    #[inline(always)]
    fn split(&mut self, row: &str, separator: u8) -> Result<(), &'static str> {
        self.spans.clear();
        self.unescaped.clear();
        let (bytes, mut start) = (row.as_bytes(), 0);
        while start <= bytes.len() {
            let end = if bytes.get(start) == Some(&b'"') {
                self.quoted(row, start, separator)?
            } else {
                let end = start + find(&bytes[start..], [separator]).unwrap_or(bytes.len() - start);
                self.spans.push(Span::InRow(start..end));
                end
            };
            start = end + 1;
        }
        Ok(())
    }

    /// Returns where the field ends.
    #[inline]
    fn quoted(&mut self, row: &str, open: usize, separator: u8) -> Result<usize, &'static str> {
        let (close, doubled) = closing_quote(row.as_bytes(), open)
            .ok_or("has a quote that is not closed: write a quote inside quotes as \"\"")?;
        if row.as_bytes().get(close + 1).is_some_and(|&next| next != separator) {
            return Err("has text after a closing quote: check `separator`, and write a quote \
                        inside quotes as \"\"");
        }
        if doubled {
            let start = self.unescaped.len();
            // The double of each quote is a piece of its own.
            self.unescaped.extend(row[open + 1..close].split_inclusive('"').step_by(2));
            self.spans.push(Span::Unescaped(start..self.unescaped.len()));
        } else {
            self.spans.push(Span::InRow(open + 1..close));
        }
        Ok(close + 1)
    }

    #[inline(always)]
    fn field<'a>(&'a self, row: &'a str, place: usize) -> &'a str {
        match &self.spans[place] {
            Span::InRow(span) => &row[span.clone()],
            Span::Int(_) => "",
            Span::Unescaped(span) => &self.unescaped[span.clone()],
        }
    }
}

impl Tuple for Fields<'_> {
    #[inline]
    fn width(&self) -> usize {
        self.columns.len()
    }

    #[inline(always)]
    fn cell(&self, index: usize) -> Cell<'_> {
        let Column { place, is_number, .. } = self.columns[index];
        Cell::Plain(match (is_number, &self.scratch.spans[place]) {
            (false, _) => ValueRef::Text(self.scratch.field(self.row, place)),
            (true, &Span::Int(int)) => ValueRef::Int(int),
            (true, _) => other_number(self.scratch.field(self.row, place)),
        })
    }
}

#[inline(never)]
fn other_number(text: &str) -> ValueRef<'_> {
    read_number(text).unwrap_or(ValueRef::Null)
}
