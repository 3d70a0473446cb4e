//! The managers, each with a real state, and Raft as a model: one committed log, and a tail that
//! only its leader is sure of. A deposed leader goes on serving until it finds out.

mod term;

use squall_resource_manager::leader::Leader;
use squall_resource_manager::state::{Command, Outcome, Proposal, State};

use self::term::{Term, own};
use crate::Surroundings;
use crate::message::{Input, Timer};
use crate::net::{Machine, Millis, Pid};

const ELECTION_TIME: Millis = 500;
/// How long a leader that hears from nobody takes to give up.
const QUORUM_PATIENCE: Millis = 3000;

pub struct Manager {
    machine: Machine,
    pub pid: Option<Pid>,
    state: State,
    applied: usize,
    /// On disk: how many entries it covers, and the state.
    snapshot: (usize, Vec<u8>),
    term: Option<Term>,
    had_quorum_at: Millis,
}

pub struct Managers {
    pub all: Vec<Manager>,
    log: Vec<Proposal>,
    /// The one whose entries can commit.
    elected: Option<usize>,
    /// What a leader that has stopped had appended and not committed.
    orphans: Vec<Proposal>,
}

impl Managers {
    pub fn new(count: usize, first_entries: Vec<Command>, around: &mut Surroundings) -> Self {
        let manager = |machine| {
            let (state, snapshot) = (State::default(), (0, encode(&State::default())));
            Manager {
                machine,
                pid: None,
                state,
                applied: 0,
                snapshot,
                term: None,
                had_quorum_at: 0,
            }
        };
        let all = (0..count).map(manager).collect();
        let mut managers = Self { all, log: Vec::new(), elected: None, orphans: Vec::new() };
        for command in first_entries {
            managers.commit(own(command, around), around);
        }
        (0..count).for_each(|index| managers.start(index, around));
        managers
    }

    pub fn elected(&self) -> Option<usize> {
        self.elected
    }

    pub fn start(&mut self, index: usize, around: &mut Surroundings) {
        let manager = &mut self.all[index];
        if manager.pid.is_none() {
            manager.pid = Some(around.net.spawn(manager.machine));
            manager.restore();
        }
    }

    pub fn crash(&mut self, index: usize, around: &mut Surroundings) {
        self.end_term(index, around);
        if let Some(pid) = self.all[index].pid.take() {
            around.net.kill(pid);
        }
    }

    fn end_term(&mut self, index: usize, around: &mut Surroundings) -> Option<Term> {
        let term = self.all[index].term.take()?;
        around.leaders.retain(|pid| *pid != term.pid);
        if self.elected.take_if(|elected| *elected == index).is_some() {
            self.orphans = term.tail();
        }
        Some(term)
    }

    fn in_touch(&self, one: usize, other: usize, around: &Surroundings) -> bool {
        let pids = self.all[one].pid.zip(self.all[other].pid);
        pids.is_some_and(|(one, other)| around.net.in_touch(one, other))
    }

    fn has_quorum(&self, index: usize, around: &Surroundings) -> bool {
        let reached = (0..self.all.len()).filter(|&other| self.in_touch(index, other, around));
        reached.count() > self.all.len() / 2
    }

    fn commit(&mut self, proposal: Proposal, around: &mut Surroundings) {
        around.judge.commit(&proposal);
        self.log.push(proposal);
    }

    /// Elections, replication and snapshots.
    pub fn tick(&mut self, around: &mut Surroundings) {
        let now = around.net.now;
        if let Some(elected) = self.elected.filter(|&it| self.has_quorum(it, around)) {
            self.all[elected].had_quorum_at = now;
            for follower in (0..self.all.len()).filter(|&it| it != elected) {
                if self.in_touch(elected, follower, around) {
                    self.follow(follower, elected, around);
                }
            }
        } else if self.elected.is_none_or(|it| now >= self.all[it].had_quorum_at + ELECTION_TIME) {
            self.hold_election(around);
        }
        for index in 0..self.all.len() {
            let Manager { pid, term, had_quorum_at, .. } = &self.all[index];
            if term.is_some()
                && now >= had_quorum_at + QUORUM_PATIENCE
                && pid.is_some_and(|pid| around.net.is_awake(pid))
                && around.net.dice.percent(40)
            {
                self.end_term(index, around).expect("it leads").end(around);
            }
        }
    }

    /// Any manager with a quorum may win, the last leader too.
    pub fn hold_election(&mut self, around: &mut Surroundings) {
        let able: Vec<_> = (0..self.all.len()).filter(|&it| self.has_quorum(it, around)).collect();
        let Some(winner) = around.net.dice.pick(able) else { return };
        if let Some(term) = self.end_term(winner, around) {
            term.end(around);
        }
        let deposed = self.elected.replace(winner).and_then(|it| self.all[it].term.as_ref());
        let mut tail = deposed.map_or(std::mem::take(&mut self.orphans), Term::tail);
        tail.truncate(around.net.dice.below(tail.len() + 1));
        tail.push(own(Command::Sweep, around));
        tail.into_iter().for_each(|proposal| self.commit(proposal, around));

        let manager = &mut self.all[winner];
        _ = manager.catch_up(&self.log, around);
        around.judge.check_new_leader(&manager.state);
        let pid = manager.pid.expect("it has a quorum");
        manager.term = Some(Term::new(pid, &manager.state, around));
        manager.had_quorum_at = around.net.now;
        around.leaders.push(pid);
    }

    fn follow(&mut self, index: usize, leader: usize, around: &mut Surroundings) {
        // The new leader's entries can be applied a moment before the old one stands down.
        if self.all[index].term.is_some() && around.net.dice.percent(50) {
            _ = self.all[index].catch_up(&self.log, around);
        }
        if let Some(term) = self.end_term(index, around) {
            term.end(around);
        }
        if self.all[index].applied == self.log.len() || around.net.dice.percent(70) {
            return;
        }
        if around.net.dice.percent(10) {
            let leader = &mut self.all[leader];
            leader.snapshot = (leader.applied, encode(&leader.state));
            self.all[index].snapshot = leader.snapshot.clone();
            self.all[index].restore();
        }
        _ = self.all[index].catch_up(&self.log, around);
        around.judge.check_replica(&self.all[index].state);
    }

    pub fn handle(&mut self, index: usize, input: Input, around: &mut Surroundings) {
        if matches!(input, Input::Timer(Timer::Commit))
            && self.elected == Some(index)
            && self.has_quorum(index, around)
        {
            self.commit_some(index, around);
        }
        let Manager { pid, state, applied, term, .. } = &mut self.all[index];
        match (term, input) {
            (Some(term), input) => term.handle(input, state, *applied as u64, around),
            (None, Input::Message(link, _)) => around.net.close(pid.expect("it runs"), link),
            (None, _) => {}
        }
    }

    fn commit_some(&mut self, index: usize, around: &mut Surroundings) {
        while let Some((proposal, waiter)) = self.all[index].term.as_mut().and_then(Term::pop) {
            if let Some(proposal) = proposal {
                self.commit(proposal, around);
            }
            let manager = &mut self.all[index];
            let outcome = manager.catch_up(&self.log, around);
            manager.term.as_mut().expect("it leads").answer(
                waiter,
                outcome,
                &manager.state,
                around,
            );
            if around.net.dice.percent(20) {
                break;
            }
        }
    }

    /// The leader's decisions and its state, if it is in office.
    pub fn leading(&self) -> Option<(&Leader, &State)> {
        let manager = &self.all[self.elected?];
        Some((&manager.term.as_ref()?.leader, &manager.state))
    }
}

impl Manager {
    fn restore(&mut self) {
        self.applied = self.snapshot.0;
        self.state = postcard::from_bytes(&self.snapshot.1).expect("a snapshot can be read");
    }

    /// Returns the outcome of the last entry.
    fn catch_up(&mut self, log: &[Proposal], around: &Surroundings) -> Outcome {
        let mut last = Ok(0);
        for proposal in &log[self.applied..] {
            let changes;
            (last, changes) = self.state.apply(proposal.clone());
            if let Some(term) = &mut self.term {
                term.handle_changes(&self.state, changes, around);
            }
        }
        self.applied = log.len();
        last
    }
}

fn encode(state: &State) -> Vec<u8> {
    postcard::to_stdvec(state).expect("the state can be stored")
}
