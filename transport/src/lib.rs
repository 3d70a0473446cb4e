//! QUIC endpoints, identity, framing, typed calls and streams.
