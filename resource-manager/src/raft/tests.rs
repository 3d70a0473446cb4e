use std::sync::Arc;

use futures::FutureExt;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::EntryOf;
use openraft::{
    Entry, EntryPayload, LogId, RaftLogReader, RaftSnapshotBuilder, StorageError, Vote,
};
use tempfile::TempDir;

use super::Types;
use super::log::Log;
use super::machine::Machine;
use crate::state::Command;
use crate::state::tests::{golden, proposal};

struct Fresh;

impl StoreBuilder<Types, Log, Machine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let directory = tempfile::tempdir().unwrap();
        super::create_log(directory.path()).unwrap();
        let log = Log::open(&directory.path().join("log")).unwrap();
        let machine = Machine::open(&directory.path().join("snapshot"), Arc::default()).unwrap();
        Ok((directory, log, machine))
    }
}

#[tokio::test]
async fn the_log_and_the_state_machine_pass_openrafts_suite() {
    Suite::test_all(Fresh).await.unwrap();
}

fn entry(term: u64, index: u64, bytes: usize) -> EntryOf<Types> {
    let command =
        Command::RestartMaster { job: Default::default(), attempt: 1, cause: "x".repeat(bytes) };
    let log_id = LogId::new(LeaderId { term, node_id: 1 }, index);
    Entry { log_id, payload: EntryPayload::Normal(proposal(0, command)) }
}

#[tokio::test]
async fn the_log_reads_the_same_from_memory_from_disk_and_after_reopening() {
    let (directory, mut log, _) = Fresh.build().await.unwrap();
    let sized = |term, index| entry(term, index, 100 << 10);
    log.save_vote(&Vote::new(2, 1)).await.unwrap();
    log.blocking_append((0..30).map(|index| sized(1, index))).await.unwrap();
    log.truncate_after(Some(sized(1, 19).log_id)).await.unwrap();
    log.blocking_append((20..25).map(|index| sized(2, index))).await.unwrap();
    log.purge(sized(1, 4).log_id).await.unwrap();
    let expected: Vec<_> = (5..25).map(|index| sized(1 + index / 20, index)).collect();
    for _ in ["as written", "reopened"] {
        let mut reader = log.get_log_reader().await;
        assert!(reader.try_get_log_entries(..).await.unwrap() == expected);
        assert!(reader.limited_get_log_entries(5, 25).await.unwrap() == expected[..11]);
        assert_eq!(reader.read_vote().await.unwrap(), Some(Vote::new(2, 1)));
        assert_eq!(log.get_log_state().await.unwrap().last_log_id, Some(expected[19].log_id));
        drop((reader, log));
        log = Log::open(&directory.path().join("log")).unwrap();
    }
}

#[tokio::test]
async fn a_few_large_entries_call_for_a_snapshot() {
    let (_directory, mut log, _) = Fresh.build().await.unwrap();
    for index in 0..64 {
        assert_eq!(log.grown.notified().now_or_never(), None);
        log.blocking_append([entry(1, index, 1 << 20)]).await.unwrap();
    }
    assert_eq!(log.grown.notified().now_or_never(), Some(()));
}

#[tokio::test]
async fn a_damaged_snapshot_is_refused() {
    let (directory, _, mut machine) = Fresh.build().await.unwrap();
    let mut bytes = machine.build_snapshot().await.unwrap().snapshot;
    bytes[20] ^= 1;
    let path = directory.path().join("snapshot");
    std::fs::write(&path, bytes).unwrap();
    let error = Machine::open(&path, Arc::default()).err().expect("it is refused");
    assert_eq!(error.to_string(), "the snapshot is damaged");
}

fn blank(index: u64) -> EntryOf<Types> {
    Entry { payload: EntryPayload::Blank, ..entry(2, index, 0) }
}

/// The database's own layout. The entries in it have a golden file of their own.
#[tokio::test]
async fn a_log_of_format_1_still_opens() {
    let (directory, mut log, _) = Fresh.build().await.unwrap();
    let path = directory.path().join("log");
    log.save_vote(&Vote::new(2, 1)).await.unwrap();
    log.blocking_append((0..3).map(blank)).await.unwrap();
    log.purge(blank(0).log_id).await.unwrap();
    drop(log);
    std::fs::write(&path, golden("log-1", &std::fs::read(&path).unwrap())).unwrap();

    let mut log = Log::open(&path).unwrap();
    assert!(log.entries_from(0).unwrap() == [blank(1), blank(2)]);
    assert_eq!(log.get_log_state().await.unwrap().last_purged_log_id, Some(blank(0).log_id));
    assert_eq!(log.get_log_reader().await.read_vote().await.unwrap(), Some(Vote::new(2, 1)));
}

/// A power cut leaves some of a commit's sectors on the disk, and not others.
#[tokio::test]
async fn a_torn_commit_loses_nothing_that_was_synced_before_it() {
    const SECTOR: usize = 512;
    let (directory, mut log, _) = Fresh.build().await.unwrap();
    let (path, torn_path) = (directory.path().join("log"), directory.path().join("torn"));
    let entries: Vec<_> = (0..4).map(|index| entry(1, index, 3000)).collect();
    log.blocking_append(entries[..3].to_vec()).await.unwrap();
    let mut before = std::fs::read(&path).unwrap();
    log.blocking_append(entries[3..].to_vec()).await.unwrap();
    let after = std::fs::read(&path).unwrap();
    before.resize(before.len().max(after.len()), 0);

    let sectors = (0..after.len() / SECTOR).map(|sector| sector * SECTOR..(sector + 1) * SECTOR);
    let written: Vec<_> = sectors.filter(|at| before[at.clone()] != after[at.clone()]).collect();
    assert!(written.len() > 2);
    for lost in written {
        let mut torn = before.clone();
        torn[..after.len()].copy_from_slice(&after);
        torn[lost.clone()].copy_from_slice(&before[lost.clone()]);
        std::fs::write(&torn_path, torn).unwrap();
        let found = Log::open(&torn_path).unwrap().entries_from(0).unwrap();
        assert!(found.len() >= 3 && entries.starts_with(&found), "without bytes {lost:?}");
    }
}
