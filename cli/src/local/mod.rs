//! A real cluster on loopback, whose managers and agents live in this process.

pub mod sweeper;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Error, Result};
use futures::FutureExt;
use futures::future::{join_all, select_all};
use squall_client::Client;
use squall_client::config::{Config, Login};
use squall_node_agent::{Agent, Containers};
use squall_protocol::access::{Token, TokenRole};
use squall_protocol::manager::CreateToken;
use squall_resource_manager::{FirstStart, Manager, admin_config};

use self::sweeper::Sweeper;
use crate::login;

const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const TOKEN_TTL: Duration = Duration::from_secs(600);

pub struct LocalCluster {
    pub admin: Login,
    pub client: Client,
    pub managers: Vec<Manager>,
    agents: Vec<Agent>,
}

impl LocalCluster {
    /// One manager, and no agent yet.
    pub async fn start(sweeper: &Sweeper) -> Result<Self> {
        let manager = start_manager(sweeper, 1, FirstStart::Init).await?;
        let path = admin_config(&sweeper.manager_data(1));
        let admin = login::find(&Config::load(&path)?, &path, None)?.1.clone();
        Ok(Self { client: admin.client()?, admin, managers: vec![manager], agents: Vec::new() })
    }

    async fn token(&self, role: TokenRole) -> Result<Token> {
        Ok(self.client.call(CreateToken { name: None, role, uses: 1, ttl: TOKEN_TTL }).await?)
    }

    pub async fn add_manager(&mut self, sweeper: &Sweeper) -> Result<()> {
        let join = FirstStart::Join(self.token(TokenRole::Manager).await?);
        let manager = start_manager(sweeper, self.managers.len() + 1, join).await?;
        self.admin.managers.push(manager.address().clone());
        self.managers.push(manager);
        Ok(())
    }

    /// Returns once the node is ready.
    pub async fn add_agent(
        &mut self,
        sweeper: &Sweeper,
        configure: impl FnOnce(&mut squall_node_agent::Config),
    ) -> Result<()> {
        let number = self.agents.len() + 1;
        let mut config = squall_node_agent::Config::new(sweeper.agent_data(number), ANY_PORT);
        config.name = Some(format!("local-{number}").parse()?);
        config.join = Some(self.token(TokenRole::Agent).await?);
        configure(&mut config);
        let agent = squall_node_agent::start(config).await?;
        let registered = agent.registered();
        self.agents.push(agent);
        tokio::select! {
            () = registered => Ok(()),
            error = self.failure() => Err(error),
        }
    }

    /// Resolves only if a manager or an agent fails. Cancel-safe.
    pub async fn failure(&mut self) -> Error {
        let managers = self.managers.iter_mut().map(|manager| manager.wait().boxed_local());
        let agents = self.agents.iter_mut().map(|agent| agent.wait().boxed_local());
        select_all(managers.chain(agents)).await.0
    }

    pub async fn stop(self) {
        join_all(self.agents.into_iter().map(|agent| agent.shutdown(Containers::End))).await;
        join_all(self.managers.into_iter().map(Manager::shut_down)).await;
    }
}

async fn start_manager(sweeper: &Sweeper, number: usize, how: FirstStart) -> Result<Manager> {
    squall_resource_manager::start(squall_resource_manager::Config {
        data: sweeper.manager_data(number),
        listen: ANY_PORT,
        advertise: None,
        first_start: Some(how),
        lost_after: squall_resource_manager::DEFAULT_LOST_AFTER,
    })
    .await
}
