//! The command line, and which module carries out each command.

mod audit;
mod changes;
mod contexts;
mod daemons;
mod dev;
mod doctor;
mod drpc;
mod jobs;
mod logs;
mod managers;
mod new;
mod nimbus;
mod nodes;
mod run;
mod secrets;
mod state;
mod status;
mod submit;
mod tenants;
mod tokens;
mod top;
mod trouble;
mod ui;

use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use squall_client::Client;
use squall_protocol::TenantName;

pub use self::state::served::{self, Served};
use crate::flags::{Job, Source};
use crate::{login, manifest, output, process};

/// Stream topologies and plain commands, for many tenants on one cluster.
#[derive(Parser)]
#[command(name = "squall", version, after_help = "To try it: squall run JOB")]
pub struct Cli {
    /// Which saved login to use, in place of the current one
    #[arg(long, global = true, value_name = "NAME", help_heading = "Global options")]
    context: Option<String>,
    /// Report as JSON, with CPU in cores and memory in bytes; a daemon logs as JSON
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a project that runs as it is
    New(new::New),
    /// Run one job on a private cluster, and show its output
    Run(run::Run),
    /// Start a local cluster that stays up until Ctrl-C
    Dev(dev::Dev),
    /// Validate a job, and report every problem
    Check(Source),
    /// List the built-in components and their settings
    Components,
    /// Print a JSON Schema of manifests, for editors
    Schema,
    /// Write the source of the `squall` crate, for a Cargo project to depend on
    Sdk(new::Sdk),
    /// Send a job to the cluster
    Submit(submit::Submit),
    #[command(flatten)]
    Remote(Remote),
    /// Redeem a token, and save the login as the current context
    Login(contexts::LogIn),
    /// List and choose among saved logins
    #[command(subcommand)]
    Context(contexts::Command),
    /// Check this host's cgroups, socket buffers and clock, and its way to the cluster
    Doctor,
    /// Print a script with which a shell completes commands and flags
    Completions { shell: clap_complete::Shell },
    /// Run a manager
    Manager(daemons::Manager),
    /// Regain a cluster from a manager's directory or a backup, with no quorum or login
    Recover(managers::Recover),
    /// Run this host's agent
    Agent(daemons::Agent),
    /// Serve Storm's APIs on this host, for sparse and monitoring scripts
    Nimbus(nimbus::Nimbus),
}

/// The commands that need nothing but a client.
#[derive(Subcommand)]
enum Remote {
    /// List jobs
    List {
        /// Only this tenant's [default: all that you may see]
        #[arg(long, value_name = "T")]
        tenant: Option<TenantName>,
    },
    /// Show a job's state, containers and components
    Status(Job),
    /// Watch the rates and bottlenecks of all jobs, or one job's components or containers
    Top(top::Top),
    /// Open the dashboard in a browser, logged in as you
    Ui(ui::Ui),
    /// Show why a job's tuples failed
    Errors(Job),
    /// Print what a job's containers wrote
    Logs(logs::Logs),
    /// Sample the tuples that a component emits, as JSON
    Tap(jobs::Tap),
    /// Call a function that a topology serves, and print its answer
    Drpc(drpc::Drpc),
    /// Resume a topology's spouts
    Activate(Job),
    /// Pause a topology's spouts
    Deactivate(Job),
    /// Change a job's number of workers, or its components' parallelism
    Rebalance(changes::Rebalance),
    /// Return a job to what it was before its last change
    Rollback(changes::Rollback),
    /// Drain a job and end it
    Kill(jobs::Kill),
    /// List, export and remove the state that jobs have stored
    #[command(subcommand)]
    State(state::Command),
    /// Manage a tenant's secrets
    #[command(subcommand)]
    Secret(secrets::Command),
    /// Manage tenants and their quotas
    #[command(subcommand)]
    Tenant(tenants::Command),
    /// Manage the tokens that let people and hosts in
    #[command(subcommand)]
    Token(tokens::Command),
    /// Show who changed what
    Audit {
        /// Only this tenant's entries [default: all that you may see]
        #[arg(long, value_name = "T")]
        tenant: Option<TenantName>,
    },
    /// List, drain and remove nodes
    #[command(subcommand)]
    Node(nodes::Command),
    /// Inspect, remove and back up the managers
    #[command(subcommand)]
    Cluster(managers::Command),
}

impl Cli {
    pub fn execute(self) -> Result<ExitCode> {
        let Self { context, json, command } = self;
        let context = context.as_deref();
        let serves = matches!(
            command,
            Command::Run(_)
                | Command::Dev(_)
                | Command::Manager(_)
                | Command::Agent(_)
                | Command::Nimbus(_)
                | Command::Remote(Remote::Ui(_))
        );
        let is_daemon =
            matches!(command, Command::Dev(_) | Command::Manager(_) | Command::Agent(_));
        output::JSON_LOG.store(json && is_daemon, Relaxed);
        if !serves {
            process::end_with_the_pipe();
        }
        match command {
            Command::Run(run) => run.execute(),
            Command::Dev(dev) => dev.execute(context),
            Command::Check(source) => return manifest::check(&source.job, &source.options(), json),
            Command::Components => manifest::components(json),
            Command::New(new) => new.execute(),
            Command::Sdk(sdk) => sdk.execute(),
            Command::Schema => output::json(&manifest::schema()),
            Command::Doctor => process::run_client(doctor::doctor(context, json)),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "squall", &mut script);
                output::raw(&script)
            }
            Command::Submit(submit) => submit.execute(context, json),
            Command::Remote(remote) => {
                process::run_client(login::connected(context, async |client| {
                    remote.execute(client, json).await
                }))
            }
            Command::Login(log_in) => process::run_client(log_in.execute(context)),
            Command::Context(command) => command.execute(json),
            Command::Manager(manager) => manager.execute(),
            Command::Recover(recover) => recover.execute(),
            Command::Agent(agent) => agent.execute(),
            Command::Nimbus(nimbus) => nimbus.execute(context),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

impl Remote {
    async fn execute(self, client: &Client, json: bool) -> Result<()> {
        match self {
            Self::List { tenant } => status::list(client, tenant, json).await,
            Self::Status(job) => status::status(client, job.into(), json).await,
            Self::Top(top) => top.execute(client, json).await,
            Self::Ui(ui) => ui.execute(client).await,
            Self::Errors(job) => status::errors(client, job.into(), json).await,
            Self::Logs(logs) => logs.execute(client, json).await,
            Self::Tap(tap) => tap.execute(client).await,
            Self::Drpc(call) => call.execute(client, json).await,
            Self::Activate(job) => jobs::set_active(client, job.into(), true).await,
            Self::Deactivate(job) => jobs::set_active(client, job.into(), false).await,
            Self::Rebalance(rebalance) => rebalance.execute(client, json).await,
            Self::Rollback(rollback) => rollback.execute(client, json).await,
            Self::Kill(kill) => kill.execute(client).await,
            Self::State(command) => command.execute(client, json).await,
            Self::Secret(command) => command.execute(client, json).await,
            Self::Tenant(command) => command.execute(client, json).await,
            Self::Token(command) => command.execute(client, json).await,
            Self::Audit { tenant } => audit::audit(client, tenant, json).await,
            Self::Node(command) => command.execute(client, json).await,
            Self::Cluster(command) => command.execute(client, json).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_command_line_is_consistent() {
        super::Cli::command().debug_assert();
    }
}
