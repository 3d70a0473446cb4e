//! A job's record and the blobs of its checkpoints, which are kept under its name when it ends.

use std::collections::BTreeSet;
use std::mem;

use serde::{Deserialize, Serialize};
use squall_protocol::manager::StateInfo;
use squall_protocol::master::Record;
use squall_protocol::units::format_size;
use squall_protocol::{BlobHash, JobId, Name, Refusal, TenantName, UnixMillis};

use super::blobs::MIN_CHARGE_BYTES;
use super::tenants::lineage;
use super::{BlobId, Job, Outcome, State, Step};
use crate::format::encoded_len;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub record: Record,
    pub written: UnixMillis,
    /// Those that the record lists, and those uploaded since its checkpoint. Each is referenced.
    pub blobs: BTreeSet<BlobHash>,
}

impl Saved {
    /// What it costs its tenant to keep with no job, beside its blobs.
    pub(super) fn charge(&self) -> u64 {
        MIN_CHARGE_BYTES.max(encoded_len(self) as u64)
    }

    /// What a job leaves when it succeeds can be exported, and is not resumed from. It is marked
    /// by a version that no write gives it, since it can outlast the memory of its job.
    pub(super) fn close(&mut self) {
        self.record.version = 0;
    }

    pub(super) fn is_resumed_from(&self) -> bool {
        self.record.checkpoint > 0 && self.record.version > 0
    }

    fn take_unlisted(&mut self) -> Vec<BlobHash> {
        self.blobs.extract_if(.., |hash| !self.record.blobs.contains(hash)).collect()
    }
}

fn no_state(tenant: &TenantName, name: &Name) -> Refusal {
    Refusal::NotFound(format!("tenant {tenant} has no state of {name}: see `squall state list`"))
}

impl State {
    /// What each name in the tenant has saved, and whether a live job has it.
    pub fn saved_in(&self, tenant: &TenantName) -> impl Iterator<Item = (&Name, &Saved, bool)> {
        let tenant = self.tenants.get(tenant).into_iter();
        let live =
            tenant.clone().flat_map(|it| it.jobs.values()).filter_map(|id| self.jobs.get(id));
        let kept = tenant.flat_map(|it| &it.kept).map(|(name, saved)| (name, saved, false));
        let all = live.map(|job| (&job.name, &job.saved, true)).chain(kept);
        all.filter(|(_, saved, _)| saved.record.checkpoint > 0)
    }

    pub fn list_state(&self, within: Option<&TenantName>) -> Vec<StateInfo> {
        let mut list = Vec::new();
        for (tenant, _) in self.tenants_within(within) {
            list.extend(self.saved_in(tenant).map(|(name, saved, in_use)| StateInfo {
                tenant: tenant.clone(),
                name: name.clone(),
                bytes: saved.record.state_bytes,
                written: saved.written,
                in_use,
            }));
        }
        list.sort_by(|a, b| (&a.tenant, &a.name).cmp(&(&b.tenant, &b.name)));
        list
    }

    pub fn read_state(&self, tenant: &TenantName, name: &Name) -> Result<Record, Refusal> {
        let found = self.saved_in(tenant).find(|(of, ..)| *of == name);
        found.map(|(_, saved, _)| saved.record.clone()).ok_or_else(|| no_state(tenant, name))
    }

    pub(super) fn write_record(
        &mut self,
        step: &mut Step,
        id: JobId,
        attempt: u32,
        record: Record,
    ) -> Outcome {
        let job = self.job_at_attempt(id, attempt)?;
        let Record { version, checkpoint, .. } = job.saved.record;
        if record.version != version {
            return Err(Refusal::Conflict(format!(
                "the record is at version {version}, not {}",
                record.version
            )));
        }
        if let Some(hash) = record.blobs.difference(&job.saved.blobs).next() {
            return Err(Refusal::NotFound(format!("the job has stored no blob {hash}")));
        }
        let (tenant, is_newer) = (job.tenant.clone(), record.checkpoint > checkpoint);
        let saved = &mut self.job_mut(id).saved;
        (saved.record, saved.written) = (Record { version: version + 1, ..record }, step.at);
        let unlisted = if is_newer { saved.take_unlisted() } else { Vec::new() };
        self.release_blobs(step, &tenant, unlisted);
        Ok(version + 1)
    }

    /// Counts a container's upload as stored, and as its job's.
    pub(super) fn store_state(
        &mut self,
        step: &mut Step,
        job: JobId,
        id: BlobId,
    ) -> Result<(), Refusal> {
        if !self.jobs.contains_key(&job) {
            return Err(Refusal::Stale("the job has ended".to_owned()));
        }
        self.store_blob(step, id)?;
        let blob = self.blobs.get_mut(&id).expect("just stored");
        let saved = &mut self.jobs.get_mut(&job).expect("just found").saved;
        blob.references += u32::from(saved.blobs.insert(blob.hash));
        Ok(())
    }

    /// Unlike an artifact, state is never uploaded again, so it is not cached.
    pub(super) fn release_blobs(
        &mut self,
        step: &mut Step,
        tenant: &TenantName,
        hashes: impl IntoIterator<Item = BlobHash>,
    ) {
        for hash in hashes {
            let id = self.tenants[tenant].blobs[&hash];
            let blob = self.blobs.get_mut(&id).expect("a tenant lists only blobs that exist");
            blob.references -= 1;
            if blob.references == 0 {
                self.delete_blob(step, id);
            }
        }
    }

    /// A job's end cannot be refused, so kept state can pass a quota. It cannot then multiply.
    pub(super) fn check_room_to_keep(&self, owner: &TenantName, job: &Name) -> Result<(), Refusal> {
        let kept = &self.tenants[owner].kept;
        let over = |name: &TenantName| {
            self.tenants[name].storage_used_bytes > self.tenants[name].quota.storage_bytes
        };
        match lineage(owner).find(over).filter(|_| !kept.is_empty() && !kept.contains_key(job)) {
            None => Ok(()),
            Some(name) => Err(Refusal::Limit(format!(
                "tenant {name} is over its storage quota of {}: remove the state of ended jobs \
                 (`squall state list`), or ask an admin to raise it",
                format_size(self.tenants[&name].quota.storage_bytes)
            ))),
        }
    }

    /// Call once the job has been removed.
    pub(super) fn keep_state(&mut self, step: &mut Step, job: &mut Job) {
        let mut saved = mem::take(&mut job.saved);
        if saved.record.checkpoint == 0 || job.kill.as_ref().is_some_and(|kill| kill.purge) {
            return self.release_blobs(step, &job.tenant, saved.blobs);
        }
        self.release_blobs(step, &job.tenant, saved.take_unlisted());
        for name in lineage(&job.tenant) {
            self.tenant_mut(&name).storage_used_bytes += saved.charge();
        }
        self.tenant_mut(&job.tenant).kept.insert(job.name.clone(), saved);
    }

    pub(super) fn take_kept(&mut self, tenant: &TenantName, name: &Name) -> Option<Saved> {
        let saved = self.tenant_mut(tenant).kept.remove(name)?;
        for name in lineage(tenant) {
            self.tenant_mut(&name).storage_used_bytes -= saved.charge();
        }
        Some(saved)
    }

    pub(super) fn remove_state(
        &mut self,
        step: &mut Step,
        tenant: TenantName,
        name: Name,
    ) -> Result<(), Refusal> {
        self.tenant(&tenant)?;
        if let Some((id, _)) = self.live_job_named(&tenant, &name) {
            let kill = self.job_mut(id).kill.as_mut().ok_or_else(|| {
                Refusal::Conflict(format!(
                    "job {name} is running: use `squall kill {name} --purge`"
                ))
            })?;
            kill.purge = true;
        } else {
            let saved = self.take_kept(&tenant, &name).ok_or_else(|| no_state(&tenant, &name))?;
            self.release_blobs(step, &tenant, saved.blobs);
        }
        self.audit.record(step, Some(&tenant), format!("removed the state of {name}"));
        Ok(())
    }
}
