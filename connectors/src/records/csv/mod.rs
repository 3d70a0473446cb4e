//! CSV as in RFC 4180: its settings, and what the top of a file says of its columns.

mod row;

use std::io;

use anyhow::{Context, anyhow, bail, ensure};
use squall_topology::Result;

use self::row::Column;
pub(crate) use self::row::is_blank;
pub use self::row::{Fields, Layout, Scratch};
use super::Reader;
use super::framing::Framing;

/// Those that spreadsheets write.
const SEPARATORS: [u8; 4] = *b",;\t|";

/// Which columns of a CSV file to emit, and how the file is laid out.
///
/// Each value is text, exactly as it was written, unless its column is among the
/// [`numbers`](Self::numbers). Blank rows are skipped.
#[derive(Clone, Debug)]
pub struct Csv {
    fields: Vec<String>,
    numbers: Vec<String>,
    separator: Option<u8>,
    header: bool,
    skip_lines: u32,
}

impl Csv {
    /// The columns to emit, by their names in each file's header.
    pub fn new(fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let fields = fields.into_iter().map(Into::into).collect();
        Self { fields, numbers: Vec::new(), separator: None, header: true, skip_lines: 0 }
    }

    /// Reads these fields as numbers such as `7` and `-1.5`, and as null where they are empty.
    pub fn numbers(self, fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { numbers: fields.into_iter().map(Into::into).collect(), ..self }
    }

    /// Default: a comma, or what a first line such as `sep=;` names.
    pub fn separator(self, separator: u8) -> Self {
        Self { separator: Some(separator), ..self }
    }

    /// Without a header, the fields name all of the columns, in order.
    pub fn header(self, header: bool) -> Self {
        Self { header, ..self }
    }

    /// Passes over this many lines at the top of each file, such as a title.
    pub fn skip_lines(self, skip_lines: u32) -> Self {
        Self { skip_lines, ..self }
    }

    pub(super) fn checked_fields(&self) -> Result<&[String]> {
        ensure!(!self.fields.is_empty(), "name at least one column in `fields`");
        if let Some(stray) = self.numbers.iter().find(|name| !self.fields.contains(name)) {
            bail!("`{stray}` is in `numbers`, but not in `fields`");
        }
        self.separator.map_or(Ok(()), check_separator)?;
        Ok(&self.fields)
    }

    /// Leaves the reader at the first row. `None` if there is none yet. `start` makes another reader.
    pub(super) fn read_header(
        &self,
        reader: &mut Reader,
        start: impl Fn() -> io::Result<Reader>,
    ) -> Result<Option<Layout>> {
        let named = match start()?.next()? {
            Some((_, Ok(line))) => match line.as_bytes() {
                [b's', b'e', b'p', b'=', separator] => Some(*separator),
                _ => None,
            },
            _ => None,
        };
        let separator = named.or(self.separator).unwrap_or(b',');
        check_separator(separator)?;
        let to_rows = |reader: &mut Reader| {
            for _ in 0..self.skip_lines.max(named.is_some().into()) {
                if reader.next()?.is_none() {
                    return Ok(false);
                }
            }
            reader.frame(Framing::Rows { separator });
            io::Result::Ok(true)
        };
        if !to_rows(reader)? {
            return Ok(None);
        }
        if self.header {
            let Some(header) = first_row(reader, separator)? else { return Ok(None) };
            let header = header.map_err(|problem| anyhow!("its header {problem}"))?;
            return self.locate(&header, separator).map(Some);
        }
        let mut scout = start()?;
        to_rows(&mut scout)?;
        let Some(row) = first_row(&mut scout, separator)? else { return Ok(None) };
        if let Ok(row) = row {
            self.check_first_row(&row, separator, named.or(self.separator).is_some())?;
        }
        let width = self.fields.len();
        Ok(Some(self.layout(separator, 0..width, width, width)))
    }

    fn locate(&self, header: &str, separator: u8) -> Result<Layout> {
        let split = row::names(header, separator);
        let names = split.as_deref().unwrap_or_default();
        if let Some(missing) = self.fields.iter().find(|field| !names.contains(field)) {
            let fits = |&other: &u8| row::names(header, other).is_ok_and(|it| it.contains(missing));
            if let Some(other) = SEPARATORS.into_iter().find(fits) {
                bail!("{}", advise(other, "its columns are separated by"));
            }
            let names = split.map_err(|problem| anyhow!("its header {problem}"))?;
            let shown: String = format!("{names:?}").chars().take(300).collect();
            bail!(
                "its header has no column {missing:?}, only {shown}: correct `fields` or \
                 `separator`, pass over a title with `skip_lines`, or set `header: false`"
            );
        }
        let place = |field: &String| {
            let first = names.iter().position(|name| name == field);
            let only = first.filter(|_| first == names.iter().rposition(|name| name == field));
            only.with_context(|| format!("its header has two columns {field:?}: rename one"))
        };
        let places = self.fields.iter().map(place).collect::<Result<Vec<_>>>()?;
        let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        Ok(Layout {
            header: Some(names.to_vec()),
            ..self.layout(separator, places, named, names.len())
        })
    }

    /// With no header to check the settings by, `a;1,5` would pass for two columns.
    fn check_first_row(&self, row: &str, separator: u8, is_certain: bool) -> Result<()> {
        ensure!(
            row::names(row, separator).ok().as_ref() != Some(&self.fields),
            "its first row is a header: remove `header: false`"
        );
        let splits = |&other: &u8| row::names(row, other).is_ok_and(|names| names.len() > 1);
        match SEPARATORS[1..].iter().copied().find(splits).filter(|_| !is_certain) {
            Some(other) => bail!("{}, or to \",\"", advise(other, "its first row has")),
            None => Ok(()),
        }
    }

    fn layout(
        &self,
        separator: u8,
        places: impl IntoIterator<Item = usize>,
        narrowest: usize,
        widest: usize,
    ) -> Layout {
        let column = |(name, place): (&String, usize)| Column {
            name: name.clone(),
            place,
            is_number: self.numbers.contains(name),
        };
        let columns = self.fields.iter().zip(places).map(column).collect();
        Layout { separator, columns, widths: narrowest..=widest, header: None }
    }
}

pub(crate) fn check_separator(separator: u8) -> Result<()> {
    let fits = separator.is_ascii() && !b"\"\r\n".contains(&separator);
    ensure!(fits, "the separator must be an ASCII character, and no quote or line end");
    Ok(())
}

fn advise(separator: u8, finding: &str) -> String {
    let quoted = format!("{:?}", char::from(separator).to_string());
    format!("{finding} {quoted}: set `separator` to {quoted}")
}

/// The first that is not blank, or what is wrong with it.
fn first_row(reader: &mut Reader, separator: u8) -> io::Result<Option<Result<String, String>>> {
    while let Some((_, record)) = reader.next()? {
        match record {
            Ok(text) if row::is_blank(text, separator) => {}
            Ok(text) => return Ok(Some(Ok(text.to_owned()))),
            Err(flaw) => return Ok(Some(Err(flaw.problem))),
        }
    }
    Ok(None)
}
