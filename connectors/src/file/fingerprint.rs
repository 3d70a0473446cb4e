//! Tells a file that has only grown from one that has been replaced.

use std::fs::File;
use std::io;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::records::Content;

const SAMPLE_BYTES: u64 = 4 << 10;

/// A length, and a hash of both ends of that much of the file.
pub type Fingerprint = (u64, u64);

pub fn take(file: &File, length: u64) -> io::Result<Fingerprint> {
    let sample = length.min(SAMPLE_BYTES);
    let mut ends = vec![0; 2 * sample as usize];
    let (first, last) = ends.split_at_mut(sample as usize);
    // What a short read leaves is zeros, which makes another hash.
    file.read_at(first, 0).and(file.read_at(last, length - sample))?;
    Ok((length, xxh3_64(&ends)))
}

/// A file that gives nothing more once it has been emptied and written afresh, since an offset
/// would then lead into the middle of some other record.
pub struct Pinned {
    file: Arc<File>,
    head: Fingerprint,
}

impl Pinned {
    pub fn new(file: Arc<File>, length: u64) -> io::Result<Self> {
        Ok(Self { head: take(&file, length.min(SAMPLE_BYTES))?, file })
    }
}

impl Content for Pinned {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let read = self.file.read_at(buffer, offset)?;
        Ok(if read > 0 && take(&self.file, self.head.0)? == self.head { read } else { 0 })
    }
}
