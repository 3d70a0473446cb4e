//! Reading and writing files.

mod copies;
mod fingerprint;
mod follow;
mod listing;
mod pattern;
mod sink;
mod spout;

pub use self::sink::{FileSink, SinkFormat};
pub use self::spout::FileSpout;
pub use crate::records::{Csv, Encoding, Format};

/// A message's id is the number of its file, above its offset there.
const OFFSET_BITS: u32 = 44;
const MAX_FILES: u64 = 1 << (u64::BITS - OFFSET_BITS);

fn id_of(file: u64, offset: u64) -> u64 {
    file << OFFSET_BITS | offset
}

fn file_and_offset(id: u64) -> (u64, u64) {
    (id >> OFFSET_BITS, id & ((1 << OFFSET_BITS) - 1))
}
