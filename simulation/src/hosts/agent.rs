//! Drives the real `Reconciler` as the agent does.

use std::collections::BTreeMap;

use squall_node_agent::reconciler::{Action, Master, Reconciler};
use squall_protocol::agent::{AgentUpdate, HEARTBEAT_INTERVAL, Order, Standing};
use squall_protocol::container::{ContainerReport, ContainerState, Exit, Launch, NodeGrant};
use squall_protocol::{Epoch, GrantId, JobId, Refusal};

use super::{Host, lease_lapsed};
use crate::Surroundings;
use crate::message::{Input, Message, Timer};
use crate::net::{Link, Millis, Pid};

const ADMISSION_PATIENCE: Millis = 2000;

pub struct Agent {
    pub pid: Pid,
    reconciler: Reconciler,
    manager: Link,
    /// Whether the manager has answered on that link.
    in_session: bool,
    /// What the manager has been told on that link.
    standing: Option<Standing>,
    /// Masters that this node has yet to hear of, and until when they wait.
    at_the_door: Vec<(Link, Master, Millis)>,
    admitted: BTreeMap<Link, Master>,
    /// The link of each job's latest master, which gets its reports.
    listeners: BTreeMap<JobId, Link>,
    /// Launches whose artifacts are on their way.
    fetching: BTreeMap<GrantId, (NodeGrant, Launch)>,
    /// Those of them that were stopped, until that is noticed.
    aborted: BTreeMap<GrantId, Exit>,
}

impl Agent {
    pub fn start(host: &Host, around: &mut Surroundings) -> Self {
        let pid = around.net.spawn(host.machine);
        around.agents.insert(host.node, pid);
        around.net.set_timer(pid, 0, Timer::Tick);
        let mut reconciler = Reconciler::new(host.spec.capacity);
        for shim in host.shims.values() {
            reconciler.adopt(shim.report.clone(), shim.grant.resources);
        }
        let manager = around.dial_leader(pid, Message::ServeNode(host.node, host.spec.clone()));
        let (in_session, at_the_door, admitted, listeners, fetching, aborted) = Default::default();
        Self {
            pid,
            reconciler,
            manager,
            in_session,
            standing: None,
            at_the_door,
            admitted,
            listeners,
            fetching,
            aborted,
        }
    }

    pub fn handle(&mut self, input: Input, host: &mut Host, around: &mut Surroundings) {
        self.reconciler.set_uptime(host.uptime(&around.net));
        let needed_lease = self.reconciler.needs_lease();
        match input {
            Input::Timer(timer) => self.ring(timer, host, around),
            Input::Message(link, message) => self.hear(link, *message, host, around),
            Input::Closed(link) if link == self.manager => {
                let greeting = Message::ServeNode(host.node, host.spec.clone());
                (self.manager, self.in_session) = (around.dial_leader(self.pid, greeting), false);
            }
            Input::Closed(link) => {
                self.admitted.remove(&link);
                self.at_the_door.retain(|(waiting, ..)| *waiting != link);
            }
        }
        self.perform(host, around);
        self.answer_the_door(around);
        if self.reconciler.needs_lease() != needed_lease {
            self.beat(around);
        }
        let standing = self.in_session.then(|| self.reconciler.standing());
        if let Some(news) = standing.clone().filter(|_| standing != self.standing) {
            self.tell_manager(AgentUpdate::Standing(news), around);
        }
        self.standing = standing;
    }

    fn beat(&self, around: &mut Surroundings) {
        self.tell_manager(
            self.reconciler.lease_request().unwrap_or(AgentUpdate::Heartbeat),
            around,
        );
    }

    fn ring(&mut self, timer: Timer, host: &mut Host, around: &mut Surroundings) {
        match timer {
            Timer::Tick => {
                self.reconciler.expire(around.net.instant());
                self.beat(around);
                around.net.set_timer(self.pid, HEARTBEAT_INTERVAL.as_millis() as Millis, timer);
            }
            Timer::Spawn(id, epoch) if self.is_fetching(id, epoch) => {
                let (grant, launch) = self.fetching.remove(&id).expect("it is being fetched");
                if grant.leased && around.net.now >= host.lease_until {
                    return self.reconciler.exited(id, lease_lapsed());
                }
                host.spawn(grant, launch, around);
                if let ContainerState::Running { pid, address } = &host.shims[&id].report.state {
                    self.reconciler.started(id, *pid, address.clone());
                }
            }
            Timer::Stop(id, epoch) => {
                let shim = host.shims.get(&id).filter(|shim| shim.report.epoch == epoch);
                let exit = shim.and_then(|shim| shim.stopping.clone());
                exit.into_iter().for_each(|exit| host.end_process(id, exit, around));
            }
            Timer::Fetched(job, revision) => {
                let failure = around.net.dice.percent(3).then(|| "the disk is full".to_owned());
                self.reconciler.fetched(job, revision, failure.map_or(Ok(()), Err));
            }
            Timer::Reap(id) => {
                let exit = self.aborted.remove(&id).unwrap_or_else(|| {
                    let ContainerState::Exited(exit) = &host.shims[&id].report.state else {
                        unreachable!("a process is reaped once it has exited")
                    };
                    exit.clone()
                });
                self.reconciler.exited(id, exit);
            }
            _ => {}
        }
    }

    fn is_fetching(&self, id: GrantId, epoch: Epoch) -> bool {
        self.fetching.get(&id).is_some_and(|(_, launch)| launch.epoch == epoch)
    }

    fn hear(&mut self, link: Link, message: Message, host: &mut Host, around: &mut Surroundings) {
        match message {
            Message::Grants(change) => {
                if !std::mem::replace(&mut self.in_session, true) {
                    let reports = self.reconciler.reports().cloned().collect();
                    self.tell_manager(AgentUpdate::Containers(reports), around);
                    self.beat(around);
                }
                self.reconciler.change_grants(change);
            }
            Message::Supervise(master) => {
                self.at_the_door.push((link, master, around.net.now + ADMISSION_PATIENCE));
            }
            Message::Order(order) => {
                let Some(&master) = self.admitted.get(&link) else { return };
                let stale = self
                    .admitted
                    .values()
                    .any(|other| other.job == master.job && other.attempt > master.attempt);
                let (Order::Launch { grant, .. } | Order::Stop { grant, .. }) = order;
                let before = stale.then(|| self.report_of(grant));
                self.reconciler.order(master, order, around.net.instant());
                if let Some(before) = before {
                    let node = host.node;
                    assert_eq!(before, self.report_of(grant), "stale epoch: node {node} obeyed");
                }
            }
            _ => {}
        }
    }

    fn report_of(&self, grant: GrantId) -> Option<ContainerReport> {
        self.reconciler.reports().find(|report| report.grant == grant).cloned()
    }

    fn answer_the_door(&mut self, around: &mut Surroundings) {
        for (link, master, until) in std::mem::take(&mut self.at_the_door) {
            match self.reconciler.admit(master) {
                Err(Refusal::Unavailable(_)) if around.net.now < until => {
                    self.at_the_door.push((link, master, until));
                }
                Err(_) => around.net.close(self.pid, link),
                Ok(()) => {
                    // An earlier attempt is left connected, to see that its orders do nothing.
                    if let Some(replaced) = self.listeners.insert(master.job, link)
                        && self.admitted.get(&replaced) == Some(&master)
                    {
                        self.admitted.remove(&replaced);
                        around.net.close(self.pid, replaced);
                    }
                    self.admitted.insert(link, master);
                    let reports = self.reconciler.reports().filter(|it| it.job == master.job);
                    let reports = Message::Containers(reports.cloned().collect());
                    around.net.send(self.pid, link, reports);
                }
            }
        }
    }

    fn perform(&mut self, host: &mut Host, around: &mut Surroundings) {
        while let Some(action) = self.reconciler.next_action() {
            match action {
                Action::Start { grant, launch } => {
                    let wait = around.net.dice.one_of(&[2, 2, 5, 20, 20, 900]);
                    around.net.set_timer(self.pid, wait, Timer::Spawn(grant.id, launch.epoch));
                    self.fetching.insert(grant.id, (*grant, launch));
                }
                Action::Stop { grant, grace, exit } => {
                    self.stop(grant, grace.as_millis() as Millis, exit, host, around);
                }
                Action::Report(report) => {
                    self.tell_manager(AgentUpdate::Containers(vec![report.clone()]), around);
                    self.tell_master(report, around);
                }
                Action::Decline(report) => self.tell_master(report, around),
                Action::Prefetch { job, revision, .. } => {
                    let wait = around.net.dice.one_of(&[2, 20, 900]);
                    around.net.set_timer(self.pid, wait, Timer::Fetched(job, revision));
                }
                Action::ForgetPrefetch(_) => {}
                Action::Lease { until } => host.renew_lease(until, &mut around.net),
                Action::Forget(grant) => {
                    let node = host.node;
                    let process = host.shims.remove(&grant).and_then(|shim| shim.process);
                    assert!(process.is_none(), "node {node} forgot grant {grant}, which runs");
                    around.judge.grant_forgotten(grant);
                }
            }
        }
    }

    fn stop(
        &mut self,
        id: GrantId,
        grace: Millis,
        exit: Exit,
        host: &mut Host,
        around: &mut Surroundings,
    ) {
        assert!(!exit.reason.is_empty(), "no reason in words for stopping grant {id}");
        if self.fetching.remove(&id).is_some() {
            self.aborted.insert(id, exit);
            return around.net.set_timer(self.pid, 1, Timer::Reap(id));
        } else if self.aborted.contains_key(&id) {
            return;
        }
        let shim = host.shims.get_mut(&id).expect("what has started has a shim");
        let Some((pid, _)) = shim.process else { return };
        shim.stopping.get_or_insert(exit);
        let obliges = around.net.is_awake(pid) && around.net.dice.percent(80);
        let wait = if obliges { grace.min(3) } else { grace };
        around.net.set_timer(self.pid, wait, Timer::Stop(id, shim.report.epoch));
    }

    fn tell_manager(&self, update: AgentUpdate, around: &mut Surroundings) {
        if self.in_session {
            around.net.send(self.pid, self.manager, Message::AgentUpdate(update));
        }
    }

    fn tell_master(&self, report: ContainerReport, around: &mut Surroundings) {
        if let Some(link) = self.listeners.get(&report.job) {
            around.net.send(self.pid, *link, Message::Containers(vec![report]));
        }
    }
}
