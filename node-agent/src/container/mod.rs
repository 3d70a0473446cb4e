//! The life of one launch: gather, set up, run under a shim, report, clean up.

pub mod journal;
pub mod recovery;
mod scratch;
mod setup;
pub mod shim_process;
pub mod supplies;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustix::process::Signal;
use squall_os::cgroup::Cgroup;
use squall_os::process::{ProcessHandle, to_pid};
use squall_protocol::container::{
    ContainerReport, ContainerRole, Exit, ExitKind, Launch, NodeGrant,
};
use squall_protocol::{Address, GrantId, TenantName};
use tokio::sync::watch;
use tokio::time::Instant;

use self::journal::{Header, Journal};
use self::recovery::Recovered;
pub use self::scratch::Scratch;
use self::setup::Setup;
use self::shim_process::Spawned;
use self::supplies::{Provided, Supplies};
use crate::data::DataDir;
use crate::node::Node;
use crate::tenants::{Tenant, turn};
use crate::{blocking, exit, reconciler};

/// What the node wants of a launch.
#[derive(Clone, Default)]
pub struct Control {
    /// When to kill it, and the exit to report.
    pub stop: Option<(Instant, Exit)>,
    /// Nobody will ask about it again.
    pub forgotten: bool,
}

/// What one launch in a grant leaves to the next.
#[derive(Default)]
pub struct Memory {
    provided: Mutex<Arc<Provided>>,
    port: Mutex<Option<u16>>,
}

/// Names a launch's journal, directory, cgroup and logs.
pub fn name_of(report: &ContainerReport) -> String {
    format!("{}-{}-{}", report.grant, report.epoch.attempt, report.epoch.launch)
}

pub struct Container {
    pub node: Arc<Node>,
    pub grant: GrantId,
    pub tenant: TenantName,
    pub name: String,
    pub memory: Arc<Memory>,
    pub control: watch::Receiver<Control>,
}

impl Container {
    pub async fn launch(mut self, grant: NodeGrant, launch: Launch) {
        let exit = self.run(grant, launch).await;
        self.node.exited(self.grant, exit.unwrap_or_else(|cause| exit::not_started(&cause)));
        let isolation = self.node.host.isolation.as_ref();
        let cgroup = isolation.map(|isolation| isolation.containers.child(&self.name));
        self.retire(cgroup).await;
    }

    /// Leases are taken at once, before the cache can be trimmed.
    pub fn adopt(mut self, found: Recovered) -> impl Future<Output = ()> {
        let Recovered { header, shim, .. } = found;
        let port = header.address.as_ref().and_then(|it| it.rsplit_once(':')?.1.parse().ok());
        *self.memory.port.lock() = port;
        let lease = |path| self.node.host.artifacts.lease(path);
        let leases: Vec<_> = header.artifacts.into_iter().map(lease).collect();
        async move {
            if let Some(shim) = shim {
                let exit = self.outcome(shim).await;
                self.node.exited(self.grant, exit);
            }
            drop(leases);
            self.retire(header.cgroup).await;
        }
    }

    async fn run(&mut self, grant: NodeGrant, launch: Launch) -> Result<Exit> {
        let host = self.node.host.clone();
        let tenant =
            host.tenants.get(&self.tenant).context("cannot make its tenant's directory")?;
        let ready = async {
            let supplies =
                supplies::gather(&host, &tenant, (&grant, &launch), &self.memory).await?;
            anyhow::Ok((supplies, tenant.turn_to_spawn(grant.job).await))
        };
        let (supplies, turn) = tokio::select! {
            biased;
            Some(exit) = stop_requested(&mut self.control) => return Ok(exit),
            ready = ready => ready?,
        };
        let (node, memory, owner) = (self.node.clone(), self.memory.clone(), tenant.clone());
        let (spawned, _supplies) = blocking(move || {
            (spawn(&node, &owner, (&grant, &launch), &supplies, &memory), supplies)
        })
        .await;
        drop(turn);

        let (Spawned { shim, pid, _lifeline }, address) = spawned?;
        if let Some(pid) = pid {
            self.node.started(self.grant, pid, address);
        }
        Ok(self.outcome(shim).await)
    }

    /// Waits for the shim to end.
    async fn outcome(&mut self, shim: ProcessHandle) -> Exit {
        let stopped_as = shim_process::watch(shim, &mut self.control).await;
        let path = self.journal();
        let journal = Journal::read(&path).unwrap_or_default();
        let is_isolated = journal.header.is_some_and(|header| header.cgroup.is_some());
        if let (Some(pids), None, false) = (journal.pids, &journal.exit, is_isolated) {
            // The shim was killed, and there was no namespace to die with it.
            let _ = to_pid(pids.process)
                .map(|it| rustix::process::kill_process_group(it, Signal::KILL));
        }
        if let Some(exit) = &stopped_as
            && let Err(error) = journal::amend_exit(&path, exit.clone())
        {
            tracing::warn!("cannot record why {} was stopped: {error:#}", self.name);
        }
        stopped_as.or(journal.exit).unwrap_or_else(lost)
    }

    /// The journal stays for as long as someone may ask how the launch ended.
    async fn retire(mut self, cgroup: Option<Cgroup>) {
        let (host, name) = (self.node.host.clone(), self.name.clone());
        let tenant = host.tenants.get(&self.tenant).ok();
        let turn = match &tenant {
            Some(tenant) => Some(turn(&tenant.cleanups).await),
            None => None,
        };
        blocking(move || clean_up(&host.data, &name, cgroup.as_ref())).await;
        drop(turn);
        if self.control.wait_for(|control| control.forgotten).await.is_ok() {
            // A launch that was stopped early has none.
            let _ = fs::remove_file(self.journal());
        }
    }

    fn journal(&self) -> PathBuf {
        self.node.host.data.journals().join(&self.name)
    }
}

async fn stop_requested(control: &mut watch::Receiver<Control>) -> Option<Exit> {
    let control = control.wait_for(|control| control.stop.is_some()).await.ok()?;
    control.stop.clone().map(|(_, exit)| exit)
}

/// The journal comes first, so that a later agent knows of all that is made after it.
fn spawn(
    node: &Node,
    tenant: &Tenant,
    (grant, launch): (&NodeGrant, &Launch),
    supplies: &Supplies,
    memory: &Memory,
) -> Result<(Spawned, Option<Address>)> {
    let host = &*node.host;
    let (mut socket, mut address) = (None, None);
    if launch.role == ContainerRole::Worker {
        let mut port = memory.port.lock();
        let bound = socket.insert(host.ports.bind(*port)?).local_addr()?.port();
        *port = Some(bound);
        address = Some(format!("{}:{bound}", host.advertised_host));
    }
    let report = reconciler::starting(grant.id, grant.job, grant.slot, launch);
    let scratch = &Scratch::new(&host.data, &name_of(&report));
    let leases = supplies.program.iter().chain(&supplies.files);
    let header = Header {
        report,
        tenant: grant.tenant.clone(),
        resources: grant.resources,
        address,
        cgroup: host.isolation.as_ref().map(|it| it.containers.child(scratch.name())),
        artifacts: leases.map(|lease| lease.path().to_owned()).collect(),
    };
    let journal = journal::create(&host.data.journals().join(scratch.name()), &header)
        .context("cannot write its journal")?;
    let spec = Setup { host, tenant, grant, launch, supplies, scratch }.lay_out()?;
    Ok((shim_process::spawn(&host.nursery, &spec, journal, socket)?, header.address))
}

/// Removes all of a launch but its journal and logs.
fn clean_up(data: &DataDir, name: &str, cgroup: Option<&Cgroup>) {
    let removed = [cgroup.map_or(Ok(()), Cgroup::remove), Scratch::new(data, name).remove()];
    for error in removed.into_iter().filter_map(Result::err) {
        tracing::warn!("cannot clean up after container {name}: {error}");
    }
}

fn lost() -> Exit {
    let kind = ExitKind::Signal(Signal::KILL.as_raw());
    exit::because(kind, "killed: its shim was killed, or its host restarted")
}
