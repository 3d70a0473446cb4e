//! From stored bytes to those of UTF-8 text.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use squall_topology::{Error, Result};

const HEAD_BYTES: u64 = 4 << 10;
const GZIP_MARK: &[u8] = b"\x1f\x8b";
const ZIP_MARK: &[u8] = b"PK\x03\x04";
/// Enough for any mark that opens a file.
const MARK_BYTES: usize = 4;

type Stream = Box<dyn Read + Send + Sync>;

/// A text encoding, parsed from a name such as `windows-1252`, `utf-16le` or `shift_jis`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(&'static encoding_rs::Encoding);

impl FromStr for Encoding {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = encoding_rs::Encoding::for_label_no_replacement(name.as_bytes());
        known.map(Self).with_context(|| {
            format!("`{name:.60}` is not an encoding such as utf-8, windows-1252 or utf-16le")
        })
    }
}

/// Bytes that can be read at any offset.
pub trait Content: Send + Sync {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
}

impl Content for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }
}

impl Content for Vec<u8> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.get(offset as usize..).unwrap_or_default().read(buffer)
    }
}

#[derive(Clone)]
struct Cursor {
    content: Arc<dyn Content>,
    offset: u64,
    growing: bool,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.content.read_at(buffer, self.offset)?;
        self.offset += read as u64;
        // A decoder that had seen the end would read no more.
        if read == 0 && self.growing { Err(ErrorKind::WouldBlock.into()) } else { Ok(read) }
    }
}

/// Some content, and what its first bytes say of it.
pub struct Origin {
    start: Cursor,
    gzip: bool,
    encoding: &'static encoding_rs::Encoding,
    bom_bytes: usize,
}

impl Origin {
    /// A byte order mark goes before the `given` encoding. `None` if it is too early to tell.
    pub fn examine(
        content: Arc<dyn Content>,
        given: Option<Encoding>,
        growing: bool,
    ) -> Result<Option<Self>> {
        let start = Cursor { content, offset: 0, growing };
        let mut head = read_head(start.clone())?;
        let gzip = head.starts_with(GZIP_MARK);
        if gzip {
            head = read_head(MultiGzDecoder::new(start.clone()))?;
        }
        ensure!(
            !head.starts_with(ZIP_MARK),
            "it is a zip archive, as an .xlsx file is: unpack it, or save the sheet as CSV"
        );
        let unmarked = (given.map_or(UTF_8, |given| given.0), 0);
        let (encoding, bom_bytes) = encoding_rs::Encoding::for_bom(&head).unwrap_or(unmarked);
        if growing && head.len() < MARK_BYTES && !(encoding == UTF_8 && head.contains(&b'\n')) {
            return Ok(None);
        }
        // UTF-16 can pass for UTF-8, but for its NULs.
        if given != Some(Encoding(UTF_8)) && encoding.decode(&head).0.contains('\0') {
            ensure!(
                !is_utf32(&head),
                "it looks like UTF-32, which cannot be read: save it as UTF-8"
            );
            let nuls = |from| head.iter().skip(from).step_by(2).filter(|&&byte| byte == 0).count();
            let order = if nuls(0) > nuls(1) { "be" } else { "le" };
            bail!(
                "it has NUL bytes, so it does not look like {} text: set `encoding: utf-16{order}` \
                 if that is what it is, or `encoding: utf-8` if the NULs belong there",
                encoding.name()
            );
        }
        Ok(Some(Self { start, gzip, encoding, bom_bytes }))
    }
}

fn is_utf32(head: &[u8]) -> bool {
    [u32::from_le_bytes, u32::from_be_bytes].iter().any(|order| {
        let mut points = head.as_chunks::<4>().0.iter().map(|word| order(*word));
        points.next().is_some_and(|first| (1..=0xffff).contains(&first))
            && points.all(|point| char::from_u32(point).is_some())
    })
}

fn read_head(from: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    or_nothing_yet(from.take(HEAD_BYTES).read_to_end(&mut head))?;
    Ok(head)
}

fn or_nothing_yet(read: io::Result<usize>) -> io::Result<usize> {
    read.or_else(|error| match error.kind() {
        ErrorKind::WouldBlock => Ok(0),
        ErrorKind::UnexpectedEof | ErrorKind::InvalidInput => {
            Err(io::Error::other(format!("its gzip data is damaged or cut short ({error})")))
        }
        _ => Err(error),
    })
}

/// Text on its way in. Offsets count its bytes, not the stored ones.
pub struct Input {
    cursor: Cursor,
    /// Read in place of the cursor, if the stored bytes are not the text.
    decoded: Option<Stream>,
    /// The encoding, if it is not UTF-8. What it cannot decode comes as U+FFFD.
    pub transcoded: Option<&'static str>,
    /// The offset of the first byte.
    pub start: u64,
    pub growing: bool,
}

impl Input {
    pub fn open(Origin { start, gzip, encoding, bom_bytes }: &Origin) -> io::Result<Self> {
        let mut cursor = start.clone();
        let mut decoded = gzip.then(|| Box::new(MultiGzDecoder::new(start.clone())) as Stream);
        match &mut decoded {
            Some(stream) => stream.read_exact(&mut [0; MARK_BYTES][..*bom_bytes])?,
            None => cursor.offset = *bom_bytes as u64,
        }
        let transcoded = (*encoding != UTF_8).then(|| encoding.name());
        if transcoded.is_some() {
            let bytes = decoded.unwrap_or_else(|| Box::new(cursor.clone()));
            let mut builder = DecodeReaderBytesBuilder::new();
            decoded = Some(Box::new(builder.encoding(Some(encoding)).build(bytes)));
        }
        Ok(Self { decoded, transcoded, start: cursor.offset, growing: cursor.growing, cursor })
    }

    pub fn can_seek(&self) -> bool {
        self.decoded.is_none()
    }

    pub fn seek(&mut self, offset: u64) {
        self.cursor.offset = offset;
    }

    /// Reads until the buffer is full, or there is no more for now.
    pub fn fill(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            let read = match &mut self.decoded {
                Some(stream) => stream.read(&mut buffer[filled..]),
                None => self.cursor.read(&mut buffer[filled..]),
            };
            match or_nothing_yet(read)? {
                0 => break,
                read => filled += read,
            }
        }
        Ok(filled)
    }
}
