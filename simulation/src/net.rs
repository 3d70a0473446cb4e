//! Time, processes and the links between them. A link keeps its order, as a QUIC stream does, so a
//! lost packet is a delay; when it breaks, whatever was on its way is lost.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use crate::dice::Dice;
use crate::message::{Input, Message, Timer};

pub type Millis = u64;
pub type Machine = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pid(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link(u64);

struct Process {
    machine: Machine,
    alive: bool,
    frozen_until: Millis,
}

struct End {
    pid: Pid,
    open: bool,
    /// `None` says that the link has closed.
    incoming: VecDeque<Option<Message>>,
}

struct Wire {
    ends: [End; 2],
    dialled_at: Millis,
    established: bool,
    broken: bool,
    silent_since: Option<Millis>,
    /// Between a client's watchdog and QUIC's idle timeout.
    patience: Millis,
}

enum Event {
    Input(Pid, Input),
    Arrival(Link, usize),
}

pub struct Net {
    pub now: Millis,
    pub dice: Dice,
    /// The chance, in percent, that a message has to be sent again.
    pub loss: u64,
    start: Instant,
    events: BTreeMap<(Millis, u64), Event>,
    issued: u64,
    processes: Vec<Process>,
    wires: BTreeMap<Link, Wire>,
    /// Until when nothing gets from the first machine to the second.
    cuts: BTreeMap<(Machine, Machine), Millis>,
}

impl Net {
    pub fn new(seed: u64) -> Self {
        let (now, loss, events, issued, processes, wires, cuts) = Default::default();
        let (dice, start) = (Dice::new(seed), Instant::now());
        Self { now, dice, loss, start, events, issued, processes, wires, cuts }
    }

    pub fn instant(&self) -> Instant {
        self.start + Duration::from_millis(self.now)
    }

    pub fn spawn(&mut self, machine: Machine) -> Pid {
        self.processes.push(Process { machine, alive: true, frozen_until: 0 });
        Pid(self.processes.len() - 1)
    }

    /// Its peers hear of it at once, or only from its silence.
    pub fn kill(&mut self, pid: Pid) {
        self.processes[pid.0].alive = false;
        let noticed = self.dice.percent(60);
        let held = self.wires.iter().filter(|(_, wire)| wire.ends.iter().any(|it| it.pid == pid));
        for link in held.filter(|_| noticed).map(|(link, _)| *link).collect::<Vec<_>>() {
            self.close(pid, link);
        }
    }

    pub fn freeze(&mut self, pid: Pid, until: Millis) {
        let frozen_until = &mut self.processes[pid.0].frozen_until;
        *frozen_until = until.max(*frozen_until);
    }

    pub fn cut(&mut self, from: Machine, to: Machine, until: Millis) {
        if from != to {
            self.cuts.insert((from, to), until.max(self.cut_until(from, to)));
        }
    }

    pub fn machine(&self, pid: Pid) -> Machine {
        self.processes[pid.0].machine
    }

    pub fn is_awake(&self, pid: Pid) -> bool {
        self.processes[pid.0].alive && self.processes[pid.0].frozen_until <= self.now
    }

    /// Whether each would get an answer from the other.
    pub fn in_touch(&self, one: Pid, other: Pid) -> bool {
        self.is_awake(one)
            && self.is_awake(other)
            && self.blocked_until(one, other).max(self.blocked_until(other, one)) <= self.now
    }

    fn cut_until(&self, from: Machine, to: Machine) -> Millis {
        self.cuts.get(&(from, to)).copied().unwrap_or(0)
    }

    fn blocked_until(&self, from: Pid, to: Pid) -> Millis {
        self.cut_until(self.machine(from), self.machine(to))
    }

    fn schedule(&mut self, at: Millis, event: Event) {
        self.issued += 1;
        self.events.insert((at, self.issued), event);
    }

    pub fn set_timer(&mut self, pid: Pid, after: Millis, timer: Timer) {
        self.schedule(self.now + after, Event::Input(pid, Input::Timer(timer)));
    }

    /// Mostly a moment, and when packets are being lost, now and then much more.
    pub fn delay(&mut self) -> Millis {
        let lost = self.dice.percent(self.loss);
        self.dice.roll(if lost { 10..700 } else { 1..4 })
    }

    /// With nobody to dial, the link closes after a while.
    pub fn dial(&mut self, from: Pid, to: Option<Pid>, after: Millis, greeting: Message) -> Link {
        self.issued += 1;
        let (link, dialled_at) = (Link(self.issued), self.now + after);
        let Some(to) = to.filter(|to| self.processes[to.0].alive) else {
            let at = dialled_at + self.dice.roll(100..900);
            self.schedule(at, Event::Input(from, Input::Closed(link)));
            return link;
        };
        let ends = [from, to].map(|pid| End { pid, open: true, incoming: VecDeque::new() });
        let (established, broken, silent_since) = Default::default();
        let patience = self.dice.roll(1000..6000);
        let wire = Wire { ends, dialled_at, established, broken, silent_since, patience };
        self.wires.insert(link, wire);
        self.send(from, link, greeting);
        link
    }

    pub fn send(&mut self, from: Pid, link: Link, message: Message) {
        self.transmit(from, link, Some(message));
    }

    pub fn close(&mut self, by: Pid, link: Link) {
        self.transmit(by, link, None);
    }

    fn transmit(&mut self, from: Pid, link: Link, message: Option<Message>) {
        let Some(wire) = self.wires.get_mut(&link) else { return };
        let side = usize::from(wire.ends[0].pid == from);
        let carries = wire.ends[1 - side].open && !wire.broken;
        wire.ends[1 - side].open &= message.is_some();
        if carries {
            wire.ends[side].incoming.push_back(message);
            let at = self.now.max(wire.dialled_at) + self.delay();
            self.schedule(at, Event::Arrival(link, side));
        }
    }

    pub fn break_any_link(&mut self) {
        if let Some(link) = self.dice.pick(self.wires.keys().copied()) {
            self.break_link(link);
        }
    }

    fn break_link(&mut self, link: Link) {
        for side in 0..2 {
            let wire = self.wires.get_mut(&link).expect("the caller found it");
            wire.broken = true;
            let end = &mut wire.ends[side];
            // A frozen process finds what reached its socket meanwhile, however stale.
            if self.processes[end.pid.0].frozen_until <= self.now {
                end.incoming.clear();
            }
            end.incoming.push_back(None);
            for _ in 0..end.incoming.len() {
                let at = self.now + self.delay();
                self.schedule(at, Event::Arrival(link, side));
            }
        }
    }

    /// Breaks the links that have been silent for too long, and forgets those that nobody holds.
    pub fn time_links_out(&mut self) {
        let processes = &self.processes;
        self.wires
            .retain(|_, wire| wire.ends.iter().any(|it| it.open && processes[it.pid.0].alive));
        for link in self.wires.keys().copied().collect::<Vec<_>>() {
            let [one, other] = &self.wires[&link].ends;
            let silent = !self.in_touch(one.pid, other.pid);
            let wire = self.wires.get_mut(&link).expect("just listed");
            wire.silent_since = silent.then(|| wire.silent_since.unwrap_or(self.now));
            if !wire.broken && wire.silent_since.is_some_and(|at| self.now >= at + wire.patience) {
                self.break_link(link);
            }
        }
    }

    /// Moves the clock on to the next thing that a process gets to see.
    pub fn next_input(&mut self) -> (Pid, Input) {
        loop {
            let ((at, _), event) = self.events.pop_first().expect("some timer is always set");
            self.now = at;
            let Some((pid, held_until)) = self.recipient(&event) else { continue };
            if held_until > at {
                self.schedule(held_until, event);
                continue;
            }
            let (link, side) = match event {
                Event::Input(_, input) => return (pid, input),
                Event::Arrival(link, side) => (link, side),
            };
            let wire = self.wires.get_mut(&link).expect("it has a recipient");
            wire.established = true;
            match wire.ends[side].incoming.pop_front() {
                Some(Some(message)) => return (pid, Input::Message(link, Box::new(message))),
                Some(None) => {
                    wire.ends[side].open = false;
                    return (pid, Input::Closed(link));
                }
                None => {}
            }
        }
    }

    /// Who gets the event, if anyone, and the earliest time at which they can.
    fn recipient(&self, event: &Event) -> Option<(Pid, Millis)> {
        let (pid, blocked_until) = match event {
            Event::Input(pid, _) => (*pid, 0),
            Event::Arrival(link, side) => {
                let wire = self.wires.get(link).filter(|wire| wire.ends[*side].open)?;
                let (from, to) = (wire.ends[1 - side].pid, wire.ends[*side].pid);
                let handshake = if wire.established { 0 } else { self.blocked_until(to, from) };
                (to, if wire.broken { 0 } else { handshake.max(self.blocked_until(from, to)) })
            }
        };
        let process = &self.processes[pid.0];
        process.alive.then_some((pid, blocked_until.max(process.frozen_until)))
    }
}

/// Wakes a process at the deadline that its decisions last gave.
#[derive(Default)]
pub struct Alarm(Option<Millis>);

impl Alarm {
    pub fn set(&mut self, net: &mut Net, pid: Pid, deadline: Instant) {
        let wait = deadline.saturating_duration_since(net.instant());
        let wait = (wait.as_micros() as Millis).div_ceil(1000).max(1);
        if self.0.is_none_or(|set| set <= net.now || net.now + wait < set) {
            self.0 = Some(net.now + wait);
            net.set_timer(pid, wait, Timer::Alarm);
        }
    }
}
