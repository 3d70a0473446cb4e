//! Drives a real master as its driver does.

use std::collections::BTreeMap;
use std::mem::discriminant;

use squall_app_master::master::{Action, Event, Master, Now};
use squall_executor::control::Directive;
use squall_node_agent::reconciler;
use squall_protocol::container::Exit;
use squall_protocol::master::{MasterUpdate, Record};
use squall_protocol::{NodeId, Refusal};
use squall_resource_manager::state::Command;

use super::{Program, Start, exit_with, listener_at};
use crate::Surroundings;
use crate::blueprint::Blueprint;
use crate::call::Call;
use crate::message::{Input, Message};
use crate::net::{Alarm, Link, Millis};

#[derive(Clone, Copy, PartialEq)]
enum Party {
    Agent(NodeId),
    Worker(u32),
}

pub struct Driver {
    start: Start,
    blueprint: Blueprint,
    /// Built once the record has been read.
    master: Option<Box<dyn Master>>,
    record_version: u64,
    /// The read or the write of the record that is under way.
    call: Option<Call>,
    /// With whether the leader has answered on it.
    session: Option<(Link, bool)>,
    /// The last update of each kind.
    latest: Vec<MasterUpdate>,
    links: BTreeMap<Link, Party>,
    alarm: Alarm,
}

fn now(around: &Surroundings) -> Now {
    Now { instant: around.net.instant(), unix: around.net.now }
}

impl Driver {
    pub fn new(start: Start, blueprint: Blueprint, around: &mut Surroundings) -> Self {
        let call = Some(Call::new(start.pid, Message::ReadRecord(start.grant.job), around));
        let (master, record_version, session, latest, links, alarm) = Default::default();
        Self { start, blueprint, master, record_version, call, session, latest, links, alarm }
    }

    fn attempt(&self) -> u32 {
        self.start.launch.epoch.attempt
    }

    fn open_session(&mut self, around: &mut Surroundings) {
        let greeting = Message::RunJob { job: self.start.grant.job, attempt: self.attempt() };
        self.session = Some((around.dial_leader(self.start.pid, greeting), false));
    }

    fn dismissed(&self) -> Exit {
        exit_with((!self.latest.iter().any(|it| matches!(it, MasterUpdate::Finish { .. }))).into())
    }

    fn event(&mut self, input: Input, around: &mut Surroundings) -> Result<Option<Event>, Exit> {
        let answer = self.call.as_mut().and_then(|call| call.answer(&input, around));
        if let Some(answer) = answer {
            self.call = None;
            return self.take_answer(answer, around);
        }
        let (link, message) = match input {
            Input::Timer(_) => return Ok(None),
            Input::Message(link, message) => (link, Some(*message)),
            Input::Closed(link) => (link, None),
        };
        if self.session.is_some_and(|(session, _)| session == link) {
            return self.hear_leader(link, message, around);
        }
        Ok(self.links.get(&link).and_then(|party| match (*party, message) {
            (Party::Agent(node), Some(Message::Containers(it))) => {
                Some(Event::Containers(node, it))
            }
            (Party::Agent(node), None) => Some(Event::AgentLost(node)),
            (Party::Worker(slot), Some(Message::WorkerReport(report))) => {
                Some(Event::WorkerReport(slot, report))
            }
            (Party::Worker(slot), None) => Some(Event::WorkerLost(slot)),
            (_, Some(_)) => None,
        }))
    }

    fn take_answer(
        &mut self,
        answer: Message,
        around: &mut Surroundings,
    ) -> Result<Option<Event>, Exit> {
        match answer {
            Message::Record(record) => {
                self.record_version = record.version;
                self.master = Some(self.blueprint.master(&self.start, &record.bytes, now(around)));
                self.open_session(around);
                Ok(None)
            }
            Message::Written(version) => {
                self.record_version = version;
                Ok(Some(Event::RecordWritten))
            }
            Message::Refused(Refusal::Conflict(why)) => {
                panic!("a write applied twice, or was lost: {why}")
            }
            Message::Refused(Refusal::NotFound(why)) => {
                panic!("a checkpoint lists a deleted blob: {why}")
            }
            _ => Err(self.dismissed()),
        }
    }

    fn hear_leader(
        &mut self,
        link: Link,
        message: Option<Message>,
        around: &mut Surroundings,
    ) -> Result<Option<Event>, Exit> {
        match message {
            Some(Message::Allocation(allocation)) => {
                if self.session.replace((link, true)) == Some((link, false)) {
                    for update in &self.latest {
                        around.net.send(
                            self.start.pid,
                            link,
                            Message::MasterUpdate(update.clone()),
                        );
                    }
                }
                return Ok(Some(Event::Allocation(allocation)));
            }
            Some(Message::Refused(Refusal::Stale(_))) => return Err(self.dismissed()),
            Some(_) => {}
            None => self.open_session(around),
        }
        Ok(None)
    }

    fn perform(&mut self, action: Action, around: &mut Surroundings) {
        let (pid, job, attempt) = (self.start.pid, self.start.grant.job, self.attempt());
        match action {
            Action::Update(update) => {
                if let Some((link, true)) = self.session {
                    around.net.send(pid, link, Message::MasterUpdate(update.clone()));
                }
                match self.latest.iter_mut().find(|it| discriminant(*it) == discriminant(&update)) {
                    Some(last) => *last = update,
                    None => self.latest.push(update),
                }
            }
            Action::Rescale(_) => unreachable!("no simulated job has bounds"),
            Action::Collect(..) => unreachable!("no simulated job has a bucket"),
            Action::WriteRecord(record) => {
                let record = Record { version: self.record_version, ..record };
                let write = Call::write(pid, Command::WriteRecord { job, attempt, record }, around);
                assert!(self.call.replace(write).is_none(), "two writes of a record at once");
            }
            Action::OpenAgent { node, after, .. } => {
                let master = reconciler::Master { job, grant: self.start.grant.id, attempt };
                let (agent, after) = (around.agents.get(&node).copied(), after.as_millis());
                let link = around.net.dial(pid, agent, after as Millis, Message::Supervise(master));
                self.replace_link(Party::Agent(node), Some(link), around);
            }
            Action::OpenWorker { slot, peer, after } => {
                let hello = Message::Directive(Directive::Hello { attempt });
                let (worker, after) = (listener_at(&peer.address), after.as_millis() as Millis);
                let link = around.net.dial(pid, worker, after, hello);
                self.replace_link(Party::Worker(slot), Some(link), around);
            }
            Action::CloseAgent(node) => self.replace_link(Party::Agent(node), None, around),
            Action::CloseWorker(slot) => self.replace_link(Party::Worker(slot), None, around),
            Action::Order(node, it) => self.send(Party::Agent(node), Message::Order(it), around),
            Action::Direct(slot, directive) => {
                self.send(Party::Worker(slot), Message::Directive(directive), around);
            }
        }
    }

    fn replace_link(&mut self, party: Party, new: Option<Link>, around: &mut Surroundings) {
        for (old, _) in self.links.extract_if(.., |_, it| *it == party) {
            around.net.close(self.start.pid, old);
        }
        self.links.extend(new.map(|link| (link, party)));
    }

    fn send(&self, to: Party, message: Message, around: &mut Surroundings) {
        if let Some((link, _)) = self.links.iter().find(|(_, party)| **party == to) {
            around.net.send(self.start.pid, *link, message);
        }
    }
}

impl Program for Driver {
    fn handle(&mut self, input: Input, around: &mut Surroundings) -> Result<(), Exit> {
        let event = self.event(input, around)?;
        let Some(master) = &mut self.master else { return Ok(()) };
        let (now, mut actions) = (now(around), Vec::new());
        event.into_iter().for_each(|event| master.handle(event, now));
        if let Some(deadline) = master.decide(now, &mut actions) {
            self.alarm.set(&mut around.net, self.start.pid, deadline);
        }
        actions.into_iter().for_each(|action| self.perform(action, around));
        Ok(())
    }

    fn hindrance(&self, _: bool, _: Millis) -> Option<String> {
        (!matches!(self.session, Some((_, true)))).then(|| "it has no session".to_owned())
    }
}
