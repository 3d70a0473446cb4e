//! Waiting on one thread for descriptors that another names.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;

use crate::Interest;

pub struct Poller(OwnedFd);

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    /// Has [`Self::wait`] give `bit` once, when the descriptor is ready. It must stay open till then.
    pub fn arm(&self, descriptor: impl AsFd, interest: Interest, bit: u64) -> io::Result<()> {
        let flags = match interest {
            Interest::Readable => EventFlags::IN,
            Interest::Writable => EventFlags::OUT,
        };
        let (data, flags) = (EventData::new_u64(bit), flags | EventFlags::ONESHOT);
        match epoll::modify(&self.0, &descriptor, data, flags) {
            Err(Errno::NOENT) => Ok(epoll::add(&self.0, &descriptor, data, flags)?),
            armed => Ok(armed?),
        }
    }

    /// The bits of those that are ready.
    pub fn wait(&self) -> io::Result<u64> {
        let mut events = [MaybeUninit::uninit(); 8];
        let (ready, _) = epoll::wait(&self.0, &mut events, None)?;
        Ok(ready.iter().fold(0, |bits, event| bits | { event.data }.u64()))
    }
}
