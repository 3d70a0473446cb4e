//! Limits on CPU, memory and processes, under cgroup v2 or v1.
//!
//! Beneath the cgroup that the agent started in is one group for all its containers, and beneath
//! that one for each launch. Nothing above is changed.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
/// Under v2 a cgroup with controllers for its children holds no process, so the agent moves here.
const DAEMONS: &str = "squall-daemons";
const CPU_PERIOD_MICROS: u64 = 100_000;
/// All containers together weigh half as much as one thread of a daemon.
const CONTAINERS_WEIGHT_MILLICORES: u64 = 500;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cgroup {
    V1 { cpu: PathBuf, memory: PathBuf, pids: PathBuf },
    V2(PathBuf),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// The share of a busy CPU.
    pub weight_millicores: u64,
    /// The most that may be used of an idle one.
    pub max_millicores: u64,
    pub memory_bytes: u64,
    pub processes: u64,
}

impl Cgroup {
    /// The one that this process runs in, if it has the controllers that containers need.
    pub fn own() -> Result<Self> {
        let memberships =
            fs::read_to_string("/proc/self/cgroup").context("this system has no cgroups")?;
        let mounts = String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?).into_owned();
        Self::find_own(&memberships, &mounts, |directory| {
            let offered = fs::read_to_string(directory.join("cgroup.controllers"));
            offered.is_ok_and(|offered| has_controllers(&offered))
        })
    }

    /// Makes the group for all of one agent's containers, or finds it again.
    pub fn for_containers(name: &str, max_processes: u64) -> Result<Self> {
        let own = Self::own()?;
        if let Self::V2(own) = &own {
            make_room_for_children(own)?;
        }
        let group = own.child(name);
        group.make()?;
        if let Self::V2(directory) = &group {
            set(directory, "cgroup.subtree_control", "+cpu +memory +pids")?;
        }
        group.set_weight(CONTAINERS_WEIGHT_MILLICORES)?;
        set(group.pids(), "pids.max", max_processes)?;
        Ok(group)
    }

    fn find_own(
        memberships: &str,
        mounts: &str,
        offers_controllers: impl Fn(&Path) -> bool,
    ) -> Result<Self> {
        if let Some(mut directory) = locate(memberships, mounts, None) {
            if directory.ends_with(DAEMONS) {
                directory.pop();
            }
            if offers_controllers(&directory) {
                return Ok(Self::V2(directory));
            }
        }
        match CONTROLLERS.map(|controller| locate(memberships, mounts, Some(controller))) {
            [Some(cpu), Some(memory), Some(pids)] => Ok(Self::V1 { cpu, memory, pids }),
            _ => bail!(
                "its cgroup lacks the cpu, memory or pids controller (under systemd, set \
                 Delegate=yes)"
            ),
        }
    }

    pub fn child(&self, name: &str) -> Self {
        match self {
            Self::V1 { cpu, memory, pids } => {
                Self::V1 { cpu: cpu.join(name), memory: memory.join(name), pids: pids.join(name) }
            }
            Self::V2(directory) => Self::V2(directory.join(name)),
        }
    }

    /// Applies all the limits but the ceiling on CPU, which is [`Self::limit_cpu`]'s.
    pub fn create(&self, limits: &Limits) -> Result<()> {
        self.make()?;
        self.set_weight(limits.weight_millicores)?;
        set(self.pids(), "pids.max", limits.processes)?;
        match self {
            Self::V1 { memory, .. } => {
                set(memory, "memory.limit_in_bytes", limits.memory_bytes)?;
                set_if_offered(memory, "memory.memsw.limit_in_bytes", limits.memory_bytes)
            }
            Self::V2(directory) => {
                set(directory, "memory.max", limits.memory_bytes)?;
                set(directory, "memory.oom.group", 1)?;
                set_if_offered(directory, "memory.swap.max", 0)
            }
        }
    }

    /// A container may save up one period's time, so that a short burst is not throttled.
    pub fn limit_cpu(&self, millicores: u64) -> Result<()> {
        let quota = (millicores.saturating_mul(CPU_PERIOD_MICROS) / 1000).max(1000);
        match self {
            Self::V1 { cpu, .. } => {
                set(cpu, "cpu.cfs_quota_us", quota)?;
                set_if_offered(cpu, "cpu.cfs_burst_us", quota)
            }
            Self::V2(directory) => {
                set(directory, "cpu.max", format!("{quota} {CPU_PERIOD_MICROS}"))?;
                set_if_offered(directory, "cpu.max.burst", quota)
            }
        }
    }

    pub fn unlimit_cpu(&self) -> Result<()> {
        match self {
            Self::V1 { cpu, .. } => set(cpu, "cpu.cfs_quota_us", -1),
            Self::V2(directory) => set(directory, "cpu.max", "max"),
        }
    }

    /// Moving a whole process waits out an RCU grace period, which takes longer than all the rest
    /// of a launch. So under v2 the child is born in this directory, and under v1 its one thread
    /// calls [`Self::join_after_birth`].
    pub fn birthplace(&self) -> io::Result<Option<File>> {
        match self {
            Self::V1 { .. } => Ok(None),
            Self::V2(directory) => File::open(directory).map(Some),
        }
    }

    pub fn join_after_birth(&self) -> Result<()> {
        match self {
            Self::V1 { .. } => self.directories().iter().try_for_each(|it| set(it, "tasks", 0)),
            Self::V2(_) => Ok(()),
        }
    }

    pub fn ran_out_of_memory(&self) -> bool {
        let events = fs::read_to_string(match self {
            Self::V1 { memory, .. } => memory.join("memory.oom_control"),
            Self::V2(directory) => directory.join("memory.events"),
        });
        let kills = |line: &str| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0");
        events.is_ok_and(|events| events.lines().any(kills))
    }

    pub(crate) fn members(&self) -> Vec<u32> {
        members(self.pids())
    }

    /// Fails while the group has a process or a child.
    pub fn remove(&self) -> io::Result<()> {
        self.directories().into_iter().try_for_each(|directory| match fs::remove_dir(directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        })
    }

    /// Undoes [`Self::for_containers`], as far as no container or other agent still needs it.
    pub fn remove_for_containers(&self) {
        if self.remove().is_ok()
            && let Self::V2(directory) = self
            && let Some(own) = directory.parent()
        {
            let _ = take_back_room(own);
        }
    }

    fn make(&self) -> Result<()> {
        self.directories().into_iter().try_for_each(make_directory)
    }

    fn set_weight(&self, millicores: u64) -> Result<()> {
        match self {
            Self::V1 { cpu, .. } => set(cpu, "cpu.shares", millicores.clamp(2, 262_144)),
            Self::V2(directory) => set(directory, "cpu.weight", (millicores / 10).clamp(1, 10_000)),
        }
    }

    fn pids(&self) -> &Path {
        let (Self::V1 { pids, .. } | Self::V2(pids)) = self;
        pids
    }

    fn directories(&self) -> Vec<&Path> {
        match self {
            Self::V1 { cpu, memory, pids } => vec![cpu, memory, pids],
            Self::V2(directory) => vec![directory],
        }
    }
}

/// How many processes and threads the kernel can hold.
pub fn host_process_limit() -> Result<u64> {
    let read = |name| -> Result<u64> {
        Ok(fs::read_to_string(Path::new("/proc/sys/kernel").join(name))?.trim().parse()?)
    };
    Ok(read("pid_max")?.min(read("threads-max")?))
}

/// The directory of this process's cgroup in a v1 controller's hierarchy, or else in v2's.
fn locate(memberships: &str, mounts: &str, controller: Option<&str>) -> Option<PathBuf> {
    let lists = |list: &str| list.split(',').any(|item| item == controller.unwrap_or(""));
    let own = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers).then_some(Path::new(path))
    })?;
    mounts.lines().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let matches = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => controller.is_none(),
            ["cgroup", _, options] => lists(options),
            _ => false,
        };
        let mut fields = mount.split(' ').skip(3);
        let (root, mount_point) = (fields.next()?, fields.next()?);
        let beneath = own.strip_prefix(root).ok()?;
        matches.then(|| Path::new(mount_point).join(beneath))
    })
}

fn has_controllers(list: &str) -> bool {
    CONTROLLERS.iter().all(|wanted| list.split_whitespace().any(|name| name == *wanted))
}

fn make_room_for_children(own: &Path) -> Result<()> {
    if has_controllers(&fs::read_to_string(own.join("cgroup.subtree_control"))?) {
        return Ok(());
    }
    // Only the root has no type, and only the root may hold processes beside its children.
    if own.join("cgroup.type").exists() {
        let members = own_processes(own).with_context(|| {
            format!(
                "it shares its cgroup, {}, with other processes (give it one of its own, as \
                 `systemd-run --scope -p Delegate=yes squall ...` does)",
                own.display()
            )
        })?;
        make_directory(&own.join(DAEMONS))?;
        members.iter().try_for_each(|pid| set(&own.join(DAEMONS), "cgroup.procs", pid))?;
    }
    set(own, "cgroup.subtree_control", "+cpu +memory +pids")
}

fn take_back_room(own: &Path) -> Result<()> {
    let daemons = own.join(DAEMONS);
    let children = fs::read_dir(own)?.flatten().filter(|entry| entry.path().is_dir()).count();
    if let Some(members) = own_processes(&daemons).filter(|_| children == 1 && daemons.exists()) {
        set(own, "cgroup.subtree_control", "-cpu -memory -pids")?;
        members.iter().try_for_each(|pid| set(own, "cgroup.procs", pid))?;
        fs::remove_dir(daemons)?;
    }
    Ok(())
}

/// The members of a cgroup, if each is this process or a child of it, and so ours to move.
fn own_processes(directory: &Path) -> Option<Vec<u32>> {
    let is_ours = |&pid: &u32| pid == std::process::id() || is_own_child(pid);
    Some(members(directory)).filter(|members| members.iter().all(is_ours))
}

pub(crate) fn is_own_child(pid: u32) -> bool {
    let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    let parent = stat.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(1));
    parent.and_then(|parent| parent.parse().ok()) == Some(std::process::id())
}

fn members(directory: &Path) -> Vec<u32> {
    let members = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
    members.lines().filter_map(|pid| pid.parse().ok()).collect()
}

/// A runtime can read its own limits, but no tenant can list the others' containers.
fn make_directory(directory: &Path) -> Result<()> {
    (DirBuilder::new().recursive(true).mode(0o711).create(directory))
        .with_context(|| format!("cannot create the cgroup {}", directory.display()))
}

fn set(directory: &Path, setting: &str, value: impl Display) -> Result<()> {
    let (path, value) = (directory.join(setting), value.to_string());
    (OpenOptions::new().write(true).open(&path))
        .and_then(|mut file| file.write_all(value.as_bytes()))
        .with_context(|| format!("cannot write {value} to {}", path.display()))
}

/// For settings that a kernel may be built without.
fn set_if_offered(directory: &Path, setting: &str, value: impl Display) -> Result<()> {
    if directory.join(setting).exists() { set(directory, setting, value) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2_MOUNT: &str = "30 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n";

    #[test]
    fn an_agent_that_has_already_moved_finds_the_cgroup_it_started_in() {
        for path in ["/a.service", "/a.service/squall-daemons"] {
            let own = Cgroup::find_own(&format!("0::{path}\n"), V2_MOUNT, |_| true).unwrap();
            assert_eq!(own, Cgroup::V2("/sys/fs/cgroup/a.service".into()));
        }
    }

    #[test]
    fn a_hybrid_host_uses_v1_even_where_only_a_subtree_is_mounted() {
        let memberships = "4:cpuset:/\n3:cpu,cpuacct:/box/a\n2:memory:/box\n1:pids:/b\n0::/\n";
        let mounts = "1 0 0:1 / /c/cpuset rw - cgroup cgroup rw,cpuset\n\
                      2 0 0:2 /box /c/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
                      3 0 0:3 /box /c/memory rw - cgroup cgroup rw,memory\n\
                      4 0 0:4 / /c/pids rw - cgroup cgroup rw,pids\n\
                      5 0 0:5 / /c/unified rw - cgroup2 cgroup2 rw\n";
        let (cpu, memory, pids) = ("/c/cpu/a".into(), "/c/memory".into(), "/c/pids/b".into());
        let own = Cgroup::find_own(memberships, mounts, |_| false).unwrap();
        assert_eq!(own, Cgroup::V1 { cpu, memory, pids });
    }

    #[test]
    fn missing_controllers_are_explained() {
        let error = Cgroup::find_own("0::/a\n", V2_MOUNT, |_| false).unwrap_err();
        assert!(error.to_string().contains("Delegate=yes"));
    }
}
