//! Frames: a little-endian `u32` length, then that many bytes of postcard.

use std::pin::pin;
use std::task::{Context, Waker};

use bytes::Bytes;
use quinn::{RecvStream, SendStream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use squall_protocol::limits::MAX_FRAME_BYTES;
use squall_protocol::{Call, Refusal};

use crate::{Error, Result};

const HEADER_BYTES: usize = 4;

fn oversized(bytes: usize, limit: usize) -> Error {
    Error::Frame(format!("a frame of {bytes} bytes is over the limit of {limit}"))
}

/// The sending half of a stream. Dropping it ends the stream after what was sent, which arrives
/// as long as some handle keeps the connection open.
#[derive(Debug)]
pub struct Sender {
    stream: SendStream,
    unsent: Bytes,
}

impl Sender {
    pub fn new(stream: SendStream) -> Self {
        Self { stream, unsent: Bytes::new() }
    }

    /// If this is cancelled, the next send completes any frame that was begun.
    pub async fn send<T: Serialize + ?Sized>(&mut self, message: &T) -> Result<()> {
        let mut frame = postcard::to_extend(message, vec![0; HEADER_BYTES])
            .map_err(|error| Error::Frame(format!("a message cannot be encoded: {error}")))?;
        let length = frame.len() - HEADER_BYTES;
        if length > MAX_FRAME_BYTES {
            return Err(oversized(length, MAX_FRAME_BYTES));
        }
        frame[..HEADER_BYTES].copy_from_slice(&(length as u32).to_le_bytes());
        self.flush().await?;
        self.unsent = frame.into();
        self.flush().await
    }

    async fn flush(&mut self) -> Result<()> {
        while !self.unsent.is_empty() {
            self.stream.write_chunks(std::slice::from_mut(&mut self.unsent)).await?;
        }
        Ok(())
    }

    /// Sends one reply to a call of type `C`.
    pub async fn reply<C: Call>(&mut self, reply: &C::Reply) -> Result<()> {
        self.send(&Ok::<_, Refusal>(reply)).await
    }

    /// Answers an [offer](crate::Connection::offer), unless its caller leaves first. With no reply,
    /// it is refused as not run.
    pub async fn take_up<C: Call>(
        &mut self,
        reply: impl Future<Output = Option<C::Reply>>,
    ) -> Result<()> {
        let reply = tokio::select! {
            () = self.abandoned() => return Ok(()),
            reply = reply => reply,
        };
        match reply {
            Some(reply) => self.reply::<C>(&reply).await,
            None => self.refuse(&Refusal::Unavailable("it cannot be taken yet".into())).await,
        }
    }

    pub async fn refuse(&mut self, refusal: &Refusal) -> Result<()> {
        self.send(&Err::<(), _>(refusal)).await
    }

    /// Resolves once the peer has stopped listening, or the connection is gone.
    pub fn abandoned(&self) -> impl Future<Output = ()> + Send + use<> {
        let stopped = self.stream.stopped();
        async move {
            stopped.await.ok();
        }
    }

    /// For raw bytes after a frame (it is an `AsyncWrite`), and for the stream's priority.
    pub fn raw(&mut self) -> &mut SendStream {
        &mut self.stream
    }
}

/// The receiving half of a stream. It never reads past the frame asked for.
#[derive(Debug)]
pub struct Receiver {
    stream: RecvStream,
    next: PartialFrame,
}

impl Receiver {
    pub fn new(stream: RecvStream) -> Self {
        Self { stream, next: PartialFrame::new(MAX_FRAME_BYTES) }
    }

    /// The next frame, or `None` if the stream ended between frames. Cancel-safe.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        loop {
            let missing = self.next.missing()?;
            if missing == 0 {
                return self.next.take().map(Some);
            }
            match self.stream.read_chunk(missing, true).await? {
                Some(chunk) => self.next.extend(&chunk.bytes),
                None if self.next.bytes.is_empty() => return Ok(None),
                None => return Err(Error::Lost("the stream ended inside a frame".into())),
            }
        }
    }

    /// The next frame, where the stream must not end yet. Cancel-safe.
    pub async fn expect<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.receive().await?.ok_or_else(Error::ended_early)
    }

    /// For raw bytes after a frame (it is an `AsyncRead`).
    pub fn raw(&mut self) -> &mut RecvStream {
        &mut self.stream
    }

    pub fn set_limit(&mut self, limit: usize) {
        self.next.limit = limit;
    }
}

/// To drop a stream whose end has come but not been read costs a packet, which tells the peer to stop.
impl Drop for Receiver {
    fn drop(&mut self) {
        _ = pin!(self.stream.read_chunk(0, true)).poll(&mut Context::from_waker(Waker::noop()));
    }
}

/// What has arrived of one frame, header included. No I/O.
#[derive(Debug)]
pub struct PartialFrame {
    limit: usize,
    bytes: Vec<u8>,
}

impl PartialFrame {
    pub fn new(limit: usize) -> Self {
        Self { limit, bytes: Vec::new() }
    }

    /// The most that may be added next. Zero once the frame is whole.
    pub fn missing(&self) -> Result<usize> {
        let length = self.bytes.first_chunk().map_or(0, |&h| u32::from_le_bytes(h) as usize);
        if length > self.limit {
            return Err(oversized(length, self.limit));
        }
        Ok(HEADER_BYTES + length - self.bytes.len())
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Decodes a whole frame, and starts on the next.
    pub fn take<T: DeserializeOwned>(&mut self) -> Result<T> {
        match postcard::take_from_bytes(&std::mem::take(&mut self.bytes)[HEADER_BYTES..]) {
            Ok((message, [])) => Ok(message),
            Ok(_) => Err(Error::Frame("a frame is garbled: bytes follow its message".into())),
            Err(error) => Err(Error::Frame(format!("a frame is garbled: {error}"))),
        }
    }
}
