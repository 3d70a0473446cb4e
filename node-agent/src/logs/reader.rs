//! Merges a job's segments by time, in bounded memory and with no file kept open.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use squall_protocol::UnixMillis;
use squall_protocol::job::LogChunk;

use super::{RecordHeader, SegmentHeader};

const BATCH_BYTES: usize = 256 << 10;

pub struct Reader {
    directory: PathBuf,
    since: UnixMillis,
    cursors: HashMap<String, Cursor>,
    /// The next record of each segment that has one, by its time and the segment's name.
    due: BTreeMap<(u64, String), RecordHeader>,
}

struct Cursor {
    header: SegmentHeader,
    offset: u64,
    /// The length when last looked at, so that reading ends however fast the writer is.
    end: u64,
}

impl Reader {
    pub fn new(directory: PathBuf, since: Option<UnixMillis>) -> Self {
        let since = since.unwrap_or(0);
        Self { directory, since, cursors: HashMap::new(), due: BTreeMap::new() }
    }

    /// Takes in all that has been written by now.
    pub fn look_at_all(&mut self) -> io::Result<()> {
        let entries = match fs::read_dir(&self.directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            entries => entries?,
        };
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let names = names.collect::<io::Result<BTreeSet<_>>>()?;
        self.cursors.retain(|name, _| names.contains(name));
        self.due.retain(|(_, name), _| names.contains(name));
        self.look_at(names)
    }

    /// Takes in what has been written to these segments.
    pub fn look_at(&mut self, names: BTreeSet<String>) -> io::Result<()> {
        for name in names {
            let Some(file) = self.open(&name)? else { continue };
            let end = file.metadata()?.len();
            if !self.cursors.contains_key(&name) {
                if end < SegmentHeader::BYTES as u64 {
                    continue;
                }
                let Some(header) = SegmentHeader::decode(read_at(&file, 0)?) else { continue };
                let cursor = Cursor { header, offset: SegmentHeader::BYTES as u64, end };
                self.cursors.insert(name.clone(), cursor);
            }
            let cursor = self.cursors.get_mut(&name).expect("it was just added");
            cursor.end = end;
            if let Some(record) = cursor.peek(&file)? {
                self.due.insert((record.micros, name), record);
            }
        }
        Ok(())
    }

    /// The oldest records not yet returned. Empty when there are no more.
    pub fn next_batch(&mut self) -> io::Result<Vec<LogChunk>> {
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        let mut current: Option<(String, File)> = None;
        while batch_bytes < BATCH_BYTES {
            let Some(((_, name), record)) = self.due.pop_first() else { break };
            let file = match current.take() {
                Some((open, file)) if open == name => Some(file),
                _ => self.open(&name)?,
            };
            let Some(file) = file else { continue };
            let cursor = self.cursors.get_mut(&name).expect("a due segment has a cursor");
            let start = cursor.offset + RecordHeader::BYTES as u64;
            cursor.offset = start + u64::from(record.length);
            let at = record.micros / 1000;
            if at >= self.since {
                let mut bytes = vec![0; record.length as usize];
                file.read_exact_at(&mut bytes, start)?;
                batch_bytes += RecordHeader::BYTES + bytes.len();
                let SegmentHeader { role, slot } = cursor.header;
                batch.push(LogChunk { at, role, slot, stderr: record.stderr, bytes });
            }
            if let Some(next) = cursor.peek(&file)? {
                self.due.insert((next.micros, name.clone()), next);
            }
            current = Some((name, file));
        }
        Ok(batch)
    }

    /// `None` if it has been rotated away.
    fn open(&self, name: &str) -> io::Result<Option<File>> {
        match File::open(self.directory.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            file => file.map(Some),
        }
    }
}

impl Cursor {
    /// The next record, if all of it is there.
    fn peek(&self, file: &File) -> io::Result<Option<RecordHeader>> {
        let start = self.offset + RecordHeader::BYTES as u64;
        if start > self.end {
            return Ok(None);
        }
        let record = RecordHeader::decode(read_at(file, self.offset)?);
        Ok((record.length > 0 && start + u64::from(record.length) <= self.end).then_some(record))
    }
}

fn read_at<const N: usize>(file: &File, offset: u64) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset).map(|()| bytes)
}
