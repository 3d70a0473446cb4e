//! Where a record ends. A line ends with LF, CRLF or CR.

use memchr::{memchr2, memchr3};

use super::scan::find;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Lines,
    /// A line may end inside a quoted field.
    Rows {
        separator: u8,
    },
}

/// The length of a record, without its ending and with it.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub content: usize,
    pub length: usize,
}

impl Framing {
    /// The first record. `None` if that depends on what follows the bytes, unless they are the `last`.
    #[inline(always)]
    pub fn cut(self, bytes: &[u8], last: bool) -> Option<Cut> {
        match self {
            Self::Lines => end_at(bytes, memchr2(b'\n', b'\r', bytes), last),
            Self::Rows { separator } => row(bytes, separator, last),
        }
    }
}

#[inline(always)]
fn end_at(bytes: &[u8], ending: Option<usize>, last: bool) -> Option<Cut> {
    let content = ending.unwrap_or(bytes.len());
    let length = match bytes[content..] {
        [b'\n', ..] => content + 1,
        [b'\r', b'\n', ..] => content + 2,
        [] | [_] if !last => return None,
        [] => content,
        _ => content + 1,
    };
    Some(Cut { content, length })
}

/// A field whose quotes are wrong ends its row with its first line, and so takes no other row along.
fn row(bytes: &[u8], separator: u8, last: bool) -> Option<Cut> {
    let mut from = 0;
    loop {
        let found = memchr3(b'"', b'\n', b'\r', &bytes[from..]).map(|at| from + at);
        let Some(quote) = found.filter(|&at| bytes[at] == b'"') else {
            return end_at(bytes, found, last);
        };
        if quote > 0 && bytes[quote - 1] != separator {
            from = quote + 1;
            continue;
        }
        let ends_field = |&byte: &u8| byte == separator || byte == b'\n' || byte == b'\r';
        match closing_quote(bytes, quote) {
            Some((close, _)) if matches!(bytes.get(close + 1), Some(b'\n' | b'\r')) => {
                return end_at(bytes, Some(close + 1), last);
            }
            Some((close, _)) if bytes.get(close + 1).is_none_or(ends_field) => from = close + 1,
            None if !last => return None,
            _ => {
                let ending = memchr2(b'\n', b'\r', &bytes[quote..]).map(|at| quote + at);
                return end_at(bytes, ending, last);
            }
        }
    }
}

/// The quote that closes the one at `open`, and whether there are doubled ones between them.
#[inline(always)]
pub fn closing_quote(bytes: &[u8], open: usize) -> Option<(usize, bool)> {
    let (mut from, mut doubled) = (open + 1, false);
    loop {
        let quote = from + find(&bytes[from..], *b"\"")?;
        if bytes.get(quote + 1) != Some(&b'"') {
            return Some((quote, doubled));
        }
        (from, doubled) = (quote + 2, true);
    }
}
