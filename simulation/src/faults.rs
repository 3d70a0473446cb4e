//! What goes wrong. Every fault ends by itself, or when what crashed is started again.

use crate::hosts::killed;
use crate::net::Millis;
use crate::world::World;

pub const LONGEST_FAULT: Millis = 12_000;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    CrashLeader,
    CrashManager,
    CrashAllManagers,
    FreezeLeader,
    IsolateLeader,
    /// As when the leader's heartbeats are late.
    Election,
    CrashAgent,
    FreezeAgent,
    PowerCut,
    KillProcess,
    FreezeProcess,
    IsolateHost,
    /// Splits the machines in two.
    Partition,
    OneWayPartition,
    BreakLinks,
    ChangeLoss,
}

impl Fault {
    pub const ALL: [Self; 16] = [
        Self::CrashLeader,
        Self::CrashManager,
        Self::CrashAllManagers,
        Self::FreezeLeader,
        Self::IsolateLeader,
        Self::Election,
        Self::CrashAgent,
        Self::FreezeAgent,
        Self::PowerCut,
        Self::KillProcess,
        Self::FreezeProcess,
        Self::IsolateHost,
        Self::Partition,
        Self::OneWayPartition,
        Self::BreakLinks,
        Self::ChangeLoss,
    ];

    pub fn strike(self, world: &mut World) {
        let World { around, managers, hosts, .. } = world;
        let machines = managers.all.len() + hosts.len();
        let dice = &mut around.net.dice;
        let lasts = dice.one_of(&[300, 2000, 7000, LONGEST_FAULT]);
        let until = around.net.now + dice.roll(lasts / 2..lasts);
        let manager = dice.below(managers.all.len());
        let leader = managers.elected().unwrap_or(manager);
        let host = dice.pick(hosts).expect("there are hosts");
        let process = dice.pick(host.processes());
        let side: Vec<_> = match self {
            Self::IsolateLeader => vec![leader],
            Self::IsolateHost => vec![host.machine],
            _ => (0..machines).filter(|_| dice.percent(40)).collect(),
        };
        let mut freeze =
            |pid: Option<_>| pid.into_iter().for_each(|it| around.net.freeze(it, until));
        match self {
            Self::FreezeLeader => freeze(managers.all[leader].pid),
            Self::FreezeAgent => freeze(host.agent_pid()),
            Self::FreezeProcess => freeze(process.map(|(_, pid)| pid)),
            Self::CrashLeader => managers.crash(leader, around),
            Self::CrashManager => managers.crash(manager, around),
            Self::CrashAllManagers => {
                (0..managers.all.len()).for_each(|it| managers.crash(it, around))
            }
            Self::Election => managers.hold_election(around),
            Self::CrashAgent => host.crash_agent(around),
            Self::PowerCut => host.lose_power(around),
            Self::KillProcess => {
                process
                    .into_iter()
                    .for_each(|(grant, _)| host.end_process(grant, killed(), around));
            }
            Self::IsolateLeader | Self::IsolateHost | Self::Partition | Self::OneWayPartition => {
                for outside in (0..machines).filter(|machine| !side.contains(machine)) {
                    for &inside in &side {
                        around.net.cut(inside, outside, until);
                        if !matches!(self, Self::OneWayPartition) {
                            around.net.cut(outside, inside, until);
                        }
                    }
                }
            }
            Self::BreakLinks => (0..4).for_each(|_| around.net.break_any_link()),
            Self::ChangeLoss => around.net.loss = around.net.dice.one_of(&[0, 2, 10, 30]),
        }
    }
}
