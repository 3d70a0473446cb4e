//! Waiting on one thread for descriptors that another names.

use std::collections::BTreeMap;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};

use parking_lot::Mutex;

use crate::{Interest, checked};

pub struct Poller {
    /// The events to wait for, and the bit to give.
    armed: Mutex<BTreeMap<RawFd, (i16, u64)>>,
    doorbell: (PipeReader, PipeWriter),
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self { armed: Mutex::default(), doorbell: super::doorbell()? })
    }

    /// Has [`Self::wait`] give `bit` once, when the descriptor is ready. It must stay open till then.
    pub fn arm(&self, descriptor: impl AsFd, interest: Interest, bit: u64) -> io::Result<()> {
        let events = match interest {
            Interest::Readable => libc::POLLIN,
            Interest::Writable => libc::POLLOUT,
        };
        self.armed.lock().insert(descriptor.as_fd().as_raw_fd(), (events, bit));
        // If the pipe is full, the waiter is about to wake anyway.
        (&self.doorbell.1).write_all(&[0]).ok();
        Ok(())
    }

    /// The bits of those that are ready, which may be none.
    #[allow(unsafe_code)]
    pub fn wait(&self) -> io::Result<u64> {
        while (&self.doorbell.0).read(&mut [0; 64]).is_ok() {}
        let watch = |fd, events| libc::pollfd { fd, events, revents: 0 };
        let mut watched = vec![watch(self.doorbell.0.as_raw_fd(), libc::POLLIN)];
        watched.extend(self.armed.lock().iter().map(|(&fd, &(events, _))| watch(fd, events)));
        // SAFETY: the length is the vector's own.
        checked(unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, -1) })?;
        let mut armed = self.armed.lock();
        let ready = watched.iter().filter(|it| it.revents != 0);
        Ok(ready.filter_map(|it| armed.remove(&it.fd)).fold(0, |bits, (_, bit)| bits | bit))
    }
}
