//! Carrying on from a state that may be out of date: a backup, or one survivor's copy.

use std::time::Duration;

use squall_protocol::access::Role;
use squall_protocol::{CredentialId, ManagerId, UnixMillis};

use super::{BlobId, State, Step};

/// Who the recovered cluster starts with.
pub struct Founders {
    pub manager: (CredentialId, ManagerId),
    pub admin: CredentialId,
}

/// A count that is past whatever `last` reached in the history that was lost, if it rises by at
/// most `per_second`. The clock keeps two recoveries from one backup apart as well.
pub fn leap(last: u64, at: UnixMillis, per_second: u64) -> u64 {
    (last + per_second).max(at * per_second / 1000)
}

impl State {
    /// Shuts every manager out, and admits a new one and an admin. Agents, containers and logins
    /// may remember ids and epochs that this state never saw, so none of those is given out again.
    ///
    /// Returns the founders, and the blobs that jobs need and `is_held` says are missing.
    pub fn recover(
        &mut self,
        at: UnixMillis,
        certificates_last: Duration,
        is_held: impl Fn(BlobId) -> bool,
    ) -> (Founders, Vec<BlobId>) {
        let step = &mut Step { at, by: None, changes: Vec::new() };
        let last = &mut self.last;
        for (id, per_second) in [
            (&mut last.grant, 100_000),
            (&mut last.job, 1000),
            (&mut last.blob, 1000),
            (&mut last.credential, 1000),
            (&mut last.token, 1),
            (&mut last.node, 1),
            (&mut last.manager, 1),
        ] {
            *id = leap(*id, at, per_second);
        }
        // Each master is replaced by one that outranks any other, and adopts what it finds.
        for job in self.jobs.values_mut() {
            let attempt = leap(job.attempt.into(), at, 1) as u32;
            job.planned_attempts += attempt - job.attempt - u32::from(job.master_grant().is_some());
            job.attempt = attempt;
            job.master_restarted_for = "the cluster was recovered".to_owned();
        }

        let (needed, cached): (Vec<_>, Vec<_>) = (self.blobs.keys())
            .filter(|id| !is_held(**id))
            .partition(|id| self.blobs[id].references > 0);
        cached.into_iter().for_each(|id| self.delete_blob(step, id));

        let old = self.credentials.values().filter_map(|credential| match credential.role {
            Role::Manager(id) => Some(id),
            _ => None,
        });
        for id in old.collect::<Vec<_>>() {
            self.remove_manager(step, id).expect("it has a credential");
        }
        // Their holders may have renewed them since.
        for id in self.credentials.keys().copied().collect::<Vec<_>>() {
            self.renew(id, super::after(at, certificates_last)).expect("just listed");
        }
        let founders = self.admit_founders("recovered-admin");
        step.by = self.author(founders.manager.0).ok();
        self.audit.record(step, None, "recovered the cluster".to_owned());
        (founders, needed)
    }
}
