//! Streaming a backup to an admin.

use squall_protocol::cluster::Backup;
use squall_transport::Result;

use super::Exchange;
use crate::backup::{CHECKSUM_BYTES, Contents};
use crate::blobs::{needed_blobs, write_patiently};
use crate::replica::now;
use crate::state::Command;

impl Exchange<'_> {
    pub(super) async fn backup(&mut self) -> Result<()> {
        let server = self.server;
        // Once this has applied, so has every write acknowledged before the call.
        self.commit(Command::NoteBackup).await?;
        let contents = {
            let core = server.replica.read();
            let own = core.membership.get_node(&server.id.0).ok_or_else(|| server.not_leader())?;
            Contents {
                taken: now().unix,
                address: own.addr.clone(),
                authority: server.authority.certificate().to_vec(),
                authority_key: server.authority.key(),
                log_index: core.applied.map_or(0, |log_id| log_id.index),
                blobs: needed_blobs(&core.state),
                state: core.state.clone(),
            }
        };
        server.blobs.hold_intact(&contents.blobs, &server.other_members()).await?;
        let encode = move || (contents.head(), contents.blobs);
        let (head, blobs) = tokio::task::spawn_blocking(encode).await.expect("it does not panic");

        let blob_bytes: u64 = blobs.iter().map(|blob| blob.bytes).sum();
        self.sender.reply::<Backup>(&(head.len() as u64 + blob_bytes + CHECKSUM_BYTES)).await?;
        self.sender.raw().set_priority(-1).ok();
        let mut checksum = blake3::Hasher::new();
        checksum.update(&head);
        self.sender.raw().write_chunk(head.into()).await?;
        for blob in blobs {
            server.blobs.stream(blob, self.sender, |chunk| _ = checksum.update(chunk)).await?;
        }
        write_patiently(self.sender, checksum.finalize().as_bytes().to_vec()).await
    }
}
