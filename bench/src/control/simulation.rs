//! Nodes and masters that live in this process, and speak the real protocol to real managers.
//!
//! Each has its own certificate, QUIC connection and session. A node joins with a token, sends
//! heartbeats and hears of its grants. A master gets its certificate through its node, and asks.
//! Nothing is launched, so no container is reported on. They share a few UDP sockets.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use squall_client::Client;
use squall_client::config::Config;
use squall_protocol::access::{Credentials, Token, TokenRole};
use squall_protocol::agent::{AgentUpdate, GrantChange, HEARTBEAT_INTERVAL, NodeSpec};
use squall_protocol::container::NodeGrant;
use squall_protocol::job::{JobRef, JobSpec, Unit};
use squall_protocol::manager::{
    CreateToken, ListNodes, Provision, Purpose, Redeem, RunJob, ServeNode, Submit,
};
use squall_protocol::master::{Allocation, Ask, Grant, MasterUpdate};
use squall_protocol::{Address, BlobHash, GrantId, RELEASE, Resources};
use squall_transport::{Connection, Endpoint, Key, Replies, Sender};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use super::ours::Ours;

/// Of masters and tasks alike.
const CONTAINER: Resources = Resources::MASTER;
const SOCKETS: usize = 32;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Simulation {
    admin: Client,
    dialler: Dialler,
    /// How many containers a node holds.
    room: usize,
    nodes: JoinSet<Result<!>>,
    masters_placed: mpsc::Receiver<(Connection, NodeGrant)>,
    tasks_placed: mpsc::Receiver<(usize, Vec<GrantId>)>,
}

pub struct Master {
    updates: Sender,
    allocations: Replies<Allocation>,
}

/// What the masters and the nodes were told.
pub struct Outcome {
    masters: Vec<(Master, Vec<Grant>)>,
    nodes: Vec<(GrantId, usize)>,
}

struct Dialler {
    leader: Address,
    authority: Vec<u8>,
    endpoints: Vec<Mutex<Endpoint>>,
}

impl Dialler {
    async fn dial(&self, number: usize, key: &Key, certificate: Vec<u8>) -> Result<Connection> {
        let authority = self.authority.clone();
        let endpoint = self.endpoints[number % SOCKETS].lock().await;
        endpoint.set_credentials(&Credentials { authority, certificate, key: key.to_der() })?;
        Ok(endpoint.connect(&self.leader, |_| true).await?)
    }
}

impl Simulation {
    pub async fn join(ours: &Ours, nodes: usize, room: usize) -> Result<Self> {
        let (_, login) =
            Config::load(ours.cluster.config())?.contexts.pop_first().context("login")?;
        let endpoints = (0..SOCKETS).map(|_| Endpoint::client(&login.credentials).map(Mutex::new));
        let dialler = Dialler {
            leader: ours.cluster.managers[ours.cluster.leader()].address.clone(),
            authority: login.credentials.authority.clone(),
            endpoints: endpoints.collect::<Result<_, _>>()?,
        };
        let admin = login.client()?;
        let (role, uses, ttl) = (TokenRole::Agent, nodes as u32, Duration::from_secs(3600));
        let token = admin.call(CreateToken { name: None, role, uses, ttl }).await?;
        let stranger = Client::new(Endpoint::anonymous(token.authority)?, admin.managers());
        let (masters, masters_placed) = mpsc::channel(nodes * room);
        let (tasks, tasks_placed) = mpsc::channel(nodes * room);
        let mut running = JoinSet::new();
        let mut joined = stream::iter(0..nodes)
            .map(|number| Node::join(number, room, &token, &stranger, &dialler))
            .buffer_unordered(SOCKETS);
        while let Some(node) = joined.try_next().await? {
            running.spawn(node.serve(masters.clone(), tasks.clone()));
        }
        drop(joined);
        Ok(Self { admin, dialler, room, nodes: running, masters_placed, tasks_placed })
    }

    /// Jobs whose program is never run.
    pub async fn submit(&self, jobs: usize) -> Result<()> {
        let (file, program) = (tempfile::NamedTempFile::new()?, BlobHash(blake3::hash(&[]).into()));
        self.admin.upload(None, program, file.path()).await?;
        let unit = Unit { each: CONTAINER, count: 1, placement: Default::default() };
        let spec = JobSpec { master_resources: CONTAINER, ..JobSpec::plain(program, unit) };
        let submit = async |number| {
            let job = JobRef { tenant: None, name: format!("job-{number}").parse()? };
            self.admin
                .call(Submit { job, spec: spec.clone(), platform: platform(), fresh: false })
                .await?;
            Ok(())
        };
        stream::iter(0..jobs).map(Ok).try_for_each_concurrent(SOCKETS, submit).await
    }

    pub async fn start_masters(&mut self, jobs: usize) -> Result<Vec<Master>> {
        let dialler = &self.dialler;
        let start = async |(node, grant): (Connection, NodeGrant)| {
            let key = Key::generate();
            let call = Provision { grant: grant.id, public_key: Some(key.public()) };
            let certificate = node.call(call).await?.certificate.context("no certificate")?;
            let connection = dialler.dial(grant.job.0 as usize, &key, certificate).await?;
            let attempt = grant.master.context("no launch")?.epoch.attempt;
            let (updates, mut allocations) = connection.open(RunJob { attempt }).await?;
            allocations.expect().await?;
            Ok(Master { updates, allocations })
        };
        let placed = stream::poll_fn(|context| self.masters_placed.poll_recv(context)).take(jobs);
        unless_stuck(&mut self.nodes, placed.map(start).buffer_unordered(SOCKETS).try_collect())
            .await
    }

    /// Returns once every master and every node has heard of all its grants.
    pub async fn ask(&mut self, masters: Vec<Master>, each: usize) -> Result<Outcome> {
        let total = masters.len() * each;
        let masters = try_join_all(masters.into_iter().map(|master| master.ask(each)));
        let nodes = async {
            let mut told = Vec::new();
            while told.len() < total {
                let (node, grants) = self.tasks_placed.recv().await.context("no node is left")?;
                told.extend(grants.into_iter().map(|grant| (grant, node)));
            }
            Ok(told)
        };
        let both = futures::future::try_join(masters, nodes);
        let (masters, nodes) = unless_stuck(&mut self.nodes, both).await?;
        Ok(Outcome { masters, nodes })
    }

    /// Masters, nodes and managers must agree on every grant, and no node may be over its size.
    pub async fn check(&self, Outcome { masters, nodes }: Outcome) -> Result<()> {
        let mut unclaimed = BTreeMap::from_iter(nodes.iter().copied());
        ensure!(unclaimed.len() == nodes.len(), "a grant was given twice");
        for (_, grants) in &masters {
            let slots = BTreeSet::from_iter(grants.iter().map(|grant| grant.slot as usize));
            ensure!(slots.into_iter().eq(0..grants.len()), "a master got the wrong slots");
            for grant in grants {
                let node = unclaimed.remove(&grant.id).map(address);
                ensure!(node.as_ref() == Some(&grant.agent), "{grant:?} went to {node:?}");
            }
        }
        let listed = self.admin.call(ListNodes).await?;
        let loads = || listed.iter().map(|node| node.containers as usize);
        ensure!(loads().all(|load| load <= self.room), "a node is over-committed");
        ensure!(loads().sum::<usize>() >= nodes.len() + masters.len(), "grants were lost");
        Ok(())
    }
}

async fn unless_stuck<T>(
    nodes: &mut JoinSet<Result<!>>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        done = work => done,
        Some(ended) = nodes.join_next() => match ended?.context("a node lost its session")? {},
        () = sleep(PATIENCE) => bail!("the managers have not granted all that was asked"),
    }
}

impl Master {
    async fn ask(mut self, tasks: usize) -> Result<(Self, Vec<Grant>)> {
        let ask = Ask { each: CONTAINER, slots: Vec::from_iter(0..tasks as u32), ..Ask::default() };
        self.updates.send(&MasterUpdate::Want { ask, give_up: Vec::new() }).await?;
        loop {
            let grants = self.allocations.expect().await?.grants;
            if grants.len() >= tasks {
                return Ok((self, grants));
            }
        }
    }
}

struct Node {
    number: usize,
    connection: Connection,
    updates: Sender,
    changes: Replies<GrantChange>,
}

impl Node {
    async fn join(
        number: usize,
        room: usize,
        token: &Token,
        stranger: &Client,
        dialler: &Dialler,
    ) -> Result<Self> {
        let (key, secret) = (Key::generate(), token.secret.clone());
        let (public_key, purpose) = (key.public(), Purpose::Agent);
        let issued = stranger.call(Redeem { token: token.id, secret, public_key, purpose }).await?;
        let connection = dialler.dial(number, &key, issued.certificate).await?;
        let node = NodeSpec {
            name: format!("node-{number}").parse()?,
            address: address(number),
            capacity: CONTAINER * room as u64,
            labels: BTreeMap::new(),
            volumes: BTreeSet::new(),
            isolates: true,
            release: RELEASE.to_owned(),
            platform: platform(),
        };
        let (mut updates, mut changes) = connection.open(ServeNode { node }).await?;
        changes.expect().await?;
        updates.send(&AgentUpdate::Containers(Vec::new())).await?;
        Ok(Self { number, connection, updates, changes })
    }

    async fn serve(
        mut self,
        masters: mpsc::Sender<(Connection, NodeGrant)>,
        tasks: mpsc::Sender<(usize, Vec<GrantId>)>,
    ) -> Result<!> {
        let beat = async {
            let mut heartbeat = interval(HEARTBEAT_INTERVAL);
            loop {
                heartbeat.tick().await;
                self.updates.send(&AgentUpdate::Heartbeat).await?;
            }
        };
        let listen = async {
            let mut known = BTreeSet::new();
            loop {
                let change = self.changes.expect().await?;
                ensure!(change.ended.is_empty(), "grants ended: {:?}", change.ended);
                let mut placed = Vec::new();
                for grant in change.granted.into_iter().filter(|grant| known.insert(grant.id)) {
                    match grant.master {
                        Some(_) => masters.send((self.connection.clone(), grant)).await?,
                        None => placed.push(grant.id),
                    }
                }
                if !placed.is_empty() {
                    tasks.send((self.number, placed)).await?;
                }
            }
        };
        tokio::select! {
            ended = beat => ended,
            ended = listen => ended,
        }
    }
}

/// Nobody dials it.
fn address(node: usize) -> Address {
    format!("{}:7601", Ipv4Addr::from(u32::from(Ipv4Addr::new(127, 1, 0, 0)) + node as u32))
}

fn platform() -> String {
    format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS)
}
