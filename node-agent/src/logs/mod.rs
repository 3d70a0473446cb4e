//! Containers' output on disk.
//!
//! A job has a directory, and each launch a few segments in it, named `LAUNCH.NUMBER`. A segment is
//! a header and then records, each of whole lines from one stream. Only its shim writes to it.

mod follow;
mod reader;
mod retention;
#[cfg(test)]
mod tests;
mod writer;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use squall_protocol::container::ContainerRole;

pub use self::follow::Followers;
pub use self::reader::Reader;
pub use self::retention::Retention;
pub use self::writer::Writer;

/// A longer line is broken, so that a record fits in a frame.
pub const MAX_LINE_BYTES: usize = 4 << 20;
const SEGMENT_BYTES: u64 = 8 << 20;
const SEGMENTS_PER_LAUNCH: u64 = 4;

/// Its last byte is the version of the format.
const MAGIC: [u8; 4] = *b"SQL\x01";
const ROLES: [ContainerRole; 3] =
    [ContainerRole::Master, ContainerRole::Worker, ContainerRole::Task];

/// The launch that writes a log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    /// The job's.
    pub directory: PathBuf,
    pub launch: String,
    pub role: ContainerRole,
    pub slot: u32,
}

#[derive(Clone, Copy)]
struct SegmentHeader {
    role: ContainerRole,
    slot: u32,
}

impl SegmentHeader {
    const BYTES: usize = 9;

    fn encode(self) -> Vec<u8> {
        let role = ROLES.iter().position(|role| *role == self.role).expect("all are listed");
        [&MAGIC[..], &[role as u8], &self.slot.to_le_bytes()].concat()
    }

    fn decode(bytes: [u8; Self::BYTES]) -> Option<Self> {
        let (&role, slot) = bytes.strip_prefix(&MAGIC)?.split_first()?;
        let slot = u32::from_le_bytes(slot.try_into().ok()?);
        Some(Self { role: *ROLES.get(usize::from(role))?, slot })
    }
}

#[derive(Clone, Copy)]
struct RecordHeader {
    /// Since 1970. Rises with each record of a launch.
    micros: u64,
    length: u32,
    stderr: bool,
}

impl RecordHeader {
    const BYTES: usize = 13;

    fn encode(self) -> Vec<u8> {
        [&self.micros.to_le_bytes()[..], &self.length.to_le_bytes(), &[self.stderr.into()]].concat()
    }

    fn decode(bytes: [u8; Self::BYTES]) -> Self {
        let [micros @ .., a, b, c, d, stderr] = bytes;
        let length = u32::from_le_bytes([a, b, c, d]);
        Self { micros: u64::from_le_bytes(micros), length, stderr: stderr != 0 }
    }
}
