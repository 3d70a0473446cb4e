//! Agents: whether they are alive, what they report, and what they have yet to be told.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use squall_protocol::agent::{AgentUpdate, GrantChange, Standing, Uptime};
use squall_protocol::container::{ContainerReport, ContainerState, ExitKind};
use squall_protocol::job::Layout;
use squall_protocol::limits::MAX_FRAME_BYTES;
use squall_protocol::{Address, GrantId, JobId, NodeId, Refusal};

use super::{Leader, Now, SessionId, Topic};
use crate::format::encoded_len;
use crate::state::{Command, Observed, State};
use crate::words::clean;

const ROLL_CALL_INTERVAL: Duration = Duration::from_millis(500);
/// Leaves room for the last grant taken, and for the rest of a complete set.
const CHANGE_BYTES: usize = MAX_FRAME_BYTES / 4;

pub struct NodeWatch {
    heard: Instant,
    /// Its loss has been proposed.
    given_up: bool,
    pub session: Option<Session>,
    /// As in its last [`Standing`].
    pub fetched: BTreeMap<JobId, (u32, Result<(), String>)>,
}

pub struct Session {
    id: SessionId,
    /// Whether the agent has said what it runs.
    reported: bool,
    /// The managers that the agent knows of. `None` until it has had its complete set.
    managers: Option<Vec<Address>>,
    /// A grant that ends unannounced leaves this, so an agent that does not read costs no more
    /// than the grants that it knows and those that it has.
    untold: BTreeMap<GrantId, News>,
    /// As the agent was last told.
    lingering: Vec<GrantId>,
    /// A renewal that it has yet to be told of.
    pub lease: Option<Uptime>,
}

pub enum News {
    Granted,
    Changed,
    Ended(Arc<str>),
}

fn replaced() -> Refusal {
    Refusal::Unavailable("this node's session has ended: open another".to_owned())
}

impl Leader {
    pub(super) fn node_changed(&mut self, state: &State, id: NodeId, now: Now) {
        self.wake(Topic::Node(id));
        let Some(node) = state.nodes.get(&id).filter(|node| node.is_ready()) else {
            if self.nodes.remove(&id).is_some() {
                self.scheduler.remove_node(id);
            }
            return;
        };
        let fresh = NodeWatch {
            heard: now.instant,
            given_up: false,
            session: None,
            fetched: BTreeMap::new(),
        };
        let watch = self.nodes.entry(id).or_insert(fresh);
        self.scheduler.set_node(id, &node.spec, node.sole_tenant.as_ref());
        if node.drain_deadline.is_some() {
            self.scheduler.close_node(id);
        } else if watch.session.is_none() {
            self.scheduler.expect_node(id);
        }
        // Its address or its drain may have changed.
        node.grants.iter().for_each(|grant| self.wake_job(state.grants[grant].job));
    }

    /// The node must be registered. Any earlier session of it ends.
    pub fn open_node_session(
        &mut self,
        state: &State,
        id: NodeId,
        session: SessionId,
        now: Now,
    ) -> Result<(), Refusal> {
        let watch = self.nodes.get_mut(&id).ok_or_else(replaced)?;
        watch.heard = now.instant;
        watch.session = Some(Session {
            id: session,
            reported: false,
            managers: None,
            untold: BTreeMap::new(),
            lingering: Vec::new(),
            lease: None,
        });
        self.node_changed(state, id, now);
        self.reschedule(now);
        Ok(())
    }

    /// The node keeps its grants until it is lost, but gets no new ones.
    pub fn close_node_session(&mut self, id: NodeId, session: SessionId, now: Now) {
        if let Ok(watch) = self.node_in_session(id, session) {
            watch.session = None;
            self.scheduler.expect_node(id);
            self.reschedule(now);
        }
    }

    fn node_in_session(
        &mut self,
        id: NodeId,
        session: SessionId,
    ) -> Result<&mut NodeWatch, Refusal> {
        let is_current =
            |watch: &NodeWatch| watch.session.as_ref().is_some_and(|s| s.id == session);
        self.nodes.get_mut(&id).filter(|watch| is_current(watch)).ok_or_else(replaced)
    }

    pub(super) fn session_of(
        &mut self,
        id: NodeId,
        session: SessionId,
    ) -> Result<&mut Session, Refusal> {
        Ok(self.node_in_session(id, session)?.session.as_mut().expect("in session"))
    }

    /// A request for a lease is answered by [`Self::renew_lease`].
    pub fn handle_agent_update(
        &mut self,
        state: &State,
        node: NodeId,
        session: SessionId,
        update: AgentUpdate,
        now: Now,
    ) -> Result<(), Refusal> {
        self.node_in_session(node, session)?.heard = now.instant;
        match update {
            AgentUpdate::Heartbeat | AgentUpdate::Renew(_) => {}
            AgentUpdate::Containers(reports) => {
                self.session_of(node, session)?.reported = true;
                self.unheard.nodes.remove(&node);
                reports.into_iter().for_each(|report| self.observe(state, node, report, now));
            }
            AgentUpdate::Standing(standing) => self.note_standing(state, node, standing, now),
        }
        Ok(())
    }

    fn note_standing(&mut self, state: &State, node: NodeId, standing: Standing, now: Now) {
        let Standing { mut fetched, gone } = standing;
        self.note_gone(state, node, gone);
        fetched.retain(|job, _| state.jobs.get(job).is_some_and(|job| job.successor().is_some()));
        for why in fetched.values_mut().filter_map(|(_, outcome)| outcome.as_mut().err()) {
            clean(why, &[]);
        }
        let jobs: Vec<_> = fetched.keys().copied().collect();
        self.nodes.get_mut(&node).expect("in session").fetched = fetched;
        for job in jobs {
            self.review(state, job, now);
            self.wake(Topic::Master(job));
        }
    }

    fn observe(&mut self, state: &State, node: NodeId, mut report: ContainerReport, now: Now) {
        let id = report.grant;
        let grant = state.grants.get(&id);
        if let ContainerState::Exited(exit) = &mut report.state {
            clean(&mut exit.reason, &state.secret_values(report.job));
        }
        let Some(grant) = grant.filter(|grant| grant.node == node) else {
            // A master can hear of an exit, and release the grant, before we hear of it.
            if let ContainerState::Exited(exit) = report.state
                && exit.kind != ExitKind::Stopped
                && state.awaits_exit(report.job, id, node)
            {
                self.propose(Command::NoteExit { job: report.job, grant: id, exit });
            }
            return;
        };
        let restarted_for = match self.observed.get(&id) {
            Some((epoch, _)) if *epoch > report.epoch => return,
            Some((_, Observed { state: ContainerState::Exited(exit), .. })) => exit.reason.clone(),
            Some((_, before)) => before.restarted_for.clone(),
            None => String::new(),
        };
        if let ContainerState::Exited(exit) = &report.state {
            let is_known = self.observed.get(&id).is_some_and(|(epoch, before)| {
                *epoch == report.epoch && matches!(before.state, ContainerState::Exited(_))
            });
            if !is_known && exit.kind != ExitKind::Code(0) {
                self.note_container(grant.job, grant.slot, "stopped", &exit.reason, now);
            }
            if !is_known && report.revision == state.jobs[&grant.job].revision {
                self.count_exit(state, id, exit, now);
            }
            if grant.slot.is_none() {
                self.master_exited(state, grant.job, report.epoch.attempt, exit, now);
            }
        }
        let ContainerReport { role, restarts, state, epoch, .. } = report;
        self.observed.insert(id, (epoch, Observed { role, restarts, state, restarted_for }));
        self.wake(Topic::Status(grant.job));
    }

    pub(super) fn call_roll(&mut self, state: &State, now: Now) {
        let Some(late_by) = now.instant.checked_duration_since(self.next_roll_call) else { return };
        self.next_roll_call = now.instant + ROLL_CALL_INTERVAL;
        for (id, watch) in &mut self.nodes {
            // If we were the one held up, their heartbeats are waiting to be read.
            if late_by > ROLL_CALL_INTERVAL {
                watch.heard = now.instant.min(watch.heard + late_by);
            }
            if now.instant >= watch.heard + self.lost_after
                && !mem::replace(&mut watch.given_up, true)
            {
                self.outbox.push(Command::LoseNode(*id));
            }
        }
        self.replace_silent_masters(state, late_by > ROLL_CALL_INTERVAL, now);
        self.review_drains(state, now);
        self.make_room_for_masters(state);
        self.review_leases(state, now);
    }

    /// Only a master releases a grant in which nothing runs, so a job's own idle grants could keep
    /// its next master out for ever.
    fn make_room_for_masters(&mut self, state: &State) {
        let mut ended = Vec::new();
        for (&id, job) in state.jobs.iter().filter(|(_, job)| job.master_grant().is_none()) {
            let is_idle = |grant: &GrantId| match self.observed.get(grant) {
                Some((_, observed)) => matches!(observed.state, ContainerState::Exited(_)),
                None => (self.nodes.get(&state.grants[grant].node))
                    .is_some_and(|node| node.session.as_ref().is_some_and(|it| it.reported)),
            };
            if let Some(grant) = job.grants.values().copied().find(is_idle)
                && !self.scheduler.has_room_for_master(id)
            {
                ended.push((grant, "its job needed the room for a master".to_owned()));
            }
        }
        self.end_grants(ended);
    }

    pub(super) fn announce_grant(&mut self, node: NodeId, grant: GrantId, news: News) {
        let Some(NodeWatch { session: Some(session), .. }) = self.nodes.get_mut(&node) else {
            return;
        };
        match (session.untold.get(&grant), news) {
            (Some(News::Granted), News::Ended(_)) => drop(session.untold.remove(&grant)),
            (Some(News::Granted), _) => {}
            (_, news) => drop(session.untold.insert(grant, news)),
        }
        self.wake(Topic::Node(node));
    }

    pub(super) fn announce_grants(&mut self, state: &State, job: JobId) {
        for id in state.jobs.get(&job).into_iter().flat_map(|job| job.grants.values()) {
            self.announce_grant(state.grants[id].node, *id, News::Changed);
        }
    }

    /// The next thing to tell the agent, if there is any.
    pub fn poll_grant_change(
        &mut self,
        state: &State,
        node: NodeId,
        session: SessionId,
        version: u64,
        managers: Vec<Address>,
    ) -> Result<Option<GrantChange>, Refusal> {
        let session = self.session_of(node, session)?;
        let lingering = state.lingering.iter().filter(|(_, old)| old.node == node);
        let lingering: Vec<_> = lingering.map(|(grant, _)| *grant).collect();
        if session.untold.is_empty()
            && session.managers.as_ref() == Some(&managers)
            && session.lingering == lingering
            && session.lease.is_none()
        {
            return Ok(None);
        }
        let complete = session.managers.replace(managers.clone()).is_none();
        let mut change =
            GrantChange { version, complete, managers, lingering, ..GrantChange::default() };
        session.lingering.clone_from(&change.lingering);
        let mut bytes = 0;
        if complete {
            session.untold.clear();
            for &id in &state.nodes[&node].grants {
                let mut grant = state.node_grant(id);
                bytes += encoded_len(&(&grant.master, &grant.layout));
                // A set must fit one frame, so large parts follow as changes. Until they do, the
                // grant has no revision, and nothing is launched in it.
                if bytes > CHANGE_BYTES {
                    (grant.master, grant.layout, grant.revision) = (None, Layout::default(), 0);
                    session.untold.insert(id, News::Changed);
                }
                change.granted.push(grant);
            }
        }
        while bytes < CHANGE_BYTES
            && let Some((id, news)) = session.untold.pop_first()
        {
            if let News::Ended(reason) = news {
                bytes += reason.len();
                change.ended.push((id, reason.to_string()));
            } else {
                let grant = state.node_grant(id);
                bytes += encoded_len(&grant);
                change.granted.push(grant);
            }
        }
        // The agent must know which grants have ended before it may run singletons in any.
        change.lease = session.lease.take_if(|_| session.untold.is_empty());
        Ok(Some(change))
    }
}
