//! A model of a worker. It treats its master and its peers as the real one does, and leaves what
//! its tasks do to [`Tasks`]. The spout is in the first worker, so only that one has links.

mod sum;
mod tasks;

use squall_executor::control::{Assignment, Directive, Peer, Phase, Resume, Setback, WorkerReport};
use squall_protocol::container::Exit;
use squall_protocol::{Epoch, GrantId};

use self::tasks::Tasks;
pub use self::tasks::{BOLT, BOLT_TASKS, SPOUT, Traffic};
use super::{Program, Start, exit_with, listener_at};
use crate::Surroundings;
use crate::blueprint::Blueprint;
use crate::message::{Input, Message, Timer};
use crate::net::{Link, Millis};

const EMIT_INTERVAL: Millis = 700;
const REDIAL_PAUSE: Millis = 150;

pub struct Worker {
    start: Start,
    blueprint: Blueprint,
    /// The newest master's.
    attempt: u32,
    master: Option<Link>,
    reported: Option<WorkerReport>,
    resume: Resume,
    tasks: Option<Tasks>,
    /// By number.
    neighbours: Vec<Neighbour>,
    /// It has stopped for good.
    halted: Option<Phase>,
}

struct Neighbour {
    peer: Peer,
    link: Option<Link>,
    /// Whether both have accepted that link.
    linked: bool,
    unsent: Vec<Traffic>,
}

impl Worker {
    pub fn new(start: Start, blueprint: Blueprint) -> Self {
        let attempt = start.launch.epoch.attempt;
        let (master, reported, resume, tasks, neighbours, halted) = Default::default();
        Self { start, blueprint, attempt, master, reported, resume, tasks, neighbours, halted }
    }

    fn neighbour_on(&self, link: Link) -> Option<usize> {
        self.neighbours.iter().position(|it| it.link == Some(link))
    }

    fn hear(
        &mut self,
        link: Link,
        message: Message,
        around: &mut Surroundings,
    ) -> Result<(), Exit> {
        let pid = self.start.pid;
        match (message, self.neighbour_on(link)) {
            (Message::Directive(Directive::Hello { attempt }), _) if attempt >= self.attempt => {
                self.master.replace(link).inspect(|old| around.net.close(pid, *old));
                (self.attempt, self.reported) = (attempt, None);
            }
            (Message::Directive(directive), _) if self.master == Some(link) => match directive {
                Directive::Resume(resume) => self.resume = resume,
                Directive::Assign(assignment) => self.assign(assignment, around)?,
                _ => {}
            },
            (Message::Introduce { grant, from, to }, _) => {
                self.admit(link, grant, from, to, around)
            }
            (Message::Welcome, Some(number)) => self.neighbours[number].linked = true,
            (Message::Traffic { revision, traffic }, Some(_)) => {
                let own = self.start.launch.revision;
                assert_eq!(revision, own, "two revisions exchange tuples");
                if let (Some(tasks), None) = (&mut self.tasks, &self.halted) {
                    tasks.receive(traffic, around);
                }
            }
            _ => around.net.close(pid, link),
        }
        Ok(())
    }

    fn admit(
        &mut self,
        link: Link,
        grant: GrantId,
        from: Epoch,
        to: Epoch,
        around: &mut Surroundings,
    ) {
        let expected = self.neighbours.iter().position(|it| {
            (it.peer.grant, it.peer.epoch, self.start.launch.epoch) == (grant, from, to)
        });
        let Some(number) = expected else { return around.net.close(self.start.pid, link) };
        self.unlink(number, around);
        (self.neighbours[number].link, self.neighbours[number].linked) = (Some(link), true);
        around.net.send(self.start.pid, link, Message::Welcome);
    }

    fn unlink(&mut self, number: usize, around: &mut Surroundings) {
        let neighbour = &mut self.neighbours[number];
        neighbour.link.take().inspect(|link| around.net.close(self.start.pid, *link));
        if !std::mem::take(&mut neighbour.linked) {
            return;
        }
        neighbour.unsent.clear();
        if self.blueprint.is_checkpointed() {
            let setback =
                Setback { cause: format!("lost touch with worker {number}"), culprit: None };
            self.halted.get_or_insert(Phase::SetBack(setback));
        } else if let Some(tasks) = &mut self.tasks {
            tasks.replay();
        }
    }

    fn assign(&mut self, assignment: Assignment, around: &mut Surroundings) -> Result<(), Exit> {
        let Assignment { peers, orders, .. } = assignment;
        let workers = self.blueprint.count_under(&self.start.grant.layout) as usize;
        assert_eq!(peers.len(), workers, "a worker was assigned under another layout");
        if self.tasks.is_none() {
            let own = peers.iter().position(|peer| peer.epoch == self.start.launch.epoch);
            let own = own.ok_or_else(|| exit_with(1))?;
            if self.blueprint.broken && !(self.resume.untried && around.net.dice.percent(50)) {
                return Err(exit_with(1));
            } else if self.blueprint.broken {
                around.judge.note_crash(self.start.grant.job);
                self.halted = Some(Phase::Failed("its spout cannot open".to_owned()));
            }
            let checkpoint = &self.resume.checkpoint;
            let tasks =
                Tasks::new(&self.start, &self.blueprint, (own, workers), checkpoint, around);
            self.tasks = Some(tasks.ok_or_else(|| exit_with(1))?);
            let neighbour =
                |peer| Neighbour { peer, link: None, linked: false, unsent: Vec::new() };
            self.neighbours = peers.iter().cloned().map(neighbour).collect();
            if own == 0 {
                around.net.set_timer(self.start.pid, 1, Timer::Tick);
            }
        }
        for (number, peer) in peers.into_iter().enumerate() {
            if std::mem::replace(&mut self.neighbours[number].peer, peer.clone()) != peer {
                self.unlink(number, around);
            }
        }
        self.tasks.as_mut().expect("just made").orders = orders;
        Ok(())
    }

    fn work(&mut self, around: &mut Surroundings) {
        let (Some(tasks), None) = (&mut self.tasks, &self.halted) else { return };
        let Start { pid, grant, launch } = &self.start;
        for (to, traffic) in tasks.turn(around) {
            self.neighbours[to].unsent.push(traffic);
        }
        let first = &mut self.neighbours[0];
        if tasks.own > 0 && first.link.is_none() {
            let (from, to) = (launch.epoch, first.peer.epoch);
            let greeting = Message::Introduce { grant: grant.id, from, to };
            let listener = listener_at(&first.peer.address);
            let after = around.net.dice.roll(0..2 * REDIAL_PAUSE);
            first.link = Some(around.net.dial(*pid, listener, after, greeting));
        }
        for neighbour in &mut self.neighbours {
            let Some(link) = neighbour.link.filter(|_| neighbour.linked) else { continue };
            for traffic in neighbour.unsent.drain(..) {
                around.net.send(
                    *pid,
                    link,
                    Message::Traffic { revision: launch.revision, traffic },
                );
            }
        }
    }

    fn report(&mut self, around: &mut Surroundings) {
        let Some(master) = self.master else { return };
        let mut report = self.tasks.as_ref().map(Tasks::report).unwrap_or_default();
        report.peers = self.neighbours.iter().map(|it| it.peer.epoch).collect();
        report.phase = self.halted.clone().unwrap_or(report.phase);
        if self.reported.as_ref() != Some(&report) {
            self.reported = Some(report.clone());
            around.net.send(self.start.pid, master, Message::WorkerReport(report));
        }
    }
}

impl Program for Worker {
    fn handle(&mut self, input: Input, around: &mut Surroundings) -> Result<(), Exit> {
        if !self.tasks.as_mut().is_some_and(|tasks| tasks.hear_from_store(&input, around)) {
            match input {
                Input::Message(link, message) => self.hear(link, *message, around)?,
                Input::Closed(link) => match self.neighbour_on(link) {
                    Some(number) => self.unlink(number, around),
                    None => self.master = self.master.filter(|master| *master != link),
                },
                Input::Timer(timer) => {
                    if let (Some(tasks), None) = (&mut self.tasks, &self.halted) {
                        tasks.emit(around.net.now);
                        around.net.set_timer(self.start.pid, EMIT_INTERVAL, timer);
                    }
                }
            }
        }
        self.work(around);
        self.report(around);
        Ok(())
    }

    fn hindrance(&self, active: bool, now: Millis) -> Option<String> {
        match (&self.tasks, &self.halted, self.master) {
            (_, _, None) => Some("it has no master".to_owned()),
            (None, ..) => Some("it has no tasks".to_owned()),
            (_, Some(phase), _) => Some(format!("it has halted: {phase:?}")),
            (Some(tasks), ..) if tasks.own > 0 && !self.neighbours[0].linked => {
                Some("it has no link to the spout".to_owned())
            }
            (Some(tasks), ..) => tasks.hindrance(active, now),
        }
    }
}
