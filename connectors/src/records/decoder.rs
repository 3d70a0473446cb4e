//! From a record to its tuple.

use squall_topology::value::Member;
use squall_topology::{DEFAULT_STREAM, Result, SpoutOutput, Streams, fatal};

use super::csv::{Csv, Fields, Layout, Scratch};
use super::{BOM, END_MARK};
use crate::source::text_or_bytes;
use crate::{DEAD_LETTER_STREAM, Members, OnFailure, Retry};

/// What the records are. Whatever it is, a dead letter has the record as it came, in `line`.
#[derive(Clone, Debug, Default)]
pub enum Format {
    /// Each is emitted as `line`, without its ending.
    #[default]
    Lines,
    /// An object on each line, of which these members are emitted. Blank lines are skipped.
    JsonLines(Members),
    Csv(Csv),
}

impl Format {
    pub fn json_lines(members: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::JsonLines(Members::new(members))
    }

    pub(crate) fn declare(&self, streams: &mut Streams, on_failure: OnFailure) -> Result<()> {
        match self {
            Self::Lines => streams.fields(DEFAULT_STREAM, &["line"]),
            Self::JsonLines(members) => streams.fields(DEFAULT_STREAM, members.names()),
            Self::Csv(csv) => streams.fields(DEFAULT_STREAM, csv.checked_fields()?),
        };
        if let OnFailure::DeadLetter { .. } = on_failure {
            streams.fields(DEAD_LETTER_STREAM, &["line", "cause"]);
        }
        Ok(())
    }
}

/// A format, fitted to one document.
pub enum Decoder {
    Lines,
    Json(Members),
    Csv(Layout),
}

pub enum Decoded<'a> {
    Line(&'a str),
    Members(Vec<Option<Member<'a>>>),
    Fields(Fields<'a>),
}

impl Decoder {
    /// `None` for a blank record. The error continues a sentence that begins with its place.
    #[inline(always)]
    pub fn decode<'a>(
        &'a self,
        text: &'a str,
        scratch: &'a mut Scratch,
    ) -> Result<Option<Decoded<'a>>, String> {
        Ok(match self {
            Self::Lines => Some(Decoded::Line(text)),
            Self::Json(members) => pick(members, text)?.map(Decoded::Members),
            Self::Csv(layout) => layout.fields(text, scratch)?.map(Decoded::Fields),
        })
    }

    /// Sends a record where it now belongs.
    pub fn emit_again(
        &self,
        retry: Retry,
        record: &[u8],
        scratch: &mut Scratch,
        out: &mut SpoutOutput,
    ) -> Result<()> {
        if retry.is_dead_letter() {
            retry.emit(out, (text_or_bytes(Some(record)),));
            return Ok(());
        }
        let decoded =
            str::from_utf8(record).ok().and_then(|text| self.decode(text, scratch).ok()?);
        decoded.ok_or_else(|| fatal("a file changed while it was being read"))?.emit(retry.id, out);
        Ok(())
    }
}

#[inline(never)]
fn pick<'a>(members: &Members, text: &'a str) -> Result<Option<Vec<Option<Member<'a>>>>, String> {
    let text = text.trim_start_matches(BOM);
    if matches!(text.trim_start().as_bytes(), [] | [END_MARK]) {
        return Ok(None);
    }
    let wrong = |why| format!("is {why} (`format: jsonl` takes one whole object on each line)");
    members.pick(text).map(Some).map_err(wrong)
}

impl Decoded<'_> {
    #[inline(always)]
    pub fn emit(self, id: u64, out: &mut SpoutOutput) {
        match self {
            Self::Line(line) => out.emit(id, (line,)),
            Self::Members(members) => emit_apart(id, members, out),
            Self::Fields(fields) => emit_apart(id, fields, out),
        }
    }
}

/// Keeps the loop over plain lines small.
#[inline(never)]
fn emit_apart(id: u64, tuple: impl squall_topology::Tuple, out: &mut SpoutOutput) {
    out.emit(id, tuple);
}
