//! Keeping the files in step with the state, and sound.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use squall_transport::Result;
use tokio::fs;
use tokio::time::sleep;

use super::{BlobRef, BlobStore, id_of};
use crate::leader::Topic;
use crate::peers::Member;
use crate::state::BlobId;

const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// A manager that has just started has more urgent uses for its disk.
const FIRST_SCRUB: Duration = Duration::from_secs(600);
const SCRUB_INTERVAL: Duration = Duration::from_secs(86_400);

impl BlobStore {
    /// Reads every blob now and then, so that damage is found while other copies are still good.
    pub async fn scrub(&self) -> ! {
        sleep(FIRST_SCRUB).await;
        loop {
            let blobs: Vec<_> = (self.replica.read().state.blobs.iter())
                .map(|(id, blob)| BlobRef::new(*id, blob))
                .collect();
            for blob in blobs {
                self.check(blob).await;
            }
            sleep(SCRUB_INTERVAL).await;
        }
    }

    /// Fetches what the state has stored, and deletes what it has dropped.
    pub async fn keep_in_step(&self, others: impl Fn() -> Vec<Member>) -> io::Result<!> {
        let mut changes = self.replica.subscribe(Topic::Blobs);
        let mut due = BTreeSet::new();
        loop {
            match self.replica.update(|core| core.unsettled_blobs.replace(BTreeSet::new())) {
                Some(blobs) => due.extend(blobs),
                None => {
                    let files = std::fs::read_dir(&self.directory)?;
                    due.extend(files.filter_map(|entry| id_of(&entry.ok()?)));
                    due.extend(self.replica.read().state.blobs.keys());
                }
            }
            for id in std::mem::take(&mut due) {
                if let Err(error) = self.settle(id, &others()).await {
                    tracing::debug!(%error, "a blob will be tried again");
                    due.insert(id);
                }
            }
            tokio::select! {
                () = changes.woken() => {}
                () = sleep(RETRY_INTERVAL), if !due.is_empty() => {}
            }
        }
    }

    async fn settle(&self, id: BlobId, sources: &[Member]) -> Result<()> {
        let (blob, is_known) = {
            let state = &self.replica.read().state;
            let blob = state.blobs.get(&id).map(|blob| (BlobRef::new(id, blob), blob.stored));
            (blob, id.0 <= state.last.blob)
        };
        match blob {
            Some((blob, true)) => self.hold(blob, sources).await,
            None if is_known => match fs::remove_file(self.path(id)).await {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    Err(self.disk_trouble(error))
                }
                _ => Ok(()),
            },
            // Its upload is under way, or our state is behind. Either ends in another change.
            _ => Ok(()),
        }
    }
}
