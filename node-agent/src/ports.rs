//! The sockets that workers listen on.

use std::net::{IpAddr, UdpSocket};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};

pub struct Ports {
    ip: IpAddr,
    range: Option<RangeInclusive<u16>>,
    /// Goes round the range, so that a port is not taken while its worker restarts.
    cursor: AtomicUsize,
}

impl Ports {
    pub fn new(ip: IpAddr, range: Option<RangeInclusive<u16>>) -> Self {
        Self { ip, range, cursor: AtomicUsize::new(0) }
    }

    pub fn bind(&self, previous: Option<u16>) -> Result<UdpSocket> {
        let bind = |port| UdpSocket::bind((self.ip, port));
        if let Some(socket) = previous.and_then(|port| bind(port).ok()) {
            return Ok(socket);
        }
        let Some(range) = &self.range else { return bind(0).context("cannot open its socket") };
        let next = || range.clone().nth(self.cursor.fetch_add(1, Ordering::Relaxed) % range.len());
        let mut candidates = range.clone().filter_map(|_| next());
        candidates.find_map(|port| bind(port).ok()).with_context(|| {
            let (first, last) = (range.start(), range.end());
            format!("no port is free in {first}-{last}: widen its node's --worker-ports")
        })
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn a_full_range_is_named() {
        let taken = UdpSocket::bind("127.0.0.1:0").unwrap();
        let port = taken.local_addr().unwrap().port();
        let ports = Ports::new(Ipv4Addr::LOCALHOST.into(), Some(port..=port));
        assert!(ports.bind(Some(port)).unwrap_err().to_string().contains("--worker-ports"));
    }
}
