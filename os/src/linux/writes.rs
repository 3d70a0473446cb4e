//! Hearing of writes to the files in some directories.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::{Change, WatchId};

pub struct WriteWatcher(AsyncFd<OwnedFd>);

impl WriteWatcher {
    pub fn new() -> io::Result<Self> {
        crate::watch_readable(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?)
            .map(Self)
    }

    /// A directory that is already watched keeps its id.
    pub fn watch(&self, directory: &Path) -> io::Result<WatchId> {
        Ok(inotify::add_watch(self.0.get_ref(), directory, WatchFlags::MODIFY)?)
    }

    pub fn unwatch(&self, id: WatchId) {
        // Fails only if the directory is gone, which has ended the watch too.
        let _ = inotify::remove_watch(self.0.get_ref(), id);
    }

    pub async fn changes(&self) -> io::Result<Vec<Change>> {
        self.0.async_io(Interest::READABLE, read_changes).await
    }
}

fn read_changes(descriptor: &OwnedFd) -> io::Result<Vec<Change>> {
    let mut buffer = [MaybeUninit::uninit(); 8192];
    let mut reader = inotify::Reader::new(descriptor, &mut buffer);
    let mut changes = Vec::new();
    loop {
        let event = reader.next()?;
        if event.events().contains(inotify::ReadFlags::QUEUE_OVERFLOW) {
            changes.push(Change::Unknown);
        } else if let Some(file) = event.file_name() {
            let file = file.to_string_lossy().into_owned();
            changes.push(Change::Written { directory: event.wd(), file });
        }
        if reader.is_buffer_empty() {
            return Ok(changes);
        }
    }
}
