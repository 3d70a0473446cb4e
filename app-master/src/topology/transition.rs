//! The one procedure by which a running topology is handed over, moved, killed or finished: get
//! ready, pause the spouts, drain to a barrier, commit, and stop.
//!
//! None of it is recorded but the commit and the seats. A new master has the same reasons to
//! begin, and begins again.

use std::time::{Duration, Instant};

use squall_executor::control::{Mode, Phase};
use squall_protocol::master::{Goal, Successor};
use squall_topology::engine::Occasion;
use squall_topology::plan::MAX_TASKS;

use super::TopologyMaster;
use super::history::{check_succession, resized};
use crate::master::Now;

/// How long a change waits for room for more workers.
const ROOM_PATIENCE: Duration = Duration::from_secs(20);
/// After this long, what is still in flight is left to be replayed.
const DRAIN_PATIENCE: Duration = Duration::from_secs(30);
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);
/// A drain's last moments, in which workers leave whether or not they have somewhere to go.
const LAST_CALL: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Kill,
    /// The input is exhausted.
    Finish,
    HandOver(u32),
    /// Workers must leave their nodes by then.
    Move(Instant),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Flowing,
    /// With whether its barrier has begun.
    Pausing(bool),
    Closing,
    Stopped,
    /// The tasks are ending for good.
    Ending,
}

#[derive(Default)]
pub struct Transition {
    stage: Stage,
    /// When the stage has taken too long.
    deadline: Option<Instant>,
    /// The successor that has been looked at, and how far it has got.
    successor: Option<(u32, Verdict)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Verdict {
    AwaitsRoom { until: Instant },
    Agreed,
    Declined(String),
}

impl Transition {
    /// The workers have all been stopped.
    pub fn restart(&mut self) {
        (self.stage, self.deadline) = (Stage::Flowing, None);
    }

    pub fn is_flowing(&self) -> bool {
        self.stage == Stage::Flowing
    }

    pub fn holds_launches(&self) -> bool {
        self.stage == Stage::Stopped
    }
}

impl TopologyMaster {
    /// Moves on as far as it can, and returns when to call again.
    pub(super) fn advance(&mut self, goal: Goal, now: Now) -> Option<Instant> {
        self.consider_successor(now.instant);
        let mut purpose = self.purpose(goal, now.instant);
        while let Some(stage) = self.next_stage(purpose, now) {
            // Half of what time there is goes to each step.
            let left = match purpose {
                Some(Purpose::Move(by)) => by.saturating_duration_since(now.instant) / 2,
                _ => Duration::MAX,
            };
            self.transition.deadline = match (stage, purpose) {
                (Stage::Pausing(true), _) => self.transition.deadline,
                (_, Some(Purpose::Kill | Purpose::Finish)) => None,
                (Stage::Pausing(false), _) => Some(now.instant + left.min(DRAIN_PATIENCE)),
                (Stage::Closing, _) => Some(now.instant + left.min(CLOSE_PATIENCE)),
                _ => None,
            };
            self.transition.stage = stage;
            // Once the seats have changed, nobody is left to move.
            purpose = self.purpose(goal, now.instant);
        }
        let room = match self.transition.successor {
            Some((_, Verdict::AwaitsRoom { until })) => Some(until),
            _ => None,
        };
        let last_calls = self.leavers().filter_map(|(_, by, _)| by.checked_sub(LAST_CALL));
        last_calls.chain(room).chain(self.transition.deadline).filter(|&at| at > now.instant).min()
    }

    fn next_stage(&mut self, purpose: Option<Purpose>, now: Now) -> Option<Stage> {
        let (seats, checkpointed) = (&self.history.seats, self.plan.is_checkpointed());
        let late = self.transition.deadline.is_some_and(|deadline| deadline <= now.instant);
        let goes_on = matches!(purpose, Some(Purpose::HandOver(_) | Purpose::Move(_)));
        let closed = self.history.checkpoint.closed && !self.commits.is_open();
        match (self.transition.stage, purpose) {
            (Stage::Flowing, _) if !self.crew.assigned => {
                // Workers that are yet to be adopted may have something to hand in.
                let found =
                    self.adopting_until.is_none() || self.history.ran != Some(self.revision);
                (goes_on && found).then(|| self.stop_for(purpose, now))
            }
            (Stage::Flowing | Stage::Pausing(_), _) if closed => Some(Stage::Ending),
            (Stage::Flowing, Some(Purpose::Kill))
                if !checkpointed || self.crew.reports().any(|report| report.ending) =>
            {
                Some(Stage::Ending)
            }
            (Stage::Flowing, _) => purpose.map(|_| Stage::Pausing(false)),
            (Stage::Pausing(_), Some(Purpose::Kill)) if !checkpointed => Some(Stage::Ending),
            (Stage::Pausing(_), _) if late && goes_on => Some(Stage::Closing),
            (Stage::Pausing(_), _) if self.commits.is_open() => None,
            (Stage::Pausing(_), None) | (Stage::Pausing(true), Some(Purpose::Finish)) => {
                Some(Stage::Flowing)
            }
            (Stage::Pausing(false), Some(purpose)) => self.can_begin().then(|| {
                self.begin(
                    if purpose == Purpose::Finish { Occasion::End } else { Occasion::Pause },
                    now,
                );
                Stage::Pausing(true)
            }),
            (Stage::Pausing(true), _) => Some(if goes_on { Stage::Closing } else { Stage::Ending }),
            (Stage::Closing, _) => {
                let over =
                    self.crew.all(seats, |it| matches!(it.phase, Phase::Closed | Phase::Finished));
                (over || late).then(|| self.stop_for(purpose, now))
            }
            (Stage::Stopped, Some(Purpose::HandOver(_))) | (Stage::Ending, _) => None,
            (Stage::Stopped, Some(Purpose::Move(_))) => self.is_clear().then(|| {
                self.change_seats();
                Stage::Flowing
            }),
            (Stage::Stopped, _) => Some(Stage::Flowing),
        }
    }

    fn stop_for(&mut self, purpose: Option<Purpose>, now: Now) -> Stage {
        let moves = matches!(purpose, Some(Purpose::Move(_)));
        self.stop_all(
            if moves { "the job's workers are moving" } else { "the job is changing" },
            now,
        );
        Stage::Stopped
    }

    /// Whether others may start in the workers' place.
    fn is_clear(&self) -> bool {
        !self.plan.settings.singleton || self.supervisor.is_idle()
    }

    fn purpose(&self, goal: Goal, now: Instant) -> Option<Purpose> {
        if let Goal::Stop { .. } = goal {
            return Some(Purpose::Kill);
        }
        if let Some((revision, Verdict::Agreed)) = self.transition.successor {
            return Some(Purpose::HandOver(revision));
        }
        let is_ready = |spare: u32| match self.plan.settings.singleton {
            true => self.supervisor.has_grant(spare),
            false => self.crew.report(spare).is_some(),
        };
        let mut leavers = self.leavers();
        if let Some(by) = leavers.clone().map(|(_, by, _)| by).min()
            && (by <= now + LAST_CALL || leavers.all(|(_, _, spare)| spare.is_none_or(is_ready)))
        {
            return Some(Purpose::Move(by));
        }
        let exhausted = self.crew.all(&self.history.seats, |report| report.exhausted);
        (exhausted && self.plan.is_checkpointed()).then_some(Purpose::Finish)
    }

    /// The workers that must leave their nodes: the number of each, its time, and its spare slot.
    pub(super) fn leavers(&self) -> impl Iterator<Item = (usize, Instant, Option<u32>)> + Clone {
        let seats = &self.history.seats;
        // A grant that must leave too is no spare.
        let mut free = (0..)
            .filter(move |slot| !seats.contains(slot) && self.supervisor.leave(*slot).is_none());
        seats.iter().enumerate().filter_map(move |(number, &slot)| {
            let leave = self.supervisor.leave(slot)?;
            Some((number, leave.by, leave.draining.then(|| free.next()).flatten()))
        })
    }

    fn change_seats(&mut self) {
        for (number, _, spare) in Vec::from_iter(self.leavers()) {
            match spare {
                Some(spare) => {
                    self.history.seats[number] = spare;
                    (self.recorder.outdated, self.unbound) = (true, true);
                }
                None => self.supervisor.evict(self.history.seats[number], Duration::ZERO),
            }
        }
    }

    /// Its seats, spares for those that must move, and the seats that its successor will add.
    pub(super) fn wanted_slots(&self) -> Vec<u32> {
        let mut slots = self.history.seats.clone();
        slots.extend(self.leavers().filter_map(|(_, _, spare)| spare));
        resized(&slots, slots.len().max(self.seats_of_successor()))
    }

    /// Grants of another size are of no use to it.
    fn seats_of_successor(&self) -> usize {
        let declined = matches!(self.transition.successor, Some((_, Verdict::Declined(_))));
        let unit = self.supervisor.successor().map(|successor| &successor.unit);
        let unit = unit.filter(|unit| !declined && unit.each == self.plan.settings.resources);
        unit.map_or(0, |unit| unit.count.min(MAX_TASKS) as usize)
    }

    fn consider_successor(&mut self, now: Instant) {
        let Some(successor) = self.supervisor.successor() else {
            self.transition.successor = None;
            return;
        };
        let until = match self.transition.successor.take().filter(|it| it.0 == successor.revision) {
            Some((_, Verdict::AwaitsRoom { until })) => until,
            None => {
                if let Err(why) = self.check(successor) {
                    self.transition.successor = Some((successor.revision, Verdict::Declined(why)));
                    return;
                }
                now + ROOM_PATIENCE
            }
            settled => {
                self.transition.successor = settled;
                return;
            }
        };
        let workers = self.seats_of_successor();
        let has_room =
            resized(&self.history.seats, workers).iter().all(|&it| self.supervisor.has_grant(it));
        let verdict = if has_room && successor.fetched {
            Verdict::Agreed
        } else if !has_room && until <= now {
            Verdict::Declined(format!(
                "no room for {workers} workers came free in {ROOM_PATIENCE:?}: see `squall tenant list` \
                 and `squall node list`"
            ))
        } else {
            Verdict::AwaitsRoom { until }
        };
        self.transition.successor = Some((successor.revision, verdict));
    }

    fn check(&self, successor: &Successor) -> Result<(), String> {
        check_succession(&self.history.outline, &successor.outline)?;
        if !successor.same_build {
            return Ok(());
        }
        let (components, wanted) = (&self.plan.components, &successor.layout.parallelism);
        let is_unknown = |name: &&String| {
            self.plan.component(name).is_none()
                && self.layout.parallelism.get(*name) != wanted.get(*name)
        };
        if let Some(name) = wanted.keys().find(is_unknown) {
            let names = Vec::from_iter(components.iter().map(|it| it.name.as_str())).join("`, `");
            return Err(format!("the job has no component `{name}`; there is `{names}`"));
        }
        (self.check_layout)(&successor.layout)
    }

    /// The answer to a successor, once there is one.
    pub(super) fn hand_over(&self) -> Option<(u32, Result<(), String>)> {
        let done = self.transition.stage == Stage::Stopped
            && self.recorder.is_settled()
            && self.is_clear();
        match self.transition.successor.clone()? {
            (revision, Verdict::Agreed) if done => Some((revision, Ok(()))),
            (revision, Verdict::Declined(why)) => Some((revision, Err(why))),
            _ => None,
        }
    }

    pub(super) fn mode(&self, goal: Goal) -> Mode {
        // Spouts wait until every bolt has its state back.
        let restoring = self.plan.is_checkpointed() && !self.crew.all_started(&self.history.seats);
        let pausing = self.commits.is_open() && self.commits.barrier.occasion != Occasion::Routine;
        match self.transition.stage {
            Stage::Ending => Mode::Draining,
            Stage::Closing | Stage::Stopped => Mode::Closing,
            Stage::Pausing(true) => Mode::Pausing,
            _ if pausing => Mode::Pausing,
            _ if goal == Goal::Active && !restoring => Mode::Active,
            _ => Mode::Inactive,
        }
    }
}
