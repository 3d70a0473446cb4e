//! A frame between workers: its length, a postcard header, and a payload of raw buffers.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use squall_topology::TaskId;
use squall_topology::engine::Marker;
use squall_topology::plan::ChannelId;
use tokio::io::{AsyncRead, AsyncReadExt};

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

/// A buffer that one huge tuple has grown past this is given back.
const KEPT_BYTES: usize = 4 << 20;
const LENGTH_BYTES: usize = 4;

pub fn write(out: &mut Vec<u8>, header: &Header, payload: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; LENGTH_BYTES]);
    postcard::to_io(header, &mut *out).expect("writing to memory");
    payload(out);
    let length = (out.len() - start - LENGTH_BYTES) as u32;
    out[start..start + LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
}

pub struct Reader<Stream> {
    stream: Stream,
    limit: usize,
    buffer: Vec<u8>,
}

impl<Stream: AsyncRead + Unpin> Reader<Stream> {
    pub fn new(stream: Stream, limit: usize) -> Self {
        Self { stream, limit, buffer: Vec::new() }
    }

    pub async fn next(&mut self) -> Result<(Header, &[u8])> {
        let mut length = [0; LENGTH_BYTES];
        self.stream.read_exact(&mut length).await?;
        let length = u32::from_le_bytes(length) as usize;
        ensure!(
            length <= self.limit,
            "a frame of {length} bytes is over the limit of {}",
            self.limit
        );
        if self.buffer.len() < length || self.buffer.len() > KEPT_BYTES.max(4 * length) {
            // Zeroed pages cost nothing until the bytes arrive.
            self.buffer = vec![0; length.next_power_of_two()];
        }
        self.stream.read_exact(&mut self.buffer[..length]).await?;
        Ok(postcard::take_from_bytes(&self.buffer[..length])?)
    }
}
