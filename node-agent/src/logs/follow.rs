//! Wakes the followers of a job's logs when a shim writes to them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;
use squall_os::{Change, WatchId, WriteWatcher};
use tokio::sync::broadcast;

/// Past this many unread notices, a follower looks at every segment instead.
const NOTICES: usize = 256;

/// One watcher serves them all, since a user may have only a few.
pub struct Followers {
    writes: WriteWatcher,
    watched: Mutex<HashMap<WatchId, Watched>>,
}

struct Watched {
    directory: PathBuf,
    /// The segment that grew, if that is known.
    notices: broadcast::Sender<Option<Arc<str>>>,
}

pub struct Follower<'a> {
    followers: &'a Followers,
    id: WatchId,
    notices: broadcast::Receiver<Option<Arc<str>>>,
}

impl Followers {
    pub fn new() -> io::Result<Self> {
        Ok(Self { writes: WriteWatcher::new()?, watched: Mutex::default() })
    }

    pub fn follow(&self, directory: &Path) -> io::Result<Follower<'_>> {
        fs::create_dir_all(directory)?;
        let mut watched = self.watched.lock();
        let id = self.writes.watch(directory)?;
        let entry = watched.entry(id).or_insert_with(|| Watched {
            directory: directory.to_owned(),
            notices: broadcast::Sender::new(NOTICES),
        });
        Ok(Follower { followers: self, id, notices: entry.notices.subscribe() })
    }

    pub fn directories(&self) -> BTreeSet<PathBuf> {
        self.watched.lock().values().map(|watched| watched.directory.clone()).collect()
    }

    /// Must run for any follower to wake.
    pub async fn dispatch(&self) -> io::Error {
        loop {
            let changes = match self.writes.changes().await {
                Ok(changes) => changes,
                Err(error) => return error,
            };
            let watched = self.watched.lock();
            for change in changes {
                match change {
                    Change::Written { directory, file } => {
                        watched.get(&directory).map(|it| it.notices.send(Some(file.into())));
                    }
                    Change::Unknown => watched.values().for_each(|it| drop(it.notices.send(None))),
                }
            }
        }
    }
}

impl Follower<'_> {
    /// Waits for segments to grow, and names them. `None` means that any may have.
    pub async fn grown(&mut self) -> Option<BTreeSet<String>> {
        let mut notices = vec![self.notices.recv().await.ok().flatten()];
        for _ in 0..self.notices.len().min(NOTICES) {
            notices.push(self.notices.try_recv().ok().flatten());
        }
        notices.into_iter().map(|name| Some(name?.to_string())).collect()
    }
}

impl Drop for Follower<'_> {
    fn drop(&mut self) {
        let mut watched = self.followers.watched.lock();
        // Let go of the channel under the lock, so that of two that leave at once, one is last.
        self.notices = broadcast::Sender::new(1).subscribe();
        if watched.get(&self.id).is_some_and(|it| it.notices.receiver_count() == 0) {
            watched.remove(&self.id);
            self.followers.writes.unwatch(self.id);
        }
    }
}
