//! The people who use the cluster. They choose by the committed state, which changes under them.

use std::time::Duration;

use squall_protocol::job::{JobSpec, Layout};
use squall_protocol::tenant::QuotaChange;
use squall_protocol::{JobId, TenantName};
use squall_resource_manager::state::{BlobId, Command};

use crate::Surroundings;
use crate::blueprint::{Blueprint, PROGRAMS, Work};
use crate::call::Call;
use crate::dice::Dice;
use crate::message::Input;
use crate::net::Pid;

pub const PLATFORM: &str = "x86_64-linux";
const TENANTS: [&str; 4] = ["default", "ads", "ads/reports", "search"];
const MAX_LIVE_JOBS: usize = 4;

fn tenants() -> [TenantName; 4] {
    TENANTS.map(|name| name.parse().expect("it is a name"))
}

/// The tenants, and their programs.
pub fn first_entries() -> Vec<Command> {
    let changes = tenants().map(|name| (name, QuotaChange::default())).into();
    let uploads = tenants().into_iter().flat_map(|tenant| PROGRAMS.map(|it| (tenant.clone(), it)));
    let uploads = uploads.zip(1..).flat_map(|((tenant, hash), id)| {
        [Command::ReserveBlob { tenant, hash, bytes: 9 }, Command::StoreBlob(BlobId(id))]
    });
    [Command::SetTenants { changes, reset: true }].into_iter().chain(uploads).collect()
}

/// A new build's specification and platform.
fn build(work: Work, blueprints: &mut Vec<Blueprint>, dice: &mut Dice) -> (Box<JobSpec>, String) {
    let blueprint = Blueprint::random(blueprints.len(), work, dice);
    let spec = Box::new(blueprint.spec());
    blueprints.push(blueprint);
    (spec, PLATFORM.to_owned())
}

pub struct Client {
    pub pid: Pid,
    calls: Vec<Call>,
}

impl Client {
    pub fn new(pid: Pid) -> Self {
        Self { pid, calls: Vec::new() }
    }

    pub fn is_waiting(&self) -> bool {
        !self.calls.is_empty()
    }

    pub fn handle(&mut self, input: &Input, around: &mut Surroundings) {
        self.calls.retain_mut(|call| call.answer(input, around).is_none());
    }

    pub fn write(&mut self, command: Command, around: &mut Surroundings) {
        self.calls.push(Call::write(self.pid, command, around));
    }

    pub fn kill(&mut self, job: JobId, around: &mut Surroundings) {
        let wait = Duration::from_secs(around.net.dice.one_of(&[0, 2, 10]));
        self.write(Command::Kill { job, wait }, around);
    }

    pub fn do_something(&mut self, around: &mut Surroundings) {
        let (dice, jobs) = (&mut around.net.dice, &around.judge.state.jobs);
        let (blueprints, state) = (&mut around.judge.blueprints, &around.judge.state);
        let patience = Duration::from_secs(dice.one_of(&[3, 20]));
        let tenant = dice.pick(tenants()).expect("there are tenants");
        let command = match (dice.below(30), dice.pick(jobs.keys().copied())) {
            (0..3, _) => {
                let guarantee = dice.one_of(&[0, 0, 2000, 4000]);
                let change = QuotaChange {
                    guarantee_millicores: Some(guarantee),
                    guarantee_memory_bytes: Some(guarantee << 20),
                    max_millicores: Some(dice.one_of(&[1700, 4000, 6000, u64::MAX])),
                    weight_milli: Some(dice.one_of(&[500, 1000, 3000])),
                    ..QuotaChange::default()
                };
                Command::SetTenants { changes: vec![(tenant, change)], reset: false }
            }
            (3..5, Some(job)) => return self.kill(job, around),
            (5, Some(job)) => Command::SetActive { job, active: !jobs[&job].active },
            (6..9, Some(job)) => {
                let workers = Some(dice.roll(1..4) as u32);
                let layout = Layout { workers, ..Layout::default() };
                Command::Rebalance { job, layout, reset: false, patience }
            }
            (9..11, Some(job)) => Command::Rollback { job, patience },
            (11..13, _) => {
                let Some(node) = dice.pick(state.nodes.values()) else { return };
                let within = Duration::from_secs(dice.one_of(&[1, 10]));
                let within = node.drain_deadline.is_none().then_some(within);
                Command::DrainNode { node: node.spec.name.clone(), within }
            }
            // Updating a job that has ended submits it again, with the state that it left.
            (13..18, Some(_)) => {
                let named = state
                    .tenants
                    .iter()
                    .flat_map(|(name, it)| it.jobs.keys().map(move |job| (name, job)));
                let (tenant, name) = dice.pick(named).expect("there is a job");
                let first = name.as_str().parse::<usize>().expect("it is named by its first build");
                // Its next run would start from nothing, and be taken for a repeat.
                if blueprints[first].messages().is_some() {
                    return;
                }
                let (spec, platform) = build(blueprints[first].work, blueprints, dice);
                let (tenant, name) = (tenant.clone(), name.clone());
                Command::Update { tenant, name, spec, platform, fresh: false, patience }
            }
            _ if jobs.len() >= MAX_LIVE_JOBS => return,
            _ => {
                let name = blueprints.len().to_string().parse().expect("it is a name");
                let (spec, platform) = build(Work::random(dice), blueprints, dice);
                Command::Submit { tenant, name, spec, platform, fresh: false }
            }
        };
        self.write(command, around);
    }
}
