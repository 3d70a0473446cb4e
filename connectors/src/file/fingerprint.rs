//! Tells a file that has only grown from one that has been replaced.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use xxhash_rust::xxh3::xxh3_64;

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
