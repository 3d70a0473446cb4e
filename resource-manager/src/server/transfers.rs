//! Uploads and downloads.

use std::collections::BTreeSet;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use squall_protocol::Refusal;
use squall_protocol::manager::{Download, Upload, UploadStep};
use squall_protocol::units::format_size;
use squall_transport::{Receiver, Result};

use super::{Exchange, Server};
use crate::blobs::BlobRef;
use crate::peers::PeerCall;
use crate::state::{BlobId, Command};

impl Exchange<'_> {
    pub(super) async fn upload(&mut self, call: Upload, mut receiver: Receiver) -> Result<()> {
        let Upload { tenant, hash, bytes } = call;
        let (server, tenant) = (self.server, self.caller.tenant(tenant));
        let limit = server.replica.read().state.tenant(&tenant)?.quota.max_upload_bytes;
        if bytes > limit {
            let (bytes, limit) = (format_size(bytes), format_size(limit));
            Err(Refusal::Limit(format!(
                "an upload of {bytes} is over the limit of {limit} for tenant {tenant}: leave \
                 large files out with .squallignore, or ask an admin to raise the limit"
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
        let in_use = |(_, blob): (_, &crate::state::Blob)| blob.references > 0;
        if !server.replica.read().state.stored_blob(&tenant, hash).is_some_and(in_use) {
            let _counted = server.limits.open_upload(tenant.clone(), self.caller.container_of())?;
            let id = BlobId(server.commit(Command::ReserveBlob { tenant, hash, bytes }).await?);
            if !server.replica.read().state.blobs.get(&id).is_some_and(|blob| blob.stored) {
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
        self.server.commit(command).await?;
        Ok(())
    }

    pub(super) async fn download(&mut self, Download { tenant, hash }: Download) -> Result<()> {
        let server = self.server;
        let blob = (server.replica.read().state.stored_blob(&tenant, hash))
            .map(|(id, blob)| BlobRef::new(id, blob))
            .ok_or_else(|| Refusal::NotFound(format!("there is no blob {hash}")))?;
        server.blobs.hold(blob, &server.other_members()).await?;
        server.blobs.send(blob.id, self.sender).await
    }
}

impl Server {
    /// The managers that are still fetching it when this returns go on doing so.
    async fn copy_to_majority(&self, blob: BlobRef) -> Result<(), Refusal> {
        let membership = self.membership();
        let is_enough = |holders: &BTreeSet<u64>| {
            let mut configs = membership.membership().get_joint_config().iter();
            configs.all(|voters| 2 * voters.intersection(holders).count() > voters.len())
        };
        let sources = self.members().into_iter().filter(|member| member.id == self.id).collect();
        let call = PeerCall::Hold { blobs: vec![blob], sources };
        let mut copies: FuturesUnordered<_> = (self.other_members().into_iter())
            .map(async |member| self.peers.call(&member, &call).await.map(|()| member.id.0))
            .collect();
        let (mut holders, mut failure) = (BTreeSet::from([self.id.0]), String::new());
        while !is_enough(&holders) {
            match copies.next().await {
                Some(Ok(holder)) => drop(holders.insert(holder)),
                Some(Err(error)) => failure = error.to_string(),
                None => {
                    let text = format!("too few managers could store the upload: {failure}");
                    return Err(Refusal::Unavailable(text));
                }
            }
        }
        Ok(())
    }
}
