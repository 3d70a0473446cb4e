//! Which blobs exist, and whom they are charged to. The bytes are elsewhere.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_protocol::container::Artifacts;
use squall_protocol::units::format_size;
use squall_protocol::{BlobHash, Refusal, TenantName, UnixMillis};

use super::tenants::lineage;
use super::{Change, Outcome, State, Step, after, next};

/// A blob that no job uses is kept this long, so that submitting it again uploads nothing.
const CACHED_FOR: Duration = Duration::from_secs(7 * 86_400);
/// Between its upload and its job's submission, a blob does not give way to another.
const AWAITS_JOB_FOR: Duration = Duration::from_secs(120);
/// Tiny blobs are charged this much, so that a quota bounds their number too.
pub(super) const MIN_CHARGE_BYTES: u64 = 64 << 10;

/// One reservation. Uploading the same bytes after a deletion makes another, so a manager that
/// is late to delete the old file cannot touch the new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlobId(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blob {
    pub tenant: TenantName,
    pub hash: BlobHash,
    pub bytes: u64,
    /// Whether a majority has synced it. Until then it is only reserved.
    pub stored: bool,
    /// Uses by jobs that have not ended, and by kept state.
    pub references: u32,
    last_used: UnixMillis,
    awaits_job: bool,
}

impl Blob {
    pub(super) fn charge(&self) -> u64 {
        self.bytes.max(MIN_CHARGE_BYTES)
    }

    pub fn can_give_way(&self, at: UnixMillis) -> bool {
        let awaited = self.awaits_job && at < after(self.last_used, AWAITS_JOB_FOR);
        self.stored && self.references == 0 && !awaited
    }
}

pub fn hashes(artifacts: &Artifacts) -> impl Iterator<Item = BlobHash> + use<> {
    [Some(artifacts.program), artifacts.files].into_iter().flatten()
}

impl State {
    pub fn stored_blob(&self, tenant: &TenantName, hash: BlobHash) -> Option<(BlobId, &Blob)> {
        let id = *self.tenants.get(tenant)?.blobs.get(&hash)?;
        Some((id, &self.blobs[&id])).filter(|(_, blob)| blob.stored)
    }

    /// Answers with the blob's id. It may be stored already.
    pub(super) fn reserve_blob(
        &mut self,
        step: &mut Step,
        tenant: TenantName,
        hash: BlobHash,
        bytes: u64,
    ) -> Outcome {
        let earlier = self.tenant(&tenant)?.blobs.get(&hash).copied();
        if let Some((id, _)) = self.stored_blob(&tenant, hash) {
            let blob = self.blobs.get_mut(&id).expect("just found");
            (blob.last_used, blob.awaits_job) = (step.at, true);
            return Ok(id.0);
        }
        let blob = Blob {
            tenant,
            hash,
            bytes,
            stored: false,
            references: 0,
            last_used: step.at,
            awaits_job: true,
        };
        for victim in self.make_room(&blob, earlier.into_iter().collect(), step.at)? {
            self.delete_blob(step, victim);
        }
        let id = BlobId(next(&mut self.last.blob));
        for name in lineage(&blob.tenant) {
            self.tenant_mut(&name).storage_used_bytes += blob.charge();
        }
        self.tenant_mut(&blob.tenant).blobs.insert(hash, id);
        self.blobs.insert(id, blob);
        Ok(id.0)
    }

    /// Adds to `victims` the least recently used blobs that must go for `new` to fit every quota.
    fn make_room(
        &self,
        new: &Blob,
        mut victims: Vec<BlobId>,
        at: UnixMillis,
    ) -> Result<Vec<BlobId>, Refusal> {
        for name in lineage(&new.tenant) {
            let tenant = &self.tenants[&name];
            let freed: u64 = victims.iter().map(|id| self.blobs[id].charge()).sum();
            let mut used = tenant.storage_used_bytes - freed;
            let fits = |used: u64| {
                used.checked_add(new.charge()).is_some_and(|sum| sum <= tenant.quota.storage_bytes)
            };
            if fits(used) {
                continue;
            }
            let mut cached: Vec<_> = (self.tenants_within(Some(&name)))
                .flat_map(|(_, tenant)| tenant.blobs.values().copied())
                .filter(|id| self.blobs[id].can_give_way(at) && !victims.contains(id))
                .collect();
            cached.sort_by_key(|id| std::cmp::Reverse(self.blobs[id].last_used));
            while !fits(used) {
                let victim = cached.pop().ok_or_else(|| {
                    Refusal::Limit(format!(
                        "{} more does not fit the storage quota of tenant {name}, which has {} of \
                         {} in use: end some jobs, remove kept state, or ask an admin to raise it \
                         (`squall tenant set {name} --storage SIZE`)",
                        format_size(new.charge()),
                        format_size(used),
                        format_size(tenant.quota.storage_bytes),
                    ))
                })?;
                used -= self.blobs[&victim].charge();
                victims.push(victim);
            }
        }
        Ok(victims)
    }

    pub(super) fn store_blob(&mut self, step: &mut Step, id: BlobId) -> Result<(), Refusal> {
        let blob = self.blobs.get_mut(&id).ok_or_else(|| {
            Refusal::Unavailable("the upload's reservation has lapsed".to_owned())
        })?;
        (blob.stored, blob.last_used) = (true, step.at);
        step.changes.push(Change::Blob(id));
        Ok(())
    }

    pub(super) fn abandon_blob(&mut self, step: &mut Step, id: BlobId) {
        if self.blobs.get(&id).is_some_and(|blob| !blob.stored) {
            self.delete_blob(step, id);
        }
    }

    pub(super) fn delete_blob(&mut self, step: &mut Step, id: BlobId) {
        let blob = self.blobs.remove(&id).expect("the caller found it");
        self.tenant_mut(&blob.tenant).blobs.remove(&blob.hash);
        for name in lineage(&blob.tenant) {
            self.tenant_mut(&name).storage_used_bytes -= blob.charge();
        }
        step.changes.push(Change::Blob(id));
    }

    /// A job starts (`1`) or stops (`-1`) using its artifacts.
    pub(super) fn reference_artifacts(
        &mut self,
        at: UnixMillis,
        tenant: &TenantName,
        artifacts: &Artifacts,
        count: i32,
    ) {
        for hash in hashes(artifacts) {
            let id = self.tenants[tenant].blobs[&hash];
            let blob = self.blobs.get_mut(&id).expect("a tenant lists only blobs that exist");
            blob.references = blob.references.strict_add_signed(count);
            (blob.last_used, blob.awaits_job) = (at, false);
        }
    }

    pub(super) fn sweep_blobs(&mut self, step: &mut Step) {
        let is_old = |blob: &Blob| step.at >= after(blob.last_used, CACHED_FOR);
        let old = self.blobs.iter().filter(|(_, blob)| blob.references == 0 && is_old(blob));
        for id in old.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.delete_blob(step, id);
        }
    }
}
