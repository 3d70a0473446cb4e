//! The resource manager: Raft, cluster state, tenants, the scheduler and the blob store. It knows
//! nothing of spouts, bolts or commands.
//!
//! | Module | Job |
//! |---|---|
//! | `state` | What Raft replicates, and how each command changes it. No I/O, no clock. |
//! | `leader` | Sessions, liveness, master restarts and deadlines. No I/O. |
//! | [`scheduler`] | Who gets how much, and where. No I/O. |
//! | `replica` | The state and the leader under one lock, and waking those who wait on them. |
//! | `server` | Authorises and serves calls, and commits the leader's decisions. |
//! | `raft`, `peers`, `blobs` | The log, snapshots and artifacts, on disk and between managers. |
//! | `backup`, [`recovery`] | The backup file, and starting again from one or from a survivor. |

mod backup;
mod blobs;
mod data_dir;
mod format;
mod joining;
#[doc(hidden)]
pub mod leader;
mod peers;
mod raft;
pub mod recovery;
mod replica;
pub mod scheduler;
mod server;
#[doc(hidden)]
pub mod state;
mod words;

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use openraft::BasicNode;
use openraft::errors::Fatal;
use squall_protocol::Address;
use squall_protocol::access::{Credentials, Identity, Role, Token};
use squall_transport::{Admit, Authority, Endpoint, Key, Profile, bind};
use tokio::task::JoinSet;

use crate::blobs::BlobStore;
use crate::data_dir::{DataDir, Membership};
pub use crate::leader::DEFAULT_LOST_AFTER;
use crate::leader::Topic;
use crate::peers::{PeerCall, Peers};
use crate::raft::RaftThread;
use crate::replica::Replica;
use crate::server::Server;

/// For certificates that nothing renews: a manager's own, which it signs again at each start; the
/// first admin's; and a container's, which is good only while its grant is.
const LONG_VALIDITY: Duration = Duration::from_secs(10 * 365 * 86_400);
/// Holders renew once a third of this has passed.
const MEMBER_VALIDITY: Duration = Duration::from_secs(90 * 86_400);

pub struct Config {
    pub data: PathBuf,
    /// With port 0, the system chooses one, and a restart takes the same again if it is free.
    pub listen: SocketAddr,
    /// Where others find this manager. By default where it listens, or the host's name if that
    /// is every address.
    pub advertise: Option<Address>,
    /// Ignored once `data` holds a manager.
    pub first_start: Option<FirstStart>,
    /// While this manager leads, a node that is silent for this long is lost.
    pub lost_after: Duration,
}

pub enum FirstStart {
    /// Found a cluster, and write [`admin_config`].
    Init,
    Join(Token),
}

/// The first admin's login.
pub fn admin_config(data: &Path) -> PathBuf {
    data.join("admin.yaml")
}

/// A running manager.
pub struct Manager {
    address: Address,
    server: Arc<Server>,
    endpoint: Endpoint,
    tasks: JoinSet<Result<!>>,
    raft_thread: RaftThread,
    data: DataDir,
}

/// Returns once the manager is a voter, and if it is the only one, once it leads.
pub async fn start(config: Config) -> Result<Manager> {
    let data = DataDir::open(&config.data)?;
    data.check_is_whole()?;
    let known = data.membership()?;
    let socket = listen(config.listen, known.as_ref())?;
    let bound = socket.local_addr()?;
    let address = advertised(config.advertise, bound).await?;
    let key = data.key()?;
    let mut membership = match (known.clone(), config.first_start) {
        (Some(known), _) => known,
        (None, Some(FirstStart::Init)) => joining::found(&data, &address, bound.port())?,
        (None, Some(FirstStart::Join(token))) => {
            joining::redeem(&token, &key, &address, bound.port()).await?
        }
        (None, None) => bail!(
            "{} holds no manager yet: add --init to found a cluster, or --join TOKEN to join one",
            config.data.display()
        ),
    };
    if known.is_none() {
        raft::create_log(&data.path)?;
    }
    if membership.address != address
        && let Err(error) =
            joining::readdress_admin_login(&data.path, &membership.address, &address)
    {
        tracing::warn!("cannot note this manager's new address: {error}");
    }
    (membership.port, membership.address) = (bound.port(), address.clone());
    if known.as_ref() != Some(&membership) {
        data.save_membership(&membership)?;
    }
    let mut manager =
        Manager::launch(data, &membership, &key, socket, address, config.lost_after).await?;
    let (server, endpoint) = (manager.server.clone(), manager.endpoint.clone());
    let address = manager.address.clone();
    let seated = tokio::select! {
        seated = take_seat(&server, &endpoint, address, membership.sponsors) => seated,
        error = manager.wait() => Err(error),
    };
    drop(server);
    match seated {
        Ok(()) => Ok(manager),
        Err(error) => {
            manager.shut_down().await;
            Err(error)
        }
    }
}

fn listen(address: SocketAddr, known: Option<&Membership>) -> Result<UdpSocket> {
    let again = known.filter(|_| address.port() == 0);
    let again = again.and_then(|known| UdpSocket::bind((address.ip(), known.port)).ok());
    Ok(again.map_or_else(|| bind(&address.to_string()), Ok)?)
}

async fn advertised(advertise: Option<Address>, bound: SocketAddr) -> Result<Address> {
    let address = match advertise {
        Some(address) => address,
        None if !bound.ip().is_unspecified() => return Ok(bound.to_string()),
        None => {
            format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), bound.port())
        }
    };
    let resolved = tokio::net::lookup_host(&address).await.map(drop);
    resolved.with_context(|| {
        format!("others could not find this manager at {address}: pass --advertise HOST:PORT")
    })?;
    Ok(address)
}

/// Becomes a voter at this address, unless it is one already.
async fn take_seat(
    server: &Server,
    endpoint: &Endpoint,
    address: Address,
    sponsors: Vec<Address>,
) -> Result<()> {
    let mut leadership = server.replica.subscribe(Topic::Leadership);
    if sponsors.is_empty() && !server.raft.is_initialized().await? {
        server.raft.initialize(BTreeMap::from([(server.id.0, BasicNode::new(&address))])).await?;
    }
    let membership =
        server.raft.with_raft_state(|state| state.membership_state.effective().clone()).await?;
    let voters: Vec<_> = membership.voter_ids().collect();
    let is_here = membership.get_node(&server.id.0).is_some_and(|node| node.addr == address);
    if !(is_here && voters.contains(&server.id.0)) {
        let others = membership.nodes().filter(|(id, _)| **id != server.id.0);
        let mut managers: Vec<_> = others.map(|(_, node)| node.addr.clone()).collect();
        managers.extend(sponsors);
        managers.push(address.clone());
        joining::ask_leader::<()>(endpoint, &managers, &PeerCall::Admit(address)).await?;
    }
    while voters == [server.id.0] && server.await_term().await.is_err() {
        leadership.woken().await;
    }
    Ok(())
}

impl Manager {
    async fn launch(
        data: DataDir,
        membership: &Membership,
        key: &Key,
        socket: UdpSocket,
        address: Address,
        lost_after: Duration,
    ) -> Result<Self> {
        let Membership { id, credential, .. } = *membership;
        let authority = Authority::load(&membership.authority, &membership.authority_key)?;
        let identity = Identity::Member { credential, role: Role::Manager(id) };
        let credentials = Credentials {
            authority: membership.authority.clone(),
            certificate: authority.issue(&key.public(), &identity, LONG_VALIDITY)?,
            key: key.to_der(),
        };
        // A recovered manager has a new key of its own, and the same authority.
        let endpoint = Endpoint::listen_as_heir(
            socket,
            &credentials,
            &authority.key(),
            Profile::Control,
            Admit::Anyone,
        )?;
        let (replica, peers) = (Arc::<Replica>::default(), Peers::new(endpoint.clone()));
        let blobs = data.blobs();
        let blobs = BlobStore::open(blobs.clone(), replica.clone(), peers.clone())
            .with_context(|| format!("cannot use {}", blobs.display()))?;
        let dialler = Endpoint::client(&credentials)?;
        let raft_thread = RaftThread::start(dialler.clone())?;
        let (path, state) = (data.path.clone(), replica.clone());
        let starting = async move { raft::start(id, &path, state, Peers::new(dialler)).await };
        let (raft, log_grown) = raft_thread.run(starting).await?;
        let server = Arc::new(Server::new(id, raft.clone(), replica, blobs, authority, peers));

        let mut tasks = JoinSet::new();
        let serving = server.clone().serve(endpoint.clone());
        tasks.spawn(async move {
            serving.await;
            bail!("the manager's socket has closed")
        });
        let leader = server.clone();
        // There it runs ahead of the sessions, each of which then has more to tell at once.
        tasks.spawn_on(async move { leader.lead(lost_after).await }, raft_thread.handle());
        let (member, dialler) = (server.clone(), endpoint.clone());
        tasks.spawn(async move { Err(member.shut_out(&dialler).await.into()) });
        let scrubber = server.clone();
        tasks.spawn(async move { scrubber.blobs.scrub().await });
        let keeper = server.clone();
        tasks.spawn(async move { keeper.backfill().await.context("cannot list the blobs") });
        tasks.spawn(async move {
            loop {
                log_grown.notified().await;
                raft.trigger().snapshot().await?;
            }
        });
        Ok(Self { address, server, endpoint, tasks, raft_thread, data })
    }

    /// Where others find this manager.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Dials as this manager, which may make calls for the holders of HTTP tokens.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// A key, with a certificate from the cluster's authority, for serving HTTPS at these hosts.
    pub fn https_credentials(&self, hosts: Vec<String>) -> Result<Credentials> {
        Ok(self.server.authority.credentials_for_hosts(hosts, LONG_VALIDITY)?)
    }

    /// Returns only if the manager cannot go on, after which the process should exit so that
    /// another can lead. Cancel-safe.
    pub async fn wait(&mut self) -> anyhow::Error {
        let ended = tokio::select! {
            biased;
            fatal = raft::failure(&self.server.raft) => return self.explain(fatal),
            Some(ended) = self.tasks.join_next() => ended,
        };
        match ended {
            // A task that finds Raft gone does not know why.
            Ok(Err(_)) if self.server.raft.is_initialized().await.is_err() => {
                self.explain(raft::failure(&self.server.raft).await)
            }
            Ok(Err(error)) => error,
            Err(panic) => anyhow!("the manager has hit a bug: {panic}"),
        }
    }

    fn explain(&self, fatal: Fatal<raft::Types>) -> anyhow::Error {
        match fatal {
            Fatal::StorageError(error) => anyhow!(
                "this manager has stopped, since it cannot use {}: {error}. \
                 If the disk is full, free some space and start it again",
                self.data.path.display()
            ),
            other => anyhow!("Raft has stopped: {other}"),
        }
    }

    /// If it leads, has another take over, so that stopping it costs the cluster no election.
    pub async fn hand_over(&self) {
        self.server.hand_over().await;
    }

    /// Tells peers that it is going. Jobs run on without it.
    pub async fn shut_down(mut self) {
        self.endpoint.close().await;
        self.tasks.shutdown().await;
        self.server.raft.shutdown().await.ok();
        self.raft_thread.stop().await;
    }
}
