//! One run: a storm of work and faults, then calm, in which the cluster must recover.

use squall_protocol::agent::NodeSpec;
use squall_protocol::{NodeId, Resources};

use crate::Surroundings;
use crate::checks::{check_reasons, why_unsettled};
use crate::client::{Client, PLATFORM, first_entries};
use crate::faults::{Fault, LONGEST_FAULT};
use crate::hosts::Host;
use crate::managers::Managers;
use crate::message::{Input, Timer};
use crate::net::{Millis, Pid};

const TICK: Millis = 250;
const STORM: Millis = 25_000;
/// Room for the longest backoff, and for batches that wait for each other.
const RECOVERY_TIME: Millis = 180_000;
/// A run takes a few thousand.
const MAX_STEPS: u64 = 300_000;

pub struct World<'a> {
    pub around: Surroundings,
    pub managers: Managers,
    pub hosts: Vec<Host>,
    pub client: Client,
    /// Owns the timers of the run itself.
    clock: Pid,
    /// Each run has only some kinds, so that those meet often.
    faults: Vec<Fault>,
    steps: u64,
    trace: Option<&'a mut dyn FnMut(String)>,
}

impl<'a> World<'a> {
    pub fn new(seed: u64, trace: Option<&'a mut dyn FnMut(String)>) -> Self {
        let mut around = Surroundings::new(seed);
        let manager_count = around.net.dice.one_of(&[1, 3, 3, 3, 5]);
        let hosts: Vec<_> = (1..around.net.dice.roll(3..6))
            .map(|number| {
                let spec = node(number, around.net.dice.roll(2..7));
                let machine = manager_count + number as usize - 1;
                Host::new(NodeId(number), machine, spec, &mut around.net)
            })
            .collect();
        let dice = &mut around.net.dice;
        let mut faults = vec![dice.one_of(&Fault::ALL)];
        faults.extend(Fault::ALL.into_iter().filter(|_| dice.percent(40)));
        let managers = Managers::new(manager_count, first_entries(), &mut around);
        let [clock, client] = [(); 2].map(|()| around.net.spawn(manager_count + hosts.len()));
        Self {
            around,
            managers,
            hosts,
            client: Client::new(client),
            clock,
            faults,
            steps: 0,
            trace,
        }
    }

    /// Panics if an invariant is broken.
    pub fn run(&mut self) {
        self.restart_daemons(100);
        self.around.net.set_timer(self.clock, 0, Timer::Tick);
        self.around.net.set_timer(self.clock, 2000, Timer::Fault);
        while self.around.net.now < STORM {
            let eagerness = if self.around.net.now < 1000 { 80 } else { 20 };
            if self.around.net.dice.percent(eagerness) {
                self.client.do_something(&mut self.around);
            }
            self.restart_daemons(15);
            self.run_to_tick();
        }

        self.around.net.loss = 0;
        self.restart_daemons(100);
        self.settle("the faults ended", why_unsettled);

        for job in self.around.judge.state.jobs.keys().copied().collect::<Vec<_>>() {
            self.client.kill(job, &mut self.around);
        }
        self.settle("every job was killed", |world| {
            let littered = world.hosts.iter().find(|host| !host.is_empty());
            let littered = littered.map(|host| format!("node {} keeps a container", host.node));
            why_unsettled(world).or(littered)
        });
    }

    fn settle(&mut self, since: &str, why_not: impl Fn(&Self) -> Option<String>) {
        let deadline = self.around.net.now + LONGEST_FAULT + RECOVERY_TIME;
        while let Some(why) = why_not(self) {
            assert!(self.around.net.now < deadline, "no recovery after {since}: {why}");
            (0..4).for_each(|_| self.run_to_tick());
        }
    }

    fn restart_daemons(&mut self, chance: u64) {
        for index in 0..self.managers.all.len() {
            if self.managers.all[index].pid.is_none() && self.around.net.dice.percent(chance) {
                self.managers.start(index, &mut self.around);
            }
        }
        for host in self.hosts.iter_mut().filter(|host| host.agent_pid().is_none()) {
            if self.around.net.dice.percent(chance) {
                host.start_agent(&mut self.around);
            }
        }
    }

    fn run_to_tick(&mut self) {
        loop {
            self.steps += 1;
            assert!(self.steps < MAX_STEPS, "the cluster spins");
            let (pid, input) = self.around.net.next_input();
            let machine = self.around.net.machine(pid);
            if pid != self.clock {
                self.note(|| format!("machine {machine} {pid:?} {input:?}"));
            }
            match (input, machine.checked_sub(self.managers.all.len())) {
                (Input::Timer(Timer::Tick), _) if pid == self.clock => return self.tick(),
                (_, _) if pid == self.clock => self.strike(),
                (input, _) if pid == self.client.pid => {
                    self.client.handle(&input, &mut self.around)
                }
                (input, Some(host)) => self.hosts[host].handle(pid, input, &mut self.around),
                (input, None) => self.managers.handle(machine, input, &mut self.around),
            }
        }
    }

    fn tick(&mut self) {
        self.around.net.set_timer(self.clock, TICK, Timer::Tick);
        self.managers.tick(&mut self.around);
        if self.around.net.now.is_multiple_of(4 * TICK) {
            self.around.net.time_links_out();
            self.managers.leading().inspect(|(leader, state)| check_reasons(leader, state));
        }
    }

    fn strike(&mut self) {
        if self.around.net.now >= STORM {
            return;
        }
        let dice = &mut self.around.net.dice;
        // Some follow on the heels of the last, or of what a client does at a tick.
        let next_tick = TICK - self.around.net.now % TICK;
        let pause = dice.one_of(&[0, next_tick, next_tick + 4 * TICK, next_tick + 12 * TICK]);
        let (pause, fault) = (pause + dice.roll(1..100), dice.one_of(&self.faults));
        self.around.net.set_timer(self.clock, pause, Timer::Fault);
        self.note(|| format!("{fault:?}"));
        fault.strike(self);
    }

    fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            for entry in self.around.judge.entries.drain(..) {
                trace(format!("{:>6} committed {entry:?}", ""));
            }
            trace(format!("{:>6} {}", self.around.net.now, line()));
        }
    }
}

fn node(number: u64, cores: u64) -> NodeSpec {
    NodeSpec {
        name: format!("node-{number}").parse().expect("it is a name"),
        address: format!("node-{number}:7601"),
        capacity: Resources::new(1000, 1 << 30) * cores,
        labels: Default::default(),
        volumes: Default::default(),
        isolates: true,
        release: squall_protocol::RELEASE.to_owned(),
        platform: PLATFORM.to_owned(),
    }
}
