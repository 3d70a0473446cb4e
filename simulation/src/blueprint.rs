//! The builds that clients submit. A process's definition is its blueprint's number.

use std::sync::Arc;
use std::time::Duration;

use squall_app_master::commands::{CommandJob, CommandKind, CommandMaster};
use squall_app_master::master::{Master, Now, Post};
use squall_app_master::{Stored, TopologyMaster, outline};
use squall_protocol::container::{Executable, Process};
use squall_protocol::job::{JobSpec, Layout, Unit};
use squall_protocol::master::Placement;
use squall_protocol::{BlobHash, Resources};
use squall_topology::Guarantee;
use squall_topology::plan::{Component, Plan, Settings};

use crate::dice::Dice;
use crate::programs::{BOLT, BOLT_TASKS, SPOUT, Start};

/// Every tenant has stored these.
pub const PROGRAMS: [BlobHash; 2] = [BlobHash([1; 32]), BlobHash([2; 32])];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Batch {
        gang: bool,
    },
    Service,
    /// With a number of messages, it ends after them.
    Topology {
        exactly_once: bool,
        restart_together: bool,
        messages: Option<u64>,
    },
}

#[derive(Clone, Debug)]
pub struct Blueprint {
    pub number: usize,
    pub work: Work,
    pub count: u32,
    pub each: Resources,
    pub singleton: bool,
    /// Its tasks or workers crash as they start.
    pub broken: bool,
}

impl Work {
    pub fn random(dice: &mut Dice) -> Self {
        match dice.below(4) {
            0 => Self::Batch { gang: dice.percent(30) },
            1 => Self::Service,
            _ => Self::Topology {
                exactly_once: dice.percent(50),
                restart_together: dice.percent(15),
                messages: dice.one_of(&[None, None, None, Some(4), Some(12)]),
            },
        }
    }
}

impl Blueprint {
    pub fn random(number: usize, work: Work, dice: &mut Dice) -> Self {
        let each = Resources::new(dice.one_of(&[500, 1000, 1500]), dice.one_of(&[1, 1, 2]) << 29);
        let count = dice.roll(1..if work == (Work::Batch { gang: false }) { 8 } else { 4 }) as u32;
        Self { number, work, count, each, singleton: dice.percent(25), broken: dice.percent(8) }
    }

    pub fn number_of(process: &Process) -> usize {
        postcard::from_bytes(&process.definition).expect("it is a blueprint's number")
    }

    pub fn is_checkpointed(&self) -> bool {
        matches!(self.work, Work::Topology { exactly_once: true, .. })
    }

    pub fn restarts_together(&self) -> bool {
        matches!(self.work, Work::Topology { restart_together: true, .. })
    }

    pub fn messages(&self) -> Option<u64> {
        if let Work::Topology { messages, .. } = self.work { messages } else { None }
    }

    /// Whether its containers are granted all at once.
    pub fn is_gang(&self) -> bool {
        matches!(self.work, Work::Batch { gang: true } | Work::Topology { .. })
    }

    pub fn count_under(&self, layout: &Layout) -> u32 {
        layout.workers.filter(|_| !matches!(self.work, Work::Batch { .. })).unwrap_or(self.count)
    }

    fn process(&self) -> Process {
        let (args, env) = Default::default();
        let definition = postcard::to_stdvec(&self.number).expect("a number encodes");
        Process { executable: Executable::Program, args, env, definition }
    }

    fn placement(&self) -> Placement {
        Placement { spread: self.is_gang().then(|| "node".to_owned()), ..Placement::default() }
    }

    pub fn spec(&self) -> JobSpec {
        let count = if self.is_gang() { self.count } else { 1 };
        let unit = Unit { each: self.each, count, placement: self.placement() };
        JobSpec {
            priority: (self.number % 3) as i32,
            master: self.process(),
            singleton: self.singleton,
            outline: outline(&self.plan(self.count)),
            ..JobSpec::plain(PROGRAMS[self.number % PROGRAMS.len()], unit)
        }
    }

    pub fn master(&self, start: &Start, stored: &[u8], now: Now) -> Box<dyn Master> {
        let Start { grant, launch, .. } = start;
        let stored = Stored::decode(stored).expect("a record can be read");
        let post = Post {
            job: grant.job,
            attempt: launch.epoch.attempt,
            revision: launch.revision,
            layout: grant.layout.clone(),
            process: self.process(),
        };
        let kind = match self.work {
            Work::Batch { .. } => CommandKind::Batch,
            Work::Service => CommandKind::Service,
            Work::Topology { .. } => {
                let plan = Arc::new(self.plan(self.count_under(&grant.layout)));
                return Box::new(TopologyMaster::new(plan, post, stored, now));
            }
        };
        let job = CommandJob {
            kind,
            process: self.process(),
            count: self.count,
            resources: self.each,
            gang: self.is_gang(),
            placement: self.placement(),
            attempts: 3,
        };
        Box::new(CommandMaster::new(job, &post, stored))
    }

    fn plan(&self, workers: u32) -> Plan {
        let component =
            |name: &str, tasks| Component { name: name.into(), tasks, ..Component::default() };
        let settings = Settings {
            workers,
            resources: self.each,
            placement: self.placement(),
            restart_together: self.restarts_together(),
            singleton: self.singleton,
            guarantee: if self.is_checkpointed() {
                Guarantee::ExactlyOnce
            } else {
                Guarantee::AtLeastOnce
            },
            checkpoint_interval: Duration::from_millis(1500),
            ..Settings::default()
        };
        let components = vec![component(SPOUT, 1..2), component(BOLT, BOLT_TASKS)];
        Plan { name: "job".parse().expect("it is a name"), settings, components }
    }
}
