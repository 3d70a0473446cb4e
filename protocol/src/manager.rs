//! What a manager serves. Where a tenant is optional, the default is the caller's own.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::access::{AuditEntry, Hidden, Issued, Role, Token, TokenInfo, TokenRole};
use crate::agent::{GrantChange, NodeSpec};
use crate::call::service;
use crate::cluster::{Backup, ReadClock, RemoveManager, ShowAuthority, WatchManagers};
use crate::drpc::{Drpc, Outcome};
use crate::job::{JobDigest, JobRef, JobSpec, JobStatus, JobSummary, Layout, LogChunk, LogQuery};
use crate::master::{Allocation, Record};
use crate::tenant::{QuotaChange, TenantInfo};
use crate::{
    Address, BlobHash, GrantId, JobId, ManagerId, Name, Resources, TenantName, TokenId, UnixMillis,
};

service! {
    ManagerCall {
        Redeem -> Issued,
        Renew -> Issued,
        CreateToken -> Token,
        ListTokens -> Vec<TokenInfo>,
        RevokeToken -> (),
        ReadAudit -> Vec<AuditEntry>,
        SetTenants -> (),
        ListTenants -> Vec<TenantInfo>,
        RemoveTenant -> (),
        SetSecret -> (),
        ListSecrets -> Vec<Name>,
        RemoveSecret -> (),
        ListNodes -> Vec<NodeInfo>,
        DescribeCluster -> ClusterInfo,
        WatchManagers -> Vec<Address>,
        RemoveManager -> (),
        Backup -> u64,
        Upload -> UploadStep,
        Download -> u64,
        Submit -> JobId,
        ListJobs -> Vec<JobSummary>,
        Status -> JobStatus,
        Logs -> Vec<LogChunk>,
        Tap -> String,
        SetActive -> (),
        Kill -> (),
        Update -> Revised,
        Rebalance -> Revised,
        Rollback -> Revised,
        DrainNode -> (),
        RemoveNode -> (),
        WatchNode -> NodeInfo,
        ServeNode -> GrantChange,
        Provision -> Provisions,
        RunJob -> Allocation,
        ReadRecord -> Record,
        WriteRecord -> u64,
        Rescale -> (),
        ListState -> Vec<StateInfo>,
        ReadState -> (TenantName, Record),
        RemoveState -> (),
        Peer -> (),
        ReadClock -> UnixMillis,
        Drpc -> Outcome,
        Bearer -> (),
        WhoAmI -> Role,
        ShowAuthority -> Vec<u8>,
        Survey -> JobDigest,
    }
}

macro_rules! messages {
    ($($message:item)*) => {
        $(#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)] $message)*
    };
}

messages! {
    /// The one call that needs no certificate. Redeeming twice with one key counts once.
    pub struct Redeem {
        pub token: TokenId,
        pub secret: Hidden,
        /// A SubjectPublicKeyInfo, in DER.
        pub public_key: Vec<u8>,
        /// A token for another purpose is refused, and not used up.
        pub purpose: Purpose,
    }

    pub enum Purpose {
        Login,
        Agent,
        Manager,
    }

    /// A fresh certificate for the caller's identity.
    pub struct Renew {
        pub public_key: Vec<u8>,
    }

    /// A call that a manager makes for the holder of an HTTP token, and with that token's rights
    /// alone. The replies are the call's own.
    pub struct Bearer {
        pub token: TokenId,
        pub secret: Hidden,
        /// A [`ManagerCall`], encoded, so that nesting cannot exhaust the decoder's stack.
        pub call: Hidden,
    }

    pub struct WhoAmI;

    pub struct CreateToken {
        pub name: Option<Name>,
        pub role: TokenRole,
        pub uses: u32,
        pub ttl: Duration,
    }

    pub struct ListTokens;

    /// Also revokes every certificate that the token bought, but for managers that have joined.
    pub struct RevokeToken {
        pub token: TokenId,
    }

    /// The latest entries, oldest first.
    pub struct ReadAudit {
        pub tenant: Option<TenantName>,
    }

    /// All or nothing. Missing parents are created.
    pub struct SetTenants {
        pub changes: Vec<(TenantName, QuotaChange)>,
        /// Start each from the defaults, as `tenant apply` does.
        pub reset: bool,
    }

    pub struct ListTenants;

    pub struct RemoveTenant {
        pub tenant: TenantName,
    }

    pub struct SetSecret {
        pub tenant: Option<TenantName>,
        pub name: Name,
        pub value: Hidden,
    }

    pub struct ListSecrets {
        pub tenant: Option<TenantName>,
    }

    pub struct RemoveSecret {
        pub tenant: Option<TenantName>,
        pub name: Name,
    }

    pub struct ListNodes;

    pub enum NodeState {
        Ready,
        Draining,
        Lost,
    }

    pub struct NodeInfo {
        pub spec: NodeSpec,
        pub state: NodeState,
        pub used: Resources,
        pub containers: u32,
        /// When its drain ends what is still there.
        pub drain_deadline: Option<UnixMillis>,
    }

    pub struct DrainNode {
        pub node: Name,
        /// How long its jobs have to leave. `None` ends the drain.
        pub within: Option<Duration>,
    }

    /// Forgets a node that is lost or drained, and revokes its agent's credentials.
    pub struct RemoveNode {
        pub node: Name,
    }

    /// Streams each change.
    pub struct WatchNode {
        pub node: Name,
    }

    pub struct DescribeCluster;

    pub struct ClusterInfo {
        pub managers: Vec<ManagerInfo>,
    }

    pub struct ManagerInfo {
        pub id: ManagerId,
        pub address: Address,
        pub leader: bool,
        pub voter: bool,
        /// Whether it has answered the leader within the last second.
        pub reachable: bool,
    }

    /// After [`UploadStep::Send`], the caller writes the raw bytes and awaits `Stored`. What a
    /// container uploads is part of its job's state: see [`Record`].
    pub struct Upload {
        pub tenant: Option<TenantName>,
        pub hash: BlobHash,
        pub bytes: u64,
    }

    pub enum UploadStep {
        Send,
        /// Synced by a majority. The first reply, if the blob is already there.
        Stored,
    }

    /// The reply is the length, and the raw bytes follow.
    pub struct Download {
        pub tenant: TenantName,
        pub hash: BlobHash,
    }

    /// Refused with `NotFound` if an artifact has not been uploaded.
    pub struct Submit {
        pub job: JobRef,
        pub spec: JobSpec,
        /// What the program was built for, as in `x86_64-linux`.
        pub platform: String,
        /// Drop the state that is kept under its name, or that the job it updates has.
        pub fresh: bool,
    }

    /// Replaces the live job of that name, or else submits it.
    pub struct Update {
        pub submit: Submit,
        /// How long the master has to hand over, and then the new revision to become ready.
        pub patience: Duration,
    }

    pub struct Rebalance {
        pub job: JobRef,
        /// On top of the present one, unless `reset`.
        pub layout: Layout,
        pub reset: bool,
        pub patience: Duration,
    }

    /// Returns to what ran before the last change, or before the one on trial.
    pub struct Rollback {
        pub job: JobRef,
        pub patience: Duration,
    }

    /// A change has been stored. The job's status tells what becomes of it.
    pub struct Revised {
        pub job: JobId,
        pub revision: u32,
    }

    /// With no tenant: all that the caller may see.
    pub struct ListJobs {
        pub tenant: Option<TenantName>,
    }

    /// Streams a digest of each job that [`ListJobs`] lists.
    pub struct Survey {
        pub tenant: Option<TenantName>,
    }

    pub struct Status {
        pub job: JobRef,
        /// Stream each change, until the job has ended.
        pub watch: bool,
    }

    /// Streams the logs of all the job's containers. An empty reply marks the end of what was
    /// already written. Following ends when the job does.
    pub struct Logs {
        pub job: JobRef,
        pub query: LogQuery,
    }

    /// Streams samples from the job's master.
    pub struct Tap {
        pub job: JobRef,
        pub component: String,
    }

    pub struct SetActive {
        pub job: JobRef,
        pub active: bool,
    }

    /// Returns once stored. The job drains for at most `wait`.
    pub struct Kill {
        pub job: JobRef,
        pub wait: Duration,
    }

    /// An agent's session. The agent sends [`crate::agent::AgentUpdate`]s.
    pub struct ServeNode {
        pub node: NodeSpec,
    }

    /// What an agent needs, once, for a grant on its node.
    pub struct Provision {
        pub grant: GrantId,
        /// The container's key, if it needs a certificate.
        pub public_key: Option<Vec<u8>>,
    }

    pub struct Provisions {
        pub certificate: Option<Vec<u8>>,
        /// Those that the job declared.
        pub secrets: BTreeMap<Name, Hidden>,
    }

    /// A master's session. The master sends [`crate::master::MasterUpdate`]s. The job's grants
    /// stay as they are until its first `Want`.
    pub struct RunJob {
        pub attempt: u32,
    }

    pub struct ReadRecord;

    /// Applies if `record.version` is the stored version. The reply is the new one.
    pub struct WriteRecord {
        pub attempt: u32,
        pub record: Record,
    }

    /// A master's [`Rebalance`] of its own job. It gives way to any change that a person makes.
    pub struct Rescale {
        pub attempt: u32,
        pub layout: Layout,
    }

    /// With no tenant: all that the caller may see.
    pub struct ListState {
        pub tenant: Option<TenantName>,
    }

    /// A record that has a checkpoint.
    pub struct StateInfo {
        pub tenant: TenantName,
        pub name: Name,
        pub bytes: u64,
        pub written: UnixMillis,
        /// Whether a live job has it.
        pub in_use: bool,
    }

    /// Whoever may read it may download its blobs.
    pub struct ReadState {
        pub job: JobRef,
    }

    /// Refused while a job runs with it. A job that has been killed drops it as it ends.
    pub struct RemoveState {
        pub job: JobRef,
    }

    /// Opens a stream between managers. What follows is private to them.
    pub struct Peer;
}
