//! Appends to a launch's log, and rotates it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use super::{RecordHeader, SEGMENT_BYTES, SEGMENTS_PER_LAUNCH, SegmentHeader, Source};

pub struct Writer {
    source: Source,
    /// With its length. Opened by the first write, so that a silent container costs no file.
    segment: Option<(File, u64)>,
    next_number: u64,
    last_micros: u64,
}

impl Writer {
    pub fn new(source: Source) -> Self {
        Self { source, segment: None, next_number: 0, last_micros: 0 }
    }

    /// A failure closes the segment, so a torn record is always the last in its file.
    pub fn write(&mut self, stderr: bool, lines: &[u8]) -> io::Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        self.last_micros = now.max(self.last_micros + 1);
        let header = RecordHeader { micros: self.last_micros, length: lines.len() as u32, stderr };
        let record = [&header.encode(), lines].concat();
        let (mut file, length) = match self.segment.take() {
            Some((file, length)) if length + record.len() as u64 <= SEGMENT_BYTES => (file, length),
            _ => (self.rotate()?, SegmentHeader::BYTES as u64),
        };
        file.write_all(&record)?;
        self.segment = Some((file, length + record.len() as u64));
        Ok(())
    }

    fn rotate(&mut self) -> io::Result<File> {
        if let Some(oldest) = self.next_number.checked_sub(SEGMENTS_PER_LAUNCH) {
            // The agent may have removed it already.
            let _ = fs::remove_file(self.path(oldest));
        }
        fs::create_dir_all(&self.source.directory)?;
        let mut file = File::create(self.path(self.next_number))?;
        let Source { role, slot, .. } = self.source;
        file.write_all(&SegmentHeader { role, slot }.encode())?;
        self.next_number += 1;
        Ok(file)
    }

    fn path(&self, number: u64) -> PathBuf {
        self.source.directory.join(format!("{}.{number:08}", self.source.launch))
    }
}
