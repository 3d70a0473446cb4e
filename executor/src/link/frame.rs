//! A frame between workers: two lengths, a postcard header, and a payload of raw buffers.

use anyhow::{Result, ensure};
use bytes::{Buf, Bytes};
use bytes_utils::SegmentedBuf;
use serde::{Deserialize, Serialize};
use squall_topology::TaskId;
use squall_topology::engine::{Batch, Marker};
use squall_topology::plan::ChannelId;

use crate::acking::Notice;

#[derive(Debug, Serialize, Deserialize)]
pub enum Header {
    /// A batch follows.
    Tuples(ChannelId),
    Marker(ChannelId, Marker),
    /// Credits follow.
    Verdicts {
        spout: TaskId,
        from: TaskId,
        notices: Vec<Notice>,
    },
    Credit {
        channel: ChannelId,
        bytes: usize,
    },
}

/// Of the header, and of the payload.
const LENGTHS_BYTES: usize = 8;

pub fn write(out: &mut Vec<u8>, header: &Header, payload: &[u8]) {
    let start = out.len();
    out.extend_from_slice(&[0; LENGTHS_BYTES]);
    postcard::to_io(header, &mut *out).expect("writing to memory");
    let lengths =
        [out.len() - start - LENGTHS_BYTES, payload.len()].map(|it| (it as u32).to_le_bytes());
    out[start..start + LENGTHS_BYTES].copy_from_slice(lengths.as_flattened());
    out.extend_from_slice(payload);
}

/// Leaves the batch good only to be refilled.
pub fn of_tuples(channel: ChannelId, batch: &mut Batch) -> Vec<Vec<u8>> {
    let mut pieces = vec![Vec::new()];
    write(&mut pieces[0], &Header::Tuples(channel), &[]);
    let payload_start = pieces[0].len();
    batch.encode(&mut pieces);
    let payload_bytes = pieces.iter().map(Vec::len).sum::<usize>() - payload_start;
    pieces[0][LENGTHS_BYTES / 2..LENGTHS_BYTES]
        .copy_from_slice(&(payload_bytes as u32).to_le_bytes());
    pieces
}

/// Cuts frames from what has arrived, and leaves their payloads in QUIC's buffers. No I/O.
pub struct Reader {
    arrived: SegmentedBuf<Bytes>,
    limit: usize,
    /// Of the next frame, once they have arrived.
    lengths: Option<[usize; 2]>,
}

impl Reader {
    pub fn new(limit: usize) -> Self {
        Self { arrived: SegmentedBuf::new(), limit, lengths: None }
    }

    pub fn push(&mut self, chunk: Bytes) {
        self.arrived.push(chunk);
    }

    /// The payload must be read to its end.
    pub fn next_frame(&mut self) -> Result<Option<(Header, impl Buf)>> {
        let arrived = &mut self.arrived;
        if self.lengths.is_none() && arrived.remaining() >= LENGTHS_BYTES {
            self.lengths = Some([(); 2].map(|()| arrived.get_u32_le() as usize));
        }
        let Some([header, payload]) = self.lengths else { return Ok(None) };
        let (length, limit) = (header + payload, self.limit);
        ensure!(length <= limit, "a frame of {length} bytes is over the limit of {limit}");
        if arrived.remaining() < length {
            return Ok(None);
        }
        self.lengths = None;
        Ok(Some((postcard::from_bytes(&arrived.copy_to_bytes(header))?, arrived.take(payload))))
    }
}
