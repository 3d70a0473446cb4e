//! The control plane's real decisions, on a fake clock and network, under seeded faults.
//!
//! | Real | Modelled |
//! |---|---|
//! | the cluster's state, the leader and its scheduler | Raft and the manager's sessions (`managers`) |
//! | the agent's reconciler | shims and journals (`hosts`) |
//! | both masters | their driver, tasks and workers (`programs`) |
//!
//! The `checks` watch every step, and panic when an invariant is broken.

mod blueprint;
mod call;
mod checks;
mod client;
mod dice;
mod faults;
mod hosts;
mod managers;
mod message;
mod net;
mod programs;
#[cfg(test)]
mod tests;
mod world;

use std::collections::BTreeMap;

use squall_protocol::NodeId;

use crate::checks::Judge;
pub use crate::checks::Tally;
use crate::message::Message;
use crate::net::{Link, Net, Pid};

/// Runs one seed, giving `trace` a line for each step. Panics if an invariant is broken.
pub fn simulate(seed: u64, trace: Option<&mut dyn FnMut(String)>) -> Tally {
    let mut world = world::World::new(seed, trace);
    world.run();
    world.around.judge.tally
}

/// What every simulated process can reach.
struct Surroundings {
    net: Net,
    judge: Judge,
    /// The managers that believe that they lead.
    leaders: Vec<Pid>,
    /// The latest on each node.
    agents: BTreeMap<NodeId, Pid>,
}

impl Surroundings {
    fn new(seed: u64) -> Self {
        let (judge, leaders, agents) = Default::default();
        Self { net: Net::new(seed), judge, leaders, agents }
    }

    fn dial_leader(&mut self, from: Pid, greeting: Message) -> Link {
        let reachable = self.leaders.iter().copied().filter(|it| self.net.in_touch(from, *it));
        let reachable: Vec<_> = reachable.collect();
        let (leader, after) = (self.net.dice.pick(reachable), self.net.dice.roll(0..20));
        self.net.dial(from, leader, after, greeting)
    }
}
