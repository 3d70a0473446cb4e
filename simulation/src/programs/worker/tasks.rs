//! The tasks in one worker. The spout deals the numbers from 0 to three bolts in turn.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use squall_executor::control::{Mode, Orders, Phase, Prepared, WorkerReport, worker_of};
use squall_protocol::Name;
use squall_protocol::job::ComponentStats;
use squall_state::{Checkpoint, Part, Positions};
use squall_topology::TaskId;
use squall_topology::engine::Occasion;

use super::sum::Sum;
use crate::Surroundings;
use crate::blueprint::Blueprint;
use crate::message::Input;
use crate::net::Millis;
use crate::programs::Start;

pub const SPOUT: &str = "numbers";
pub const BOLT: &str = "sum";
pub const BOLT_TASKS: std::ops::Range<TaskId> = 2..5;
const POSITION: &str = "next";
const MAX_PENDING: usize = 4;
/// In a calm cluster, a message is acked and committed well within this.
const LONGEST_WAIT: Millis = 3000;

#[derive(Clone, Copy, Debug)]
pub enum Traffic {
    Tuple(TaskId, u64),
    Barrier(TaskId, u64),
    End(TaskId),
    Ack(u64),
}

pub struct Tasks {
    /// This worker's number.
    pub own: usize,
    pub orders: Orders,
    workers: usize,
    job: Name,
    checkpointed: bool,
    saves_alone: bool,
    spout: Option<Spout>,
    bolts: BTreeMap<TaskId, Sum>,
    closed: bool,
    outbox: VecDeque<Traffic>,
}

#[derive(Default)]
struct Spout {
    next: u64,
    /// Where its input ends.
    end: u64,
    emitted: u64,
    pending: BTreeSet<u64>,
    /// The last barrier, and its part in that checkpoint.
    passed: u64,
    part: Option<Part>,
    /// When it emitted its first message since a barrier, or before one that has yet to commit.
    open_since: Option<Millis>,
    sealed_since: Option<Millis>,
    last_emitted_at: Option<Millis>,
    ended: bool,
}

fn tuple(number: u64) -> Traffic {
    Traffic::Tuple(BOLT_TASKS.start + (number % BOLT_TASKS.len() as u64) as TaskId, number)
}

fn position(next: u64) -> Positions {
    [(POSITION.to_owned(), Some(next.to_le_bytes().into()))].into()
}

impl Spout {
    fn cautious(&self) -> Positions {
        position(self.pending.first().copied().unwrap_or(self.next))
    }

    fn is_exhausted(&self) -> bool {
        self.next >= self.end && self.pending.is_empty()
    }
}

impl Tasks {
    /// `None` if the checkpoint's blobs are gone, as they may be for a worker that was replaced.
    pub fn new(
        start: &Start,
        blueprint: &Blueprint,
        (own, workers): (usize, usize),
        checkpoint: &Checkpoint,
        around: &mut Surroundings,
    ) -> Option<Self> {
        let stored = checkpoint.components.get(SPOUT).and_then(|it| it.positions.get(POSITION));
        let next = stored.map_or(0, |it| u64::from_le_bytes(it[..].try_into().expect("8 bytes")));
        if !around.judge.check_resumption(start, blueprint, checkpoint, next) {
            return None;
        }
        let (end, passed) = (blueprint.messages().unwrap_or(u64::MAX), checkpoint.number);
        let here = BOLT_TASKS.filter(|&task| worker_of(task, workers) == own);
        Some(Self {
            own,
            orders: Orders::default(),
            workers,
            job: start.grant.job_name.clone(),
            checkpointed: blueprint.is_checkpointed(),
            saves_alone: !blueprint.is_checkpointed() && !blueprint.restarts_together(),
            spout: (own == 0).then(|| Spout { next, end, passed, ..Spout::default() }),
            bolts: here.map(|it| (it, Sum::new(it, start, checkpoint, &around.judge))).collect(),
            closed: false,
            outbox: VecDeque::new(),
        })
    }

    pub fn emit(&mut self, now: Millis) {
        let Some(spout) = self.spout.as_mut().filter(|it| !it.ended && !self.closed) else {
            return;
        };
        if self.orders.mode == Mode::Active
            && spout.pending.len() < MAX_PENDING
            && spout.next < spout.end
        {
            self.outbox.push_back(tuple(spout.next));
            spout.pending.insert(spout.next);
            (spout.next, spout.emitted) = (spout.next + 1, spout.emitted + 1);
            spout.open_since.get_or_insert(now);
            spout.last_emitted_at = Some(now);
        }
    }

    /// After a link was lost, in a job that takes no checkpoints.
    pub fn replay(&mut self) {
        let Some(spout) = self.spout.as_ref().filter(|_| !self.closed) else { return };
        self.outbox.extend(spout.pending.iter().copied().map(tuple));
        if spout.part.is_some() {
            self.outbox.extend(BOLT_TASKS.map(|task| Traffic::Barrier(task, spout.passed)));
        }
        self.outbox.extend(BOLT_TASKS.filter(|_| spout.ended).map(Traffic::End));
    }

    pub fn receive(&mut self, traffic: Traffic, around: &mut Surroundings) {
        let bolt = match traffic {
            _ if self.closed => return,
            Traffic::Ack(number) => {
                return self.spout.iter_mut().for_each(|spout| _ = spout.pending.remove(&number));
            }
            Traffic::Tuple(task, _) | Traffic::Barrier(task, _) | Traffic::End(task) => task,
        };
        self.bolts.get_mut(&bolt).expect("traffic goes to its task").inbox.push_back(traffic);
        self.run_bolts(around);
    }

    pub fn hear_from_store(&mut self, input: &Input, around: &mut Surroundings) -> bool {
        self.bolts.values_mut().any(|bolt| bolt.hear_from_store(input, around))
    }

    fn run_bolts(&mut self, around: &mut Surroundings) {
        for bolt in self.bolts.values_mut() {
            for number in bolt.work(self.orders.committed, self.checkpointed, around) {
                around.judge.note_done(&self.job, number);
                self.outbox.push_back(Traffic::Ack(number));
            }
        }
    }

    fn run_spout(&mut self) {
        let Some(spout) = self.spout.as_mut().filter(|spout| !spout.ended) else { return };
        let Orders { mode, barrier, committed, .. } = self.orders;
        let settled = spout.pending.is_empty();
        spout.sealed_since.take_if(|_| committed >= spout.passed);
        if barrier.number > spout.passed && (settled || barrier.occasion == Occasion::Routine) {
            let (exact, cautious) = (position(spout.next), spout.cautious());
            spout.part = Some(Part { component: SPOUT.into(), exact, cautious, ..Part::default() });
            (spout.passed, spout.sealed_since) = (barrier.number, spout.open_since.take());
            self.outbox.extend(BOLT_TASKS.map(|task| Traffic::Barrier(task, barrier.number)));
        }
        if (mode == Mode::Draining && settled) || (spout.is_exhausted() && !self.checkpointed) {
            spout.ended = true;
            self.outbox.extend(BOLT_TASKS.map(Traffic::End));
        }
    }

    /// Does all that can be done here, and returns what goes to other workers.
    pub fn turn(&mut self, around: &mut Surroundings) -> Vec<(usize, Traffic)> {
        let mut remote = Vec::new();
        if !self.closed {
            self.run_bolts(around);
        }
        self.closed |= self.orders.mode == Mode::Closing && !self.endings().all(|ended| ended);
        while !self.closed {
            self.run_spout();
            let Some(traffic) = self.outbox.pop_front() else { break };
            let to = match traffic {
                Traffic::Ack(_) => 0,
                Traffic::Tuple(task, _) | Traffic::Barrier(task, _) | Traffic::End(task) => {
                    worker_of(task, self.workers)
                }
            };
            if to == self.own { self.receive(traffic, around) } else { remote.push((to, traffic)) }
        }
        remote
    }

    /// For each task, whether it has ended.
    fn endings(&self) -> impl Iterator<Item = bool> {
        self.spout.iter().map(|it| it.ended).chain(self.bolts.values().map(|it| it.ended))
    }

    fn prepared(&self) -> Option<Prepared> {
        let number = self.orders.barrier.number;
        let spout = self.spout.iter().map(|it| (it.part.as_ref(), it.passed, it.ended));
        let bolts = self.bolts.values().map(|it| (it.part.as_ref(), it.passed, it.ended));
        let mut parts = Vec::new();
        for (part, passed, ended) in spout.chain(bolts) {
            match part.filter(|_| passed == number) {
                Some(part) => parts.push(part.clone()),
                None if ended => {}
                None => return None,
            }
        }
        (number > self.orders.committed).then_some(Prepared { number, parts })
    }

    pub fn report(&self) -> WorkerReport {
        let mut report = WorkerReport {
            phase: match (self.closed, self.endings().all(|ended| ended)) {
                (true, _) => Phase::Closed,
                (_, true) => Phase::Finished,
                _ => Phase::Running,
            },
            ending: self.closed || self.endings().any(|ended| ended),
            barrier: self.orders.barrier,
            prepared: self.prepared(),
            exhausted: self.spout.as_ref().is_none_or(Spout::is_exhausted),
            ..WorkerReport::default()
        };
        if let Some(spout) = &self.spout {
            let stats = ComponentStats { emitted: spout.emitted, ..ComponentStats::default() };
            report.components.insert(SPOUT.into(), stats);
            if self.saves_alone {
                report.positions.insert(SPOUT.into(), spout.cautious());
            }
        }
        report
    }

    pub fn hindrance(&self, active: bool, now: Millis) -> Option<String> {
        let Orders { mode, .. } = self.orders;
        if mode != if active { Mode::Active } else { Mode::Inactive } || self.closed {
            return Some(format!(
                "its orders are {:?}, and closed is {}",
                self.orders, self.closed
            ));
        }
        let spout = self.spout.as_ref()?;
        let is_recent = |at: Millis| now < at + LONGEST_WAIT;
        let uncommitted = spout.sealed_since.or(spout.open_since).filter(|_| self.checkpointed);
        let why = if spout.ended || (active && spout.end < u64::MAX) {
            "its input is finite, and its job has not ended"
        } else if !spout.pending.is_empty()
            || (active && !spout.last_emitted_at.is_some_and(is_recent))
        {
            "its messages do not flow"
        } else if !uncommitted.is_none_or(is_recent) {
            "its messages do not commit"
        } else {
            return None;
        };
        Some(why.to_owned())
    }
}
