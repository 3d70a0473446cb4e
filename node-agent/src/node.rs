//! Carries out the reconciler's decisions: a task for each launch, and reports to those who listen.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use squall_protocol::agent::{AgentUpdate, Standing};
use squall_protocol::container::{Artifacts, ContainerReport, ContainerState, Exit};
use squall_protocol::limits::MAX_FRAME_BYTES;
use squall_protocol::{Address, GrantId, JobId, Refusal, Resources, TenantName};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use crate::container::recovery::Recovered;
use crate::container::{self, Container, Control, supplies};
use crate::host::Host;
use crate::reconciler::{self, Action, Master, Reconciler};
use crate::{exit, lease};

/// A listener that falls this far behind is cut off, and starts again from the whole state.
const MAX_UNSENT_REPORTS: usize = 1 << 16;
const MAX_GRACE: Duration = Duration::from_secs(86_400);
pub const REPORTS_PER_FRAME: usize = 1000;

pub struct Node {
    pub host: Arc<Host>,
    state: Mutex<State>,
    changed: watch::Sender<()>,
    pub standing: watch::Sender<Standing>,
    pub needs_lease: watch::Sender<bool>,
}

struct State {
    reconciler: Reconciler,
    /// The latest in each grant.
    launches: HashMap<GrantId, Handle>,
    manager: Option<mpsc::Sender<ContainerReport>>,
    masters: HashMap<JobId, mpsc::Sender<ContainerReport>>,
    prefetches: HashMap<JobId, AbortHandle>,
    tasks: JoinSet<()>,
}

struct Handle {
    launch: LiveLaunch,
    memory: Arc<container::Memory>,
    ended: bool,
}

#[derive(Clone)]
pub struct LiveLaunch {
    pub name: String,
    pub job: JobId,
    pub tenant: TenantName,
    control: watch::Sender<Control>,
}

impl LiveLaunch {
    /// The first reason and the earliest deadline hold.
    pub fn stop(&self, grace: Duration, exit: Exit) {
        let deadline = Instant::now() + grace.min(MAX_GRACE);
        self.control.send_modify(|control| {
            let (earliest, _) = control.stop.get_or_insert((deadline, exit));
            *earliest = deadline.min(*earliest);
        });
    }
}

/// The containers as they are now, and then each change.
pub struct Subscription {
    pub current: Vec<ContainerReport>,
    pub changes: mpsc::Receiver<ContainerReport>,
}

impl Node {
    pub fn new(host: Host, capacity: Resources, found: Vec<Recovered>) -> Arc<Self> {
        let state = Mutex::new(State {
            reconciler: Reconciler::new(capacity),
            launches: HashMap::new(),
            manager: None,
            masters: HashMap::new(),
            prefetches: HashMap::new(),
            tasks: JoinSet::new(),
        });
        let node = Arc::new(Self {
            host: Arc::new(host),
            state,
            changed: watch::Sender::new(()),
            standing: watch::Sender::default(),
            needs_lease: watch::Sender::default(),
        });
        let mut state = node.state.lock();
        for launch in found {
            state.reconciler.adopt(launch.report.clone(), launch.header.resources);
            let container = node.track(&mut state, &launch.report, &launch.header.tenant);
            state.tasks.spawn(container.adopt(launch));
        }
        drop(state);
        node
    }

    /// Tells the reconciler something, and does what it decides.
    pub fn tell(self: &Arc<Self>, event: impl FnOnce(&mut Reconciler)) {
        let mut state = self.state.lock();
        state.reconciler.set_uptime(squall_os::uptime());
        event(&mut state.reconciler);
        while let Some(action) = state.reconciler.next_action() {
            self.perform(&mut state, action);
        }
        while let Some(ended) = state.tasks.try_join_next() {
            assert!(!ended.is_err_and(|it| it.is_panic()), "a launch's task does not panic");
        }
        publish(&self.standing, state.reconciler.standing());
        publish(&self.needs_lease, state.reconciler.needs_lease());
        self.changed.send_replace(());
    }

    pub fn lease_request(&self) -> Option<AgentUpdate> {
        let reconciler = &mut self.state.lock().reconciler;
        reconciler.set_uptime(squall_os::uptime());
        reconciler.lease_request()
    }

    pub fn started(self: &Arc<Self>, grant: GrantId, pid: u32, address: Option<Address>) {
        self.tell(|reconciler| reconciler.started(grant, pid, address));
    }

    pub fn exited(self: &Arc<Self>, grant: GrantId, exit: Exit) {
        self.state.lock().launches.get_mut(&grant).expect("it is tracked").ended = true;
        self.tell(|reconciler| reconciler.exited(grant, exit));
    }

    /// Waits until `check` gives a value. It runs again after each change, at a bounded rate.
    pub async fn until<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        let mut changed = self.changed.subscribe();
        loop {
            if let Some(value) = check() {
                return value;
            }
            let _ = tokio::join!(changed.changed(), tokio::time::sleep(Duration::from_millis(1)));
        }
    }

    pub fn live_launches(&self) -> Vec<LiveLaunch> {
        let state = self.state.lock();
        state.launches.values().filter(|it| !it.ended).map(|it| it.launch.clone()).collect()
    }

    /// Whether a process of a job that `matches` may still be running.
    pub fn is_running(&self, matches: impl Fn(JobId) -> bool) -> bool {
        self.state.lock().reconciler.busy_jobs().any(matches)
    }

    pub fn subscribe_manager(&self) -> Subscription {
        let mut state = self.state.lock();
        let (sender, subscription) = subscribe(state.reconciler.reports());
        state.manager = Some(sender);
        subscription
    }

    /// Ends the subscription of any earlier master of the job.
    pub fn subscribe_master(&self, master: Master) -> Result<Subscription, Refusal> {
        let mut state = self.state.lock();
        state.reconciler.admit(master)?;
        let reports = state.reconciler.reports().filter(|report| report.job == master.job);
        let (sender, subscription) = subscribe(reports);
        state.masters.retain(|_, sender| !sender.is_closed());
        state.masters.insert(master.job, sender);
        Ok(subscription)
    }

    /// Ends every container, and returns when nothing is left of them but logs.
    pub async fn end_containers(self: &Arc<Self>) {
        self.tell(Reconciler::close);
        let mut tasks = std::mem::take(&mut self.state.lock().tasks);
        while tasks.join_next().await.is_some() {}
    }

    /// Stops watching the containers, which go on running.
    pub fn let_go(&self) -> JoinSet<()> {
        let mut tasks = std::mem::take(&mut self.state.lock().tasks);
        tasks.abort_all();
        tasks
    }

    fn perform(self: &Arc<Self>, state: &mut State, action: Action) {
        match action {
            Action::Start { grant, launch } => {
                let report = reconciler::starting(grant.id, grant.job, grant.slot, &launch);
                let container = self.track(state, &report, &grant.tenant);
                state.tasks.spawn(container.launch(*grant, launch));
            }
            Action::Stop { grant, grace, exit } => state.launches[&grant].launch.stop(grace, exit),
            Action::Report(report) => {
                state.manager.take_if(|manager| manager.try_send(report.clone()).is_err());
                state.report_to_master(report);
            }
            Action::Decline(report) => state.report_to_master(report),
            Action::Forget(grant) => drop(state.forget(grant)),
            Action::Prefetch { job, tenant, revision, artifacts } => {
                let task =
                    state.tasks.spawn(self.clone().prefetch((job, revision), tenant, artifacts));
                state.prefetches.insert(job, task).inspect(AbortHandle::abort);
            }
            Action::ForgetPrefetch(job) => {
                drop(state.prefetches.remove(&job).inspect(AbortHandle::abort))
            }
            Action::Lease { until } => {
                if let Err(error) = lease::write(&self.host.data.lease(), until) {
                    tracing::warn!("cannot renew the lease, so singletons will stop: {error}");
                }
            }
        }
    }

    /// Keeps what it has fetched in the cache, until it is aborted.
    async fn prefetch(
        self: Arc<Self>,
        (job, revision): (JobId, u32),
        tenant: TenantName,
        artifacts: Artifacts,
    ) {
        let fetch = async {
            let tenant = self.host.tenants.get(&tenant)?;
            supplies::fetch(&self.host, &tenant, &artifacts, true).await
        };
        let leases = fetch.await;
        let outcome = leases.as_ref().map(drop).map_err(exit::explain);
        self.tell(|reconciler| reconciler.fetched(job, revision, outcome));
        std::future::pending().await
    }

    fn track(
        self: &Arc<Self>,
        state: &mut State,
        report: &ContainerReport,
        tenant: &TenantName,
    ) -> Container {
        let ContainerReport { grant, job, .. } = *report;
        let (name, tenant) = (container::name_of(report), tenant.clone());
        let memory = state.forget(grant).unwrap_or_default();
        let (sender, control) = watch::channel(Control::default());
        let launch =
            LiveLaunch { name: name.clone(), job, tenant: tenant.clone(), control: sender };
        let ended = matches!(report.state, ContainerState::Exited(_));
        state.launches.insert(grant, Handle { launch, memory: memory.clone(), ended });
        Container { node: self.clone(), grant, tenant, name, memory, control }
    }
}

impl State {
    fn report_to_master(&mut self, report: ContainerReport) {
        let job = report.job;
        if self.masters.get(&job).is_some_and(|master| master.try_send(report).is_err()) {
            self.masters.remove(&job);
        }
    }

    fn forget(&mut self, grant: GrantId) -> Option<Arc<container::Memory>> {
        let handle = self.launches.remove(&grant)?;
        handle.launch.control.send_modify(|control| control.forgotten = true);
        Some(handle.memory)
    }
}

fn publish<T: PartialEq>(watchers: &watch::Sender<T>, value: T) {
    watchers.send_if_modified(|old| {
        let differs = *old != value;
        *old = value;
        differs
    });
}

fn subscribe<'a>(
    reports: impl Iterator<Item = &'a ContainerReport>,
) -> (mpsc::Sender<ContainerReport>, Subscription) {
    let mut current: Vec<_> = reports.cloned().collect();
    // The whole state goes in one frame, however many containers have failed at length.
    let reason_bytes = MAX_FRAME_BYTES / 2 / current.len().max(1);
    for report in &mut current {
        if let ContainerState::Exited(Exit { reason, .. }) = &mut report.state {
            reason.truncate(reason.floor_char_boundary(reason_bytes));
        }
    }
    let (sender, changes) = mpsc::channel(MAX_UNSENT_REPORTS);
    (sender, Subscription { current, changes })
}
