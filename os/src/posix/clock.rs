//! The time since the host booted.
#![allow(unsafe_code)]

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::process::Signal;
use rustix::time::{ClockId, clock_gettime};

use super::process::Signals;

/// On macOS this clock goes on while the host sleeps.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().expect("the host has booted")
}

/// Polls as readable from an [`uptime`] on. A process can have one.
pub struct Timer(Signals);

impl Timer {
    pub fn new() -> io::Result<Self> {
        Signals::take_over(&[Signal::ALARM]).map(Self)
    }

    pub fn set(&self, at: Duration) -> io::Result<()> {
        while (&self.0.0).read(&mut [0; 64]).is_ok() {}
        // Zero would stop the timer.
        let left = at.saturating_sub(uptime()).max(Duration::from_micros(1));
        let once = libc::itimerval {
            it_interval: libc::timeval { tv_sec: 0, tv_usec: 0 },
            it_value: libc::timeval {
                tv_sec: left.as_secs() as _,
                tv_usec: left.subsec_micros() as _,
            },
        };
        // SAFETY: the new value is initialised, and the old one is not asked for.
        let set = unsafe { libc::setitimer(libc::ITIMER_REAL, &once, std::ptr::null_mut()) };
        crate::checked(set).map(drop)
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
