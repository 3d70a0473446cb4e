//! What must hold of a job's work, its stored positions and its checkpoints. All this goes by the
//! job's name, since state outlives a job.

use std::collections::{BTreeMap, BTreeSet};

use squall_protocol::{BlobHash, Name};
use squall_state::Checkpoint;
use squall_topology::TaskId;

use super::Judge;
use crate::blueprint::Blueprint;
use crate::programs::Start;

#[derive(Default)]
pub struct Messages {
    /// The messages that a bolt has taken, or the tasks that have succeeded.
    done: BTreeMap<Name, BTreeSet<u64>>,
    blobs: BTreeMap<BlobHash, Vec<u64>>,
    /// A store outside the cluster: each task's last transaction, and all that it has written.
    outside: BTreeMap<(Name, TaskId), (u64, Vec<u64>)>,
}

impl Judge {
    pub fn note_done(&mut self, job: &Name, number: u64) {
        self.messages.done.entry(job.clone()).or_default().insert(number);
    }

    pub fn undone(&self, job: &Name, count: u64) -> impl Iterator<Item = u64> {
        let done = self.messages.done.get(job);
        (0..count).filter(move |number| !done.is_some_and(|done| done.contains(number)))
    }

    pub fn new_blob(&mut self, contents: Vec<u64>) -> BlobHash {
        let mut hash = BlobHash([0; 32]);
        hash.0[..8].copy_from_slice(&(self.messages.blobs.len() as u64).to_le_bytes());
        self.messages.blobs.insert(hash, contents);
        hash
    }

    pub fn contents(&self, blob: BlobHash) -> &[u64] {
        &self.messages.blobs[&blob]
    }

    fn committed(&self, job: &Name) -> u64 {
        let saved = self.state.tenants.keys().flat_map(|tenant| self.state.saved_in(tenant));
        saved.filter(|(name, ..)| *name == job).map(|(_, it, _)| it.record.checkpoint).sum()
    }

    /// A worker starts from this checkpoint and position. Returns whether it can fetch the blobs.
    pub fn check_resumption(
        &mut self,
        start: &Start,
        blueprint: &Blueprint,
        checkpoint: &Checkpoint,
        position: u64,
    ) -> bool {
        let (job, blobs) = (&start.grant.job_name, checkpoint.blobs());
        let skipped = self.undone(job, position).next();
        assert_eq!(skipped, None, "the position of {job}, {position}, passed an unacked message");
        if position > 0 {
            self.count("workers resumed from a position");
        }
        if !blueprint.is_checkpointed() {
            return true;
        }
        let mut counted: Vec<_> = blobs.iter().flat_map(|it| self.contents(*it)).copied().collect();
        counted.sort_unstable();
        let number = checkpoint.number;
        assert!(
            counted.iter().copied().eq(0..position),
            "not exactly once: checkpoint {number} of {job} is at {position}, with {counted:?}"
        );
        let committed = self.committed(job);
        assert!(number <= committed, "{job} resumed from checkpoint {number}, not yet committed");
        let is_whole =
            blobs.iter().all(|it| self.state.stored_blob(&start.grant.tenant, *it).is_some());
        assert!(is_whole || number < committed, "checkpoint {number} of {job} has lost a blob");
        is_whole
    }

    /// A task has heard that a transaction committed, and writes it to the outside store.
    pub fn apply(&mut self, job: &Name, task: TaskId, number: u64, state: &[u64]) {
        let committed = self.committed(job);
        assert!(number <= committed, "{job} applied transaction {number} before it committed");
        let (last, written) = self.messages.outside.entry((job.clone(), task)).or_default();
        assert!(
            if number > *last { state.starts_with(written) } else { written.starts_with(state) }
                && (number != *last || state == *written),
            "not exactly once: {job} wrote {written:?} by transaction {last}, and {state:?} by {number}"
        );
        if number > *last {
            (*last, *written) = (number, state.to_vec());
            self.count("transactions applied");
        }
    }

    /// A job with a finite input has succeeded.
    pub(super) fn check_output(&self, job: &Name, blueprint: &Blueprint, count: u64) {
        assert_eq!(self.undone(job, count).next(), None, "{job} succeeded with work undone");
        if blueprint.is_checkpointed() {
            let tasks = self.messages.outside.iter().filter(|((name, _), _)| name == job);
            let mut written: Vec<_> =
                tasks.flat_map(|(_, (_, written))| written).copied().collect();
            written.sort_unstable();
            assert!(
                written.iter().copied().eq(0..count),
                "not exactly once: {job} wrote {written:?}"
            );
        }
    }
}
