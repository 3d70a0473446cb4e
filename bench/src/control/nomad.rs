//! Three Nomad servers and a `raw_exec` client, without TLS, ACLs or cgroups.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use squall_tests::{Running, Signal, is_alive, signal, wait_for, wait_until};
use tempfile::TempDir;

use super::ours::SLEEP;
use super::{Cluster, RollCall, Stage, run};
use crate::process::children_of;

const PACKAGE: &str = "nomad=1.11";
const SERVERS: usize = 3;
/// With no cgroups in sight Nomad makes none, and its tasks and mounts end with its namespaces.
const CONFINED: [&str; 8] = [
    "--mount",
    "--pid",
    "--kill-child",
    "--mount-proc",
    "sh",
    "-c",
    r#"umount --lazy /sys/fs/cgroup && exec "$@""#,
    "sh",
];

pub fn install(cache: &Path) -> Result<PathBuf> {
    let (prefix, program) = (cache.join("nomad"), cache.join("nomad/bin/nomad"));
    if !program.exists() {
        let mut command = Command::new("micromamba");
        command.args(["create", "--yes", "--override-channels", "-c", "conda-forge", PACKAGE]);
        run(command.arg("--prefix").arg(prefix)).context("cannot install Nomad with micromamba")?;
    }
    Ok(program)
}

pub struct Nomad {
    program: PathBuf,
    /// The servers, and then the client.
    agents: Vec<Running>,
    roll_call: RollCall,
    home: TempDir,
}

/// The network namespace is ours alone, so any port is free.
fn ports(agent: usize) -> [usize; 3] {
    [4646, 4647, 4648].map(|port| port + 10 * agent)
}

fn address(port: usize) -> String {
    format!("127.0.0.1:{port}")
}

fn configuration(agent: usize, data: &Path) -> String {
    let [http, rpc, serf] = ports(agent);
    let servers =
        |port: usize| json!(Vec::from_iter((0..SERVERS).map(|it| address(ports(it)[port]))));
    let role = if agent < SERVERS {
        format!(
            r#"server {{
                enabled = true
                bootstrap_expect = {SERVERS}
                server_join {{
                    retry_join = {}
                    retry_interval = "100ms"
                }}
            }}"#,
            servers(2)
        )
    } else {
        format!(
            r#"client {{
                enabled = true
                servers = {}
                network_interface = "lo"
                cpu_total_compute = 1000000
                memory_total_mb = 1000000
                gc_max_allocs = 10000
                gc_disk_usage_threshold = 100
                options {{
                    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
                    "driver.allowlist" = "raw_exec"
                }}
            }}
            # By default it polls every task's processes each second, and Squall polls none.
            telemetry {{ collection_interval = "10m" }}
            plugin "raw_exec" {{
                config {{ enabled = true }}
            }}"#,
            servers(1)
        )
    };
    format!(
        r#"name = "agent-{agent}"
        data_dir = {data:?}
        log_level = "warn"
        bind_addr = "127.0.0.1"
        disable_update_check = true
        ports {{ http = {http}, rpc = {rpc}, serf = {serf} }}
        advertise {{ http = "127.0.0.1", rpc = "127.0.0.1", serf = "127.0.0.1" }}
        consul {{ auto_advertise = false, server_auto_join = false, client_auto_join = false }}
        {role}
        "#
    )
}

impl Nomad {
    pub fn start(stage: &Stage) -> Result<Self> {
        let (program, home) = (stage.nomad.clone().context("no peers")?, tempfile::tempdir()?);
        let roll_call = RollCall::open(home.path())?;
        let mut nomad = Self { program, agents: Vec::new(), roll_call, home };
        (0..SERVERS).try_for_each(|_| nomad.add_agent())?;
        wait_until("Nomad's servers to elect a leader", || nomad.leader_index().is_ok());
        nomad.add_agent()?;
        wait_until("Nomad's client to be ready", || {
            nomad.get("nodes").is_ok_and(|nodes| {
                nodes[0]["Status"] == "ready" && nodes[0]["Drivers"]["raw_exec"]["Healthy"] == true
            })
        });
        Ok(nomad)
    }

    fn add_agent(&mut self) -> Result<()> {
        let data = self.home.path().join(format!("agent-{}", self.agents.len()));
        let file = data.with_extension("hcl");
        fs::write(&file, configuration(self.agents.len(), &data))?;
        let mut command = Command::new("unshare");
        command.args(CONFINED).arg(&self.program).args(["agent", "-config"]).arg(file);
        self.agents.push(Running::start(command));
        Ok(())
    }

    fn pid(&self, agent: usize) -> u32 {
        wait_for("a Nomad agent's process", || children_of(self.agents[agent].pid()).pop())
    }

    fn command(&self, server: usize, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args).env_clear().env("CHECKPOINT_DISABLE", "1");
        command.env("NOMAD_ADDR", format!("http://{}", address(ports(server)[0])));
        command
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        let (mut server, mut reply) = (TcpStream::connect(address(ports(0)[0]))?, String::new());
        server.write_all(format!("GET /v1/{path} HTTP/1.0\r\n\r\n").as_bytes())?;
        server.read_to_string(&mut reply)?;
        let (head, body) = reply.split_once("\r\n\r\n").context("a reply has no body")?;
        ensure!(head.starts_with("HTTP/1.0 200"), "Nomad refused {path}: {body}");
        Ok(serde_json::from_str(body)?)
    }

    fn leader_index(&self) -> Result<usize> {
        let leader = self.get("status/leader")?;
        (0..SERVERS).find(|&it| leader == address(ports(it)[1])).context("Nomad has no leader")
    }

    /// The servers go on placing work there, and none of it starts.
    pub fn freeze_client(&self) {
        signal(self.pid(SERVERS), Signal::STOP);
    }
}

impl Cluster for Nomad {
    fn submit(&self, name: &str, tasks: usize) -> Result<Command> {
        let script = self.roll_call.script(name, "NOMAD_ALLOC_INDEX", SLEEP);
        let group = json!({
            "Name": name,
            "Count": tasks,
            // No deployment to track, and no delay before a restart.
            "Update": {"MaxParallel": 0},
            "RestartPolicy": {"Attempts": 100, "Delay": 0, "Mode": "delay"},
            "EphemeralDisk": {"SizeMB": 10},
            "Tasks": [{
                "Name": name,
                "Driver": "raw_exec",
                "Config": {"command": "/bin/sh", "args": ["-c", script]},
                "Resources": {"CPU": 100, "MemoryMB": 64},
                "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1},
            }],
        });
        let file = self.home.path().join(format!("{name}.json"));
        fs::write(&file, json!({"Job": {"ID": name, "TaskGroups": [group]}}).to_string())?;
        let mut command = self.command(self.leader_index()?, &["job", "run", "-detach", "-json"]);
        command.arg(file);
        Ok(command)
    }

    fn roll_call(&self) -> &RollCall {
        &self.roll_call
    }

    fn daemons(&self) -> Vec<u32> {
        self.agents.iter().flat_map(|agent| children_of(agent.pid())).collect()
    }

    fn leader(&self) -> Result<u32> {
        Ok(self.pid(self.leader_index()?))
    }

    fn write_and_read(&self, name: &str) -> Result<[Command; 2]> {
        let command = |args: &[&str]| -> Result<_> {
            Ok(self.command((self.leader_index()? + 1) % SERVERS, args))
        };
        Ok([command(&["namespace", "apply", name])?, command(&["namespace", "list"])?])
    }
}

impl Drop for Nomad {
    fn drop(&mut self) {
        let daemons = self.daemons();
        self.agents.clear();
        // The first process of a namespace is the last to end.
        wait_until("Nomad to end", || !daemons.iter().any(|&pid| is_alive(pid)));
    }
}
