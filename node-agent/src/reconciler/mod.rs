//! Decides what runs on a node. Grant sets, orders and exits go in; [`Action`]s come out.

mod held;
mod standing;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use squall_protocol::agent::{GrantChange, Order, Uptime};
use squall_protocol::container::{
    Artifacts, ContainerReport, ContainerState, Exit, ExitKind, Launch, NodeGrant,
};
use squall_protocol::{Address, Epoch, GrantId, JobId, Refusal, Resources, TenantName};

use self::held::{Held, HeldLaunches};
use self::standing::Prefetch;

/// Between SIGTERM and SIGKILL, when no master has chosen the time.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(2);
const REVISED: &str = "the job has moved on to a later revision";

/// Who gives an order: the job and grant from its certificate, and the attempt that it claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Master {
    pub job: JobId,
    pub grant: GrantId,
    pub attempt: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Answered by [`Reconciler::started`], if it gets that far, and [`Reconciler::exited`].
    Start { grant: Box<NodeGrant>, launch: Launch },
    /// The exit is to be reported as `exit`, whatever the process does.
    Stop { grant: GrantId, grace: Duration, exit: Exit },
    /// For the manager and the job's master.
    Report(ContainerReport),
    /// For the job's master alone: its launch has no grant here.
    Decline(ContainerReport),
    /// The grant has ended and its process is gone.
    Forget(GrantId),
    /// Answered by [`Reconciler::fetched`]. It replaces any earlier one of the job.
    Prefetch { job: JobId, tenant: TenantName, revision: u32, artifacts: Artifacts },
    /// The job's successor has taken over, or been withdrawn.
    ForgetPrefetch(JobId),
    /// The processes of leased grants are killed at that time, unless another of these follows.
    Lease { until: Uptime },
}

struct Container {
    /// Of the newest launch.
    report: ContainerReport,
    /// The newest launch, while it waits for its room or a lease.
    queued: Option<Launch>,
    /// From `Start` until the exit. It may belong to an older launch.
    process: Option<Process>,
}

struct Process {
    epoch: Epoch,
    resources: Resources,
}

#[derive(Default)]
struct Job {
    grants: BTreeSet<GrantId>,
    /// The highest that a master has shown here.
    attempt: u32,
}

#[derive(Default)]
pub struct Reconciler {
    capacity: Resources,
    version: u64,
    grants: BTreeMap<GrantId, NodeGrant>,
    jobs: BTreeMap<JobId, Job>,
    containers: BTreeMap<GrantId, Container>,
    /// By all processes, those in `leaving` too.
    used: Resources,
    /// Processes that have outlived their grants.
    leaving: BTreeSet<GrantId>,
    queued: BTreeSet<GrantId>,
    held: HeldLaunches,
    prefetches: BTreeMap<JobId, Prefetch>,
    /// The grants whose processes need the lease.
    leased: BTreeSet<GrantId>,
    lease_until: Uptime,
    uptime: Uptime,
    lingering: Vec<GrantId>,
    closed: bool,
    actions: VecDeque<Action>,
}

impl Reconciler {
    pub fn new(capacity: Resources) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn reports(&self) -> impl Iterator<Item = &ContainerReport> {
        self.containers.values().map(|container| &container.report)
    }

    /// The job of each process that may still be running.
    pub fn busy_jobs(&self) -> impl Iterator<Item = JobId> {
        self.containers.values().filter(|it| it.process.is_some()).map(|it| it.report.job)
    }

    /// Takes over what an earlier run of the agent left. It stays until a grant set says otherwise.
    pub fn adopt(&mut self, report: ContainerReport, resources: Resources) {
        let ended = matches!(report.state, ContainerState::Exited(_));
        let process = (!ended).then_some(Process { epoch: report.epoch, resources });
        if !ended {
            self.used += resources;
        }
        self.containers.insert(report.grant, Container { report, queued: None, process });
    }

    pub fn change_grants(&mut self, change: GrantChange) {
        if self.closed || change.version < self.version {
            return;
        }
        self.version = change.version;
        for (id, reason) in change.ended {
            self.end_grant(id, &reason);
        }
        if change.complete {
            let kept = change.granted.iter().map(|grant| grant.id).collect();
            self.end_grants_except(&kept, "its grant ended while the node was out of touch");
        }
        for grant in change.granted {
            self.add_grant(grant);
        }
        self.lingering = change.lingering;
        if let Some(asked_at) = change.lease {
            self.renew_lease(asked_at);
        }
        self.start_what_fits();
    }

    /// Ends every container, and launches nothing more.
    pub fn close(&mut self) {
        self.closed = true;
        self.end_grants_except(&BTreeSet::new(), "its agent was shut down");
    }

    /// Lets a master supervise its job's containers, and shuts out earlier attempts. A refusal
    /// as `Unavailable` may turn into a yes with the next grant set.
    pub fn admit(&mut self, master: Master) -> Result<(), Refusal> {
        let launched = self.reports().filter(|it| it.job == master.job).map(|it| it.epoch.attempt);
        let launched = launched.max().unwrap_or(0);
        if self.grants.get(&master.grant).is_some_and(|own| own.master.is_none()) {
            return Err(Refusal::Denied("only a job's master may supervise it".into()));
        }
        let is_named = |id: &GrantId| self.grants[id].master_grant == Some(master.grant);
        let Some(job) =
            self.jobs.get_mut(&master.job).filter(|job| job.grants.iter().any(is_named))
        else {
            return Err(Refusal::Unavailable(
                "this node has no grant of a job whose master is the caller".into(),
            ));
        };
        if master.attempt < job.attempt.max(launched) {
            return Err(Refusal::Stale("a newer attempt of this job's master has started".into()));
        }
        job.attempt = master.attempt;
        Ok(())
    }

    pub fn order(&mut self, master: Master, order: Order, now: Instant) {
        match order {
            Order::Launch { grant, launch } if launch.epoch.attempt != master.attempt => {
                self.decline(grant, Held { master, launch }, "its epoch is of another attempt");
            }
            Order::Launch { grant, launch }
                if self.knows(grant, &launch) && self.may_order(master, grant) =>
            {
                self.launch_as_ordered(grant, Held { master, launch });
                self.start_what_fits();
            }
            Order::Launch { grant, launch } => {
                if let Err(refused) = self.held.hold(grant, Held { master, launch }, now) {
                    self.decline(grant, *refused, "too many launches came ahead of their grants");
                }
            }
            Order::Stop { grant, epoch, grace, reason } => {
                if let Some(held) = self.held.cancel(grant, master, epoch) {
                    self.decline(grant, held, &reason);
                } else if self.may_order(master, grant)
                    && self.containers.get(&grant).is_some_and(|it| it.report.epoch == epoch)
                {
                    self.stop(grant, grace, stopped(&reason));
                }
            }
        }
    }

    /// Gives up on the launches whose grants never came.
    pub fn expire(&mut self, now: Instant) {
        for (grant, held) in self.held.expire(now) {
            self.decline(grant, held, "its node has not been told of the grant");
        }
    }

    pub fn started(&mut self, id: GrantId, pid: u32, address: Option<Address>) {
        let container = self.containers.get_mut(&id).expect("a process has a container");
        if container.process.as_ref().is_some_and(|it| it.epoch == container.report.epoch) {
            container.report.state = ContainerState::Running { pid, address };
            self.actions.push_back(Action::Report(container.report.clone()));
        }
    }

    pub fn exited(&mut self, id: GrantId, exit: Exit) {
        let container = self.containers.get_mut(&id).expect("a process has a container");
        let process = container.process.take().expect("a process exits once");
        self.used -= process.resources;
        if process.epoch == container.report.epoch {
            container.report.state = ContainerState::Exited(exit);
            self.actions.push_back(Action::Report(container.report.clone()));
        }
        if self.leaving.remove(&id) {
            self.forget(id);
        }
        self.start_what_fits();
    }

    /// Whether the node has heard of the grant, and of the revision that the launch belongs to.
    fn knows(&self, id: GrantId, launch: &Launch) -> bool {
        self.grants.get(&id).is_some_and(|grant| grant.revision >= launch.revision)
    }

    fn launch_as_ordered(&mut self, id: GrantId, held: Held) {
        if !self.may_order(held.master, id) {
            self.decline(id, held, "the grant is not this master's to launch in");
        } else if held.launch.revision < self.grants[&id].revision {
            self.decline(id, held, REVISED);
        } else {
            self.launch(id, held.launch);
        }
    }

    fn may_order(&self, master: Master, id: GrantId) -> bool {
        self.grants.get(&id).is_some_and(|grant| {
            grant.job == master.job
                && grant.master.is_none()
                && grant.master_grant == Some(master.grant)
                && self.jobs[&grant.job].attempt <= master.attempt
        })
    }

    fn add_grant(&mut self, grant: NodeGrant) {
        let (id, job, unasked) = (grant.id, grant.job, grant.master.clone());
        self.jobs.entry(job).or_default().grants.insert(id);
        self.prefetch_for(&grant);
        if grant.leased {
            self.leased.insert(id);
        } else {
            self.leased.remove(&id);
        }
        let revision = grant.revision;
        self.grants.insert(id, grant);
        // It would start with another revision's artifacts.
        let queued = self.containers.get(&id).and_then(|container| container.queued.as_ref());
        if queued.is_some_and(|launch| launch.revision < revision) {
            self.stop(id, DEFAULT_GRACE, stopped(REVISED));
        }
        if let Some(launch) = unasked {
            self.launch(id, launch);
        }
        if let Some(held) = self.held.take_up_to(id, job, revision) {
            self.launch_as_ordered(id, held);
        }
    }

    fn end_grants_except(&mut self, kept: &BTreeSet<GrantId>, reason: &str) {
        let known = self.grants.keys().chain(self.containers.keys());
        let ended: BTreeSet<_> = known.filter(|id| !kept.contains(id)).copied().collect();
        for id in ended {
            self.end_grant(id, reason);
        }
    }

    fn end_grant(&mut self, id: GrantId, reason: &str) {
        if let Some(grant) = self.grants.remove(&id) {
            let job = self.jobs.get_mut(&grant.job).expect("a grant has a job");
            job.grants.remove(&id);
            if job.grants.is_empty() {
                self.jobs.remove(&grant.job);
                self.forget_prefetch(grant.job);
            }
            self.leased.remove(&id);
        }
        let Some(container) = self.containers.get(&id) else { return };
        if container.process.is_none() {
            self.stop(id, DEFAULT_GRACE, stopped(reason));
            self.forget(id);
        } else if self.leaving.insert(id) {
            self.stop(id, DEFAULT_GRACE, stopped(reason));
        }
    }

    fn launch(&mut self, id: GrantId, launch: Launch) {
        let previous = self.containers.get(&id);
        if previous.is_some_and(|container| container.report.epoch >= launch.epoch) {
            return;
        }
        let process = self.containers.remove(&id).and_then(|container| container.process);
        if process.is_some() {
            let exit = stopped("a newer launch replaced it");
            self.actions.push_back(Action::Stop { grant: id, grace: DEFAULT_GRACE, exit });
        }
        let grant = &self.grants[&id];
        let report = starting(id, grant.job, grant.slot, &launch);
        self.actions.push_back(Action::Report(report.clone()));
        self.containers.insert(id, Container { report, queued: Some(launch), process });
        self.queued.insert(id);
    }

    fn stop(&mut self, id: GrantId, grace: Duration, exit: Exit) {
        let container = self.containers.get_mut(&id).expect("callers look it up");
        if container.queued.take().is_some() {
            self.queued.remove(&id);
            container.report.state = ContainerState::Exited(exit.clone());
            self.actions.push_back(Action::Report(container.report.clone()));
        }
        if container.process.is_some() {
            self.actions.push_back(Action::Stop { grant: id, grace, exit });
        }
    }

    fn forget(&mut self, id: GrantId) {
        self.containers.remove(&id);
        self.actions.push_back(Action::Forget(id));
    }

    fn decline(&mut self, id: GrantId, held: Held, reason: &str) {
        let state = ContainerState::Exited(stopped(reason));
        let report = ContainerReport { state, ..starting(id, held.master.job, 0, &held.launch) };
        self.actions.push_back(Action::Decline(report));
    }

    fn start_what_fits(&mut self) {
        let has_lease = self.has_lease();
        self.queued.retain(|id| {
            let container = self.containers.get_mut(id).expect("a queued launch has a container");
            let grant = &self.grants[id];
            // With nobody leaving, no room will come free: the manager's sums are what counts.
            let fits =
                self.leaving.is_empty() || (self.used + grant.resources).fits_in(self.capacity);
            let may_run =
                container.report.revision == grant.revision && (has_lease || !grant.leased);
            if container.process.is_some() || !fits || !may_run {
                return true;
            }
            let launch = container.queued.take().expect("it is queued");
            container.process = Some(Process { epoch: launch.epoch, resources: grant.resources });
            self.used += grant.resources;
            self.actions.push_back(Action::Start { grant: Box::new(grant.clone()), launch });
            false
        });
    }
}

/// The first report of a launch.
pub fn starting(grant: GrantId, job: JobId, slot: u32, launch: &Launch) -> ContainerReport {
    let Launch { epoch, revision, role, restarts, .. } = *launch;
    ContainerReport {
        grant,
        job,
        slot,
        role,
        epoch,
        revision,
        restarts,
        state: ContainerState::Starting,
    }
}

fn stopped(reason: &str) -> Exit {
    crate::exit::because(ExitKind::Stopped, reason)
}
