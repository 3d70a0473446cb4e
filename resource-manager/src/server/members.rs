//! Serving other managers, and letting new ones in.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use openraft::rt::WatchReceiver;
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{BasicNode, ChangeMembers};
use squall_protocol::manager::{ClusterInfo, ManagerInfo};
use squall_protocol::{ManagerId, Refusal};
use squall_transport::{Error, Receiver, Result};

use super::{Exchange, Server};
use crate::blobs::BlobRef;
use crate::peers::{Member, PeerCall, answer};
use crate::raft::{Types, serve_appends, serve_snapshot};

const BLOBS_PER_CALL: usize = 10_000;

fn try_again(error: impl Display) -> Refusal {
    Refusal::Unavailable(error.to_string())
}

impl Exchange<'_> {
    pub(super) async fn peer(&mut self, mut receiver: Receiver) -> Result<()> {
        let (server, sender) = (self.server, &mut *self.sender);
        let raft = &server.raft;
        match receiver.expect().await? {
            PeerCall::Append => serve_appends(raft, sender, receiver).await,
            PeerCall::Vote(vote) => answer(sender, raft.vote(vote).await.map_err(try_again)?).await,
            PeerCall::PreVote(vote) => {
                answer(sender, raft.pre_vote(vote).await.map_err(try_again)?).await
            }
            PeerCall::TransferLeader(request) => {
                answer(sender, raft.handle_transfer_leader(request).await.map_err(try_again)?).await
            }
            PeerCall::Snapshot { vote, meta, bytes } => {
                answer(sender, serve_snapshot(raft, vote, meta, bytes, receiver).await?).await
            }
            PeerCall::Hold { blobs, sources } => {
                for blob in blobs {
                    server.blobs.hold(blob, &sources).await?;
                }
                answer(sender, ()).await
            }
            PeerCall::Fetch(blob) => server.blobs.send(blob, sender).await,
            PeerCall::AuthorityKey => {
                server.await_term().await?;
                server.check_may_join(&self.caller)?;
                answer(sender, server.authority.key()).await
            }
            PeerCall::Admit(address) => {
                let term = server.await_term().await?;
                server.check_may_join(&self.caller)?;
                let newcomer = Member { id: self.caller.manager(), address };
                tokio::select! {
                    admitted = server.admit_manager(newcomer) => answer(sender, admitted?).await,
                    () = term.cancelled() => Err(server.not_leader().into()),
                    () = sender.abandoned() => Ok(()),
                }
            }
        }
    }
}

impl Server {
    /// The newest that the log has, applied or not.
    pub fn membership(&self) -> Arc<StoredMembershipOf<Types>> {
        self.raft.server_metrics().borrow_watched().membership_config.clone()
    }

    pub fn members(&self) -> Vec<Member> {
        let member = |(id, node): (&u64, &BasicNode)| Member {
            id: ManagerId(*id),
            address: node.addr.clone(),
        };
        self.membership().nodes().map(member).collect()
    }

    pub fn is_voter(&self, id: ManagerId) -> bool {
        self.membership().voter_ids().any(|voter| voter == id.0)
    }

    pub(super) fn other_members(&self) -> Vec<Member> {
        self.members().into_iter().filter(|member| member.id != self.id).collect()
    }

    pub(super) fn describe_cluster(&self) -> ClusterInfo {
        let describe = |Member { id, address }| ManagerInfo {
            id,
            address,
            leader: id == self.id,
            voter: self.is_voter(id),
        };
        ClusterInfo { managers: self.members().into_iter().map(describe).collect() }
    }

    /// Revoking a token keeps out the managers that redeemed it and have yet to join.
    fn check_may_join(&self, caller: &super::Caller) -> Result<(), Refusal> {
        let state = &self.replica.read().state;
        let credential = caller.credential.and_then(|id| state.credentials.get(&id));
        let token = credential.and_then(|credential| credential.token);
        let has_token = token.is_some_and(|token| !state.tokens[&token].revoked);
        (has_token || self.is_voter(caller.manager()))
            .then_some(())
            .ok_or_else(crate::state::revoked)
    }

    /// Safe to repeat from any point, so a newcomer or leader that dies midway does no harm.
    async fn admit_manager(&self, newcomer: Member) -> Result<()> {
        let _turn = self.admissions.lock().await;
        let (id, node) = (newcomer.id.0, BasicNode::new(&newcomer.address));
        if newcomer.id != self.id {
            self.hold_at(&newcomer, Vec::new()).await.map_err(|error| {
                Refusal::Unavailable(format!(
                    "the leader cannot reach this manager at {}, so check --advertise: {error}",
                    newcomer.address
                ))
            })?;
        }
        if self.membership().get_node(&id).is_some_and(|known| *known != node) {
            let moved = ChangeMembers::SetNodes(BTreeMap::from([(id, node.clone())]));
            self.raft.change_membership(moved, true).await.map_err(try_again)?;
        }
        let is_joint = self.membership().get_joint_config().len() > 1;
        if self.is_voter(newcomer.id) && !is_joint {
            return Ok(());
        }
        self.raft.add_learner(id, node, true).await.map_err(try_again)?;
        // The first pass does the bulk, so that uploads wait only for the second.
        self.copy_all_blobs(&newcomer).await?;
        let _no_new_blobs = self.voters.write().await;
        self.copy_all_blobs(&newcomer).await?;
        let promoted = ChangeMembers::AddVoterIds(BTreeSet::from([id]));
        self.raft.change_membership(promoted, true).await.map_err(try_again)?;
        tracing::info!(manager = id, address = newcomer.address, "a manager has joined");
        Ok(())
    }

    async fn copy_all_blobs(&self, to: &Member) -> Result<()> {
        let blobs: Vec<_> = (self.replica.read().state.blobs.iter())
            .filter(|(_, blob)| blob.stored)
            .map(|(id, blob)| BlobRef::new(*id, blob))
            .collect();
        for blobs in blobs.chunks(BLOBS_PER_CALL) {
            self.hold_at(to, blobs.to_vec()).await.map_err(try_again)?;
        }
        Ok(())
    }

    async fn hold_at(&self, holder: &Member, blobs: Vec<BlobRef>) -> Result<(), Error> {
        let mut sources = self.members();
        sources.retain(|source| source.id != holder.id);
        sources.sort_by_key(|source| source.id != self.id);
        self.peers.call(holder, &PeerCall::Hold { blobs, sources }).await
    }
}
