//! Whether this host can isolate containers, and the limits that each then gets.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use squall_os::cgroup::{self, Cgroup, Limits};
use squall_os::sandbox::{Overlay, Sandbox};
use squall_protocol::Resources;
use squall_protocol::container::{ContainerRole, ExitKind};

use crate::container::journal::Journal;
use crate::container::{Scratch, shim_process};
use crate::data::DataDir;
use crate::shim::{Destination, Nursery, Spec};

/// Holds the [`Cgroup`] of all containers, for removal when no agent is running.
const CGROUP_FILE: &str = "cgroup";
const MEMORY_PER_PROCESS: u64 = 512 << 10;
/// The user `nobody`.
const TRIAL_UID: u32 = 65_534;
const TRIAL_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
#[error(
    "this agent cannot isolate containers: {0}. Fix that, or pass `--isolation none` to run one \
     tenant's containers without isolation"
)]
pub struct CannotIsolate(pub String);

pub struct Isolation {
    pub containers: Cgroup,
    /// The rest of the host's process table is left to the host.
    max_processes: u64,
    data: PathBuf,
}

impl Isolation {
    /// Succeeds only if a trial container has run.
    pub fn establish(data: &DataDir) -> Result<Self, CannotIsolate> {
        let established = Self::create(data).and_then(|it| it.run_trial(data).map(|()| it));
        established.map_err(|cause| {
            Self::release(data);
            CannotIsolate(format!("{cause:#}"))
        })
    }

    /// Removes the agent's cgroups, unless containers are still in them.
    pub fn release(data: &DataDir) {
        let stored = fs::read(data.root().join(CGROUP_FILE)).unwrap_or_default();
        if let Ok(containers) = postcard::from_bytes::<Cgroup>(&stored) {
            containers.remove_for_containers();
        }
    }

    /// `files` are shown in the working directory. The caller adds the mounts.
    pub fn sandbox(
        &self,
        scratch: &Scratch,
        uid: u32,
        (role, resources): (ContainerRole, Resources),
        files: Option<&Path>,
    ) -> Result<Sandbox> {
        let Resources { millicores, memory_bytes } = resources;
        let limits = Limits {
            weight_millicores: millicores,
            // A master's work comes in bursts, which its whole job waits for.
            max_millicores: millicores.max(if role == ContainerRole::Master { 1000 } else { 0 }),
            memory_bytes,
            processes: (memory_bytes / MEMORY_PER_PROCESS).clamp(256, 8192),
        };
        let relative = |path: &Path| path.strip_prefix(&self.data).map(Path::to_owned);
        let overlay = files.map(|files| -> Result<_> {
            fs::create_dir(scratch.overlay())?;
            Ok(Overlay {
                files: relative(files)?,
                directory: relative(&scratch.work())?,
                staging: relative(&scratch.overlay())?,
            })
        });
        let overlay = overlay.transpose()?;
        let cgroup = self.containers.child(scratch.name());
        cgroup.create(&limits)?;
        let (tenant_processes, data) = (self.max_processes / 2, self.data.clone());
        Ok(Sandbox { uid, cgroup, limits, tenant_processes, data, overlay, mounts: Vec::new() })
    }

    fn create(data: &DataDir) -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "it is not running as root");
        Self::release(data);
        let hash = blake3::hash(data.root().as_os_str().as_encoded_bytes());
        let max_processes = cgroup::host_process_limit()? / 4 * 3;
        let name = format!("squall-{}", &hash.to_hex()[..12]);
        let containers = Cgroup::for_containers(&name, max_processes)?;
        data.write_atomically(&data.root().join(CGROUP_FILE), &postcard::to_stdvec(&containers)?)?;
        Ok(Self { containers, max_processes, data: data.root().to_owned() })
    }

    fn run_trial(&self, data: &DataDir) -> Result<()> {
        let [files, journal, lock] = [(); 3].map(|()| data.temporary());
        let scratch = Scratch::new(data, "trial");
        scratch.remove()?;
        scratch.create(Some(TRIAL_UID))?;
        fs::create_dir(&files.0)?;
        let task = (ContainerRole::Task, Resources::DEFAULT_CONTAINER);
        let sandbox = self.sandbox(&scratch, TRIAL_UID, task, Some(&files.0));
        let ran = sandbox.and_then(|sandbox| {
            let spec = Spec {
                lease: None,
                program: None,
                args: Vec::new(),
                env: Vec::new(),
                directory: "/".into(),
                terminate_group: false,
                output: Destination::Caller { lock: lock.0.clone() },
                dies_with_agent: true,
                sandbox: Some(sandbox),
            };
            let (nursery, journal) = (Nursery::new(true), File::create(&journal.0)?);
            let spawned = shim_process::spawn(&nursery, &spec, journal, None)?;
            Ok(spawned.shim.ends_within(TRIAL_PATIENCE)?)
        });
        self.containers.child(scratch.name()).remove()?;
        scratch.remove()?;
        ensure!(ran?, "a trial container did not end");
        match Journal::read(&journal.0)?.exit {
            Some(exit) if exit.kind == ExitKind::Code(0) => Ok(()),
            Some(exit) => bail!("a trial container {}", exit.reason),
            None => bail!("the shim of a trial container was killed"),
        }
    }
}
