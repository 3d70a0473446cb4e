//! What goes into the log, and what applying it reports. Add variants only at the end.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_protocol::access::{Hidden, TokenRole};
use squall_protocol::agent::NodeSpec;
use squall_protocol::container::Exit;
use squall_protocol::job::{JobReport, JobSpec, JobState, Layout};
use squall_protocol::master::Record;
use squall_protocol::tenant::QuotaChange;
use squall_protocol::{
    BlobHash, CredentialId, GrantId, JobId, ManagerId, Name, NodeId, Refusal, RequestId,
    TenantName, TokenId, UnixMillis,
};

use super::{BlobId, Grant, Lingering, Observed, Verdict};
use crate::scheduler::Placed;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    /// The proposer's clock. Applying reads no other.
    pub at: UnixMillis,
    /// A request that has succeeded is not applied again.
    pub request: Option<RequestId>,
    /// Who asked, for the audit log. Refused if they have been revoked since.
    pub by: Option<CredentialId>,
    pub command: Command,
}

/// Raft prints entries in its own diagnostics, where a job's arguments do not belong.
impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "proposal of {}", self.at)
    }
}

/// The id or version that a command produced, if it produces one.
pub type Outcome = Result<u64, Refusal>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    CreateToken {
        name: Option<Name>,
        role: TokenRole,
        uses: u32,
        ttl: Duration,
        secret_hash: [u8; 32],
    },
    Redeem {
        token: TokenId,
        key_hash: [u8; 32],
        valid_until: UnixMillis,
    },
    Renew {
        credential: CredentialId,
        valid_until: UnixMillis,
    },
    RevokeToken(TokenId),
    SetTenants {
        changes: Vec<(TenantName, QuotaChange)>,
        reset: bool,
    },
    RemoveTenant(TenantName),
    SetSecret {
        tenant: TenantName,
        name: Name,
        value: Hidden,
    },
    RemoveSecret {
        tenant: TenantName,
        name: Name,
    },
    ReserveBlob {
        tenant: TenantName,
        hash: BlobHash,
        bytes: u64,
    },
    StoreBlob(BlobId),
    AbandonBlob(BlobId),
    Submit {
        tenant: TenantName,
        name: Name,
        spec: Box<JobSpec>,
        platform: String,
        fresh: bool,
    },
    SetActive {
        job: JobId,
        active: bool,
    },
    Kill {
        job: JobId,
        wait: Duration,
    },
    WriteRecord {
        job: JobId,
        attempt: u32,
        record: Record,
    },
    RegisterNode {
        node: NodeId,
        spec: NodeSpec,
    },
    LoseNode(NodeId),
    /// Each is checked on its own, and skipped whole if it no longer holds.
    Place(Vec<Placed>),
    EndGrants(Vec<Ending>),
    /// How the process of a grant that has already ended turned out to exit.
    NoteExit {
        job: JobId,
        grant: GrantId,
        exit: Exit,
    },
    SetReady {
        job: JobId,
        ready: bool,
    },
    /// Replaces that attempt, in the grant that it has.
    RestartMaster {
        job: JobId,
        attempt: u32,
        cause: String,
    },
    EndJob {
        job: JobId,
        /// If given, it ends the job only while that is its revision.
        revision: Option<u32>,
        state: JobState,
        reason: String,
        report: JobReport,
        containers: Vec<(GrantId, Observed)>,
    },
    /// Forgets what has expired.
    Sweep,
    Update {
        tenant: TenantName,
        name: Name,
        spec: Box<JobSpec>,
        platform: String,
        fresh: bool,
        patience: Duration,
    },
    Rebalance {
        job: JobId,
        layout: Layout,
        reset: bool,
        patience: Duration,
    },
    Rollback {
        job: JobId,
        patience: Duration,
    },
    /// The next step of the change that makes that revision.
    Advance {
        job: JobId,
        revision: u32,
        verdict: Verdict,
    },
    /// With no time given, it ends the drain.
    DrainNode {
        node: Name,
        within: Option<Duration>,
    },
    RemoveNode(Name),
    /// The singletons of these ended grants are known to be gone.
    ForgetLingering(Vec<GrantId>),
    /// As `StoreBlob`, for what one of the job's containers uploaded.
    StoreState {
        job: JobId,
        blob: BlobId,
    },
    RemoveState {
        tenant: TenantName,
        name: Name,
    },
    /// Revokes the credential of a manager that has lost its seat.
    RemoveManager(ManagerId),
    NoteBackup,
    Rescale {
        job: JobId,
        attempt: u32,
        layout: Layout,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub grant: GrantId,
    pub reason: String,
    pub observed: Option<Observed>,
}

/// Something that an entry changed.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Set or removed.
    Tenant(TenantName),
    /// Registered, drained, lost or forgotten.
    Node(NodeId),
    Submitted(JobId),
    /// Its goal, its readiness or the stage of its change.
    Job(JobId),
    /// One has begun to wait, or been withdrawn.
    Successor(JobId),
    /// It has another spec. Precedes the end of the grants that do not suit it.
    Revised(JobId),
    /// Added or forgotten.
    Lingering(Lingering),
    MasterRestarted(JobId),
    /// Follows the end of all its grants.
    JobEnded(JobId),
    /// What is remembered of its ended containers.
    History(JobId),
    Granted(GrantId),
    /// Its placement no longer held.
    NotGranted(GrantId),
    GrantEnded {
        id: GrantId,
        grant: Grant,
        reason: Arc<str>,
    },
    /// Stored or deleted.
    Blob(BlobId),
    Revoked(CredentialId),
}
