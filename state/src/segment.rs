//! The file of a segment.
//!
//! It opens with `SQUALL-STATE`, a version byte and 16 random bytes, which make each blob unique.
//! Records follow in order of table, group and key. Each is a kind, a group in two bytes, the
//! lengths of a key and of a value in four each, and then those; numbers are little-endian. The
//! first record of a table has its name for a key.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use squall_protocol::BlobHash;
use tempfile::{NamedTempFile, TempPath};

const MAGIC: &[u8; 12] = b"SQUALL-STATE";
const VERSION: u8 = 1;
const NONCE_BYTES: usize = 16;
const BUFFER_BYTES: usize = 64 << 10;

const TABLE: u8 = 0;
const SET: u8 = 1;
const REMOVED: u8 = 2;

/// One key of one of a bolt's states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub table: &'a str,
    pub group: u16,
    pub key: &'a [u8],
    /// `None` if it was removed.
    pub value: Option<&'a [u8]>,
}

impl<'a> Entry<'a> {
    pub(crate) fn order(self) -> (&'a str, u16, &'a [u8]) {
        (self.table, self.group, self.key)
    }
}

pub struct Writer {
    file: BufWriter<NamedTempFile>,
    table: Option<String>,
}

impl Writer {
    pub fn new() -> Result<Self> {
        let mut file = BufWriter::with_capacity(BUFFER_BYTES, NamedTempFile::new()?);
        file.write_all(&[&MAGIC[..], &[VERSION], &rand::random::<[u8; NONCE_BYTES]>()].concat())?;
        Ok(Self { file, table: None })
    }

    pub fn write(&mut self, Entry { table, group, key, value }: Entry) -> Result<()> {
        if self.table.as_deref() != Some(table) {
            self.table = Some(table.to_owned());
            self.record(TABLE, 0, table.as_bytes(), &[])?;
        }
        self.record(
            if value.is_some() { SET } else { REMOVED },
            group,
            key,
            value.unwrap_or_default(),
        )
    }

    fn record(&mut self, kind: u8, group: u16, key: &[u8], value: &[u8]) -> Result<()> {
        let [key_bytes, value_bytes] = [key, value].map(|bytes| (bytes.len() as u32).to_le_bytes());
        let fields = [&[kind][..], &group.to_le_bytes(), &key_bytes, &value_bytes, key, value];
        Ok(fields.into_iter().try_for_each(|field| self.file.write_all(field))?)
    }

    /// The file, which is deleted when dropped, and its length.
    pub fn finish(self) -> Result<(TempPath, u64)> {
        let file = self.file.into_inner().map_err(|error| error.into_error())?;
        let bytes = file.as_file().metadata()?.len();
        Ok((file.into_temp_path(), bytes))
    }
}

pub fn hash(file: &Path) -> Result<BlobHash> {
    Ok(BlobHash(blake3::Hasher::new().update_reader(File::open(file)?)?.finalize().into()))
}

/// Steps through a segment's entries.
pub struct Reader {
    file: BufReader<File>,
    table: String,
    /// The kind, group and key length of the entry at hand.
    at_hand: Option<(u8, u16, usize)>,
    bytes: Vec<u8>,
}

impl Reader {
    /// Stands at the first entry.
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = BufReader::with_capacity(BUFFER_BYTES, File::open(path)?);
        let mut header = [0; MAGIC.len() + 1 + NONCE_BYTES];
        file.read_exact(&mut header)?;
        ensure!(header.starts_with(MAGIC), "this is not a segment of a job's state");
        let version = header[MAGIC.len()];
        ensure!(
            version == VERSION,
            "the state is of version {version}; this build reads {VERSION}"
        );
        let mut reader = Self { file, table: String::new(), at_hand: None, bytes: Vec::new() };
        reader.advance()?;
        Ok(reader)
    }

    pub fn entry(&self) -> Option<Entry<'_>> {
        let (kind, group, key_bytes) = self.at_hand?;
        let (key, value) = self.bytes.split_at(key_bytes);
        Some(Entry { table: &self.table, group, key, value: (kind == SET).then_some(value) })
    }

    pub fn advance(&mut self) -> Result<()> {
        self.at_hand = None;
        while self.at_hand.is_none() && !self.file.fill_buf()?.is_empty() {
            let mut header = [0; 11];
            self.file.read_exact(&mut header)?;
            let [kind, low, high, lengths @ ..] = header;
            let lengths = u64::from_le_bytes(lengths);
            let (key_bytes, value_bytes) = (lengths as u32 as usize, (lengths >> 32) as usize);
            self.bytes.resize(key_bytes + value_bytes, 0);
            self.file.read_exact(&mut self.bytes)?;
            match kind {
                TABLE => str::from_utf8(&self.bytes)?.clone_into(&mut self.table),
                _ => self.at_hand = Some((kind, u16::from_le_bytes([low, high]), key_bytes)),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_still_opens_and_a_later_one_is_refused() {
        let golden = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/golden/segment-1"));
        let mut reader = Reader::open(golden).unwrap();
        for (group, key, value) in [(7, &b"gone"[..], None), (45781, b"storm", Some(&[3][..]))] {
            assert_eq!(reader.entry(), Some(Entry { table: "counts", group, key, value }));
            reader.advance().unwrap();
        }
        assert_eq!(reader.entry(), None);

        let mut bytes = std::fs::read(golden).unwrap();
        bytes[MAGIC.len()] += 1;
        let later = NamedTempFile::new().unwrap();
        std::fs::write(&later, bytes).unwrap();
        assert!(Reader::open(later.path()).err().unwrap().to_string().contains("of version 2"));
    }
}
