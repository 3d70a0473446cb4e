//! Word count on two workers whose link is slow or loses packets.
//!
//! Not every kernel has netem, so all UDP is routed into a tunnel, and two threads pass it back.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::{Result, ensure};

use super::{Stage, run};
use crate::data::word_count::{Input, RATE, squall};
use crate::report::Row;

const WORDS: u64 = 20_000_000;
const MTU: usize = 1500;
const PACKETS_IN_FLIGHT: usize = 1 << 15;
const ROUTE_THROUGH_TUNNEL: &str = "
    ip link set link0 up txqueuelen 10000
    cd /proc/sys/net/ipv4/conf
    echo 1 | tee link0/route_localnet link0/accept_local
    echo 0 | tee link0/rp_filter all/rp_filter
    ip route add default dev link0 table 100
    ip rule add pref 20 lookup local
    ip rule del pref 0
    ip rule add pref 10 iif lo ipproto udp lookup 100";

pub fn links(stage: &Stage) -> Result<Vec<Row>> {
    let (bench, tunnel) = (stage.bench, open_tunnel()?);
    run(Command::new("sh").args(["-ec", ROUTE_THROUGH_TUNNEL]))?;
    let input = Input::load(bench, WORDS)?;
    let links = [("a clean link", 0.0, 0), ("1% loss", 0.01, 0), ("10 ms of delay", 0.0, 10)];
    let samples = bench.interleave(&links, |&(_, loss, delay)| {
        let done = AtomicBool::new(false);
        let run = thread::scope(|scope| {
            scope.spawn(|| relay(&tunnel, loss, Duration::from_millis(delay), &done));
            let run = squall(bench, &input, &["--workers", "2"]);
            done.store(true, Relaxed);
            std::net::UdpSocket::bind("127.0.0.1:0")?.send_to(b"wake", "127.0.0.1:9")?;
            run
        })?;
        Ok(run.sample(input.words() as f64 / 1e6 / run.seconds))
    })?;
    let rows = links.iter().zip(&samples).skip(1).map(|((name, ..), ours)| {
        Row::new(format!("word-count, {name}"), RATE, ours).beside(links[0].0, &samples[0], None)
    });
    Ok(rows.collect())
}

fn relay(mut tunnel: &File, loss: f64, delay: Duration, done: &AtomicBool) {
    let (late, due) = mpsc::sync_channel::<(Instant, Vec<u8>)>(PACKETS_IN_FLIGHT);
    thread::scope(|scope| {
        scope.spawn(move || {
            for (at, packet) in due {
                thread::sleep(at.saturating_duration_since(Instant::now()));
                tunnel.write_all(&packet).ok();
            }
        });
        let mut packet = [0; MTU];
        while let (Ok(length), false) = (tunnel.read(&mut packet), done.load(Relaxed)) {
            if !rand::random_bool(loss) {
                late.try_send((Instant::now() + delay, packet[..length].to_vec())).ok();
            }
        }
        drop(late);
    });
}

#[allow(unsafe_code)]
fn open_tunnel() -> Result<File> {
    let tunnel = File::options().read(true).write(true).open("/dev/net/tun")?;
    // SAFETY: all zeros is a valid `ifreq`, and the call touches nothing but that.
    let code = unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..5].copy_from_slice(&b"link0".map(|letter| letter as _));
        request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as _;
        libc::ioctl(tunnel.as_raw_fd(), libc::TUNSETIFF, &mut request)
    };
    ensure!(code == 0, "cannot make a tunnel: {}", io::Error::last_os_error());
    Ok(tunnel)
}
