//! What keeps one tenant's containers from the host and from other tenants.

mod limits;
mod privacy;
#[path = "../../system/agents/scripts.rs"]
mod scripts;

use std::fs;
use std::path::{Path, PathBuf};

use squall_tests::{Cluster, Squall, squall};

/// An isolating cluster, and a user each of the tenants `red` and `blue`.
fn two_tenants(agent_flags: &[&str]) -> (Cluster, Squall, Squall) {
    let cluster = squall!().cluster().isolated().agent_flags(agent_flags).losing_no_node().start();
    let [red, blue] = ["red", "blue"].map(|tenant| {
        cluster.ok(&["tenant", "set", tenant]);
        cluster.user_of(tenant)
    });
    (cluster, red, blue)
}

/// The directories of the cgroups that the agent made for this process.
fn cgroups_of(pid: u32) -> Vec<PathBuf> {
    let memberships = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let ours = memberships.lines().filter(|line| line.contains("/squall-"));
    let directory = |line: &str| {
        let (controllers, path) = line.split_once(':').unwrap().1.split_once(":/").unwrap();
        Path::new("/sys/fs/cgroup").join(controllers).join(path)
    };
    let directories: Vec<_> = ours.map(directory).collect();
    assert!(!directories.is_empty() && directories.iter().all(|it| it.is_dir()), "{memberships}");
    directories
}
