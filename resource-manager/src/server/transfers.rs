//! Uploads and downloads.

use squall_protocol::job::JobSpec;
use squall_protocol::manager::{Download, Upload, UploadStep};
use squall_protocol::units::format_size;
use squall_protocol::{BlobHash, Refusal, TenantName};
use squall_transport::{Error, Receiver, Result};

use super::{Exchange, Server};
use crate::blobs::BlobRef;
use crate::state::{BlobId, Command, hashes};

impl Exchange<'_> {
    pub(super) async fn upload(&mut self, call: Upload, mut receiver: Receiver) -> Result<()> {
        let Upload { tenant, hash, bytes } = call;
        let (server, tenant) = (self.server, self.caller.tenant(tenant));
        let limit = server.replica.read().state.tenant(&tenant)?.quota.max_upload_bytes;
        if bytes > limit {
            let (bytes, limit) = (format_size(bytes), format_size(limit));
            Err(Refusal::Limit(format!(
                "an upload of {bytes} is over the limit of {limit} for tenant {tenant}: leave \
                 large files out with .squallignore, or ask an admin to raise the limit. For a \
                 manifest, `squall` itself is one of the uploads"
            )))?;
        }
        // Of several uploads of the same bytes, all but the first find them stored.
        let _turn = server.uploads.lock((tenant.clone(), hash)).await;
        if let Some(job) = self.caller.container_of() {
            let state = &server.replica.read().state;
            let is_ours = state.jobs.get(&job).is_some_and(|job| job.saved.blobs.contains(&hash));
            // Otherwise knowing a hash would be enough to read another job's state.
            if !is_ours && state.stored_blob(&tenant, hash).is_some() {
                Err(Refusal::Conflict(format!(
                    "blob {hash} is not this job's, and exists already"
                )))?;
            }
        }
        let in_use = (server.replica.read().state.stored_blob(&tenant, hash))
            .filter(|(_, blob)| blob.references > 0)
            .map(|(id, _)| id);
        if !server.can_serve(in_use).await {
            let _counted = server.limits.open_upload(tenant.clone(), self.caller.container_of())?;
            let id = BlobId(server.commit(Command::ReserveBlob { tenant, hash, bytes }).await?);
            if !server.can_serve(Some(id)).await {
                let stored = self.store(BlobRef { id, hash, bytes }, &mut receiver).await;
                if stored.is_err() {
                    server.replica.lead(|leader, _, _| {
                        leader.propose(Command::AbandonBlob(id));
                        Ok(())
                    })?;
                }
                stored?;
            }
        }
        self.sender.reply::<Upload>(&UploadStep::Stored).await
    }

    async fn store(&mut self, blob: BlobRef, receiver: &mut Receiver) -> Result<()> {
        self.sender.reply::<Upload>(&UploadStep::Send).await?;
        self.server.blobs.receive(blob, receiver).await?;
        let _same_voters = self.server.voters.read().await;
        self.server.copy_to_majority(blob).await?;
        let command = match self.caller.container_of() {
            Some(job) => Command::StoreState { job, blob: blob.id },
            None => Command::StoreBlob(blob.id),
        };
        self.server.commit_while_leading(command).await?;
        Ok(())
    }

    pub(super) async fn download(&mut self, Download { tenant, hash }: Download) -> Result<()> {
        let server = self.server;
        let blob = server
            .stored_blob(&tenant, hash)
            .ok_or_else(|| Refusal::NotFound(format!("there is no blob {hash}")))?;
        server.blobs.hold(blob, &server.other_members()).await?;
        server.blobs.send(blob, self.sender).await
    }
}

impl Server {
    /// Refuses with `NotFound` if every copy of one has been lost, so that it is uploaded again.
    pub(super) async fn check_artifacts(&self, tenant: &TenantName, of: &JobSpec) -> Result<()> {
        for hash in hashes(&of.artifacts) {
            let Some(blob) = self.stored_blob(tenant, hash) else { continue };
            let held = self.blobs.hold(blob, &self.other_members()).await;
            if let Err(Error::Refused(Refusal::NotFound(_))) = held {
                return held;
            }
        }
        Ok(())
    }

    fn stored_blob(&self, tenant: &TenantName, hash: BlobHash) -> Option<BlobRef> {
        self.replica.read().state.stored_blob(tenant, hash).map(|(id, blob)| BlobRef::new(id, blob))
    }

    /// If every copy of a stored blob has been lost, its next upload replaces them.
    async fn can_serve(&self, id: Option<BlobId>) -> bool {
        let stored = id.and_then(|id| {
            let state = &self.replica.read().state;
            state.blobs.get(&id).filter(|blob| blob.stored).map(|blob| BlobRef::new(id, blob))
        });
        let Some(blob) = stored else { return false };
        self.blobs.hold(blob, &self.other_members()).await.is_ok()
    }

    async fn copy_to_majority(&self, blob: BlobRef) -> Result<(), Refusal> {
        let (others, membership) = (self.other_members(), self.membership());
        self.hold_at_majority(&others, membership.get_joint_config(), &[blob]).await.map_err(
            |why| Refusal::Unavailable(format!("too few managers could store the upload: {why}")),
        )
    }
}
