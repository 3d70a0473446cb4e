//! One tenant's jobs and the cluster's nodes, in Storm's terms.

use std::time::{SystemTime, UNIX_EPOCH};

use squall_client::{Client, Error};
use squall_protocol::container::{ContainerRole, ContainerState};
use squall_protocol::job::{ContainerStatus, JobRef, JobState, JobStatus};
use squall_protocol::manager::{ListJobs, ListNodes, NodeInfo, NodeState, Status};
use squall_protocol::{Name, RELEASE, Refusal, Resources, TenantName, UnixMillis};

/// Clients compare this with Storm's versions, to learn which calls there are.
pub fn version() -> String {
    format!("1.2.0+squall.{RELEASE}")
}

pub fn now() -> UnixMillis {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

pub fn megabytes(resources: Resources) -> f64 {
    resources.memory_bytes as f64 / f64::from(1 << 20)
}

/// 100 to a core.
pub fn cpu_percent(resources: Resources) -> f64 {
    resources.millicores as f64 / 10.0
}

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// `None` is the login's own.
    pub tenant: Option<TenantName>,
}

impl Cluster {
    pub fn job(&self, name: Name) -> JobRef {
        JobRef { tenant: self.tenant.clone(), name }
    }

    /// Storm knows only topologies that have not ended.
    pub async fn topology(&self, name: &str) -> Result<Option<Topology>, Error> {
        let Ok(name) = name.parse() else { return Ok(None) };
        match self.client.call(Status { job: self.job(name), watch: false }).await {
            Ok(status) => Ok((!status.summary.state.has_ended()).then_some(Topology(status))),
            Err(Error::Refused(Refusal::NotFound(_))) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn topology_by_id(&self, id: &str) -> Result<Option<Topology>, Error> {
        let name = id.rsplitn(3, '-').nth(2).unwrap_or_default();
        Ok(self.topology(name).await?.filter(|topology| topology.id() == id))
    }

    pub async fn topologies(&self) -> Result<Vec<Topology>, Error> {
        let jobs = self.client.call(ListJobs { tenant: self.tenant.clone() }).await?;
        let mut topologies = Vec::new();
        for job in jobs.iter().filter(|job| !job.state.has_ended()) {
            // The list has other tenants' jobs too, which a name alone does not reach.
            let found = self.topology(job.name.as_str()).await?;
            topologies.extend(found.filter(|found| found.0.summary.id == job.id));
        }
        Ok(topologies)
    }

    pub async fn supervisors(&self) -> Result<Vec<Supervisor>, Error> {
        let nodes = self.client.call(ListNodes).await?.into_iter();
        Ok(nodes.filter(|node| node.state != NodeState::Lost).map(Supervisor).collect())
    }
}

pub struct Topology(pub JobStatus);

impl Topology {
    pub fn id(&self) -> String {
        let job = &self.0.summary;
        format!("{}-{}-{}", job.name, job.id, job.submitted / 1000)
    }

    pub fn status(&self) -> &'static str {
        let JobStatus { summary, revisions, .. } = &self.0;
        if summary.reason.starts_with("killed") {
            "KILLED"
        } else if revisions.changes.last().is_some_and(|change| !change.phase.is_over()) {
            "REBALANCING"
        } else if summary.state == JobState::Inactive {
            "INACTIVE"
        } else {
            "ACTIVE"
        }
    }

    pub fn uptime_seconds(&self, now: UnixMillis) -> u64 {
        now.saturating_sub(self.0.summary.submitted) / 1000
    }

    /// Each has a thread of its own, so this is the number of executors too.
    pub fn tasks(&self) -> u64 {
        self.0.report.components.values().map(|component| u64::from(component.tasks)).sum()
    }

    pub fn workers(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.0.containers.iter().filter(|container| {
            container.role != ContainerRole::Master
                && !matches!(container.state, Some(ContainerState::Exited(_)))
        })
    }
}

pub struct Supervisor(pub NodeInfo);

impl Supervisor {
    pub fn host(&self) -> &str {
        let address = &self.0.spec.address;
        address.rsplit_once(':').map_or(address, |(host, _)| host)
    }

    pub fn used_slots(&self) -> u64 {
        self.0.containers.into()
    }

    /// A node has no slots. These are its containers, and the default ones that would still fit.
    pub fn slots(&self) -> u64 {
        let NodeInfo { spec, used, state, .. } = &self.0;
        let room = if *state == NodeState::Ready { spec.capacity - *used } else { Resources::ZERO };
        self.used_slots() + Resources::DEFAULT_CONTAINER.copies_in(room)
    }
}
