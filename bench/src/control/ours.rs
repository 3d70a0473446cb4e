//! A cluster of Squall's.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use squall_tests::Squall;

use super::{Cluster, RollCall, Stage};

/// Overstated, as for Nomad, so that what fits does not depend on the host.
pub const ROOMY: [&str; 4] = ["--cpu", "1000", "--memory", "1000GiB"];
pub const SLEEP: &str = "exec sleep 3600";

pub struct Ours {
    pub cluster: squall_tests::Cluster,
    /// A directory that jobs see at the same path.
    pub volume: PathBuf,
    roll_call: RollCall,
}

impl Ours {
    pub fn start(stage: &Stage, agent_flags: &[&str]) -> Result<Self> {
        Self::with_flags(stage, &[], agent_flags)
    }

    pub fn with_flags(stage: &Stage, manager_flags: &[&str], agent_flags: &[&str]) -> Result<Self> {
        let mut ours = Self::managers(stage, manager_flags)?;
        let volume = format!("bench={}", ours.volume.display());
        ours.cluster
            .add_agent(&[&["--isolation", "full", "--volume", &volume], agent_flags].concat());
        Ok(ours)
    }

    pub fn without_agent(stage: &Stage) -> Result<Self> {
        Self::managers(stage, &[])
    }

    fn managers(stage: &Stage, manager_flags: &[&str]) -> Result<Self> {
        let user = Squall::new(stage.bench.binary("squall")?);
        let volume = user.path("volume");
        fs::create_dir(&volume)?;
        let cluster = user.cluster().managers(3).manager_flags(manager_flags).agents(0).start();
        cluster.ok(&["tenant", "set", "default", "--volume", "bench"]);
        Ok(Self { cluster, roll_call: RollCall::open(&volume)?, volume })
    }

    /// The command that submits it, from a folder that the cluster has not seen.
    pub fn submit_manifest(&self, name: &str, mut manifest: Value) -> Command {
        manifest["name"] = name.into();
        let path = self.cluster.write(&format!("jobs/{name}/job.yaml"), manifest.to_string());
        self.cluster.command(&["submit", &path])
    }

    /// Its tasks answer the roll call, and then do `work`.
    pub fn service(&self, name: &str, tasks: usize, cores: f64, work: &str) -> Command {
        let manifest = json!({
            "kind": "service",
            "count": tasks,
            "resources": {"cpu": cores, "memory": "64MiB"},
            "command": ["sh", "-c", self.roll_call.script(name, "SQUALL_INDEX", work)],
        });
        self.submit_manifest(name, manifest)
    }
}

impl Cluster for Ours {
    fn submit(&self, name: &str, tasks: usize) -> Result<Command> {
        Ok(self.service(name, tasks, 0.1, SLEEP))
    }

    fn roll_call(&self) -> &RollCall {
        &self.roll_call
    }

    fn daemons(&self) -> Vec<u32> {
        let daemons = self.cluster.managers.iter().chain(&self.cluster.agents);
        daemons.map(|daemon| daemon.process.pid()).collect()
    }

    fn leader(&self) -> Result<u32> {
        Ok(self.cluster.managers[self.cluster.leader()].process.pid())
    }

    fn write_and_read(&self, name: &str) -> Result<[Command; 2]> {
        let command = |args: &[&str]| self.cluster.command(args);
        Ok([command(&["tenant", "set", name]), command(&["tenant", "list"])])
    }
}
