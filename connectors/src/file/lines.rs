//! The lines of a file, a part at a time. A line is known by its offset, so nothing is kept for it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const BLOCK_BYTES: usize = 128 << 10;
/// The first read when only one line is wanted.
const LINE_BYTES: usize = 1 << 10;
const BOM: &str = "\u{feff}";

#[derive(Debug, PartialEq)]
pub enum Line<'a> {
    Text(&'a str),
    NotUtf8,
    TooLong,
}

#[derive(Debug)]
pub struct Lines {
    file: File,
    max_line_bytes: usize,
    /// Whole lines, checked to be UTF-8 all at once.
    block: String,
    /// Of the next line: in the block, and in the file.
    cursor: usize,
    offset: u64,
    /// Lines that start here or later are another part's.
    end: u64,
    ran_out: bool,
    /// An offset, and how many lines end before it.
    counted: (u64, u64),
}

impl Lines {
    /// It has no lines until it is [turned](Self::turn_to) to a part.
    pub fn new(file: File, max_line_bytes: usize) -> Self {
        let (block, cursor, offset, end, ran_out, counted) = Default::default();
        Self { file, max_line_bytes, block, cursor, offset, end, ran_out, counted }
    }

    /// Goes on with the lines that start in those bytes, which lie after the last part's.
    pub fn turn_to(&mut self, part: Range<u64>) -> io::Result<()> {
        if self.offset < part.start {
            (self.offset, self.cursor) = (self.line_after(part.start - 1)?, self.block.len());
        }
        self.end = part.end;
        Ok(())
    }

    /// Where the next line starts.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether it has come to the end of the file, and not only of a part.
    pub fn ran_out(&self) -> bool {
        self.ran_out
    }

    /// The next line and its offset.
    #[inline]
    pub fn next(&mut self) -> io::Result<Option<(u64, Line<'_>)>> {
        let offset = self.offset;
        if offset >= self.end {
            return Ok(None);
        }
        if self.cursor == self.block.len() {
            if let Some(unreadable) = self.refill()? {
                return Ok(Some((offset, unreadable)));
            }
            if self.block.is_empty() {
                (self.end, self.ran_out) = (offset, true);
                return Ok(None);
            }
        }
        let rest = &self.block[self.cursor..];
        let length = first_line_length(rest.as_bytes());
        self.cursor += length;
        self.offset += length as u64;
        let text = &rest[content(&rest.as_bytes()[..length], offset)];
        Ok(Some((offset, Line::Text(text))))
    }

    /// Reads a line again. One that is too long is cut short.
    pub fn at(&self, offset: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_past_newline(offset, LINE_BYTES, &mut bytes)?;
        if bytes.is_empty() {
            return Err(io::Error::other("it was cut short while being read"));
        }
        bytes.truncate(first_line_length(&bytes));
        if bytes.len() > self.max_line_bytes {
            bytes.truncate(LINE_BYTES);
        }
        Ok(bytes[content(&bytes, offset)].to_vec())
    }

    /// The number of the line at `offset`, which is no less than last time.
    pub fn number(&mut self, offset: u64) -> io::Result<u64> {
        let (counted, newlines) = &mut self.counted;
        let mut block = vec![0; (offset - *counted).min(BLOCK_BYTES as u64) as usize];
        while *counted < offset {
            block.truncate((offset - *counted) as usize);
            self.file.read_exact_at(&mut block, *counted)?;
            *newlines += memchr::memchr_iter(b'\n', &block).count() as u64;
            *counted += block.len() as u64;
        }
        Ok(*newlines + 1)
    }

    /// Loads the lines at the offset. If the first cannot be text, steps over it and says why.
    #[cold]
    fn refill(&mut self) -> io::Result<Option<Line<'static>>> {
        let mut bytes = std::mem::take(&mut self.block).into_bytes();
        self.cursor = 0;
        self.read_past_newline(self.offset, BLOCK_BYTES, &mut bytes)?;
        let first = first_line_length(&bytes);
        if first > self.max_line_bytes {
            self.offset = self.line_after(self.offset)?;
            return Ok(Some(Line::TooLong));
        }
        if self.offset == 0 && bytes == BOM.as_bytes() {
            return Ok(None);
        }
        let whole = |bytes: &[u8]| memchr::memrchr(b'\n', bytes).map(|last| last + 1);
        let limit = bytes.len().min(self.max_line_bytes);
        bytes.truncate(whole(&bytes[..limit]).unwrap_or(first));
        self.block = match String::from_utf8(bytes) {
            Ok(block) => block,
            Err(error) => {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                let Some(length) = whole(valid) else {
                    self.offset += first as u64;
                    return Ok(Some(Line::NotUtf8));
                };
                String::from_utf8_lossy(&valid[..length]).into_owned()
            }
        };
        Ok(None)
    }

    /// Reads up to `step` bytes at a time, until a newline, the file's end or the limit on a line.
    fn read_past_newline(&self, offset: u64, step: usize, bytes: &mut Vec<u8>) -> io::Result<()> {
        let mut filled = 0;
        loop {
            bytes.resize(filled + step.max(filled / 4), 0);
            let read = self.file.read_at(&mut bytes[filled..], offset + filled as u64)?;
            let found = memchr::memchr(b'\n', &bytes[filled..filled + read]).is_some();
            filled += read;
            if found || read == 0 || filled > self.max_line_bytes {
                bytes.truncate(filled);
                return Ok(());
            }
        }
    }

    /// Where the first line that starts after `offset` does so.
    fn line_after(&self, mut offset: u64) -> io::Result<u64> {
        let mut bytes = Vec::new();
        loop {
            self.read_past_newline(offset, LINE_BYTES, &mut bytes)?;
            let length = first_line_length(&bytes);
            offset += length as u64;
            if length == 0 || bytes[length - 1] == b'\n' {
                return Ok(offset);
            }
        }
    }
}

/// With its newline.
#[inline]
fn first_line_length(bytes: &[u8]) -> usize {
    memchr::memchr(b'\n', bytes).map_or(bytes.len(), |newline| newline + 1)
}

/// A line less its ending, and less the mark that may open a file.
#[inline]
fn content(line: &[u8], offset: u64) -> Range<usize> {
    let start = if offset == 0 && line.starts_with(BOM.as_bytes()) { BOM.len() } else { 0 };
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    start..line.strip_suffix(b"\r").unwrap_or(line).len()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const MAX: usize = 2 << 20;

    /// Reads every part in turn, and checks that each line replays as it was first read.
    fn read(contents: &[u8], parts: u64) -> Vec<String> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(contents).unwrap();
        let mut seen = Vec::new();
        for part in 0..parts {
            let edge = |part| contents.len() as u64 * part / parts;
            let mut lines = Lines::new(file.try_clone().unwrap(), MAX);
            lines.turn_to(edge(part)..edge(part + 1)).unwrap();
            while let Some((offset, line)) = lines.next().unwrap() {
                if let Line::Text(text) = line {
                    seen.push(text.to_owned());
                    assert_eq!(lines.at(offset).unwrap(), seen[seen.len() - 1].as_bytes());
                } else {
                    let why = format!("{line:?}");
                    seen.push(format!("{why} {}", lines.number(offset).unwrap()));
                }
            }
        }
        seen
    }

    #[test]
    fn any_number_of_parts_holds_each_line_once_however_the_file_was_saved() {
        let lines = ["one", "", "暴风雨 来了", "a\rb", "last"];
        let saved = [
            lines.join("\n"),
            lines.join("\n") + "\n",
            format!("\u{feff}{}\r\n", lines.join("\r\n")),
        ];
        for text in saved {
            for parts in 1..50 {
                assert_eq!(read(text.as_bytes(), parts), lines, "{text:?} in {parts}");
            }
        }
        assert!(read(b"", 3).is_empty() && read(BOM.as_bytes(), 3).is_empty());
    }

    #[test]
    fn lines_may_cross_blocks_and_outgrow_them() {
        let mut lines: Vec<_> = (0..3_000).map(|n| format!("{n}{}", "雨".repeat(n % 90))).collect();
        lines.insert(1_000, "雨".repeat(400_000));
        for parts in [1, 7] {
            assert!(read(lines.join("\r\n").as_bytes(), parts) == lines);
        }
    }

    #[test]
    fn a_line_that_cannot_be_text_is_named_and_the_rest_is_read() {
        let contents = [b"a\ncaf\xe9\nb\n", &[b'x'; 2 * MAX][..], b"\nc\n\xff"].concat();
        for parts in [1, 4] {
            assert_eq!(
                read(&contents, parts),
                ["a", "NotUtf8 2", "b", "TooLong 4", "c", "NotUtf8 6"]
            );
        }
    }
}
