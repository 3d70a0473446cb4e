//! Three managers and three isolating agents, each on its own host, with the numbered job running.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::journal::{Entry, Journal};
use super::writer::Writer;
use super::{Checker, JOB, Step};
use crate::{
    Cluster, Daemon, Network, Running, Signal, Squall, containers, signal_if_alive, wait_for,
    wait_until,
};

/// Messages that each lane must get further by, to count as flowing.
const PROGRESS: u64 = 3;

pub struct Setup {
    pub squall: PathBuf,
    /// An executable that runs [`topology`](super::topology) when its first argument is [`JOB`].
    pub program: PathBuf,
    /// The time between two messages of a lane.
    pub pace: Duration,
    /// The time between two writes to the control plane.
    pub write_interval: Duration,
    pub singleton: bool,
}

impl Setup {
    /// Returns once messages flow.
    pub fn start(self) -> Rig {
        let network = Arc::new(Network::default());
        let user = Squall::new(&self.squall).at_host(&network, "user");
        let journal = Journal::create(&user.path("volume"));
        let volume = format!("chaos={}", journal.folder().display());
        let cluster = user.cluster().managers(3).agents(3).isolated();
        let cluster = cluster.agent_flags(&["--volume", &volume]).start();
        cluster.ok(&["tenant", "set", "default", "--volume", "chaos"]);
        let mut rig = Rig {
            writer: Some(Writer::start(Squall::clone(&cluster), self.write_interval)),
            checker: Checker::new(self.singleton),
            entries: Box::new(journal.entries()),
            setup: self,
            cluster,
            network,
            journal,
        };
        let submitted = rig.submit(1, &[], &[]).wait();
        assert_eq!(submitted.code, Some(0), "{}", submitted.stderr);
        rig.settle();
        rig
    }
}

/// Dereferences to its cluster. Hosts have their daemons' names, and the admin's is `user`.
pub struct Rig {
    cluster: Cluster,
    pub network: Arc<Network>,
    pub journal: Journal,
    setup: Setup,
    entries: Box<dyn Iterator<Item = Entry>>,
    checker: Checker,
    writer: Option<Writer>,
}

impl Deref for Rig {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

impl Rig {
    pub const MANAGERS: [&str; 3] = ["manager-0", "manager-1", "manager-2"];
    pub const AGENTS: [&str; 3] = ["agent-0", "agent-1", "agent-2"];

    /// Starts `submit --update`. Each build is an executable with a hash of its own.
    pub fn update(&self, build: u32, job_args: &[&str]) -> Running {
        self.submit(build, &["--update"], job_args)
    }

    fn submit(&self, build: u32, flags: &[&str], job_args: &[&str]) -> Running {
        let program = self.path(format!("build-{build}"));
        if !program.exists() {
            // Without its symbols, there is little more than half as much to send to each host.
            let mut copy = std::process::Command::new("sh");
            copy.args(["-ec", r#"strip -o "$1" "$0"; echo "$2" >> "$1""#]).arg(&self.setup.program);
            assert!(copy.arg(&program).arg(build.to_string()).status().unwrap().success());
        }
        let (pace, build) =
            (format!("pace={}", self.setup.pace.as_millis()), format!("build={build}"));
        let mut args = [&["submit", program.to_str().unwrap()], flags].concat();
        args.extend(["--", JOB, self.journal.folder().to_str().unwrap(), &pace, &build]);
        args.extend(self.setup.singleton.then_some("singleton"));
        self.spawn(&[&args, job_args].concat())
    }

    /// The checker, once it has read all that has happened. Panics if a promise was broken.
    #[track_caller]
    pub fn checked(&mut self) -> &mut Checker {
        for entry in &mut self.entries {
            self.checker.observe(entry).unwrap();
        }
        &mut self.checker
    }

    /// Waits until every number emitted so far, and some more, has reached the sink and been acked.
    #[track_caller]
    pub fn flow(&mut self) {
        self.flow_by(PROGRESS);
    }

    /// As [`Self::flow`], for as many messages as take at least that long.
    #[track_caller]
    pub fn flow_for(&mut self, time: Duration) {
        self.flow_by(time.div_duration_f64(self.setup.pace) as u64);
    }

    #[track_caller]
    fn flow_by(&mut self, messages: u64) {
        let ends = self.checked().ends().map(|end| end + messages);
        wait_until("messages to flow, with none missing", || self.checked().has_acked(ends));
    }

    /// Waits until the job runs whole and messages flow, with no process or grant left over.
    #[track_caller]
    pub fn settle(&mut self) -> Value {
        // Reading the journal costs far less than asking, so most of the waiting is done that way.
        self.flow();
        let status = self.whole_status();
        self.flow();
        status
    }

    /// Waits for a status in which the job runs whole, with no process or grant left over.
    #[track_caller]
    pub fn whole_status(&self) -> Value {
        wait_for("the job to run, and nothing beside it", || {
            let status = self.ask(&["status", JOB])?;
            let listed = status["containers"].as_array()?.iter();
            let granted = listed.filter(|it| it["state"] != "exited").count();
            let pids = [Self::pids(&status, "master"), Self::pids(&status, "worker")];
            let whole = pids[0].len() == 1 && granted > 1 && pids[1].len() == granted - 1;
            let exact = BTreeSet::from_iter(pids.concat()) == self.job_processes();
            (status["state"] == "running" && whole && exact).then_some(status)
        })
    }

    #[track_caller]
    pub fn wait_for_build(&mut self, build: u32) {
        wait_until(&format!("an ack in build {build}"), || self.checked().build == build);
    }

    /// Returns once the job has left the node by itself, and runs on the others.
    #[track_caller]
    pub fn drain(&mut self, node: &str) {
        self.ok(&["node", "drain", node, "--deadline", "1h"]);
        wait_until(&format!("{node} to be empty"), || self.job_processes_on(node).is_empty());
        self.settle();
    }

    /// Heals the network, lets the job settle, kills it, and checks the whole run. Returns the
    /// number of writes that were acknowledged.
    #[track_caller]
    pub fn finish(&mut self) -> usize {
        self.network.heal();
        self.settle();
        self.ok(&["kill", JOB, "--wait", "1h"]);
        self.check_ended()
    }

    /// For a job that has been drained and killed.
    #[track_caller]
    pub fn check_ended(&mut self) -> usize {
        wait_until("the job's processes to end", || self.job_processes().is_empty());
        let checker = self.checked();
        checker.delivered(checker.ends()).unwrap();
        self.writer.take().unwrap().check(self)
    }

    /// What a command prints with `--json`, or `None` if it fails, as it may during a fault.
    pub fn ask(&self, args: &[&str]) -> Option<Value> {
        serde_json::from_str(&self.run(&[&["--json"], args].concat()).stdout).ok()
    }

    pub fn pids(status: &Value, role: &str) -> Vec<u32> {
        crate::pids(status, role)
    }

    pub fn nodes(status: &Value, role: &str) -> Vec<&'static str> {
        let name = |it: &&Value| Self::AGENTS.into_iter().find(|&name| it["node"] == name);
        containers(status, role).iter().map(|it| name(it).unwrap()).collect()
    }

    /// The masters and workers that exist, whether or not the cluster knows of them.
    pub fn job_processes(&self) -> BTreeSet<u32> {
        Self::AGENTS.into_iter().flat_map(|host| self.job_processes_on(host)).collect()
    }

    pub fn job_processes_on(&self, host: &str) -> Vec<u32> {
        let mut pids = self.network.host(host).processes();
        pids.retain(|pid| {
            let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            command.split('\0').nth(1) == Some(JOB)
        });
        pids
    }

    pub fn daemon(&mut self, host: &str) -> &mut Daemon {
        let Cluster { managers, agents, .. } = &mut self.cluster;
        managers.iter_mut().chain(agents).find(|daemon| daemon.data.ends_with(host)).unwrap()
    }

    pub fn leading_host(&self) -> &'static str {
        let address = wait_for("a leader", || {
            let status = self.ask(&["cluster", "status"])?;
            Some(
                status["managers"].as_array()?.iter().find(|it| it["leader"] == true)?["address"]
                    .clone(),
            )
        });
        Self::MANAGERS[self.managers.iter().position(|it| address == it.address).unwrap()]
    }

    /// Signals all that runs on a host, as when it loses power or its virtual machine is paused.
    pub fn signal_host(&self, host: &str, signal: Signal) {
        for pid in self.network.host(host).processes() {
            // The death of one process can be the end of another.
            signal_if_alive(pid, signal);
        }
    }

    /// Kills the master and the workers at once. The death of one can be the end of another.
    pub fn kill_job_processes(&self) {
        for pid in self.job_processes() {
            signal_if_alive(pid, Signal::KILL);
        }
    }

    /// Holds up whatever comes to this step, until it is released.
    pub fn hold(&mut self, step: Step) {
        self.checked().held_at.retain(|&held| held != step);
        File::create(self.journal.gate(step)).unwrap();
    }

    /// Holds up the sinks, and waits until each lane has that many more messages, all pending.
    #[track_caller]
    pub fn back_up(&mut self, messages: u64) {
        self.hold(Step::Deliver);
        let ends = self.checked().ends();
        wait_until("a backlog", || {
            self.checked().ends().into_iter().zip(ends).all(|(now, then)| now >= then + messages)
        });
    }

    #[track_caller]
    pub fn wait_until_held(&mut self, step: Step) {
        wait_until(&format!("the job to reach {step:?}"), || {
            self.checked().held_at.contains(&step)
        });
    }

    pub fn release(&self, step: Step) {
        fs::remove_file(self.journal.gate(step)).unwrap();
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.network.heal();
        Self::AGENTS.into_iter().for_each(|host| self.signal_host(host, Signal::CONT));
        if std::thread::panicking() {
            let checker = &self.checker;
            let delivered = checker.delivered(checker.ends());
            eprintln!("--- the job ---\n{delivered:?}; processes {:?}", self.job_processes());
            for command in ["status", "errors", "logs"] {
                // While a thread panics, the harness shows what each command printed.
                self.run(&[command, JOB]);
            }
        }
        self.writer.take().map(Writer::stop);
    }
}
