//! The records of some text, a part at a time. A record is known by its offset.

use std::io;
use std::mem::take;
use std::ops::Range;

use super::framing::{Cut, Framing};
use super::input::Input;

/// Reads grow from the first size to the last, since one record may be all that is wanted.
const FIRST_READ_BYTES: usize = 1000;
const BLOCK_BYTES: usize = 128 << 10;
/// What is kept of a record that is too long.
const EXCERPT_BYTES: usize = 1 << 10;

/// An offset, and the record there without its ending.
pub type Record<'a> = (u64, Result<&'a str, Box<Flaw>>);

/// A record that cannot be text.
#[derive(Debug)]
pub struct Flaw {
    pub bytes: Vec<u8>,
    /// Continues a sentence that begins with the record's place.
    pub problem: String,
}

pub struct Reader {
    input: Input,
    framing: Framing,
    max_record_bytes: usize,
    /// Checked to be UTF-8 all at once.
    block: String,
    /// What has been read beyond the block.
    rest: Vec<u8>,
    /// Of the next record: in the block, and in the text.
    cursor: usize,
    offset: u64,
    /// Records that start here or later are another part's.
    end: u64,
    read_bytes: usize,
    /// The offset is inside a line that is not wanted.
    skipping: bool,
}

impl Reader {
    /// It begins with lines, and with all of the text as its part.
    pub(super) fn new(input: Input, max_record_bytes: usize) -> Self {
        Self {
            offset: input.start,
            input,
            framing: Framing::Lines,
            max_record_bytes,
            block: String::new(),
            rest: Vec::new(),
            cursor: 0,
            end: u64::MAX,
            read_bytes: FIRST_READ_BYTES,
            skipping: false,
        }
    }

    pub(super) fn frame(&mut self, framing: Framing) {
        self.framing = framing;
    }

    pub(super) fn max_record_bytes(&self) -> usize {
        self.max_record_bytes
    }

    /// Where the next record starts.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether a record can be reached without reading all before it.
    pub fn can_seek(&self) -> bool {
        self.input.can_seek()
    }

    /// Nothing more will be written, so the last record needs no ending.
    pub fn stop_growing(&mut self) {
        self.input.growing = false;
    }

    /// Goes on with the records that start in those bytes, and that it has not passed.
    pub fn turn_to(&mut self, part: Range<u64>) -> io::Result<()> {
        // Only what came before can tell whether a line of CSV starts a row.
        if self.framing == Framing::Lines {
            self.resume_at(part.start)?;
        } else {
            self.read_up_to(part.start)?;
        }
        self.end = part.end;
        Ok(())
    }

    /// Moves on to an offset that an earlier reader of the text has had.
    pub fn resume_at(&mut self, offset: u64) -> io::Result<()> {
        if self.offset >= offset || !self.can_seek() {
            return self.read_up_to(offset);
        }
        self.seek(offset - 1);
        self.skipping = true;
        self.skip_line()
    }

    /// Goes to a record, forwards or back. It must be able to [seek](Self::can_seek).
    pub fn seek(&mut self, offset: u64) {
        self.input.seek(offset);
        self.block.clear();
        self.rest.clear();
        (self.cursor, self.offset, self.read_bytes) = (0, offset, FIRST_READ_BYTES);
        self.skipping = false;
    }

    #[inline(always)]
    pub fn next(&mut self) -> io::Result<Option<Record<'_>>> {
        if self.offset >= self.end {
            return Ok(None);
        }
        let cut = match self.framing.cut(&self.block.as_bytes()[self.cursor..], false) {
            Some(cut) if cut.content <= self.max_record_bytes => cut,
            _ => match self.refill()? {
                Some(Ok(cut)) => cut,
                Some(Err((offset, flaw))) => return Ok(Some((offset, Err(flaw)))),
                None => return Ok(None),
            },
        };
        let (offset, text) = (self.offset, &self.block[self.cursor..self.cursor + cut.content]);
        self.cursor += cut.length;
        self.offset += cut.length as u64;
        Ok(Some((offset, Ok(text))))
    }

    fn read_up_to(&mut self, offset: u64) -> io::Result<()> {
        let end = std::mem::replace(&mut self.end, offset);
        while self.next()?.is_some() {}
        self.end = end;
        Ok(())
    }

    /// Loads a block that starts with the next record. If that cannot be text, steps over it.
    #[cold]
    #[allow(clippy::type_complexity)]
    fn refill(&mut self) -> io::Result<Option<Result<Cut, (u64, Box<Flaw>)>>> {
        let mut unread = take(&mut self.block).into_bytes();
        unread.drain(..take(&mut self.cursor));
        unread.append(&mut self.rest);
        self.rest = unread;
        self.skip_line()?;
        if self.skipping || self.offset >= self.end {
            return Ok(None);
        }
        let (offset, mut last) = (self.offset, false);
        let cut = loop {
            match self.framing.cut(&self.rest, last) {
                Some(cut) if cut.content <= self.max_record_bytes => break cut,
                None if self.rest.len() <= self.max_record_bytes + 1 => {}
                _ => return Ok(Some(Err((offset, self.pass_long_record()?)))),
            }
            last = !self.read_more()?;
            if last && (self.input.growing || self.rest.is_empty()) {
                // It may be one of many that wait for more.
                self.rest.shrink_to_fit();
                self.read_bytes = FIRST_READ_BYTES;
                return Ok(None);
            }
        };
        self.make_block(cut.length);
        if self.block.len() >= cut.length {
            return Ok(Some(Ok(cut)));
        }
        let mut bytes = take(&mut self.block).into_bytes();
        let missing = cut.length - bytes.len();
        bytes.extend(self.rest.drain(..missing));
        bytes.truncate(cut.content);
        self.offset += cut.length as u64;
        let problem = match self.input.transcoded {
            Some(encoding) => format!("is not {encoding}: set `encoding` to what it is"),
            None => "is not UTF-8: save it as UTF-8, or set `encoding`, as in windows-1252".into(),
        };
        Ok(Some(Err((offset, Box::new(Flaw { bytes, problem })))))
    }

    /// Takes all that is good text, up to the last line's end or the `first` record's.
    fn make_block(&mut self, first: usize) {
        let ending = memchr::memrchr2(b'\n', b'\r', &self.rest);
        let mut length = ending.map_or(first, |at| first.max(at + 1));
        if self.input.transcoded.is_some() {
            let replaced = memchr::memmem::find(&self.rest[..length], "\u{fffd}".as_bytes());
            length = replaced.unwrap_or(length);
        }
        let beyond = self.rest.split_off(length);
        self.block = match String::from_utf8(std::mem::replace(&mut self.rest, beyond)) {
            Ok(block) => block,
            Err(error) => {
                let (valid, invalid) = error.as_bytes().split_at(error.utf8_error().valid_up_to());
                self.rest = [invalid, &self.rest].concat();
                String::from_utf8_lossy(valid).into_owned()
            }
        };
    }

    fn pass_long_record(&mut self) -> io::Result<Box<Flaw>> {
        let limit = self.max_record_bytes;
        if self.framing != Framing::Lines {
            // There is no telling where the next row starts.
            return Err(io::Error::other(format!(
                "the row at byte {} is longer than the limit of {limit} bytes: look for a quote \
                 that is not closed, or raise `max_tuple_bytes`",
                self.offset
            )));
        }
        let bytes = self.rest[..EXCERPT_BYTES.min(limit)].to_vec();
        self.discard(limit);
        self.skipping = true;
        let problem = format!("is longer than the limit of {limit} bytes");
        Ok(Box::new(Flaw { bytes, problem }))
    }

    /// It is still `skipping` afterwards if the line's end has yet to be written.
    fn skip_line(&mut self) -> io::Result<()> {
        let mut last = false;
        while self.skipping {
            if let Some(cut) = Framing::Lines.cut(&self.rest, last) {
                self.discard(cut.length);
                self.skipping = false;
            } else {
                self.discard(self.rest.len() - usize::from(self.rest.ends_with(b"\r")));
                last = !self.read_more()?;
                if last && self.input.growing {
                    break;
                }
            }
        }
        Ok(())
    }

    fn discard(&mut self, bytes: usize) {
        self.rest.drain(..bytes);
        self.offset += bytes as u64;
    }

    /// Returns whether there was any more.
    fn read_more(&mut self) -> io::Result<bool> {
        let filled = self.rest.len();
        let wanted = self.read_bytes.max(filled / 2);
        self.rest.resize(filled + wanted, 0);
        let read = self.input.fill(&mut self.rest[filled..]);
        self.rest.truncate(filled + read.as_ref().map_or(0, |read| *read));
        let read = read?;
        // After a short read the next is likely to find nothing, and its buffer is zeroed in vain.
        self.read_bytes =
            if read < wanted { FIRST_READ_BYTES } else { (wanted * 4).min(BLOCK_BYTES) };
        Ok(read > 0)
    }
}
