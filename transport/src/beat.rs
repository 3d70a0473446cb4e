//! The beat on which all of a host's quiet connections send their keep-alives.
//!
//! Waking a process costs far more than a packet does. On one beat, a master wakes once for all its
//! connections, and an agent or a manager once for all the masters of a host.

use std::io;
use std::net::UdpSocket;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use quinn::{AsyncTimer, AsyncUdpSocket, Runtime, TokioRuntime};
use rustix::time::{ClockId, clock_gettime};

const PERIOD: Duration = Duration::from_secs(3);
/// A connection that has been quiet for this long sends a keep-alive on the next beat.
pub(crate) const QUIET_AFTER: Duration = Duration::from_millis(1100);
/// quinn does not say what a timer is for, so a keep-alive's is known by its length.
const SHORTEST_KEEP_ALIVE_TIMER: Duration = Duration::from_secs(1);

/// The first beat after `ahead` has passed. Hosts start at different times, so theirs differ.
pub fn beat_after(ahead: Duration) -> Instant {
    let uptime = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    let past_a_beat = (uptime + ahead).as_nanos() % PERIOD.as_nanos();
    Instant::now() + ahead + PERIOD - Duration::from_nanos(past_a_beat as u64)
}

fn on_the_beat(due: Instant) -> Instant {
    let ahead = due.saturating_duration_since(Instant::now());
    if (SHORTEST_KEEP_ALIVE_TIMER..=QUIET_AFTER).contains(&ahead) { beat_after(ahead) } else { due }
}

/// tokio, with keep-alives put off until the beat.
#[derive(Debug)]
pub(crate) struct BeatRuntime;

#[derive(Debug)]
struct Timer(Pin<Box<dyn AsyncTimer>>);

impl Runtime for BeatRuntime {
    fn new_timer(&self, due: Instant) -> Pin<Box<dyn AsyncTimer>> {
        Box::pin(Timer(TokioRuntime.new_timer(on_the_beat(due))))
    }

    fn spawn(&self, future: Pin<Box<dyn Future<Output = ()> + Send>>) {
        TokioRuntime.spawn(future);
    }

    fn wrap_udp_socket(&self, socket: UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        TokioRuntime.wrap_udp_socket(socket)
    }
}

impl AsyncTimer for Timer {
    fn reset(mut self: Pin<&mut Self>, due: Instant) {
        self.0.as_mut().reset(on_the_beat(due));
    }

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        self.0.as_mut().poll(context)
    }
}
