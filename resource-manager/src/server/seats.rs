//! Changing who the managers are, and which of them leads.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::rt::WatchReceiver;
use openraft::{BasicNode, ChangeMembers, Instant};
use squall_protocol::cluster::RemoveManager;
use squall_protocol::{ManagerId, Refusal};
use squall_transport::{Endpoint, Error, Result};
use tokio::time::sleep;

use super::members::{SILENT_AFTER, try_again};
use super::{Caller, Exchange, Server};
use crate::blobs::{BlobRef, needed_blobs};
use crate::joining::ask;
use crate::peers::{Member, PeerCall};
use crate::state::Command;

const BLOBS_PER_CALL: usize = 10_000;
/// A handover takes one round of votes. If it takes longer than an election, it has failed.
const HANDOVER_WAIT: Duration = Duration::from_secs(1);

impl Exchange<'_> {
    /// Safe to repeat from any point: the credential goes last, and is how a retry knows the id.
    pub(super) async fn remove_manager(&mut self, call: RemoveManager) -> Result<()> {
        let (server, id) = (self.server, call.manager);
        let _turn = server.admissions.lock().await;
        server.confirm_leadership().await?;
        let its_credential = server.replica.read().state.credential_of(id);
        if its_credential.is_some() && its_credential == self.caller.credential {
            Err(Refusal::Conflict(format!(
                "your login was recovered on manager {id}, and would end with it: \
                 log in with a token from `squall token create --for admin` first"
            )))?;
        }
        if server.is_voter(id) {
            server.unseat(id).await?;
        }
        if server.membership().get_node(&id.0).is_some() {
            server.change_members(ChangeMembers::RemoveNodes(BTreeSet::from([id.0]))).await?;
        }
        self.write::<RemoveManager>(Command::RemoveManager(id)).await
    }
}

impl Server {
    async fn change_members(&self, change: ChangeMembers<u64, BasicNode>) -> Result<(), Refusal> {
        self.raft.change_membership(change, false).await.map(drop).map_err(try_again)
    }

    /// Revoking a token keeps out the managers that redeemed it and have yet to join.
    pub(super) fn check_may_join(&self, caller: &Caller) -> Result<(), Refusal> {
        let state = &self.replica.read().state;
        let credential = caller.credential.and_then(|id| state.credentials.get(&id));
        let token = credential.and_then(|credential| credential.token);
        let has_token = token.is_some_and(|token| !state.tokens[&token].revoked);
        (has_token || self.is_voter(caller.manager()))
            .then_some(())
            .ok_or_else(crate::state::revoked)
    }

    /// Safe to repeat from any point, so a newcomer or leader that dies midway does no harm.
    pub(super) async fn admit_manager(&self, caller: &Caller, newcomer: Member) -> Result<()> {
        let _turn = self.admissions.lock().await;
        self.check_may_join(caller)?;
        let (id, node) = (newcomer.id.0, BasicNode::new(&newcomer.address));
        if newcomer.id != self.id {
            self.peers.call::<()>(&newcomer, &PeerCall::Greet).await.map_err(|error| {
                Refusal::Unavailable(format!(
                    "the leader cannot reach this manager at {}, so check --advertise: {error}",
                    newcomer.address
                ))
            })?;
        }
        if self.membership().get_node(&id).is_some_and(|known| *known != node) {
            self.change_members(ChangeMembers::SetNodes(BTreeMap::from([(id, node.clone())])))
                .await?;
        }
        let is_joint = self.membership().get_joint_config().len() > 1;
        if self.is_voter(newcomer.id) && !is_joint {
            return Ok(());
        }
        self.raft.add_learner(id, node, true).await.map_err(try_again)?;
        let holder = &newcomer;
        let copy = |blobs: Vec<_>| async move { self.hold_at(holder, &blobs).await };
        let _no_new_blobs = self.copy_needed_blobs(copy).await?;
        self.change_members(ChangeMembers::AddVoterIds(BTreeSet::from([id]))).await?;
        tracing::info!(manager = id, address = newcomer.address, "a manager has joined");
        Ok(())
    }

    /// Takes a voter's vote away, once most of the others have answered and hold every blob.
    async fn unseat(&self, id: ManagerId) -> Result<()> {
        let mut staying = self.members();
        staying.retain(|member| member.id != id && self.is_voter(member.id));
        if staying.is_empty() {
            Err(Refusal::Conflict(format!("manager {id} is the only one: add another first")))?;
        }
        let (staying, voters) = (&staying, &[staying.iter().map(|member| member.id.0).collect()]);
        let copy = |blobs: Vec<_>| async move {
            self.hold_at_majority(staying, voters, &blobs).await.map_err(|why| {
                Error::Refused(Refusal::Conflict(format!(
                    "without manager {id}, most of the others must be running and hold every \
                     artifact, but {why}. Mend that, or remove those that are dead first"
                )))
            })
        };
        let _no_new_blobs = self.copy_needed_blobs(copy).await?;
        if id == self.id {
            // The caller tries again at the next leader.
            self.hand_over().await;
            return Err(self.not_leader().into());
        }
        self.change_members(ChangeMembers::RemoveVoters(BTreeSet::from([id.0]))).await?;
        tracing::info!(manager = id.0, "a manager has been removed");
        Ok(())
    }

    /// No blob is stored while the result is held. The first pass does the bulk, so that uploads
    /// wait only for the second.
    async fn copy_needed_blobs<F: Future<Output = Result<()>>>(
        &self,
        copy: impl Fn(Vec<BlobRef>) -> F,
    ) -> Result<tokio::sync::RwLockWriteGuard<'_, ()>> {
        let bulk = needed_blobs(&self.replica.read().state);
        let copied: BTreeSet<_> = bulk.iter().map(|blob| blob.id).collect();
        copy(bulk).await?;
        let no_new_blobs = self.voters.write().await;
        let mut rest = needed_blobs(&self.replica.read().state);
        rest.retain(|blob| !copied.contains(&blob.id));
        copy(rest).await?;
        Ok(no_new_blobs)
    }

    /// Succeeds only if the holder answers, even with no blobs to hold.
    async fn hold_at(&self, holder: &Member, blobs: &[BlobRef]) -> Result<()> {
        let mut sources = self.members();
        sources.retain(|source| source.id != holder.id);
        sources.sort_by_key(|source| source.id != self.id);
        if holder.id == self.id {
            return self.blobs.hold_intact(blobs, &sources).await;
        }
        for blobs in blobs.chunks(BLOBS_PER_CALL).chain(blobs.is_empty().then_some(blobs)) {
            let call = PeerCall::Hold { blobs: blobs.to_vec(), sources: sources.clone() };
            self.peers.call::<()>(holder, &call).await?;
        }
        Ok(())
    }

    /// Asks `holders`, until most of each set of voters has the blobs. If this manager is not
    /// asked, it counts as having them. Those still fetching when this returns go on doing so.
    pub(super) async fn hold_at_majority(
        &self,
        holders: &[Member],
        voters: &[BTreeSet<u64>],
        blobs: &[BlobRef],
    ) -> Result<(), String> {
        let mut copies: FuturesUnordered<_> = (holders.iter())
            .map(|holder| async move { (holder.id, self.hold_at(holder, blobs).await) })
            .collect();
        let mut have = BTreeSet::from([self.id.0]);
        have.retain(|id| holders.iter().all(|holder| holder.id.0 != *id));
        let mut failures = Vec::new();
        while !voters.iter().all(|voters| 2 * voters.intersection(&have).count() > voters.len()) {
            match copies.next().await {
                Some((id, Ok(()))) => drop(have.insert(id.0)),
                Some((id, Err(error))) => failures.push(format!("manager {id} failed: {error}")),
                None => return Err(failures.join("; ")),
            }
        }
        Ok(())
    }

    /// If this manager leads, has the voter that is furthest along take over.
    pub async fn hand_over(&self) {
        let progress = self.raft.metrics().borrow_watched().replication.clone().unwrap_or_default();
        let heir = (self.other_members().into_iter())
            .filter(|member| self.is_voter(member.id))
            .filter_map(|member| Some((self.silence_of(member.id)?, member.id.0)))
            .filter(|(silence, _)| *silence < SILENT_AFTER)
            .max_by_key(|(silence, id)| (progress.get(id), std::cmp::Reverse(*silence)));
        if let Some((_, heir)) = heir
            && self.raft.trigger().transfer_leader(heir).await.is_ok()
        {
            let wait = self.raft.wait(Some(HANDOVER_WAIT));
            let leads = |id: Option<u64>| id.is_some_and(|id| id != self.id.0);
            wait.metrics(|now| leads(now.current_leader), "another leader").await.ok();
        }
    }

    /// Resolves if the cluster has shut this manager out. No entry tells it so: it asks the
    /// managers that it has stopped hearing from, or whichever has taken their address.
    pub async fn shut_out(&self, endpoint: &Endpoint) -> Refusal {
        self.raft
            .wait(None)
            .metrics(|now| now.membership_config.nodes().count() > 0, "")
            .await
            .ok();
        loop {
            let contact = self.raft.server_metrics().borrow_watched().last_leader_contact;
            let is_led = contact.is_some_and(|contact| contact.elapsed() < SILENT_AFTER);
            let mut silent = self.other_members();
            silent.retain(|member| !is_led && !self.is_in_touch(member.id));
            let mut answers: FuturesUnordered<_> = (silent.iter())
                .map(|member| ask::<()>(endpoint, &member.address, &PeerCall::Greet))
                .collect();
            while let Some(answer) = answers.next().await {
                if let Err(Error::Refused(refusal @ Refusal::Denied(_))) = answer {
                    return refusal;
                }
            }
            sleep(SILENT_AFTER).await;
        }
    }
}
