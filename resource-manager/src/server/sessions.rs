//! The long-lived calls of agents and masters. Each is served by its own task, which takes what
//! there is to say only when the peer is ready for it, so one that hangs holds up nobody else.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use squall_protocol::agent::{AgentUpdate, Uptime};
use squall_protocol::limits::{MAX_SLOTS, MAX_SPEC_BYTES};
use squall_protocol::manager::{RunJob, ServeNode};
use squall_protocol::master::MasterUpdate;
use squall_protocol::{JobId, NodeId};
use squall_transport::quinn::VarInt;
use squall_transport::{Connection, Receiver, Result};
use tokio::sync::watch;

use super::checks::check_update;
use super::pace::Pace;
use super::{Exchange, Server};
use crate::leader::{MasterSession, SessionId, Topic};
use crate::replica::now;
use crate::state::Command;

/// Who is at the other end of a session.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Party {
    Agent(NodeId),
    Master(JobId),
}

/// The connections of the parties in session, on which the manager makes calls of its own.
#[derive(Default)]
pub struct Links(Mutex<HashMap<Party, (SessionId, Connection)>>);

impl Links {
    pub fn to(&self, party: Party) -> Option<Connection> {
        self.0.lock().get(&party).map(|(_, connection)| connection.clone())
    }
}

struct Session<'a> {
    server: &'a Server,
    party: Party,
    id: SessionId,
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let mut links = self.server.links.0.lock();
        if links.get(&self.party).is_some_and(|(id, _)| *id == self.id) {
            links.remove(&self.party);
        }
        drop(links);
        self.server.replica.update(|core| match (&mut core.leader, self.party) {
            (Some(leader), Party::Agent(node)) => leader.close_node_session(node, self.id, now()),
            (Some(leader), Party::Master(job)) => leader.close_master_session(job, self.id),
            (None, _) => {}
        });
    }
}

impl Server {
    /// `open` tells the leader, under the same lock that orders rival sessions' links.
    fn begin_session(
        &self,
        party: Party,
        connection: &Connection,
        open: impl FnOnce(SessionId) -> Result<(), squall_protocol::Refusal>,
    ) -> Result<Session<'_>> {
        let id = SessionId(self.last_session.fetch_add(1, Ordering::Relaxed));
        let mut links = self.links.0.lock();
        open(id)?;
        links.insert(party, (id, connection.clone()));
        Ok(Session { server: self, party, id })
    }
}

/// A master's updates that wait their turn. Each states a goal, so the newest of a kind will do.
#[derive(Default)]
struct Backlog {
    want: Option<MasterUpdate>,
    report: Option<MasterUpdate>,
    finish: Option<MasterUpdate>,
    hand_over: Option<MasterUpdate>,
}

impl Backlog {
    fn add(&mut self, mut update: MasterUpdate) {
        let place = match &mut update {
            MasterUpdate::Want { give_up, .. } => {
                if let Some(MasterUpdate::Want { give_up: earlier, .. }) = self.want.take() {
                    give_up.extend(earlier);
                    give_up.sort_unstable();
                    give_up.dedup();
                    give_up.truncate(MAX_SLOTS);
                }
                &mut self.want
            }
            MasterUpdate::Report(_) => &mut self.report,
            MasterUpdate::Finish { .. } => &mut self.finish,
            MasterUpdate::HandOver { .. } => &mut self.hand_over,
        };
        *place = Some(update);
    }

    fn is_empty(&self) -> bool {
        self.want.is_none()
            && self.report.is_none()
            && self.finish.is_none()
            && self.hand_over.is_none()
    }

    fn take(&mut self) -> impl Iterator<Item = MasterUpdate> + use<> {
        [self.want.take(), self.report.take(), self.finish.take(), self.hand_over.take()]
            .into_iter()
            .flatten()
    }
}

impl Exchange<'_> {
    pub(super) async fn serve_node(
        &mut self,
        ServeNode { node: spec }: ServeNode,
        mut updates: Receiver,
    ) -> Result<()> {
        let (node, replica) = (self.caller.node(), &self.server.replica);
        // After a change of leader, thousands of agents arrive with nothing new to store.
        let is_current = |known: &crate::state::Node| known.is_ready() && known.spec == spec;
        if !replica.read().state.nodes.get(&node).is_some_and(is_current) {
            self.server.commit(Command::RegisterNode { node, spec }).await?;
        } else {
            // An agent that has just restarted cannot tell that a deposed leader's grants are old.
            self.server.confirm_leadership().await?;
        }
        // Streams of logs that their readers leave unread must not crowd heartbeats out.
        self.connection.quic().set_receive_window(VarInt::MAX);
        let mut changes = replica.subscribe(Topic::Node(node));
        let session = self.server.begin_session(Party::Agent(node), self.connection, |id| {
            replica.lead(|leader, state, now| leader.open_node_session(state, node, id, now))
        })?;
        let (ask_for_lease, mut asked) = watch::channel(Uptime::ZERO);
        // Apart from the listening, so that a slow quorum does not make the node seem silent.
        let renew = async {
            while asked.changed().await.is_ok() {
                let asked_at = *asked.borrow_and_update();
                if self.server.confirm_leadership().await.is_ok() {
                    replica.lead(|leader, _, now| {
                        leader.renew_lease(node, session.id, asked_at, now)
                    })?;
                }
            }
            Ok(())
        };
        let listen = async {
            while let Some(update) = updates.receive().await? {
                if let AgentUpdate::Renew(asked_at) = update {
                    ask_for_lease.send_replace(asked_at);
                }
                replica.lead(|leader, state, now| {
                    leader.handle_agent_update(state, node, session.id, update, now)
                })?;
            }
            Ok(())
        };
        let tell = async {
            loop {
                let change = replica.update(|core| {
                    let version = core.applied.map_or(0, |log_id| log_id.index);
                    let managers = core.managers();
                    let (leader, state) = core.leading()?;
                    leader.poll_grant_change(state, node, session.id, version, managers)
                })?;
                match change {
                    Some(change) => self.sender.reply::<ServeNode>(&change).await?,
                    None => {
                        changes.woken().await;
                        self.server.agents_turns.take().await;
                    }
                }
            }
        };
        tokio::select! {
            ended = listen => ended,
            ended = tell => ended,
            ended = renew => ended,
        }
    }

    pub(super) async fn run_job(
        &mut self,
        RunJob { attempt }: RunJob,
        mut updates: Receiver,
    ) -> Result<()> {
        let (job, replica) = (self.caller.job(), &self.server.replica);
        let mut changes = replica.subscribe(Topic::Master(job));
        let session = self.server.begin_session(Party::Master(job), self.connection, |id| {
            let master = MasterSession { job, attempt, id };
            replica.lead(|leader, state, _| leader.open_master_session(state, master))
        })?;
        let master = MasterSession { job, attempt, id: session.id };
        updates.set_limit(MAX_SPEC_BYTES);
        let listen = async {
            let (mut backlog, mut pace, mut open) = (Backlog::default(), Pace::new(), true);
            while open || !backlog.is_empty() {
                tokio::select! {
                    biased;
                    () = pace.rest(), if !backlog.is_empty() => pace.work(|| {
                        replica.lead(|leader, state, now| {
                            let apply = |update| leader.handle_master_update(state, master, update, now);
                            backlog.take().try_for_each(apply)
                        })
                    })?,
                    update = updates.receive(), if open => match update? {
                        Some(update) => {
                            check_update(&update)?;
                            backlog.add(update);
                            tokio::task::consume_budget().await;
                        }
                        None => open = false,
                    },
                }
            }
            Ok(())
        };
        let tell = async {
            let (mut pace, mut sent) = (Pace::new(), None);
            loop {
                let mut allocation = pace.work(|| {
                    replica.lead(|leader, state, now| leader.allocation(state, master, now))
                })?;
                allocation.managers = replica.read().managers();
                if sent.as_ref() != Some(&allocation) {
                    self.sender.reply::<RunJob>(&allocation).await?;
                    sent = Some(allocation);
                }
                changes.woken().await;
                pace.rest().await;
            }
        };
        tokio::select! {
            ended = listen => ended,
            ended = tell => ended,
        }
    }
}
