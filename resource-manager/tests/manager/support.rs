//! Managers on threads of their own, and the other parties played by hand.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;

use squall_client::config::Config as Logins;
use squall_client::{Client, Session};
use squall_protocol::access::{Credentials, Token, TokenRole};
use squall_protocol::agent::{AgentUpdate, GrantChange, NodeSpec};
use squall_protocol::container::*;
use squall_protocol::job::{JobRef, JobSpec, JobStatus, Unit};
use squall_protocol::manager::*;
use squall_protocol::master::{Allocation, Ask, MasterUpdate};
use squall_protocol::tenant::QuotaChange;
use squall_protocol::{Address, BlobHash, GrantId, Name, Refusal, Resources, TenantName};
use squall_resource_manager::{Config, FirstStart, admin_config, start};
use squall_transport::Key;
use tempfile::{NamedTempFile, TempDir};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

const DEADLINE: Duration = Duration::from_secs(90);
pub const PLATFORM: &str = "x86_64-linux";
pub const WORKER: Resources = Resources::new(1000, 256 << 20);

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub fn tenant(text: &str) -> TenantName {
    text.parse().unwrap()
}

/// A job of the caller's own tenant.
pub fn job(text: &str) -> JobRef {
    JobRef { tenant: None, name: name(text) }
}

pub async fn soon<T>(what: &str, work: impl Future<Output = T>) -> T {
    timeout(DEADLINE, work).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

#[track_caller]
pub fn refusal<T: Debug, E: Into<squall_client::Error>>(result: Result<T, E>) -> Refusal {
    match result.map_err(Into::into) {
        Err(squall_client::Error::Refused(refusal)) => refusal,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

#[track_caller]
pub fn assert_says(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "expected {words:?} in {text:?}");
}

/// Its runtime ends with it, so that nothing of it is left when it starts again.
pub struct Daemon {
    pub address: Address,
    stop: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Daemon {
    pub async fn start(data: &Path, first_start: Option<FirstStart>) -> anyhow::Result<Self> {
        // An address of this process's own, so that no other test takes the port of a restart.
        let ip = std::net::Ipv4Addr::from(0x7f40_0000 + std::process::id());
        let config = Config {
            data: data.into(),
            listen: (ip, 0).into(),
            advertise: None,
            lost_after: squall_resource_manager::DEFAULT_LOST_AFTER,
            first_start,
        };
        let ((started, starting), (stop, stopping)) = (oneshot::channel(), oneshot::channel());
        let run = async move {
            let mut manager = match start(config).await {
                Ok(manager) => manager,
                Err(error) => return drop(started.send(Err(error))),
            };
            started.send(Ok(manager.address().clone())).unwrap();
            tokio::select! {
                error = manager.wait() => panic!("the manager failed: {error:#}"),
                _ = stopping => {}
            }
            manager.shut_down().await;
        };
        let thread = std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(run));
        match soon("the manager to start", starting).await? {
            Ok(address) => Ok(Self { address, stop: Some((stop, thread)) }),
            Err(error) => {
                thread.join().unwrap();
                Err(error)
            }
        }
    }

    pub fn stop(&mut self) {
        if let Some((stop, thread)) = self.stop.take() {
            drop(stop);
            assert!(thread.join().is_ok() || std::thread::panicking(), "the manager panicked");
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.stop();
    }
}

pub struct Cluster {
    pub managers: Vec<Daemon>,
    pub admin: Client,
    pub admin_credentials: Credentials,
    home: TempDir,
}

pub fn client(credentials: &Credentials, managers: Vec<Address>) -> Client {
    Client::with_credentials(credentials, managers).unwrap().with_patience(DEADLINE)
}

impl Cluster {
    pub async fn start(managers: usize) -> Self {
        let home = tempfile::tempdir().unwrap();
        let data = home.path().join("0");
        let first = Daemon::start(&data, Some(FirstStart::Init)).await.unwrap();
        let login = Logins::load(&admin_config(&data)).unwrap().contexts.pop_first().unwrap().1;
        let admin = client(&login.credentials, login.managers);
        let mut cluster =
            Self { managers: vec![first], admin, admin_credentials: login.credentials, home };
        for _ in 1..managers {
            cluster.add_manager().await;
        }
        cluster
    }

    pub fn data(&self, manager: usize) -> PathBuf {
        self.home.path().join(manager.to_string())
    }

    pub async fn add_manager(&mut self) {
        let join = FirstStart::Join(self.token(TokenRole::Manager).await);
        let daemon = Daemon::start(&self.data(self.managers.len()), Some(join)).await.unwrap();
        self.managers.push(daemon);
        self.admin.refresh_managers().await.unwrap();
    }

    pub async fn restart(&mut self, manager: usize) {
        self.managers[manager].stop();
        self.managers[manager] = Daemon::start(&self.data(manager), None).await.unwrap();
        self.admin.set_managers(self.managers.iter().map(|it| it.address.clone()).collect());
    }

    pub async fn leader(&self) -> usize {
        let managers = self.admin.call(DescribeCluster).await.unwrap().managers;
        let leader = managers.into_iter().find(|manager| manager.leader).unwrap();
        self.managers.iter().position(|daemon| daemon.address == leader.address).unwrap()
    }

    pub async fn token(&self, role: TokenRole) -> Token {
        let create = CreateToken { name: None, role, uses: 1, ttl: Duration::from_secs(3600) };
        self.admin.call(create).await.unwrap()
    }

    pub async fn set_tenant(&self, name: &str, change: QuotaChange) {
        let changes = vec![(tenant(name), change)];
        self.admin.call(SetTenants { changes, reset: false }).await.unwrap();
    }

    /// Creates the tenant if need be.
    pub async fn user(&self, of: &str) -> Client {
        self.set_tenant(of, QuotaChange::default()).await;
        redeem(&self.token(TokenRole::User(tenant(of))).await, Purpose::Login).await
    }

    pub async fn agent(&self, node: NodeSpec) -> Agent {
        let token = self.token(TokenRole::Agent).await;
        let client = redeem(&token, Purpose::Agent).await;
        let session = client.open(ServeNode { node: node.clone() }).await.unwrap();
        let authority = self.admin_credentials.authority.clone();
        Agent::new(client, node, authority, session)
    }
}

pub async fn redeem(token: &Token, purpose: Purpose) -> Client {
    let (credentials, managers) =
        squall_client::redeem(token, &Key::generate(), purpose).await.unwrap();
    client(&credentials, managers)
}

pub fn node(text: &str) -> NodeSpec {
    NodeSpec {
        name: name(text),
        address: "127.0.0.1:1".to_owned(),
        capacity: Resources::new(8000, 8 << 30),
        labels: BTreeMap::new(),
        volumes: Default::default(),
        isolates: true,
        release: squall_protocol::RELEASE.to_owned(),
        platform: PLATFORM.to_owned(),
    }
}

pub fn hash(bytes: &[u8]) -> BlobHash {
    BlobHash(blake3::hash(bytes).into())
}

pub async fn upload(user: &Client, bytes: &[u8]) -> squall_client::Result<BlobHash> {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    user.upload(None, hash(bytes), file.path()).await.map(|()| hash(bytes))
}

pub fn spec(program: BlobHash) -> JobSpec {
    JobSpec::plain(program, Unit { each: WORKER, count: 1, placement: Default::default() })
}

/// The job's program is its name, in bytes.
pub async fn submission(user: &Client, name: &str) -> Submit {
    let spec = spec(upload(user, name.as_bytes()).await.unwrap());
    Submit { job: job(name), spec, platform: PLATFORM.to_owned(), fresh: false }
}

pub async fn submit(user: &Client, name: &str) {
    user.call(submission(user, name).await).await.unwrap();
}

pub async fn status_when(
    user: &Client,
    name: &str,
    holds: impl Fn(&JobStatus) -> bool,
) -> JobStatus {
    let (mut watch, mut last) = (user.watch(job(name)), None);
    let wait = async { while !holds(last.insert(watch.next().await.unwrap())) {} };
    let reached = timeout(DEADLINE, wait).await.is_ok();
    assert!(reached, "the status stayed at {last:#?}");
    last.unwrap()
}

/// An agent that runs nothing, and sends heartbeats until it is dropped or told to stop.
pub struct Agent {
    pub client: Client,
    pub node: NodeSpec,
    pub connection: squall_transport::Connection,
    pub grants: BTreeMap<GrantId, NodeGrant>,
    pub ended: BTreeMap<GrantId, String>,
    pub changes: squall_transport::Replies<GrantChange>,
    pub heartbeats: tokio_util::task::AbortOnDropHandle<()>,
    updates: tokio::sync::mpsc::Sender<AgentUpdate>,
    authority: Vec<u8>,
}

impl Agent {
    fn new(
        client: Client,
        node: NodeSpec,
        authority: Vec<u8>,
        session: Session<GrantChange>,
    ) -> Self {
        let Session { connection, mut sender, replies: changes } = session;
        let (updates, mut queue) = tokio::sync::mpsc::channel(16);
        let heartbeats = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let update = timeout(Duration::from_millis(250), queue.recv()).await;
                let Some(update) = update.unwrap_or(Some(AgentUpdate::Heartbeat)) else { return };
                if sender.send(&update).await.is_err() {
                    return;
                }
            }
        }));
        let (grants, ended) = Default::default();
        Self { client, node, connection, grants, ended, changes, heartbeats, updates, authority }
    }

    pub async fn reconnect(&mut self) {
        let session = self.client.open(ServeNode { node: self.node.clone() }).await.unwrap();
        *self = Self::new(self.client.clone(), self.node.clone(), self.authority.clone(), session);
    }

    pub async fn next_change(&mut self) {
        let change = loop {
            let reply = soon("a change of grants", self.changes.expect()).await;
            match reply.map_err(squall_client::Error::from) {
                // On a busy host, several managers may elect another leader at any time.
                Err(error) if error.is_transient() && self.client.managers().len() > 1 => {
                    self.reconnect().await;
                }
                reply => break reply.unwrap(),
            }
        };
        if change.complete {
            self.grants.clear();
        }
        self.grants.extend(change.granted.into_iter().map(|grant| (grant.id, grant)));
        self.grants.retain(|id, _| !change.ended.iter().any(|(ended, _)| ended == id));
        self.ended.extend(change.ended);
    }

    pub async fn grant(&mut self, wanted: impl Fn(&NodeGrant) -> bool) -> NodeGrant {
        loop {
            if let Some(grant) = self.grants.values().find(|grant| wanted(grant)) {
                return grant.clone();
            }
            self.next_change().await;
        }
    }

    pub async fn master_grant(&mut self, job: &str, attempt: u32) -> NodeGrant {
        let is_attempt = |launch: &Launch| launch.epoch.attempt == attempt;
        self.grant(|it| it.job_name == name(job) && it.master.as_ref().is_some_and(is_attempt))
            .await
    }

    pub async fn why_ended(&mut self, grant: GrantId) -> String {
        while !self.ended.contains_key(&grant) {
            self.next_change().await;
        }
        self.ended[&grant].clone()
    }

    pub async fn report(&self, grant: &NodeGrant, state: ContainerState) {
        let report = ContainerReport {
            grant: grant.id,
            job: grant.job,
            slot: grant.slot,
            role: grant.master.as_ref().map_or(ContainerRole::Worker, |launch| launch.role),
            epoch: grant.master.as_ref().map(|launch| launch.epoch).unwrap_or_default(),
            revision: grant.revision,
            restarts: 0,
            state,
        };
        self.updates.send(AgentUpdate::Containers(vec![report])).await.unwrap();
    }

    /// A client with the credentials of the container in that grant.
    pub async fn container(&self, grant: GrantId) -> Client {
        let key = Key::generate();
        let provision = Provision { grant, public_key: Some(key.public()) };
        let certificate = self.client.call(provision).await.unwrap().certificate.unwrap();
        let credentials =
            Credentials { authority: self.authority.clone(), certificate, key: key.to_der() };
        client(&credentials, self.client.managers())
    }

    /// Plays the job's first master.
    pub async fn run_master(&mut self, job: &str) -> Master {
        let grant = self.master_grant(job, 1).await;
        let client = self.container(grant.id).await;
        let session = client.open(RunJob { attempt: 1 }).await.unwrap();
        Master { grant, client, session }
    }
}

pub fn exited(code: i32, reason: &str) -> ContainerState {
    ContainerState::Exited(Exit { kind: ExitKind::Code(code), reason: reason.to_owned() })
}

pub struct Master {
    pub grant: NodeGrant,
    pub client: Client,
    pub session: Session<Allocation>,
}

impl Master {
    pub async fn send(&mut self, update: MasterUpdate) {
        self.session.sender.send(&update).await.unwrap();
    }

    pub async fn want(&mut self, each: Resources, slots: u32) {
        let ask = Ask { each, slots: (0..slots).collect(), ..Ask::default() };
        self.send(MasterUpdate::Want { ask, give_up: Vec::new() }).await;
    }

    pub async fn allocation(&mut self, holds: impl Fn(&Allocation) -> bool) -> Allocation {
        loop {
            let allocation = soon("an allocation", self.session.replies.expect()).await.unwrap();
            if holds(&allocation) {
                return allocation;
            }
        }
    }

    pub async fn workers(&mut self, count: u32) -> Allocation {
        self.want(WORKER, count).await;
        self.allocation(|allocation| allocation.grants.len() == count as usize).await
    }

    pub async fn finish(&mut self, reason: &str) {
        let (reason, report) = (reason.to_owned(), Default::default());
        self.send(MasterUpdate::Finish { succeeded: true, reason, report }).await;
    }

    /// Why the manager ends the session.
    pub async fn refusal(&mut self) -> Refusal {
        loop {
            if let ended @ Err(_) = soon("a refusal", self.session.replies.expect()).await {
                return refusal(ended);
            }
        }
    }
}
