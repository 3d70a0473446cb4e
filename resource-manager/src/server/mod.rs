//! Serves the manager's calls: connections, then one authorisation, then the call's handler.

mod access;
mod authorize;
mod backups;
mod bearers;
mod changes;
mod checks;
mod drpc;
mod jobs;
mod leading;
mod limits;
mod logs;
mod members;
mod pace;
mod seats;
mod sessions;
mod transfers;

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use squall_protocol::access::Identity;
use squall_protocol::cluster::{ReadClock, ShowAuthority};
use squall_protocol::manager::*;
use squall_protocol::{BlobHash, Call, ManagerId, Refusal, Request, RequestId, TenantName};
use squall_transport::{
    Authority, Connection, Endpoint, Error, Incoming, Receiver, Result, Sender,
};
use tokio::sync::{OwnedSemaphorePermit, RwLock, Semaphore};
use tokio::task::{JoinError, JoinSet};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::authorize::{Caller, Who, authorize};
use crate::blobs::{BlobStore, Locks};
use crate::leader::Topic;
use crate::peers::Peers;
use crate::raft::Raft;
use crate::replica::{Replica, now};
use crate::state::{Command, Outcome, Proposal, State};

/// A peer with no certificate has one call to make.
const ANONYMOUS_CONNECTION_LIFE: Duration = Duration::from_secs(30);
/// Requests that one connection may be in the middle of sending, each up to a frame in size.
const PARTIAL_REQUESTS: usize = 8;

pub struct Server {
    pub id: ManagerId,
    pub raft: Raft,
    pub replica: Arc<Replica>,
    pub blobs: BlobStore,
    pub authority: Authority,
    peers: Peers,
    /// Cancelled when this manager stops leading, and while it does not lead.
    term: Mutex<CancellationToken>,
    limits: limits::Limits,
    links: sessions::Links,
    agents_turns: pace::Turns,
    last_session: AtomicU64,
    uploads: Locks<(TenantName, BlobHash)>,
    /// Read while a blob is counted as stored, and written while the voters change.
    voters: RwLock<()>,
    admissions: tokio::sync::Mutex<()>,
}

/// One authorised call.
struct Exchange<'a> {
    server: &'a Server,
    connection: &'a Connection,
    caller: Caller,
    request: RequestId,
    sender: &'a mut Sender,
}

/// A panic is a broken invariant, and takes the manager down so that another can lead.
fn propagate_panic(ended: Result<(), JoinError>) {
    if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
        resume_unwind(panic);
    }
}

impl Server {
    pub fn new(
        id: ManagerId,
        raft: Raft,
        replica: Arc<Replica>,
        blobs: BlobStore,
        authority: Authority,
        peers: Peers,
    ) -> Self {
        let term = CancellationToken::new();
        term.cancel();
        Self {
            id,
            raft,
            replica,
            blobs,
            authority,
            peers,
            term: Mutex::new(term),
            limits: Default::default(),
            links: Default::default(),
            agents_turns: Default::default(),
            last_session: Default::default(),
            uploads: Default::default(),
            voters: Default::default(),
            admissions: Default::default(),
        }
    }

    /// Returns when the endpoint closes.
    pub async fn serve(self: Arc<Self>, endpoint: Endpoint) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(ended) = connections.join_next() => propagate_panic(ended),
                connection = endpoint.accept() => match connection {
                    Some(connection) => drop(connections.spawn(self.clone().attend(connection))),
                    None => return,
                },
            }
        }
    }

    async fn attend(self: Arc<Self>, connection: Connection) {
        let _counted = match self.limits.open_connection(connection.peer()) {
            Ok(counted) => counted,
            Err(refusal) => return connection.close(&refusal.to_string()),
        };
        let mut calls = JoinSet::new();
        let partial = Arc::new(Semaphore::new(PARTIAL_REQUESTS));
        let accept_calls = async {
            loop {
                let next = async {
                    let turn = partial.clone().acquire_owned().await.expect("never closed");
                    connection.accept().await.map(|incoming| (incoming, turn))
                };
                tokio::select! {
                    Some(ended) = calls.join_next() => propagate_panic(ended),
                    next = next => match next {
                        Ok((incoming, turn)) => {
                            calls.spawn(self.clone().answer(connection.clone(), incoming, turn));
                        }
                        Err(_) => return,
                    },
                }
            }
        };
        tokio::select! {
            () = accept_calls => {}
            why = self.trust_ends(&connection) => connection.close(why),
        }
        // Every call notices that its connection is gone, and some then have to tidy up.
        while let Some(ended) = calls.join_next().await {
            propagate_panic(ended);
        }
    }

    /// Ends sessions that were authorised once and would otherwise go on.
    async fn trust_ends(&self, connection: &Connection) -> &'static str {
        match connection.peer() {
            None => {
                sleep(ANONYMOUS_CONNECTION_LIFE).await;
                "no certificate"
            }
            Some(Identity::Member { credential, .. }) => {
                let mut revocation = self.replica.subscribe(Topic::Credential(*credential));
                loop {
                    revocation.woken().await;
                    if self.replica.read().state.has_revoked(*credential) {
                        return "the credentials have been revoked";
                    }
                }
            }
            // A master's session ends with its grant, and workers have none.
            Some(Identity::Container { .. }) => std::future::pending().await,
        }
    }

    async fn answer(
        self: Arc<Self>,
        connection: Connection,
        incoming: Incoming,
        turn: OwnedSemaphorePermit,
    ) {
        let Ok((request, mut sender, receiver)) = incoming.request().await else { return };
        drop(turn);
        let refusal = match self.admit(&connection, request, &mut sender, receiver).await {
            Err(Error::Refused(Refusal::NotLeader { .. })) => self.not_leader(),
            Err(Error::Refused(refusal)) => refusal,
            Err(Error::Frame(problem) | Error::Unusable(problem)) => Refusal::Invalid(problem),
            Ok(()) | Err(Error::Lost(_) | Error::Untrusted(_) | Error::Version) => return,
        };
        sender.refuse(&refusal).await.ok();
    }

    async fn admit(
        &self,
        connection: &Connection,
        Request { id: request, call }: Request<ManagerCall>,
        sender: &mut Sender,
        receiver: Receiver,
    ) -> Result<()> {
        if connection.certificate().is_some_and(|shown| shown.expires < SystemTime::now()) {
            connection.close("the certificate has expired");
            return Ok(());
        }
        // Only the leader's state is fresh enough to judge by. Managers must talk without one.
        let term = match call {
            ManagerCall::Peer(_) => CancellationToken::new(),
            _ => self.await_term().await?,
        };
        let (call, borne) = self.unwrap_bearer(connection, call).await?;
        let identity = borne.as_ref().map(|borne| &borne.identity).or(connection.peer());
        let caller = {
            use ManagerCall::{DescribeCluster, WatchManagers, WhoAmI};
            let state = &self.replica.read().state;
            let caller = authorize(state, identity, &call)?;
            if !matches!(call, DescribeCluster(_) | WatchManagers(_) | WhoAmI(_)) {
                self.limits.charge_request(state, &caller, &call, now().instant)?;
            }
            caller
        };
        checks::check_call(&call)?;
        // No refusal can follow raw bytes, or a function's call that may have run.
        let goes_on = matches!(
            call,
            ManagerCall::Download(_) | ManagerCall::Backup(_) | ManagerCall::Drpc(_)
        );
        let term = if goes_on { CancellationToken::new() } else { term };
        let exchange = Exchange { server: self, connection, caller, request, sender };
        tokio::select! {
            biased;
            handled = term.run_until_cancelled(Box::pin(exchange.handle(call, receiver))) => {
                handled.unwrap_or_else(|| Err(self.not_leader().into()))
            }
            refusal = self.token_lapses(borne.filter(|_| !goes_on)) => Err(refusal.into()),
        }
    }

    /// Keeps the blobs on disk in step with the state.
    pub async fn backfill(&self) -> std::io::Result<!> {
        self.blobs.keep_in_step(|| self.other_members()).await
    }
}

impl Exchange<'_> {
    async fn handle(mut self, call: ManagerCall, receiver: Receiver) -> Result<()> {
        match call {
            ManagerCall::Redeem(call) => self.redeem(call).await,
            ManagerCall::Renew(call) => self.renew(call).await,
            ManagerCall::CreateToken(call) => self.create_token(call).await,
            ManagerCall::ListTokens(_) => {
                let list = |state: &State| state.tokens.iter().map(|(id, t)| t.info(*id)).collect();
                self.read::<ListTokens>(|state| Ok(list(state))).await
            }
            ManagerCall::RevokeToken(RevokeToken { token }) => {
                self.write::<RevokeToken>(Command::RevokeToken(token)).await
            }
            ManagerCall::ReadAudit(ReadAudit { tenant }) => {
                let about = self.caller.scope(tenant);
                self.read::<ReadAudit>(|state| Ok(state.audit_entries(about.as_ref()))).await
            }
            ManagerCall::SetTenants(SetTenants { changes, reset }) => {
                self.write::<SetTenants>(Command::SetTenants { changes, reset }).await
            }
            ManagerCall::ListTenants(_) => {
                let root = self.caller.scope(None);
                self.read::<ListTenants>(|state| {
                    Ok(state.tenants_within(root.as_ref()).map(|(name, t)| t.info(name)).collect())
                })
                .await
            }
            ManagerCall::RemoveTenant(RemoveTenant { tenant }) => {
                self.write::<RemoveTenant>(Command::RemoveTenant(tenant)).await
            }
            ManagerCall::SetSecret(SetSecret { tenant, name, value }) => {
                let tenant = self.caller.tenant(tenant);
                self.write::<SetSecret>(Command::SetSecret { tenant, name, value }).await
            }
            ManagerCall::ListSecrets(ListSecrets { tenant }) => {
                let tenant = self.caller.tenant(tenant);
                self.read::<ListSecrets>(|state| {
                    Ok(state.tenant(&tenant)?.secrets.keys().cloned().collect())
                })
                .await
            }
            ManagerCall::RemoveSecret(RemoveSecret { tenant, name }) => {
                let tenant = self.caller.tenant(tenant);
                self.write::<RemoveSecret>(Command::RemoveSecret { tenant, name }).await
            }
            ManagerCall::ListNodes(_) => {
                let list = |state: &State| state.nodes.values().map(|node| node.info()).collect();
                self.read::<ListNodes>(|state| Ok(list(state))).await
            }
            ManagerCall::DescribeCluster(_) => {
                self.server.confirm_leadership().await?;
                self.sender.reply::<DescribeCluster>(&self.server.describe_cluster()).await
            }
            ManagerCall::ReadClock(_) => self.sender.reply::<ReadClock>(&now().unix).await,
            ManagerCall::ShowAuthority(_) => {
                let certificate = self.server.authority.certificate().to_vec();
                self.sender.reply::<ShowAuthority>(&certificate).await
            }
            ManagerCall::WatchManagers(_) => self.watch_managers().await,
            ManagerCall::RemoveManager(call) => self.remove_manager(call).await,
            ManagerCall::Backup(_) => self.backup().await,
            ManagerCall::Upload(call) => self.upload(call, receiver).await,
            ManagerCall::Download(call) => self.download(call).await,
            ManagerCall::Submit(call) => self.submit(call).await,
            ManagerCall::ListJobs(call) => self.list_jobs(call).await,
            ManagerCall::Survey(call) => self.survey(call).await,
            ManagerCall::Status(call) => self.status(call).await,
            ManagerCall::Logs(call) => self.logs(call).await,
            ManagerCall::Tap(call) => self.tap(call).await,
            ManagerCall::SetActive(SetActive { job, active }) => {
                let job = self.find_job(job).await?;
                self.write::<SetActive>(Command::SetActive { job, active }).await
            }
            ManagerCall::Kill(Kill { job, wait }) => {
                let job = self.find_job(job).await?;
                self.write::<Kill>(Command::Kill { job, wait }).await
            }
            ManagerCall::Update(call) => self.update(call).await,
            ManagerCall::Rebalance(call) => self.rebalance(call).await,
            ManagerCall::Rescale(call) => self.rescale(call).await,
            ManagerCall::Rollback(call) => self.roll_back(call).await,
            ManagerCall::DrainNode(DrainNode { node, within }) => {
                self.write::<DrainNode>(Command::DrainNode { node, within }).await
            }
            ManagerCall::RemoveNode(RemoveNode { node }) => {
                self.write::<RemoveNode>(Command::RemoveNode(node)).await
            }
            ManagerCall::WatchNode(call) => self.watch_node(call).await,
            ManagerCall::ServeNode(call) => self.serve_node(call, receiver).await,
            ManagerCall::Provision(call) => self.provision(call).await,
            ManagerCall::RunJob(call) => self.run_job(call, receiver).await,
            ManagerCall::ReadRecord(_) => self.read_record().await,
            ManagerCall::WriteRecord(call) => self.write_record(call).await,
            ManagerCall::ListState(ListState { tenant }) => {
                let within = self.caller.scope(tenant);
                self.read::<ListState>(|state| {
                    within.as_ref().map(|tenant| state.tenant(tenant)).transpose()?;
                    Ok(state.list_state(within.as_ref()))
                })
                .await
            }
            ManagerCall::ReadState(ReadState { job }) => {
                let tenant = self.caller.tenant(job.tenant);
                self.read::<ReadState>(|state| {
                    Ok((tenant.clone(), state.read_state(&tenant, &job.name)?))
                })
                .await
            }
            ManagerCall::RemoveState(RemoveState { job }) => {
                let (tenant, name) = (self.caller.tenant(job.tenant), job.name);
                self.write::<RemoveState>(Command::RemoveState { tenant, name }).await
            }
            ManagerCall::Peer(_) => self.peer(receiver).await,
            ManagerCall::Drpc(call) => self.drpc(call).await,
            ManagerCall::Bearer(_) => unreachable!("unwrapped, and no token is a manager's"),
            ManagerCall::WhoAmI(_) => {
                let Who::Member(role) = &self.caller.who else { unreachable!("a member's call") };
                self.sender.reply::<WhoAmI>(role).await
            }
        }
    }

    /// Commits a command as this caller's request, which applies once however often it is sent.
    async fn commit(&self, command: Command) -> Outcome {
        let (request, by) = (Some(self.request), self.caller.credential);
        self.server.propose(Proposal { at: now().unix, request, by, command }).await
    }

    async fn write<C: Call<Reply = ()>>(&mut self, command: Command) -> Result<()> {
        self.commit(command).await?;
        self.sender.reply::<C>(&()).await
    }

    /// Replies from a state that has every write acknowledged before the call.
    async fn read<C: Call>(
        &mut self,
        look: impl FnOnce(&State) -> Result<C::Reply, Refusal>,
    ) -> Result<()> {
        self.server.confirm_leadership().await?;
        let reply = look(&self.server.replica.read().state)?;
        self.sender.reply::<C>(&reply).await
    }
}
