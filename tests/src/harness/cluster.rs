//! Managers and agents as separate processes, on loopback or on the hosts of a network.

use std::net::Ipv4Addr;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::Signal;

use crate::{Api, Output, Running, Squall, wait_until};

/// Overstated, so that what fits does not depend on the host.
const AGENT_DEFAULTS: [[&str; 2]; 2] = [["--cpu", "16"], ["--memory", "16GiB"]];

pub struct ClusterBuilder {
    user: Squall,
    managers: usize,
    agents: usize,
    manager_flags: Vec<String>,
    agent_flags: Vec<String>,
}

impl ClusterBuilder {
    pub(super) fn new(user: Squall) -> Self {
        Self { user, managers: 1, agents: 1, manager_flags: Vec::new(), agent_flags: Vec::new() }
    }

    pub fn managers(self, managers: usize) -> Self {
        Self { managers, ..self }
    }

    pub fn agents(self, agents: usize) -> Self {
        Self { agents, ..self }
    }

    pub fn manager_flags(mut self, flags: &[&str]) -> Self {
        self.manager_flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        self
    }

    pub fn with_http(self) -> Self {
        self.manager_flags(&["--http", "127.0.0.1:0"])
    }

    /// For a test in which no node may be lost, however slowly a busy host restarts a daemon.
    pub fn losing_no_node(self) -> Self {
        self.manager_flags(&["--node-lost-after", "1h"])
    }

    /// For every agent. Unless told otherwise, each offers 16 cores and 16 GiB, with no isolation.
    pub fn agent_flags(mut self, flags: &[&str]) -> Self {
        self.agent_flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        self
    }

    /// Needs root.
    pub fn isolated(self) -> Self {
        self.agent_flags(&["--isolation", "full"])
    }

    /// Returns once every manager votes and every node is ready.
    pub fn start(self) -> Cluster {
        let Self { manager_flags, agent_flags, .. } = self;
        let flags = Vec::from_iter(manager_flags.iter().map(String::as_str).chain(["--init"]));
        let first = Daemon::start(&self.user, "manager", "manager-0", &flags);
        // A copy, which outlives the first manager's directory.
        let admin = self.user.with_config("admin.yaml");
        std::fs::copy(first.data.join("admin.yaml"), admin.config()).unwrap();
        let (managers, agents) = (vec![first], Vec::new());
        let mut cluster = Cluster { agents, managers, admin, manager_flags, agent_flags };
        for _ in 1..self.managers {
            cluster.add_manager();
        }
        for _ in 0..self.agents {
            cluster.add_agent(&[]);
        }
        cluster
    }
}

/// Dereferences to its admin.
pub struct Cluster {
    /// The node of `agents[N]` is named `agent-N`.
    pub agents: Vec<Daemon>,
    pub managers: Vec<Daemon>,
    admin: Squall,
    manager_flags: Vec<String>,
    agent_flags: Vec<String>,
}

impl Deref for Cluster {
    type Target = Squall;

    fn deref(&self) -> &Squall {
        &self.admin
    }
}

impl Cluster {
    /// An address that nothing else on this host uses, even while its daemon is down: the IP comes
    /// from our pid, and the port lies below those that the kernel hands out.
    pub fn unused_address() -> String {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(20_000);
        let ip = Ipv4Addr::from(u32::from(Ipv4Addr::new(127, 128, 0, 0)) + std::process::id());
        format!("{ip}:{}", NEXT_PORT.fetch_add(1, Ordering::Relaxed))
    }

    pub fn add_manager(&mut self) {
        let name = format!("manager-{}", self.managers.len());
        let token = self.token(&["--for", "manager"]);
        let flags = self.manager_flags.iter().map(String::as_str).chain(["--join", &token]);
        self.managers.push(Daemon::start(&self.admin, "manager", &name, &Vec::from_iter(flags)));
        wait_until("the admin's file to list the new manager", || {
            self.ok(&["cluster", "status"]);
            self.ok(&["context", "list"]).contains(&self.managers.last().unwrap().address)
        });
    }

    /// `flags` come on top of the cluster's. Returns once the node is ready.
    pub fn add_agent(&mut self, flags: &[&str]) {
        let name = format!("agent-{}", self.agents.len());
        let token = self.token(&["--for", "agent"]);
        let mut all = vec!["--join", &token, "--name", &name];
        all.extend(self.agent_flags.iter().map(String::as_str).chain(flags.iter().copied()));
        for default in AGENT_DEFAULTS.into_iter().chain([["--isolation", "none"]]) {
            if !all.contains(&default[0]) {
                all.extend(default);
            }
        }
        self.agents.push(Daemon::start(&self.admin, "agent", &name, &all));
        self.wait_for_node(&name, "ready");
    }

    #[track_caller]
    pub fn wait_for_node(&self, name: &str, state: &str) {
        wait_until(&format!("node {name} to be {state}"), || {
            let nodes = self.json(&["node", "list"]);
            nodes.as_array().unwrap().iter().any(|it| it["name"] == name && it["state"] == state)
        });
    }

    /// The first manager's HTTP API, with a new token made with these flags.
    #[track_caller]
    pub fn api(&self, flags: &[&str]) -> Api {
        self.managers[0].api().with_token(&self.token(&[&["--for", "http"], flags].concat()))
    }

    /// A count that grows whenever a manager begins or ceases to lead, until one is restarted.
    pub fn changes_of_leader(&self) -> usize {
        self.managers.iter().map(|manager| manager.log().matches("leading").count()).sum()
    }

    /// The leader's index in `managers`.
    #[track_caller]
    pub fn leader(&self) -> usize {
        let status = self.json(&["cluster", "status"]);
        let managers = status["managers"].as_array().unwrap();
        let leader = managers.iter().find(|manager| manager["leader"] == true).unwrap();
        self.managers.iter().position(|manager| leader["address"] == manager.address).unwrap()
    }
}

pub struct Daemon {
    pub address: String,
    pub data: PathBuf,
    pub process: Running,
    args: Vec<String>,
    user: Squall,
}

impl Daemon {
    fn start(user: &Squall, kind: &str, name: &str, flags: &[&str]) -> Self {
        let ((user, address), data) = (user.for_daemon(name), user.path(name));
        let args =
            [&[kind, "--data", data.to_str().unwrap(), "--listen", &address], flags].concat();
        let process = user.spawn(&args);
        let args = args.into_iter().map(String::from).collect();
        let mut daemon = Self { address, data, process, args, user };
        daemon.wait_until_started();
        daemon
    }

    /// Its log so far.
    pub fn log(&self) -> String {
        self.process.stderr()
    }

    /// With no token.
    #[track_caller]
    pub fn api(&self) -> Api {
        Api::announced_in(&self.log())
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Sends SIGTERM, and waits.
    pub fn stop(&mut self) -> Output {
        self.process.signal(Signal::TERM);
        self.process.wait()
    }

    /// Kills it if it runs, starts it with the same command line, and waits until it listens.
    pub fn restart(&mut self) {
        self.kill();
        self.process = self.user.spawn(&Vec::from_iter(self.args.iter().map(String::as_str)));
        self.wait_until_started();
    }

    fn wait_until_started(&mut self) {
        self.process.wait_for_text(&format!("The {} is listening", self.args[0]));
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
        // Containers outlive their agent.
        if self.args[0] == "agent"
            && let Err(error) = squall_node_agent::end_containers(&self.data)
        {
            eprintln!("cannot end the containers of {}: {error:#}", self.data.display());
            assert!(std::thread::panicking(), "containers were left behind");
        }
    }
}
