//! What runs in containers: the real masters, and models of tasks and workers.

mod master;
mod worker;

use squall_protocol::Address;
use squall_protocol::container::{ContainerRole, Exit, ExitKind, Launch, NodeGrant};

pub use self::worker::{BOLT, BOLT_TASKS, SPOUT, Traffic};
use crate::Surroundings;
use crate::blueprint::Work;
use crate::message::{Input, Timer};
use crate::net::{Millis, Pid};

pub struct Start {
    pub pid: Pid,
    pub grant: NodeGrant,
    pub launch: Launch,
}

impl Start {
    pub fn address(&self) -> Option<Address> {
        (self.launch.role == ContainerRole::Worker).then(|| self.pid.0.to_string())
    }
}

fn listener_at(address: &Address) -> Option<Pid> {
    address.parse().ok().map(Pid)
}

pub trait Program {
    /// An error is the process's exit.
    fn handle(&mut self, input: Input, around: &mut Surroundings) -> Result<(), Exit>;

    /// What keeps it from doing its work, if anything.
    fn hindrance(&self, _job_is_active: bool, _now: Millis) -> Option<String> {
        None
    }
}

pub fn run(start: Start, around: &mut Surroundings) -> Box<dyn Program> {
    let blueprint = around.judge.blueprint(&start.launch.process).clone();
    match start.launch.role {
        ContainerRole::Master => Box::new(master::Driver::new(start, blueprint, around)),
        ContainerRole::Worker => Box::new(worker::Worker::new(start, blueprint)),
        ContainerRole::Task => {
            if blueprint.broken || matches!(blueprint.work, Work::Batch { .. }) {
                let lasts = around.net.dice.roll(1..if blueprint.broken { 50 } else { 3000 });
                around.net.set_timer(start.pid, lasts, Timer::Alarm);
            }
            Box::new(Task { code: blueprint.broken.into() })
        }
    }
}

fn exit_with(code: i32) -> Exit {
    Exit { kind: ExitKind::Code(code), reason: format!("exited with code {code}") }
}

/// Exits when its alarm rings, if it has one.
struct Task {
    code: i32,
}

impl Program for Task {
    fn handle(&mut self, _: Input, _: &mut Surroundings) -> Result<(), Exit> {
        Err(exit_with(self.code))
    }
}
