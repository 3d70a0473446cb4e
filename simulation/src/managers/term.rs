//! Drives the real `Leader` as the manager's server does. Sessions speak only when it wakes them,
//! so a wake that it forgets shows as a job that never recovers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use squall_protocol::agent::{AgentUpdate, Uptime};
use squall_protocol::master::Allocation;
use squall_protocol::{JobId, NodeId, Refusal};
use squall_resource_manager::leader::{Leader, MasterSession, Now, SessionId, Topic};
use squall_resource_manager::state::{Change, Command, FIRST_ADMIN, Outcome, Proposal, State};

use crate::Surroundings;
use crate::message::{Input, Message, Timer};
use crate::net::{Alarm, Link, Pid};

pub fn own(command: Command, around: &Surroundings) -> Proposal {
    Proposal { at: now(around).unix, request: None, by: None, command }
}

fn now(around: &Surroundings) -> Now {
    Now { instant: around.net.instant(), unix: around.net.now }
}

/// Who waits for an entry to commit, or for a quorum to confirm a read.
pub enum Waiter {
    Decisions,
    Writer(Link),
    Reader(Link, JobId),
    Agent(Link, NodeId),
    Lease(Link, Uptime),
}

enum Session {
    /// An agent, until a quorum has confirmed the leader.
    Registering,
    Agent(NodeId, SessionId),
    Master(MasterSession, Option<Box<Allocation>>),
}

pub struct Term {
    pub pid: Pid,
    pub leader: Leader,
    uncommitted: VecDeque<(Option<Proposal>, Waiter)>,
    committing: bool,
    sessions: BTreeMap<Link, Session>,
    sessions_opened: u64,
    woken: BTreeSet<Topic>,
    /// Decisions are due as soon as the last ones have committed.
    overdue: bool,
    alarm: Alarm,
}

impl Term {
    pub fn new(pid: Pid, state: &State, around: &mut Surroundings) -> Self {
        around.net.set_timer(pid, 0, Timer::Alarm);
        let (uncommitted, committing, sessions, sessions_opened, woken, alarm) = Default::default();
        let leader = Leader::new(state, now(around));
        Self {
            pid,
            leader,
            uncommitted,
            committing,
            sessions,
            sessions_opened,
            woken,
            overdue: true,
            alarm,
        }
    }

    pub fn end(self, around: &mut Surroundings) {
        let callers = self.uncommitted.iter().filter_map(|(_, waiter)| match waiter {
            Waiter::Writer(link) | Waiter::Reader(link, _) => Some(link),
            Waiter::Decisions | Waiter::Agent(..) | Waiter::Lease(..) => None,
        });
        callers.chain(self.sessions.keys()).for_each(|link| around.net.close(self.pid, *link));
    }

    pub fn tail(&self) -> Vec<Proposal> {
        self.uncommitted.iter().filter_map(|(proposal, _)| proposal.clone()).collect()
    }

    pub fn pop(&mut self) -> Option<(Option<Proposal>, Waiter)> {
        self.uncommitted.pop_front()
    }

    pub fn handle_changes(&mut self, state: &State, changes: Vec<Change>, around: &Surroundings) {
        for change in changes {
            self.leader.handle_change(state, change, now(around));
        }
    }

    pub fn answer(
        &mut self,
        waiter: Waiter,
        outcome: Outcome,
        state: &State,
        around: &mut Surroundings,
    ) {
        let (link, reply) = match waiter {
            Waiter::Decisions => return,
            Waiter::Writer(link) => (link, outcome.map(Message::Written)),
            Waiter::Reader(link, job) => {
                let record =
                    state.jobs.get(&job).map(|job| Message::Record(job.saved.record.clone()));
                (link, record.ok_or(Refusal::Stale("the job has ended".to_owned())))
            }
            Waiter::Agent(link, node) if self.sessions.contains_key(&link) => {
                let Err(refusal) = self.admit_agent(link, node, state, around) else { return };
                (link, Err(refusal))
            }
            Waiter::Agent(..) => return,
            Waiter::Lease(link, asked_at) => {
                let Some(&Session::Agent(node, id)) = self.sessions.get(&link) else { return };
                let Err(refusal) = self.leader.renew_lease(node, id, asked_at, now(around)) else {
                    return;
                };
                (link, Err(refusal))
            }
        };
        self.hang_up(link, reply.unwrap_or_else(Message::Refused), around);
    }

    pub fn handle(&mut self, input: Input, state: &State, applied: u64, around: &mut Surroundings) {
        let mut its_turn = around.net.dice.percent(70);
        match input {
            Input::Message(link, message) => {
                if let Err(refusal) = self.hear(link, *message, state, around) {
                    self.hang_up(link, Message::Refused(refusal), around);
                }
            }
            Input::Closed(link) => self.drop_session(link, around),
            Input::Timer(Timer::Commit) => self.committing = false,
            Input::Timer(_) => its_turn = true,
        }
        self.decide(state, around);
        if its_turn {
            self.tell(state, applied, around);
            self.decide(state, around);
        }
        if !self.woken.is_empty() {
            let wait = around.net.delay();
            around.net.set_timer(self.pid, wait, Timer::Tell);
        }
        if !self.uncommitted.is_empty() && !std::mem::replace(&mut self.committing, true) {
            let wait = around.net.delay() + around.net.dice.one_of(&[1, 2, 5, 60]);
            around.net.set_timer(self.pid, wait, Timer::Commit);
        }
    }

    fn hear(
        &mut self,
        link: Link,
        message: Message,
        state: &State,
        around: &mut Surroundings,
    ) -> Result<(), Refusal> {
        let now = now(around);
        match (message, self.sessions.get(&link)) {
            (Message::Write(request, command), _) => {
                self.vet(&command, state)?;
                let is_a_job = matches!(
                    command,
                    Command::WriteRecord { .. }
                        | Command::ReserveBlob { .. }
                        | Command::StoreState { .. }
                );
                let by = (!is_a_job).then_some(FIRST_ADMIN);
                let proposal = Proposal { request: Some(request), by, ..own(command, around) };
                self.uncommitted.push_back((Some(proposal), Waiter::Writer(link)));
            }
            (Message::ReadRecord(job), _) => {
                self.uncommitted.push_back((None, Waiter::Reader(link, job)));
            }
            (Message::ServeNode(node, spec), _) => {
                let is_known =
                    state.nodes.get(&node).is_some_and(|it| it.is_ready() && it.spec == spec);
                let register =
                    (!is_known).then(|| own(Command::RegisterNode { node, spec }, around));
                self.uncommitted.push_back((register, Waiter::Agent(link, node)));
                self.sessions.insert(link, Session::Registering);
            }
            (Message::RunJob { job, attempt }, _) => {
                let master = MasterSession { job, attempt, id: self.next_session() };
                self.leader.open_master_session(state, master)?;
                self.sessions.insert(link, Session::Master(master, None));
                self.woken.insert(Topic::Master(job));
            }
            (Message::AgentUpdate(update), Some(&Session::Agent(node, id))) => {
                if let AgentUpdate::Renew(asked_at) = update {
                    self.uncommitted.push_back((None, Waiter::Lease(link, asked_at)));
                }
                self.leader.handle_agent_update(state, node, id, update, now)?;
            }
            (Message::MasterUpdate(update), Some(&Session::Master(master, _))) => {
                self.leader.handle_master_update(state, master, update, now)?;
                let attempt = state.jobs[&master.job].attempt;
                assert_eq!(master.attempt, attempt, "stale epoch: the leader heeded an old master");
            }
            // Of a session with an earlier term.
            _ => around.net.close(self.pid, link),
        }
        Ok(())
    }

    /// What the server asks the leader before it proposes a write.
    fn vet(&self, command: &Command, state: &State) -> Result<(), Refusal> {
        match command {
            Command::Submit { tenant, name, spec, .. } => self.leader.check_fit(tenant, name, spec),
            Command::Update { tenant, name, spec, .. } => {
                match state.live_job_named(tenant, name) {
                    Some((id, job)) => {
                        self.leader.check_change(id, job, &job.updated((**spec).clone()))
                    }
                    None => self.leader.check_fit(tenant, name, spec),
                }
            }
            Command::Rebalance { job: id, layout, reset, .. } => {
                let job = state.job_to_change(*id)?;
                self.leader.check_change(*id, job, &job.rebalanced(layout.clone(), *reset))
            }
            _ => Ok(()),
        }
    }

    fn next_session(&mut self) -> SessionId {
        self.sessions_opened += 1;
        SessionId(self.sessions_opened)
    }

    fn admit_agent(
        &mut self,
        link: Link,
        node: NodeId,
        state: &State,
        around: &Surroundings,
    ) -> Result<(), Refusal> {
        let id = self.next_session();
        self.leader.open_node_session(state, node, id, now(around))?;
        self.sessions.insert(link, Session::Agent(node, id));
        self.woken.insert(Topic::Node(node));
        Ok(())
    }

    fn hang_up(&mut self, link: Link, last_word: Message, around: &mut Surroundings) {
        around.net.send(self.pid, link, last_word);
        around.net.close(self.pid, link);
        self.drop_session(link, around);
    }

    fn drop_session(&mut self, link: Link, around: &Surroundings) {
        match self.sessions.remove(&link) {
            Some(Session::Agent(node, id)) => self.leader.close_node_session(node, id, now(around)),
            Some(Session::Master(it, _)) => self.leader.close_master_session(it.job, it.id),
            Some(Session::Registering) | None => {}
        }
    }

    fn take_wakes(&mut self) {
        let wakes = self.leader.take_wakes().into_iter();
        let is_heeded = |it: &_| matches!(it, Topic::Decisions | Topic::Node(_) | Topic::Master(_));
        self.woken.extend(wakes.filter(is_heeded));
    }

    /// Whatever happens during a commit is decided on together after it.
    fn decide(&mut self, state: &State, around: &mut Surroundings) {
        self.take_wakes();
        let now = now(around);
        let due =
            self.woken.remove(&Topic::Decisions) || self.leader.next_deadline() <= now.instant;
        if self.uncommitted.iter().any(|(_, waiter)| matches!(waiter, Waiter::Decisions)) {
            self.overdue = true;
            return;
        }
        if due | std::mem::take(&mut self.overdue) {
            for command in self.leader.decide(state, now) {
                self.uncommitted.push_back((Some(own(command, around)), Waiter::Decisions));
                self.overdue = true;
            }
            self.take_wakes();
        }
        self.alarm.set(&mut around.net, self.pid, self.leader.next_deadline());
    }

    fn tell(&mut self, state: &State, applied: u64, around: &mut Surroundings) {
        let (woken, now) = (std::mem::take(&mut self.woken), now(around));
        let mut refused = Vec::new();
        for (&link, session) in self.sessions.iter_mut().filter(|_| !woken.is_empty()) {
            match session {
                Session::Agent(node, id) if woken.contains(&Topic::Node(*node)) => loop {
                    match self.leader.poll_grant_change(state, *node, *id, applied, Vec::new()) {
                        Ok(Some(change)) => {
                            around.net.send(self.pid, link, Message::Grants(change))
                        }
                        Ok(None) => break,
                        Err(refusal) => break refused.push((link, refusal)),
                    }
                },
                Session::Master(master, sent) if woken.contains(&Topic::Master(master.job)) => {
                    match self.leader.allocation(state, *master, now) {
                        Ok(allocation) if sent.as_deref() == Some(&allocation) => {}
                        Ok(allocation) => {
                            *sent = Some(allocation.clone().into());
                            around.net.send(self.pid, link, Message::Allocation(allocation));
                        }
                        Err(refusal) => refused.push((link, refusal)),
                    }
                }
                _ => {}
            }
        }
        self.overdue |= woken.contains(&Topic::Decisions);
        for (link, refusal) in refused {
            self.hang_up(link, Message::Refused(refusal), around);
        }
    }
}
