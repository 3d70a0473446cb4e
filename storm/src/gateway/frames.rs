//! One Thrift connection: framed calls in, and their replies out.

use std::io;

use anyhow::{Context, Result, anyhow, ensure};
use thrift::ApplicationErrorKind;
use thrift::protocol::{TMessageIdentifier, TMessageType};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::wire::{self, Decoder, Value};

/// Nimbus's own default.
pub const MAX_FRAME_BYTES: u32 = 1 << 20;

pub enum Reply {
    /// The result as field 0, a declared exception as its own field, or nothing.
    Declared(Value),
    Undeclared(ApplicationErrorKind, anyhow::Error),
}

/// Serves until the caller hangs up, or sends what is not a call.
pub async fn serve<F: Future<Output = Reply>>(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(String, Value) -> F,
) -> io::Result<()> {
    loop {
        let mut header = TMessageIdentifier::new("", TMessageType::Call, 0);
        let length = stream.read_u32().await?;
        let call = if length <= MAX_FRAME_BYTES {
            let mut frame = vec![0; length as usize];
            stream.read_exact(&mut frame).await?;
            decode(&frame, &mut header).context("a frame does not hold a binary Thrift call")
        } else {
            Err(anyhow!(
                "a frame of {length} bytes is over the limit of {MAX_FRAME_BYTES}: \
                 use Thrift's framed transport, and smaller chunks"
            ))
        };
        let is_broken = call.is_err();
        let reply = match call {
            Ok(arguments) => answer(header.name.clone(), arguments).await,
            Err(error) => Reply::Undeclared(ApplicationErrorKind::ProtocolError, error),
        };
        stream.write_all(&encode(header, reply)).await?;
        if is_broken {
            // To close with input unread would reset the connection, and lose the reply.
            stream.shutdown().await?;
            let mut rest = stream.take(length.into());
            return tokio::io::copy(&mut rest, &mut tokio::io::sink()).await.map(drop);
        }
    }
}

fn decode(frame: &[u8], header: &mut TMessageIdentifier) -> Result<Value> {
    let mut decoder = Decoder::new(frame);
    *header = decoder.header()?;
    ensure!(header.message_type == TMessageType::Call, "it is a {}", header.message_type);
    decoder.body()
}

fn encode(call: TMessageIdentifier, reply: Reply) -> Vec<u8> {
    let (message_type, body) = match reply {
        Reply::Declared(body) => (TMessageType::Reply, body),
        Reply::Undeclared(kind, error) => {
            let message = format!("{error:#}");
            tracing::warn!("{message}");
            let fields = [(1, message.as_str().into()), (2, Value::I32(kind as i32))];
            (TMessageType::Exception, Value::of(fields))
        }
    };
    let message = wire::encode(&TMessageIdentifier { message_type, ..call }, &body);
    [&(message.len() as u32).to_be_bytes(), &message[..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the one reply of a server that echoes.
    async fn exchange(sent: &[u8]) -> (TMessageIdentifier, Value) {
        let (mut client, server) = tokio::io::duplex(1024);
        client.write_all(sent).await.unwrap();
        client.shutdown().await.unwrap();
        serve(server, async |_, arguments| Reply::Declared(arguments)).await.ok();
        let mut reply = vec![0; client.read_u32().await.unwrap() as usize];
        client.read_exact(&mut reply).await.unwrap();
        let mut decoder = Decoder::new(&reply);
        (decoder.header().unwrap(), decoder.body().unwrap())
    }

    #[tokio::test]
    async fn a_reply_has_its_calls_name_and_number() {
        let call = b"\0\0\0\x15\x80\x01\0\x01\0\0\0\x01f\0\0\0\x09\x08\0\x01\0\0\0\x05\0";
        let (header, body) = exchange(call).await;
        assert_eq!(header, TMessageIdentifier::new("f", TMessageType::Reply, 9));
        assert_eq!(body, Value::of([(1, Value::I32(5))]));
    }

    #[tokio::test]
    async fn a_malformed_frame_is_answered_with_the_cause() {
        let cases: [(&[u8], _); 4] = [
            (b"GET / HTTP/1.1\r\n\r\n", "over the limit"),
            (b"\x80\x01\0\x01", "framed transport"),
            (b"\0\0\0\0", "ends too soon"),
            (b"\0\0\0\x0e\x80\x01\0\x02\0\0\0\x01f\0\0\0\x09\0", "it is a Reply"),
        ];
        for (sent, expected) in cases {
            let (header, body) = exchange(sent).await;
            let message = body.field(1, "message", Value::text).unwrap();
            assert_eq!(header.message_type, TMessageType::Exception);
            assert!(message.contains(expected), "{message}");
        }
    }
}
