//! A host: its agent, and the shims and processes that outlive it.

mod agent;

use std::collections::BTreeMap;

use squall_node_agent::reconciler::starting;
use squall_protocol::agent::{NodeSpec, Uptime};
use squall_protocol::container::{
    ContainerReport, ContainerState, Exit, ExitKind, Launch, NodeGrant,
};
use squall_protocol::{GrantId, NodeId};

use self::agent::Agent;
use crate::Surroundings;
use crate::message::{Input, Timer};
use crate::net::{Machine, Millis, Net, Pid};
use crate::programs::{self, Program, Start};

pub struct Host {
    pub node: NodeId,
    pub machine: Machine,
    pub spec: NodeSpec,
    booted_at: Millis,
    /// When its shims kill the processes of singletons.
    lease_until: Millis,
    /// Gets the timers of all its shims.
    timekeeper: Pid,
    agent: Option<Agent>,
    /// The newest launch in each grant, as its journal has it.
    shims: BTreeMap<GrantId, Shim>,
}

struct Shim {
    grant: NodeGrant,
    report: ContainerReport,
    process: Option<(Pid, Box<dyn Program>)>,
    /// How its exit is to be reported, once it has been told to stop.
    stopping: Option<Exit>,
}

pub fn killed() -> Exit {
    Exit { kind: ExitKind::Signal(9), reason: "killed by signal 9".to_owned() }
}

fn lease_lapsed() -> Exit {
    Exit { kind: ExitKind::Stopped, reason: "its node's lease ran out".to_owned() }
}

impl Host {
    pub fn new(node: NodeId, machine: Machine, spec: NodeSpec, net: &mut Net) -> Self {
        let (timekeeper, shims) = (net.spawn(machine), BTreeMap::new());
        Self { node, machine, spec, booted_at: 0, lease_until: 0, timekeeper, agent: None, shims }
    }

    fn uptime(&self, net: &Net) -> Uptime {
        Uptime::from_millis(net.now - self.booted_at)
    }

    fn renew_lease(&mut self, until: Uptime, net: &mut Net) {
        self.lease_until = self.booted_at + until.as_millis() as Millis;
        net.set_timer(self.timekeeper, self.lease_until.saturating_sub(net.now), Timer::Alarm);
    }

    fn enforce_lease(&mut self, around: &mut Surroundings) {
        let leased = self.shims.values().filter(|it| it.grant.leased && it.process.is_some());
        let expired = leased.filter(|_| around.net.now >= self.lease_until).map(|it| it.grant.id);
        for grant in expired.collect::<Vec<_>>() {
            around.judge.count("singletons stopped for want of a lease");
            self.end_process(grant, lease_lapsed(), around);
        }
    }

    pub fn agent_pid(&self) -> Option<Pid> {
        self.agent.as_ref().map(|agent| agent.pid)
    }

    pub fn processes(&self) -> impl Iterator<Item = (GrantId, Pid)> {
        self.shims.iter().filter_map(|(id, shim)| Some((*id, shim.process.as_ref()?.0)))
    }

    pub fn program(&self, grant: GrantId) -> Option<&dyn Program> {
        Some(&*self.shims.get(&grant)?.process.as_ref()?.1)
    }

    /// Whether nothing is left of any container.
    pub fn is_empty(&self) -> bool {
        self.shims.is_empty()
    }

    pub fn start_agent(&mut self, around: &mut Surroundings) {
        if self.agent.is_none() {
            self.agent = Some(Agent::start(self, around));
        }
    }

    pub fn crash_agent(&mut self, around: &mut Surroundings) {
        if let Some(agent) = self.agent.take() {
            around.net.kill(agent.pid);
        }
    }

    pub fn lose_power(&mut self, around: &mut Surroundings) {
        self.crash_agent(around);
        (self.booted_at, self.lease_until) = (around.net.now, 0);
        for (grant, _) in self.processes().collect::<Vec<_>>() {
            self.end_process(grant, killed(), around);
        }
    }

    pub fn handle(&mut self, pid: Pid, input: Input, around: &mut Surroundings) {
        if pid == self.timekeeper {
            return self.enforce_lease(around);
        }
        if let Some(mut agent) = self.agent.take_if(|agent| agent.pid == pid) {
            agent.handle(input, self, around);
            self.agent = Some(agent);
            return;
        }
        let (grant, _) = self.processes().find(|(_, it)| *it == pid).expect("the living get input");
        let (_, program) = self.shims.get_mut(&grant).and_then(|it| it.process.as_mut()).unwrap();
        if let Err(exit) = program.handle(input, around) {
            self.end_process(grant, exit, around);
        }
    }

    fn spawn(&mut self, grant: NodeGrant, launch: Launch, around: &mut Surroundings) {
        let pid = around.net.spawn(self.machine);
        let start = Start { pid, grant: grant.clone(), launch };
        around.judge.process_started(self.node, self.spec.capacity, &start);
        let report = ContainerReport {
            state: ContainerState::Running { pid: pid.0 as u32, address: start.address() },
            ..starting(grant.id, grant.job, grant.slot, &start.launch)
        };
        let process = Some((pid, programs::run(start, around)));
        self.shims.insert(grant.id, Shim { grant, report, process, stopping: None });
    }

    pub fn end_process(&mut self, grant: GrantId, exit: Exit, around: &mut Surroundings) {
        let Some(shim) = self.shims.get_mut(&grant) else { return };
        let Some((pid, _)) = shim.process.take() else { return };
        around.net.kill(pid);
        around.judge.process_ended(pid, &exit);
        shim.report.state = ContainerState::Exited(shim.stopping.take().unwrap_or(exit));
        if let Some(agent) = around.agents.get(&self.node) {
            around.net.set_timer(*agent, 1, Timer::Reap(grant));
        }
    }
}
