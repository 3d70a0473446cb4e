//! Someone at a terminal.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Cluster, ClusterBuilder, Host, Network, Output, Running, Signal, signal_if_alive, wait_for,
};

/// Runs `squall` in a temporary directory, with a credentials file of its own.
#[derive(Clone)]
pub struct Squall {
    binary: PathBuf,
    home: Arc<TempDir>,
    config: PathBuf,
    env: Vec<(String, String)>,
    place: Option<(Arc<Network>, Host)>,
}

impl Squall {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        let home = Arc::new(tempfile::Builder::new().prefix("squall-test-").tempdir().unwrap());
        let config = home.path().join("config.yaml");
        Self { binary: binary.into(), config, home, env: vec![], place: None }
    }

    /// The same user at a host of `network`. Each daemon that it starts gets a host of its own.
    pub fn at_host(&self, network: &Arc<Network>, host: &str) -> Self {
        Self { place: Some((network.clone(), network.host(host))), ..self.clone() }
    }

    /// The user who runs the daemon of that name, and an address for it to listen on.
    pub(super) fn for_daemon(&self, name: &str) -> (Self, String) {
        match &self.place {
            Some((network, _)) => {
                (self.at_host(network, name), format!("{}:7600", network.host(name).ip))
            }
            None => (self.clone(), Cluster::unused_address()),
        }
    }

    pub fn cluster(&self) -> ClusterBuilder {
        ClusterBuilder::new(self.clone())
    }

    /// The same directory, with another credentials file in it.
    pub fn with_config(&self, file: impl AsRef<Path>) -> Self {
        Self { config: self.path(file), ..self.clone() }
    }

    pub fn with_env(&self, name: &str, value: &str) -> Self {
        let mut changed = self.clone();
        changed.env.push((name.into(), value.into()));
        changed
    }

    pub fn config(&self) -> &Path {
        &self.config
    }

    /// A path in the directory where commands run.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.home.path().join(relative)
    }

    /// Writes a file there, and returns its absolute path. Give a manifest a folder of its own,
    /// since its folder is uploaded.
    pub fn write(&self, relative: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path.to_str().unwrap().to_owned()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(args).current_dir(self.home.path()).stdin(Stdio::null());
        command.env("SQUALL_CONFIG", &self.config).env_remove("SQUALL_TOKEN");
        command.env("XDG_CACHE_HOME", self.path(".cache")).envs(self.env.iter().cloned());
        if let Some((_, host)) = &self.place {
            host.confine(&mut command);
        }
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::start(self.command(args))
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        self.spawn(args).wait()
    }

    #[track_caller]
    pub fn run_with_input(&self, args: &[&str], input: impl AsRef<[u8]>) -> Output {
        let mut file: File = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
        let mut command = self.command(args);
        command.stdin(file);
        Running::start(command).wait()
    }

    /// Expects exit code 0, and returns stdout.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        let Output { code, stdout, stderr } = self.run(args);
        assert_eq!(code, Some(0), "squall {args:?}\n{stderr}");
        stdout
    }

    /// Expects exit code 1, and returns stderr.
    #[track_caller]
    pub fn fails(&self, args: &[&str]) -> String {
        let Output { code, stdout, stderr } = self.run(args);
        assert_eq!(code, Some(1), "squall {args:?}\n{stdout}{stderr}");
        stderr
    }

    /// Adds `--json`, and expects exit code 0.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[&["--json"], args].concat())).unwrap()
    }

    /// `token create` with these flags.
    #[track_caller]
    pub fn token(&self, flags: &[&str]) -> String {
        self.ok(&[&["token", "create"], flags].concat()).trim().to_owned()
    }

    /// Another user in the same directory, logged in with `token`.
    #[track_caller]
    pub fn log_in(&self, token: &str) -> Self {
        let folder = tempfile::tempdir_in(self.home.path()).unwrap().keep();
        let user = self.with_config(folder.join("config.yaml"));
        user.ok(&["login", token]);
        user
    }

    /// A user of `tenant`, which must exist.
    #[track_caller]
    pub fn user_of(&self, tenant: &str) -> Self {
        self.log_in(&self.token(&["--for", "user", "--tenant", tenant]))
    }

    #[track_caller]
    pub fn status(&self, job: &str) -> Value {
        self.json(&["status", job])
    }

    /// Polls the job's status until it `holds`. A failing test shows the last one.
    #[track_caller]
    pub fn wait_for_status(&self, job: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut last = ShowOnPanic(Value::Null);
        wait_for(&format!("{job}: {what}"), || {
            last.0 = self.status(job);
            holds(&last.0).then(|| last.0.clone())
        })
    }

    /// Panics at once if the job ends in another state.
    #[track_caller]
    pub fn wait_for_state(&self, job: &str, state: &str) -> Value {
        self.wait_for_status(job, state, |status| {
            let now = status["state"].as_str().unwrap();
            let ended = ["succeeded", "failed", "killed"].contains(&now);
            assert!(now == state || !ended, "{job} will never be {state}");
            now == state
        })
    }

    /// Kills a running container of that role, and returns its pid. A status can list one that has
    /// just ended, or none, so this waits for one that is alive.
    #[track_caller]
    pub fn kill_container(&self, job: &str, role: &str) -> u32 {
        wait_for(&format!("{job}: a {role} to kill"), || {
            pids(&self.status(job), role).pop().filter(|&pid| signal_if_alive(pid, Signal::KILL))
        })
    }

    /// What the job's containers wrote to stdout.
    #[track_caller]
    pub fn output(&self, job: &str) -> String {
        self.ok(&["logs", job, "--only", "stdout"])
    }
}

/// The running containers with this role, in a job's status.
pub fn containers<'a>(status: &'a Value, role: &str) -> Vec<&'a Value> {
    let all = status["containers"].as_array().unwrap().iter();
    all.filter(|it| it["role"] == role && it["state"] == "running").collect()
}

pub fn pids(status: &Value, role: &str) -> Vec<u32> {
    containers(status, role).iter().map(|it| it["pid"].as_u64().unwrap() as u32).collect()
}

struct ShowOnPanic(Value);

impl Drop for ShowOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- last status ---\n{:#}", self.0);
        }
    }
}
