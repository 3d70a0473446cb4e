//! A socket that lets QUIC's packets be large.
//!
//! Most of QUIC's cost is for each packet. quinn hands over ten at a time, whatever their size, and
//! the kernel refuses more than 64 KiB in one call.

use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, UdpPoller};

/// What is left of 64 KiB beside the headers of IPv6 and UDP.
const MAX_SENT_BYTES: usize = 65_535 - 48;
/// The kernel joins packets that arrive together, up to this.
const MAX_RECEIVED_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(crate) struct Socket {
    pub plain: Arc<dyn AsyncUdpSocket>,
    pub max_packet_bytes: usize,
}

impl AsyncUdpSocket for Socket {
    /// If only some pieces fit, quinn tries all of them again, and the peer drops what it has had.
    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        let Some(packet_bytes) = transmit.segment_size else {
            return self.plain.try_send(transmit);
        };
        let mut pieces = transmit.contents.chunks(MAX_SENT_BYTES / packet_bytes * packet_bytes);
        pieces.try_for_each(|contents| self.plain.try_send(&Transmit { contents, ..*transmit }))
    }

    /// quinn sets aside room for this many of the largest packets.
    fn max_receive_segments(&self) -> usize {
        MAX_RECEIVED_BYTES.div_ceil(self.max_packet_bytes)
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Arc::clone(&self.plain).create_io_poller()
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        self.plain.poll_recv(context, buffers, meta)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.plain.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.plain.max_transmit_segments()
    }

    fn may_fragment(&self) -> bool {
        self.plain.may_fragment()
    }
}
