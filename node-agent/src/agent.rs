//! Starting and stopping an agent.

use std::collections::BTreeMap;
use std::fs;
use std::net::{SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, ensure};
use squall_client::Client;
use squall_client::config::Login;
use squall_protocol::agent::NodeSpec;
use squall_protocol::{Address, Name, RELEASE, Resources};
use squall_transport::{Admit, Endpoint, Profile};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::container::recovery;
use crate::data::{DataDir, Temporary};
use crate::host::Host;
use crate::isolation::Isolation;
use crate::logs::Followers;
use crate::node::Node;
use crate::ports::Ports;
use crate::serve::Server;
use crate::shim::Nursery;
use crate::tenants::Tenants;
use crate::{Config, Mode, blocking, janitor, membership, session};

const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping it is like a crash: containers run on, unless the agent is in the foreground.
pub struct Agent {
    address: SocketAddr,
    node: Arc<Node>,
    registered: watch::Receiver<bool>,
    /// Each ends only with an error that the agent cannot outlive.
    services: JoinSet<Error>,
}

/// What becomes of the containers when their agent is shut down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Containers {
    /// They run on, and the next agent on this data directory adopts them.
    Keep,
    End,
}

/// Returns once the agent has joined and listens. It needs no manager in order to restart.
///
/// If the host cannot isolate containers, the error is a [`crate::CannotIsolate`], and the token
/// has not been spent.
pub async fn start(config: Config) -> Result<Agent> {
    squall_os::raise_open_file_limit()?;
    let volumes = resolve_volumes(&config.volumes)?;
    let socket = squall_transport::bind(&config.listen.to_string())?;
    let address = socket.local_addr()?;
    let (root, isolates) = (config.data.clone(), config.mode == Mode::Isolated);
    let (data, found, isolation) = blocking(move || -> Result<_> {
        let data = DataDir::open(&root)?;
        let found = recovery::recover(&data).context("cannot take over the running containers")?;
        fs::read_dir(data.trash())?.flatten().for_each(|entry| drop(Temporary(entry.path())));
        let isolation = isolates.then(|| Isolation::establish(&data)).transpose()?;
        Ok((data, found, isolation))
    })
    .await?;

    let joined = join(&config, &data, socket).await;
    let (login, endpoint, advertised) = joined.inspect_err(|_| Isolation::release(&data))?;
    let spec = describe(&config, advertised);
    let host = Host {
        tenants: Tenants::new(data.tenants(), isolates),
        data,
        nursery: Nursery::new(matches!(config.mode, Mode::Foreground { .. })),
        mode: config.mode,
        isolation,
        volumes,
        disk_bytes: config.container_disk_bytes,
        advertised_host: spec.address.rsplit_once(':').map_or("", |(host, _)| host).to_owned(),
        ports: Ports::new(address.ip(), config.worker_ports),
        artifacts: Default::default(),
        client: Client::new(endpoint, login.managers.clone()),
        authority: login.credentials.authority.clone(),
    };
    let followers = Followers::new().context("cannot watch logs: check fs.inotify's limits")?;
    let node = Node::new(host, spec.capacity, found);
    let (announce, registered) = watch::channel(false);
    let server = Arc::new(Server { node: node.clone(), followers });
    Ok(Agent { address, node, registered, services: start_services(server, spec, login, announce) })
}

impl Agent {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Resolves once a manager has accepted this node. If none will, [`Self::wait`] says why.
    pub fn registered(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut registered = self.registered.clone();
        async move {
            if registered.wait_for(|registered| *registered).await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// Resolves only if the agent cannot go on. Cancel-safe.
    pub async fn wait(&mut self) -> Error {
        match self.services.join_next().await {
            Some(ended) => ended.unwrap_or_else(Error::from),
            None => anyhow!("the agent has stopped"),
        }
    }

    /// With [`Containers::End`], this returns when they are gone and all their output is written.
    pub async fn shutdown(mut self, containers: Containers) {
        self.services.shutdown().await;
        match containers {
            Containers::Keep => self.node.let_go().shutdown().await,
            Containers::End => self.node.end_containers().await,
        }
        self.node.host.client.endpoint().close().await;
        self.node.host.nursery.close();
        Isolation::release(&self.node.host.data);
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.node.let_go();
    }
}

/// Kills the containers of an agent that is not running, and removes its cgroups. Blocks.
pub fn end_containers(data: &Path) -> Result<()> {
    if DataDir::exists(data) {
        let data = DataDir::open(data)?;
        recovery::end(&data, recovery::recover(&data)?)?;
        Isolation::release(&data);
    }
    Ok(())
}

fn start_services(
    server: Arc<Server>,
    spec: NodeSpec,
    login: Login,
    registered: watch::Sender<bool>,
) -> JoinSet<Error> {
    let mut services = JoinSet::new();
    let session = session::keep(server.clone(), spec, registered);
    services.spawn(async { Error::new(session.await).context("the cluster refuses this agent") });
    let listening = server.clone().listen(server.node.host.client.endpoint().clone());
    services.spawn(async {
        listening.await;
        anyhow!("the agent's socket has closed")
    });
    services.spawn(janitor::run(server.clone()));
    services.spawn(async move {
        let (node, host) = (&server.node, &server.node.host);
        let renewal = host.client.keep_renewed(login.credentials, |renewed| {
            membership::update(&host.data, |login| login.credentials = renewed.clone())
        });
        let expiry = async {
            loop {
                tokio::time::sleep(EXPIRY_INTERVAL).await;
                node.tell(|reconciler| reconciler.expire(Instant::now()));
            }
        };
        tokio::select! {
            never = renewal => match never {},
            never = expiry => never,
            error = server.followers.dispatch() => Error::new(error).context("cannot watch logs"),
        }
    });
    services
}

async fn join(
    config: &Config,
    data: &DataDir,
    socket: UdpSocket,
) -> Result<(Login, Endpoint, Address)> {
    let login = membership::load_or_join(data, config.join.as_ref()).await?;
    let advertised = match &config.advertise {
        Some(address) => address.clone(),
        None => reachable_address(socket.local_addr()?, &login.managers).await?.to_string(),
    };
    let endpoint =
        Endpoint::listen(socket, &login.credentials, Profile::Control, Admit::Certified)?;
    Ok((login, endpoint, advertised))
}

/// An agent that listens on every interface is known by the one that leads to the managers.
async fn reachable_address(bound: SocketAddr, managers: &[Address]) -> Result<SocketAddr> {
    if !bound.ip().is_unspecified() {
        return Ok(bound);
    }
    // Connecting a UDP socket only looks up the route.
    let probe = tokio::net::UdpSocket::bind((bound.ip(), 0)).await?;
    for manager in managers {
        if probe.connect(manager).await.is_ok() {
            return Ok(SocketAddr::new(probe.local_addr()?.ip().to_canonical(), bound.port()));
        }
    }
    Err(anyhow!("cannot tell at which address others reach this host: pass --advertise"))
}

fn describe(config: &Config, address: Address) -> NodeSpec {
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let host_name = rustix::system::uname().nodename().to_string_lossy().parse().ok();
    let name = config.name.clone().or(host_name);
    NodeSpec {
        name: name.unwrap_or_else(|| "node".parse().expect("it is a valid name")),
        address,
        capacity: Resources::new(
            config.millicores.unwrap_or(cores * 1000),
            config.memory_bytes.unwrap_or_else(squall_os::host_memory_bytes),
        ),
        labels: config.labels.clone(),
        volumes: config.volumes.keys().cloned().collect(),
        isolates: config.mode == Mode::Isolated,
        release: RELEASE.to_owned(),
        platform: format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS),
    }
}

fn resolve_volumes(volumes: &BTreeMap<Name, PathBuf>) -> Result<BTreeMap<Name, PathBuf>> {
    let mut resolved = BTreeMap::<Name, PathBuf>::new();
    for (name, path) in volumes {
        let path = fs::canonicalize(path).ok().filter(|path| path.is_dir()).with_context(|| {
            format!("volume {name} is not a directory: create {} first", path.display())
        })?;
        ensure!(
            !["/run/squall", "/tmp", "/proc", "/dev"]
                .iter()
                .any(|it| Path::new(it).starts_with(&path)),
            "volume {name} would cover a directory that each container has to itself: \
             choose one beneath {}",
            path.display()
        );
        // Whoever can write to the outer one could swap the inner for a link to anywhere.
        for (other, other_path) in &resolved {
            ensure!(
                !path.starts_with(other_path) && !other_path.starts_with(&path),
                "volumes {other} and {name} overlap: give each a directory of its own"
            );
        }
        resolved.insert(name.clone(), path);
    }
    Ok(resolved)
}
