//! A loopback port that only this process's own user can use.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use axum::serve::Listener;
use tokio::net::{TcpListener, TcpStream};

/// An IPv6 socket can dial an IPv4 address, as Java's do.
const SOCKET_TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];
/// The kernel can skip a line of a table while other sockets come and go.
const LOOKS: usize = 3;

pub struct OwnListener(TcpListener);

impl OwnListener {
    pub async fn bind(port: u16) -> Result<Self> {
        let table = SOCKET_TABLES[0];
        std::fs::metadata(table)
            .with_context(|| format!("cannot tell callers apart by {table}"))?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        Ok(Self(listener.with_context(|| format!("cannot listen on port {port}"))?))
    }
}

impl Listener for OwnListener {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            let (stream, peer) = Listener::accept(&mut self.0).await;
            let Ok(local) = stream.local_addr() else { continue };
            match caller(peer, local).await {
                Some(user) if user == rustix::process::geteuid().as_raw() => return (stream, peer),
                Some(user) => tracing::warn!(
                    "refused a connection from user {user}: a gateway serves only its own user"
                ),
                None => tracing::debug!("{peer} hung up before its user was known"),
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

async fn caller(from: SocketAddr, to: SocketAddr) -> Option<u32> {
    for table in SOCKET_TABLES.repeat(LOOKS) {
        let table = tokio::fs::read_to_string(table).await.unwrap_or_default();
        if let Some(user) = owner(&table, from, to) {
            return Some(user);
        }
    }
    None
}

fn owner(table: &str, from: SocketAddr, to: SocketAddr) -> Option<u32> {
    table.lines().find_map(|line| {
        let columns: Vec<_> = line.split_whitespace().collect();
        let [_, local, remote, _, _, _, _, user, _, inode, ..] = columns[..] else { return None };
        // A socket that its process has closed has no inode, and can show as root's.
        let is_it = address(local)? == from && address(remote)? == to && inode != "0";
        user.parse().ok().filter(|_| is_it)
    })
}

/// The IP is written as 32-bit words in the host's byte order.
fn address(column: &str) -> Option<SocketAddr> {
    let (ip, port) = column.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..ip.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(ip.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(four) => IpAddr::from(four),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_caller_is_known_only_while_it_holds_its_socket() {
        let listener = OwnListener::bind(0).await.unwrap();
        let to = listener.local_addr().unwrap();
        let stream = TcpStream::connect(to).await.unwrap();
        let from = stream.local_addr().unwrap();
        assert_eq!(caller(from, to).await, Some(rustix::process::geteuid().as_raw()));
        drop(stream);
        assert_eq!(caller(from, to).await, None);
    }

    #[test]
    fn an_ipv6_socket_is_found_by_its_ipv4_address() {
        let words = [[0; 4], [0; 4], [0, 0, 255, 255], [127, 0, 0, 1]];
        let ip = words.map(|word| format!("{:08X}", u32::from_ne_bytes(word))).concat();
        let table = format!("0: {ip}:9C40 {ip}:19E3 01 0:0 0:0 0 1234 0 77 1");
        let [from, to] = [40_000, 6627].map(|port| (Ipv4Addr::LOCALHOST, port).into());
        assert_eq!((owner(&table, from, to), owner(&table, to, from)), (Some(1234), None));
    }
}
