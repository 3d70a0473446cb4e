//! A connection to a known peer, and the calls made on it.

use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use serde::de::DeserializeOwned;
use squall_protocol::access::Identity;
use squall_protocol::{Call, Refusal, Request, RequestId};
use tokio::time::timeout;

use crate::{Certificate, Error, Receiver, Result, Sender};

/// A peer with no certificate has only a token to show.
const ANONYMOUS_FRAME_BYTES: usize = 4096;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub fn new_request_id() -> RequestId {
    RequestId(rand::random())
}

/// Cheap to clone. It closes at once when the last clone and the last of its streams are dropped.
#[derive(Clone, Debug)]
pub struct Connection {
    quic: quinn::Connection,
    certificate: Option<Arc<Certificate>>,
}

impl Connection {
    pub(crate) fn new(quic: quinn::Connection) -> Result<Self> {
        let chain = quic.peer_identity().and_then(|any| any.downcast::<Vec<CertificateDer>>().ok());
        let certificate = match chain.as_ref().and_then(|chain| chain.first()) {
            Some(der) => Some(Arc::new(Certificate::read(der)?)),
            None => None,
        };
        Ok(Self { quic, certificate })
    }

    /// `None` only where the endpoint admits [`Anyone`](crate::Admit::Anyone).
    pub fn peer(&self) -> Option<&Identity> {
        self.certificate().map(|certificate| &certificate.identity)
    }

    /// What the peer showed in the handshake. It may have expired since.
    pub fn certificate(&self) -> Option<&Certificate> {
        self.certificate.as_deref()
    }

    /// For raw streams of either kind.
    pub fn quic(&self) -> &quinn::Connection {
        &self.quic
    }

    pub fn close(&self, reason: &str) {
        self.quic.close(0u32.into(), reason.as_bytes());
    }

    pub fn is_closed(&self) -> bool {
        self.quic.close_reason().is_some()
    }

    pub async fn closed(&self) -> Error {
        self.quic.closed().await.into()
    }

    /// Makes a call that has one reply.
    pub async fn call<C: Call>(&self, call: C) -> Result<C::Reply> {
        let (_, mut replies) = self.open(call).await?;
        replies.expect().await
    }

    /// Makes a call that must not run twice. `None` if it has surely not run, as when refused.
    pub async fn offer<C: Call>(&self, call: C) -> Option<Result<C::Reply>> {
        let (_, mut replies) = self.open(call).await.ok()?;
        Some(replies.expect().await).filter(|reply| !matches!(reply, Err(Error::Refused(_))))
    }

    /// Starts a call that streams. The [`Sender`] takes any further frames, and may be dropped.
    pub async fn open<C: Call>(&self, call: C) -> Result<(Sender, Replies<C::Reply>)> {
        self.open_as(new_request_id(), call).await
    }

    /// As [`Self::open`], with the id that all tries of one call share.
    pub async fn open_as<C: Call>(
        &self,
        id: RequestId,
        call: C,
    ) -> Result<(Sender, Replies<C::Reply>)> {
        let (send, receive) = self.quic.open_bi().await?;
        let mut sender = Sender::new(send);
        sender.send(&Request::<C::Service> { id, call: call.into() }).await?;
        Ok((sender, Replies { receiver: Receiver::new(receive), peeked: None }))
    }

    /// The next call that the peer opens. Fails only when the connection is gone. Cancel-safe.
    pub async fn accept(&self) -> Result<Incoming> {
        let (send, receive) = self.quic.accept_bi().await?;
        let mut receiver = Receiver::new(receive);
        if self.peer().is_none() {
            receiver.set_limit(ANONYMOUS_FRAME_BYTES);
        }
        Ok(Incoming { sender: Sender::new(send), receiver })
    }
}

/// A call whose request has yet to be read. Read it in a task of its own: the peer may be slow.
#[derive(Debug)]
pub struct Incoming {
    sender: Sender,
    receiver: Receiver,
}

impl Incoming {
    /// Reads the request of service `S`. If it is oversized or garbled, the caller is told so.
    pub async fn request<S: DeserializeOwned>(mut self) -> Result<(Request<S>, Sender, Receiver)> {
        let problem = match timeout(REQUEST_TIMEOUT, self.receiver.expect()).await {
            Ok(Ok(request)) => return Ok((request, self.sender, self.receiver)),
            Ok(Err(Error::Frame(problem))) => problem,
            Ok(Err(error)) => return Err(error),
            Err(_) => return Err(Error::Lost("the request did not arrive in time".into())),
        };
        let refusal = Refusal::Invalid(problem.clone());
        timeout(REQUEST_TIMEOUT, self.sender.refuse(&refusal)).await.ok();
        Err(Error::Frame(problem))
    }
}

/// The replies to one call. A refusal comes as [`Error::Refused`]. Dropping this leaves the call.
#[derive(Debug)]
pub struct Replies<R> {
    receiver: Receiver,
    peeked: Option<R>,
}

impl<R: DeserializeOwned> Replies<R> {
    /// The next reply, or `None` after the last. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<R>> {
        self.ready().await?;
        Ok(self.peeked.take())
    }

    /// Waits for a reply or the end, and leaves it to be taken. Cancel-safe.
    pub async fn ready(&mut self) -> Result<()> {
        if self.peeked.is_none() {
            self.peeked = self.receiver.receive::<Result<R, Refusal>>().await?.transpose()?;
        }
        Ok(())
    }

    /// The next reply, where there must be one. Cancel-safe.
    pub async fn expect(&mut self) -> Result<R> {
        self.next().await?.ok_or_else(Error::ended_early)
    }

    /// For raw bytes or frames of another type after a reply.
    pub fn into_receiver(self) -> Receiver {
        self.receiver
    }
}
