//! `dev`.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use squall_client::config::Config;
use squall_node_agent::{CannotIsolate, Mode};
use squall_protocol::units::{parse_cpu, parse_size};

use crate::http::Socket;
use crate::local::LocalCluster;
use crate::local::sweeper::{Chore, Sweeper};
use crate::output::note;
use crate::process::{StopSignals, run_server};
use crate::{flags, login};

#[derive(Args)]
#[command(after_help = "While it is up, it is the current context, named by --context or `dev`.")]
pub struct Dev {
    /// How many managers
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u8).range(1..=5))]
    managers: u8,
    /// How many agents
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u8).range(0..=32))]
    agents: u8,
    /// The cores that each agent offers, whatever the host has
    #[arg(long, value_name = "CORES", default_value = "16", value_parser = parse_cpu)]
    cpu: u64,
    /// The memory that each agent offers [default: the host's]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// The loopback address at which to serve HTTP [default: any free port]
    #[arg(long, value_name = "ADDR", value_parser = loopback)]
    #[arg(default_value = "127.0.0.1:0", hide_default_value = true)]
    http: SocketAddr,
}

fn loopback(text: &str) -> Result<SocketAddr> {
    let address = flags::socket_address(text)?;
    ensure!(address.ip().is_loopback(), "`dev` listens on loopback only: write 127.0.0.1:PORT");
    Ok(address)
}

impl Dev {
    pub fn execute(self, context: Option<&str>) -> Result<()> {
        let sweeper = Sweeper::start()?;
        run_server("squall=warn", async {
            let mut cluster = LocalCluster::start(&sweeper).await?;
            let outcome = self.serve(&mut cluster, &sweeper, context.unwrap_or("dev")).await;
            cluster.stop().await;
            outcome
        })
    }

    async fn serve(&self, cluster: &mut LocalCluster, sweeper: &Sweeper, name: &str) -> Result<()> {
        let console = Socket::bind(self.http, None)?.serve(&cluster.managers[0])?;
        for _ in 1..self.managers {
            cluster.add_manager(sweeper).await?;
        }
        self.add_agents(cluster, sweeper).await?;
        let mut stop = StopSignals::catch()?;
        let name = save_context(cluster, sweeper, name)?;
        note(format_args!(
            "The cluster is ready at {}, and is the current context ({name}).\n\
             HTTP is served at {}\n\
             Try `squall submit JOB` in another terminal. Ctrl-C stops and removes it.",
            cluster.admin.managers.join(", "),
            console.url()
        ));
        tokio::select! {
            error = cluster.failure() => Err(error),
            () = stop.next() => Ok(()),
        }
    }

    async fn add_agents(&self, cluster: &mut LocalCluster, sweeper: &Sweeper) -> Result<()> {
        let (mut added, mut isolated) = (0, true);
        while added < self.agents {
            let configure = |config: &mut squall_node_agent::Config| {
                config.millicores = Some(self.cpu);
                config.memory_bytes = self.memory;
                config.mode = if isolated { Mode::Isolated } else { Mode::Unisolated };
            };
            match cluster.add_agent(sweeper, configure).await {
                Err(error) if isolated => {
                    let CannotIsolate(cause) = error.downcast()?;
                    note(format_args!(
                        "warning: jobs will run without isolation, as you, \
                         and each agent will serve one tenant only: {cause}"
                    ));
                    isolated = false;
                }
                started => added += started.map(|()| 1)?,
            }
        }
        Ok(())
    }
}

/// Never replaces a context: if the name is taken, it gets a number.
fn save_context(cluster: &LocalCluster, sweeper: &Sweeper, wanted: &str) -> Result<String> {
    let path = std::path::absolute(login::config_path()?)?;
    Config::update(&path, |config| {
        let numbered = (2_u32..).map(|number| format!("{wanted}-{number}"));
        let mut names = [wanted.to_owned()].into_iter().chain(numbered);
        let name = names.find(|name| !config.contexts.contains_key(name)).expect("names abound");
        let previous = config.current.clone();
        sweeper.add(&Chore::Context { config: path.clone(), name: name.clone(), previous })?;
        config.log_in(&name, cluster.admin.clone());
        Ok(name)
    })?
}
