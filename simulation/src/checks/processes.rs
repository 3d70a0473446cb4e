//! What must hold of the processes that really run, whatever anyone believes.

use std::collections::BTreeMap;

use squall_protocol::container::{ContainerRole, Exit, ExitKind};
use squall_protocol::{Epoch, GrantId, JobId, Name, NodeId, Resources};

use super::Judge;
use crate::net::Pid;
use crate::programs::Start;

pub struct Running {
    pub node: NodeId,
    pub grant: GrantId,
    job: JobId,
    name: Name,
    slot: u32,
    pub role: ContainerRole,
    pub epoch: Epoch,
    pub revision: u32,
    resources: Resources,
    leased: bool,
}

#[derive(Default)]
pub struct Processes {
    pub running: BTreeMap<Pid, Running>,
    /// Of the last process in each grant.
    epochs: BTreeMap<GrantId, Epoch>,
}

impl Judge {
    pub fn process_started(
        &mut self,
        node: NodeId,
        capacity: Resources,
        Start { pid, grant, launch }: &Start,
    ) {
        self.count("processes started");
        let (id, job, slot, role, epoch) =
            (grant.id, grant.job, grant.slot, launch.role, launch.epoch);
        let (resources, leased, revision) = (grant.resources, grant.leased, launch.revision);
        let name = grant.job_name.clone();
        assert_eq!(revision, grant.revision, "grant {id} runs with the files of another revision");
        let Processes { running, epochs } = &mut self.processes;

        let before = epochs.insert(id, epoch);
        assert!(before < Some(epoch), "stale epoch: grant {id} ran {before:?}, and now {epoch:?}");
        assert!(running.values().all(|it| it.grant != id), "two processes run in grant {id}");
        let neighbours = running.values().filter(|it| it.node == node);
        let used = neighbours.map(|it| it.resources).sum::<Resources>() + resources;
        assert!(used.fits_in(capacity), "node {node} is over-committed: {used} is running");
        let twin = running.values().find(|it| it.leased && (&it.name, it.slot) == (&name, slot));
        if let Some(twin) = twin.filter(|_| leased) {
            panic!(
                "a singleton runs twice: slot {slot} of job {job}, in grants {id} and {}",
                twin.grant
            );
        }

        let process =
            Running { node, grant: id, job, name, slot, role, epoch, revision, resources, leased };
        running.insert(*pid, process);
    }

    pub fn process_ended(&mut self, pid: Pid, exit: &Exit) {
        let process = self.processes.running.remove(&pid).expect("it has started");
        match (process.role, exit.kind) {
            (_, ExitKind::Stopped) => {}
            (ContainerRole::Task, ExitKind::Code(0)) => {
                self.note_done(&process.name, process.slot.into());
            }
            _ => self.note_crash(process.job),
        }
    }

    pub fn grant_forgotten(&self, id: GrantId) {
        assert!(!self.state.grants.contains_key(&id), "stale authority: live grant {id} was ended");
    }
}
