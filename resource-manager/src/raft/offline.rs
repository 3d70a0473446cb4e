//! Raft's files, while Raft is not running.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use openraft::impls::leader_id_adv::LeaderId;
use openraft::{BasicNode, EntryPayload, LogId, Membership, SnapshotMeta, StoredMembership};
use squall_protocol::{Address, ManagerId};

use super::{LOG, SNAPSHOT, if_damaged, log::Log, machine, open};
use crate::format::replace_file;
use crate::replica::Replica;
use crate::state::State;

/// Replaces any log with an empty one. A manager has a log from its first start, so that one
/// whose log has gone is never taken for new.
pub fn create_log(directory: &Path) -> Result<()> {
    let path = directory.join(LOG);
    Log::create(&path).with_context(|| format!("cannot write {}", path.display()))
}

/// The last index, and the state after it. That includes entries that may not have been
/// committed, since any of them may have been acknowledged.
pub fn replay(directory: &Path) -> Result<Option<(u64, State)>> {
    let replica = Arc::<Replica>::default();
    let (log, _) = open(directory, replica.clone())?;
    let mut next = replica.read().applied.map_or(0, |log_id| log_id.index + 1);
    for entry in log.entries_from(next).with_context(|| if_damaged(&directory.join(LOG)))? {
        ensure!(entry.log_id.index == next, if_damaged(&directory.join(SNAPSHOT)));
        next += 1;
        if let EntryPayload::Normal(proposal) = entry.payload {
            replica.apply(entry.log_id, proposal).ok();
        }
    }
    Ok(next.checked_sub(1).map(|last| (last, replica.read().state.clone())))
}

/// Leaves a snapshot of `state` at `index`, with one voter, and an empty log.
pub fn restart_history(
    directory: &Path,
    ManagerId(id): ManagerId,
    address: &Address,
    index: u64,
    state: &State,
) -> Result<()> {
    let last_log_id = Some(LogId::new(LeaderId { term: 0, node_id: id }, index));
    let nodes = BTreeMap::from([(id, BasicNode::new(address))]);
    let voters = Membership::new(vec![BTreeSet::from([id])], nodes)?;
    let meta =
        SnapshotMeta { last_log_id, last_membership: StoredMembership::new(last_log_id, voters) };
    let path = directory.join(SNAPSHOT);
    replace_file(&path, &machine::seal(&meta, state))
        .with_context(|| format!("cannot write {}", path.display()))?;
    create_log(directory)
}
