//! QUIC's settings for each kind of traffic.

use std::time::Duration;

use quinn::{AckFrequencyConfig, EndpointConfig, MtuDiscoveryConfig, TransportConfig, VarInt};

use crate::beat::QUIET_AFTER;

/// A keep-alive is then three seconds overdue: a saturated host is late by less.
const IDLE_TIMEOUT: Duration = Duration::from_secs(7);
/// Sets the first retransmission. quinn's default would make a lost first packet cost a second.
const INITIAL_RTT: Duration = Duration::from_millis(10);
/// A limit, not an allocation. The kernel caps it at `net.core.rmem_max` and `wmem_max`.
pub const SOCKET_BUFFER_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// Calls and blobs: 256 calls at a time each way, and little memory for each connection.
    Control,
    /// Tuples: 4,096 streams of each kind each way, and wide windows.
    Bulk,
}

impl Profile {
    /// Where the path allows it, as loopback does. Jumbo frames have 9,000 bytes.
    fn max_packet_bytes(self) -> u16 {
        match self {
            Self::Control => 6000,
            Self::Bulk => 16_000,
        }
    }

    pub(crate) fn endpoint(self) -> EndpointConfig {
        let mut config = EndpointConfig::default();
        config.max_udp_payload_size(self.max_packet_bytes()).expect("it is within QUIC's range");
        config
    }

    pub(crate) fn accepting(self) -> TransportConfig {
        let mut discovery = MtuDiscoveryConfig::default();
        // A burst of loss looks like a black hole, and should not cost a minute.
        discovery.upper_bound(self.max_packet_bytes()).black_hole_cooldown(Duration::from_secs(2));
        // The loss of a last packet is noticed only after the time that its ack may take.
        let mut prompt_acks = AckFrequencyConfig::default();
        prompt_acks.max_ack_delay(Some(Duration::from_millis(2)));
        // Where packets go both ways, acks then ride on them, and wake nobody. More would stall
        // a lossy path, whose window is small.
        prompt_acks.ack_eliciting_threshold(VarInt::from_u32(3));
        let mut config = TransportConfig::default();
        config
            .max_idle_timeout(Some(IDLE_TIMEOUT.try_into().expect("the timeout is short")))
            .initial_rtt(INITIAL_RTT)
            .receive_window(VarInt::from_u32(64 << 20))
            .datagram_receive_buffer_size(None);
        match self {
            Self::Control => {
                // Most of these connections are brief, and a coarse search takes fewer probes.
                discovery.minimum_change(500);
                config
                    .max_concurrent_bidi_streams(VarInt::from_u32(256))
                    .max_concurrent_uni_streams(VarInt::from_u32(0))
                    .stream_receive_window(VarInt::from_u32(1 << 20))
            }
            Self::Bulk => config
                .max_concurrent_bidi_streams(VarInt::from_u32(4096))
                .max_concurrent_uni_streams(VarInt::from_u32(4096))
                .stream_receive_window(VarInt::from_u32(4 << 20))
                .ack_frequency_config(Some(prompt_acks))
                .send_window(16 << 20),
        };
        config.mtu_discovery_config(Some(discovery));
        config
    }

    pub(crate) fn dialling(self) -> TransportConfig {
        let mut config = self.accepting();
        config.keep_alive_interval(Some(QUIET_AFTER));
        config
    }
}
