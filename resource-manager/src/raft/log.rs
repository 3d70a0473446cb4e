//! The durable Raft log. One thread writes it, and commits all that is waiting with one sync.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs::{self, File};
use std::io;
use std::ops::{Bound, RangeBounds};
use std::panic::catch_unwind;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::anyhow;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, mpsc, oneshot};

use super::Types;
use crate::format::{decode, encode, sync_parent};

const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");
const META: TableDefinition<&str, &[u8]> = TableDefinition::new("meta");
const VOTE: &str = "vote";
const PURGED: &str = "purged";

const PAGE_CACHE_BYTES: usize = 1 << 20;
/// Synced entries stay in memory up to this size, since they are soon read again.
const TAIL_BYTES: usize = 256 << 10;
/// Keeps one message to a follower well inside a frame.
const READ_BYTES: usize = 1 << 20;
/// Raft counts entries to decide on a snapshot. Large ones must not wait for that count.
const SNAPSHOT_AFTER_BYTES: usize = 64 << 20;
const QUEUED_WRITES: usize = 256;

type Encoded = Arc<[u8]>;

enum Write {
    Append(Vec<(u64, Encoded)>),
    Vote(Vec<u8>),
    TruncateFrom(u64),
    Purge { through: u64, log_id: Vec<u8> },
}

type Done = Box<dyn FnOnce(io::Result<()>) + Send>;
type Queued = (Write, Done);

/// The newest entries, with every one that is not synced yet.
#[derive(Default)]
struct Tail {
    entries: BTreeMap<u64, Encoded>,
    bytes: usize,
    vote: Option<VoteOf<Types>>,
}

impl Tail {
    fn remove(&mut self, range: impl RangeBounds<u64>) {
        let removed = self.entries.extract_if(range, |_, _| true);
        self.bytes -= removed.map(|(_, entry)| entry.len()).sum::<usize>();
    }

    fn shrink(&mut self, synced: u64) {
        while self.bytes > TAIL_BYTES
            && let Some(oldest) = self.entries.first_entry().filter(|entry| *entry.key() <= synced)
        {
            self.bytes -= oldest.remove().len();
        }
    }
}

#[derive(Clone)]
pub struct LogReader {
    database: Arc<Database>,
    tail: Arc<Mutex<Tail>>,
}

pub struct Log {
    reader: LogReader,
    writer: Option<(mpsc::Sender<Queued>, JoinHandle<()>)>,
    bytes_since_notice: usize,
    /// Notified when so much has been appended that a snapshot is due.
    pub grown: Arc<Notify>,
}

impl Log {
    /// Replaces the file with an empty log, atomically.
    pub fn create(path: &Path) -> anyhow::Result<()> {
        let draft = path.with_extension("new");
        File::create(&draft)?;
        let database = Arc::new(Database::create(&draft)?);
        // Creates the tables.
        LogReader { database, tail: Arc::default() }.commit(&[])?;
        fs::rename(draft, path)?;
        Ok(sync_parent(path)?)
    }

    /// A commit that a crash tore is rolled back. It was never acknowledged.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open_and_check = || {
            let mut database = Database::builder().set_cache_size(PAGE_CACHE_BYTES).open(path)?;
            // Reads do not verify checksums.
            if !database.check_integrity()? {
                tracing::warn!("{} was damaged and has been repaired", path.display());
            }
            anyhow::Ok(database)
        };
        let database =
            catch_unwind(open_and_check).map_err(|_| anyhow!("the log is damaged"))??;
        let reader = LogReader { database: Arc::new(database), tail: Arc::default() };
        reader.tail.lock().vote = reader.meta(VOTE)?;
        let (writes, queue) = mpsc::channel(QUEUED_WRITES);
        let store = reader.clone();
        let thread =
            thread::Builder::new().name("raft-log".to_owned()).spawn(|| store.write_all(queue))?;
        let writer = Some((writes, thread));
        Ok(Self { reader, writer, bytes_since_notice: 0, grown: Arc::default() })
    }

    pub fn entries_from(&self, index: u64) -> anyhow::Result<Vec<EntryOf<Types>>> {
        self.reader.read(index, u64::MAX, usize::MAX)
    }

    async fn enqueue(&self, write: Write, done: Done) -> io::Result<()> {
        let (writes, _) = self.writer.as_ref().expect("taken only on drop");
        writes.send((write, done)).await.map_err(|_| io::Error::other("the log's writer has ended"))
    }

    async fn write(&self, write: Write) -> io::Result<()> {
        let (done, result) = oneshot::channel();
        self.enqueue(write, Box::new(|result| drop(done.send(result)))).await?;
        result.await.map_err(io::Error::other)?
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if let Some((writes, thread)) = self.writer.take() {
            drop(writes);
            // A panic there has already failed the write that it was making.
            let _ = thread.join();
        }
    }
}

impl LogReader {
    fn write_all(self, mut queue: mpsc::Receiver<Queued>) {
        let mut batch = Vec::new();
        while queue.blocking_recv_many(&mut batch, QUEUED_WRITES) > 0 {
            let (writes, waiting): (Vec<_>, Vec<Done>) = batch.drain(..).unzip();
            let result = self.commit(&writes).map_err(|error| error.to_string());
            if let (Ok(()), Some(Write::Append(entries))) = (&result, writes.last())
                && let Some((synced, _)) = entries.last()
            {
                self.tail.lock().shrink(*synced);
            }
            waiting.into_iter().for_each(|done| done(result.clone().map_err(io::Error::other)));
        }
    }

    fn commit(&self, writes: &[Write]) -> Result<(), redb::Error> {
        let transaction = self.database.begin_write()?;
        let (mut entries, mut meta) =
            (transaction.open_table(ENTRIES)?, transaction.open_table(META)?);
        for write in writes {
            match write {
                Write::Append(new) => {
                    for (index, entry) in new {
                        entries.insert(index, &**entry)?;
                    }
                }
                Write::Vote(vote) => drop(meta.insert(VOTE, vote.as_slice())?),
                Write::TruncateFrom(index) => entries.retain_in(*index.., |_, _| false)?,
                Write::Purge { through, log_id } => {
                    meta.insert(PURGED, log_id.as_slice())?;
                    entries.retain_in(..=*through, |_, _| false)?;
                }
            }
        }
        drop((entries, meta));
        Ok(transaction.commit()?)
    }

    fn meta<T: DeserializeOwned>(&self, key: &str) -> anyhow::Result<Option<T>> {
        let table = self.database.begin_read()?.open_table(META)?;
        Ok(table.get(key)?.map(|bytes| decode(bytes.value())).transpose()?)
    }

    fn state(&self) -> anyhow::Result<LogState<Types>> {
        let last_purged_log_id = self.meta(PURGED)?;
        let newest = self.tail.lock().entries.last_key_value().map(|(_, entry)| entry.clone());
        let table = self.database.begin_read()?.open_table(ENTRIES)?;
        let newest = newest.or(table.last()?.map(|(_, entry)| entry.value().into()));
        let newest: Option<EntryOf<Types>> = newest.map(|entry| decode(&entry)).transpose()?;
        let last_log_id = newest.map(|entry| entry.log_id).or(last_purged_log_id);
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    /// Stops after the entry that takes it past `budget_bytes`.
    fn read(
        &self,
        start: u64,
        end: u64,
        budget_bytes: usize,
    ) -> anyhow::Result<Vec<EntryOf<Types>>> {
        if start >= end {
            return Ok(Vec::new());
        }
        let tail = self.tail.lock();
        let tail_start = tail.entries.first_key_value().map_or(end, |(index, _)| end.min(*index));
        let recent: Vec<_> = tail.entries.range(start..end).map(|(_, e)| e.clone()).collect();
        let older = (start < tail_start).then(|| self.database.begin_read()).transpose()?;
        drop(tail);

        let (mut entries, mut bytes) = (Vec::new(), 0);
        let mut has_room_after = |entry: &[u8]| -> io::Result<bool> {
            entries.push(decode(entry)?);
            bytes += entry.len();
            Ok(bytes < budget_bytes)
        };
        'read: {
            if let Some(transaction) = older {
                for row in transaction.open_table(ENTRIES)?.range(start..tail_start)? {
                    if !has_room_after(row?.1.value())? {
                        break 'read;
                    }
                }
            }
            for entry in recent {
                if !has_room_after(&entry)? {
                    break 'read;
                }
            }
        }
        Ok(entries)
    }
}

impl RaftLogReader<Types> for LogReader {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let start = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(index) => index.saturating_add(1),
            Bound::Excluded(index) => *index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start, end, usize::MAX).map_err(io::Error::other)
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        self.read(start, end, READ_BYTES).map_err(io::Error::other)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.tail.lock().vote)
    }
}

/// The commit index is not saved: a leader serves only once it has applied an entry of its own
/// term, and a follower serves no reads.
impl RaftLogStorage<Types> for Log {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.reader.state().map_err(io::Error::other)
    }

    async fn get_log_reader(&mut self) -> LogReader {
        self.reader.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write(Write::Vote(encode(vote))).await?;
        self.reader.tail.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let entries: Vec<(u64, Encoded)> =
            entries.into_iter().map(|entry| (entry.log_id.index, encode(&entry).into())).collect();
        for (index, entry) in &entries {
            let mut tail = self.reader.tail.lock();
            tail.bytes += entry.len();
            tail.bytes -= tail.entries.insert(*index, entry.clone()).map_or(0, |old| old.len());
            self.bytes_since_notice += entry.len();
        }
        if self.bytes_since_notice >= SNAPSHOT_AFTER_BYTES {
            self.bytes_since_notice = 0;
            self.grown.notify_one();
        }
        self.enqueue(Write::Append(entries), Box::new(|result| flushed.io_completed(result))).await
    }

    async fn truncate_after(&mut self, last_kept: Option<LogIdOf<Types>>) -> io::Result<()> {
        let from = last_kept.map_or(0, |log_id| log_id.index + 1);
        self.write(Write::TruncateFrom(from)).await?;
        self.reader.tail.lock().remove(from..);
        Ok(())
    }

    async fn purge(&mut self, log_id: LogIdOf<Types>) -> io::Result<()> {
        self.write(Write::Purge { through: log_id.index, log_id: encode(&log_id) }).await?;
        self.reader.tail.lock().remove(..=log_id.index);
        Ok(())
    }
}
