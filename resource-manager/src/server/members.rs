//! Serving other managers, and saying who they are.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use openraft::rt::WatchReceiver;
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{BasicNode, Instant};
use squall_protocol::cluster::WatchManagers;
use squall_protocol::manager::{ClusterInfo, ManagerInfo};
use squall_protocol::{ManagerId, Refusal};
use squall_transport::{Receiver, Result};

use super::{Exchange, Server};
use crate::leader::Topic;
use crate::peers::{Member, PeerCall, answer};
use crate::raft::{Types, serve_appends, serve_snapshot};

/// Ten heartbeats.
pub(super) const SILENT_AFTER: Duration = Duration::from_secs(1);

pub(super) fn try_again(error: impl Display) -> Refusal {
    Refusal::Unavailable(error.to_string())
}

impl Exchange<'_> {
    pub(super) async fn watch_managers(&mut self) -> Result<()> {
        // A change of membership wakes every topic.
        let mut changes = self.server.replica.subscribe(Topic::Leadership);
        loop {
            let managers = self.server.replica.read().managers();
            self.sender.reply::<WatchManagers>(&managers).await?;
            tokio::select! {
                () = changes.woken() => {}
                () = self.sender.abandoned() => return Ok(()),
            }
        }
    }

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
                server.blobs.hold_intact(&blobs, &sources).await?;
                answer(sender, ()).await
            }
            PeerCall::Fetch(blob) => server.blobs.send(blob, sender).await,
            PeerCall::Greet => answer(sender, ()).await,
            PeerCall::AuthorityKey => {
                server.await_term().await?;
                server.check_may_join(&self.caller)?;
                answer(sender, server.authority.key()).await
            }
            PeerCall::Admit(address) => {
                let term = server.await_term().await?;
                let newcomer = Member { id: self.caller.manager(), address };
                tokio::select! {
                    admitted = server.admit_manager(&self.caller, newcomer) => answer(sender, admitted?).await,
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
            reachable: self.is_in_touch(id),
        };
        ClusterInfo { managers: self.members().into_iter().map(describe).collect() }
    }

    /// How long ago the leader's last heartbeat that this manager answered was sent.
    pub(super) fn silence_of(&self, id: ManagerId) -> Option<Duration> {
        let metrics = self.raft.metrics();
        let answered = *metrics.borrow_watched().heartbeat.as_ref()?.get(&id.0)?;
        answered.map(|answered| answered.elapsed())
    }

    /// Only a leader knows.
    pub(super) fn is_in_touch(&self, id: ManagerId) -> bool {
        id == self.id || self.silence_of(id).is_some_and(|silence| silence < SILENT_AFTER)
    }
}
