//! Taking the lead, committing the leader's decisions, and giving the lead up.

use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use openraft::ReadPolicy;
use openraft::errors::{ClientWriteError, Fatal};
use openraft::raft::WriteOption;
use openraft::rt::WatchReceiver;
use squall_protocol::Refusal;
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::Server;
use crate::leader::{Leader, Topic};
use crate::raft::Types;
use crate::replica::now;
use crate::state::{Command, Outcome, Proposal};

const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// A newly elected leader is ready within a commit, so its first callers wait for it.
const TAKEOVER_WAIT: Duration = Duration::from_millis(250);
const QUORUM_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Long enough for followers to miss a leader and elect another.
const ELECTION_WAIT: Duration = Duration::from_secs(1);

fn own(command: Command) -> Proposal {
    Proposal { at: now().unix, request: None, by: None, command }
}

impl Server {
    /// Leads whenever Raft says so. Returns only if Raft has stopped.
    pub async fn lead(&self, lost_after: Duration) -> anyhow::Result<!> {
        loop {
            let mut metrics = self.raft.server_metrics();
            let vote = loop {
                let (state, vote) = {
                    let metrics = metrics.borrow_watched();
                    (metrics.state, metrics.vote)
                };
                if state.is_leader() {
                    break vote;
                }
                metrics.changed().await?;
            };
            let mut deposed = pin!(async {
                while metrics.borrow_watched().vote == vote && metrics.changed().await.is_ok() {}
            });
            let is_cut_off = tokio::select! {
                () = &mut deposed => false,
                () = self.quorum_lost() => true,
                ended = self.run_term(lost_after) => ended.map(|()| false)?,
            };
            if self.replica.update(|core| core.leader.take()).is_some() {
                tracing::info!("no longer leading");
            }
            self.term.lock().cancel();
            if is_cut_off {
                // Followers that hear a leader who cannot hear them would never replace it.
                self.raft.runtime_config().heartbeat(false);
                timeout(ELECTION_WAIT, deposed).await.ok();
                self.raft.runtime_config().heartbeat(true);
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn run_term(&self, lost_after: Duration) -> Result<(), Fatal<Types>> {
        // Once this has applied, so has everything that an earlier leader proposed.
        if !self.commit_decisions(vec![Command::Sweep]).await? {
            return Ok(());
        }
        let mut due = self.replica.subscribe(Topic::Decisions);
        self.replica.update(|core| {
            core.leader = Some(Leader::new(&core.state, now()).with_lost_after(lost_after))
        });
        *self.term.lock() = CancellationToken::new();
        self.replica.wake([Topic::Leadership]);
        tracing::info!("leading");
        while let Ok((commands, deadline)) = self
            .replica
            .lead(|leader, state, now| Ok((leader.decide(state, now), leader.next_deadline())))
        {
            // Whatever happens during a commit is decided on together after it.
            if commands.is_empty() {
                tokio::select! {
                    () = due.woken() => {}
                    () = sleep_until(deadline.into()) => {}
                }
            } else if !self.commit_decisions(commands).await? {
                break;
            }
        }
        Ok(())
    }

    /// Whether all are known to have been applied.
    async fn commit_decisions(&self, commands: Vec<Command>) -> Result<bool, Fatal<Types>> {
        loop {
            let proposals = commands.iter().cloned().map(own);
            let results = self.raft.client_write_many(proposals, WriteOption::default()).await?;
            let results: Vec<_> = results.try_collect().await?;
            match results.into_iter().find_map(Result::err) {
                None => return Ok(true),
                // Nothing was appended. The lease has lapsed, which on a busy host is brief.
                Some(ClientWriteError::ForwardToLeader(_)) => sleep(RETRY_PAUSE).await,
                Some(_) => return Ok(false),
            }
        }
    }

    /// Raft's leader never steps down by itself, but agents must not stay with one that is cut off.
    async fn quorum_lost(&self) {
        let mut failures = 0;
        while failures < 2 {
            sleep(QUORUM_CHECK_INTERVAL).await;
            // While the lease holds, nobody need be asked.
            let confirm = async {
                self.raft.ensure_linearizable(ReadPolicy::LeaseRead).await.is_ok()
                    || self.confirm_leadership().await.is_ok()
            };
            let confirmed = timeout(QUORUM_CHECK_INTERVAL, confirm).await;
            failures = if confirmed == Ok(true) { 0 } else { failures + 1 };
        }
    }

    /// What is cancelled when this manager stops leading.
    pub async fn await_term(&self) -> Result<CancellationToken, Refusal> {
        let current = || Some(self.term.lock().clone()).filter(|term| !term.is_cancelled());
        if current().is_none() && self.raft.is_leader() {
            let mut leadership = self.replica.subscribe(Topic::Leadership);
            if current().is_none() {
                timeout(TAKEOVER_WAIT, leadership.woken()).await.ok();
            }
        }
        current().ok_or_else(|| self.not_leader())
    }

    pub(super) fn not_leader(&self) -> Refusal {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        let leader = metrics.current_leader.filter(|leader| *leader != self.id.0);
        let leader = leader.and_then(|leader| metrics.membership_config.get_node(&leader));
        Refusal::NotLeader { leader: leader.map(|node| node.addr.clone()) }
    }

    pub(super) async fn confirm_leadership(&self) -> Result<(), Refusal> {
        let confirmed = self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await;
        confirmed.map(drop).map_err(|_| self.not_leader())
    }

    pub(super) async fn propose(&self, proposal: Proposal) -> Outcome {
        self.raft.client_write(proposal).await.map_err(|_| self.not_leader())?.data
    }

    /// For commands that are safe to apply twice, and that the audit log leaves out.
    pub(super) async fn commit(&self, command: Command) -> Outcome {
        self.propose(own(command)).await
    }

    /// As [`Self::commit`], but waits out a lapse of the lease. It is for the end of long work,
    /// which a refusal would have the caller do again.
    pub(super) async fn commit_while_leading(&self, command: Command) -> Outcome {
        let term = self.await_term().await?;
        loop {
            match self.commit(command.clone()).await {
                Err(Refusal::NotLeader { .. }) if !term.is_cancelled() => sleep(RETRY_PAUSE).await,
                outcome => return outcome,
            }
        }
    }
}
