//! Jobs, as people submit and watch them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::container::{Artifacts, ContainerRole, ContainerState, Executable, Process};
use crate::figures::Figures;
use crate::master::Placement;
use crate::{BlobHash, JobId, Name, Resources, TenantName, UnixMillis};

/// Set to a path, this makes a job's executable write its [`Description`] there as JSON, and exit.
pub const DESCRIBE_VARIABLE: &str = "SQUALL_DESCRIBE";

/// What an executable says of the job in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    pub version: u32,
    pub name: Name,
    pub priority: i32,
    pub smallest_unit: Unit,
    pub singleton: bool,
    /// The managed state that the build declares. Only masters read into it.
    pub outline: BTreeMap<String, String>,
    /// Those that it serves by DRPC.
    pub functions: BTreeSet<String>,
    /// Secrets to put in the environment of its processes, by variable.
    pub secrets: BTreeMap<String, Name>,
}

/// A job by name. With no tenant, it is the caller's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRef {
    pub tenant: Option<TenantName>,
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSpec {
    /// Higher goes first within the tenant.
    pub priority: i32,
    pub artifacts: Artifacts,
    pub master: Process,
    pub master_resources: Resources,
    /// As the job declares it. See [`Self::unit`].
    pub smallest_unit: Unit,
    pub layout: Layout,
    /// Its workers and tasks run only while their node holds a lease, and are replaced only once
    /// they are known to be gone.
    pub singleton: bool,
    /// The managed state that the build declares. Only masters read into it.
    pub outline: BTreeMap<String, String>,
    /// Those that it serves by DRPC.
    pub functions: BTreeSet<String>,
    /// The only secrets that the job's containers can get.
    pub secrets: BTreeSet<Name>,
}

impl JobSpec {
    /// A job whose master is its program, run with no arguments, and that declares nothing else.
    pub fn plain(program: BlobHash, smallest_unit: Unit) -> Self {
        let (args, env, definition) = Default::default();
        Self {
            priority: 0,
            artifacts: Artifacts { program, files: None },
            master: Process { executable: Executable::Program, args, env, definition },
            master_resources: Resources::MASTER,
            smallest_unit,
            layout: Layout::default(),
            singleton: false,
            outline: BTreeMap::new(),
            functions: BTreeSet::new(),
            secrets: BTreeSet::new(),
        }
    }

    /// The smallest unit, under the layout.
    pub fn unit(&self) -> Unit {
        let count = self.layout.workers.unwrap_or(self.smallest_unit.count);
        Unit { count, ..self.smallest_unit.clone() }
    }
}

/// The revision of a job as submitted. Each update, rebalance and rollback makes a higher one.
pub const FIRST_REVISION: u32 = 1;

/// What `rebalance` has overridden.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// For a command job, its count.
    pub workers: Option<u32>,
    /// By component. An update may leave names here that the job no longer has.
    pub parallelism: BTreeMap<String, u32>,
}

/// As `rebalance` is told it.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let workers = self.workers.map(|count| format!("--workers {count}"));
        let tasks = self.parallelism.iter().map(|(name, n)| format!("--parallelism {name}={n}"));
        f.write_str(&Vec::from_iter(workers.into_iter().chain(tasks)).join(" "))
    }
}

/// The least that a job needs, beside its master, in order to make progress.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unit {
    pub each: Resources,
    pub count: u32,
    pub placement: Placement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobState {
    Pending,
    Running,
    Inactive,
    Succeeded,
    Failed,
    Killed,
}

impl JobState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Killed)
    }

    /// Whether it has ended without succeeding.
    pub fn has_failed(self) -> bool {
        matches!(self, Self::Failed | Self::Killed)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSummary {
    pub id: JobId,
    pub name: Name,
    pub tenant: TenantName,
    pub state: JobState,
    /// Why it is pending, degraded or ended. Empty when all is well.
    pub reason: String,
    pub priority: i32,
    pub submitted: UnixMillis,
    pub used: Resources,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    pub summary: JobSummary,
    /// The live containers, and the latest of those that have ended.
    pub containers: Vec<ContainerStatus>,
    pub report: JobReport,
    pub revisions: Revisions,
    /// When the state that it was submitted with had been written.
    pub resumes_from: Option<UnixMillis>,
}

/// The numbers in a job's status. An ended job has none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobDigest {
    pub summary: JobSummary,
    /// Of the containers that its status lists.
    pub restarts: u64,
    pub components: BTreeMap<String, ComponentStats>,
    /// With no task's own.
    pub figures: Figures,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revisions {
    pub current: u32,
    pub layout: Layout,
    /// The latest few, oldest first. Only the last can be under way.
    pub changes: Vec<JobChange>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobChange {
    /// The one that it makes.
    pub revision: u32,
    pub kind: ChangeKind,
    pub phase: ChangePhase,
    /// Why it was declined or rolled back.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeKind {
    Update,
    Rebalance,
    Rollback,
    /// A rebalance that the job's master asked for.
    Autoscale,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangePhase {
    /// For the master to hand over.
    Waiting,
    Trial,
    /// It failed its trial, and what ran before is starting again.
    RollingBack,
    Done,
    Declined,
    RolledBack,
}

impl ChangePhase {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Done | Self::Declined | Self::RolledBack)
    }
}

impl fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Update => "update",
            Self::Rebalance => "rebalance",
            Self::Rollback => "rollback",
            Self::Autoscale => "autoscaling",
        })
    }
}

impl fmt::Display for JobChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phase = match self.phase {
            ChangePhase::Waiting => "waits for the master to hand over",
            ChangePhase::Trial => "is on trial",
            ChangePhase::RollingBack => "is being rolled back",
            ChangePhase::Done => "is done",
            ChangePhase::Declined => "was declined",
            ChangePhase::RolledBack => "was rolled back",
        };
        write!(f, "the {} to revision {} {phase}", self.kind, self.revision)?;
        if self.reason.is_empty() { Ok(()) } else { write!(f, ": {}", self.reason) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContainerStatus {
    pub role: ContainerRole,
    pub slot: u32,
    pub node: Name,
    pub resources: Resources,
    /// `None` until the master launches something in the grant.
    pub state: Option<ContainerState>,
    pub restarts: u32,
    /// Why it ended or last restarted.
    pub reason: String,
}

/// What a master says of its job. The manager acts on `ready`, hides secrets, and passes it on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobReport {
    /// Whether the job's work has started.
    pub ready: bool,
    /// Progress or trouble, in words.
    pub note: String,
    pub components: BTreeMap<String, ComponentStats>,
    pub errors: Vec<ErrorReport>,
    pub figures: Figures,
    /// The latest, oldest first. The manager keeps these itself.
    pub events: VecDeque<JobEvent>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobEvent {
    pub at: UnixMillis,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ComponentStats {
    pub tasks: u32,
    pub emitted: u64,
    pub acked: u64,
    pub failed: u64,
    /// The user's own metrics, summed over tasks.
    pub metrics: BTreeMap<String, f64>,
}

/// One kind of failure in one component.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorReport {
    pub component: String,
    pub cause: String,
    pub count: u64,
    pub last_seen: UnixMillis,
    /// A tuple that failed so, as JSON, cut short if long.
    pub sample: Option<String>,
    pub backtrace: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogQuery {
    pub follow: bool,
    pub since: Option<UnixMillis>,
}

/// Whole lines that one container wrote to one stream at about one time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogChunk {
    pub at: UnixMillis,
    pub role: ContainerRole,
    pub slot: u32,
    pub stderr: bool,
    pub bytes: Vec<u8>,
}

impl LogChunk {
    const GAP: &str = "squall: logs from node ";

    /// Stands in for the logs of a node that cannot be read. No filter hides it.
    pub fn gap(at: UnixMillis, node: &str, cause: impl std::fmt::Display) -> Self {
        let bytes = format!("{}{node} are missing: {cause}\n", Self::GAP).into_bytes();
        Self { at, role: ContainerRole::Master, slot: 0, stderr: true, bytes }
    }

    pub fn is_gap(&self) -> bool {
        self.role == ContainerRole::Master && self.bytes.starts_with(Self::GAP.as_bytes())
    }
}
