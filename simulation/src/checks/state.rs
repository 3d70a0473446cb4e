//! What must hold of the committed state, recounted from its grants.

use squall_protocol::container::ContainerState;
use squall_protocol::job::JobState;
use squall_protocol::{JobId, Resources, TenantName};
use squall_resource_manager::leader::Leader;
use squall_resource_manager::state::{CHANGES_REMEMBERED, CONTAINERS_REMEMBERED, Grant, State};

fn granted(state: &State, counts: impl Fn(&Grant) -> bool) -> Resources {
    state.grants.values().filter(|grant| counts(grant)).map(|grant| grant.resources).sum()
}

pub fn granted_to(state: &State, tenant: &TenantName) -> Resources {
    granted(state, |grant| tenant.contains(&state.jobs[&grant.job].tenant))
}

pub fn check_sums(state: &State) {
    for (id, node) in &state.nodes {
        let used = granted(state, |grant| grant.node == *id);
        assert!(used.fits_in(node.spec.capacity), "node {id} is over-committed: {used} granted");
        assert_eq!(node.used, used, "node {id} is miscounted");
        assert!(node.is_ready() || used == Resources::ZERO, "lost node {id} has grants");
    }
    for (id, job) in &state.jobs {
        let remembered = job.history.containers.len();
        assert!(
            remembered <= CONTAINERS_REMEMBERED && job.changes.len() <= CHANGES_REMEMBERED,
            "the history of job {id} is unbounded"
        );
    }
}

/// No committed record lists a blob that has been deleted.
pub fn check_blobs(state: &State) {
    for tenant in state.tenants.keys() {
        for (name, saved, _) in state.saved_in(tenant) {
            let is_whole =
                saved.record.blobs.iter().all(|it| state.stored_blob(tenant, *it).is_some());
            assert!(is_whole, "the checkpoint of {name} lists a deleted blob");
        }
    }
}

/// After a grant. A maximum that is lowered is met by preemption, a little later.
pub fn check_maxima(state: &State, job: JobId) {
    let owner = &state.jobs[&job].tenant;
    for (name, tenant) in state.tenants.iter().filter(|(name, _)| name.contains(owner)) {
        let used = granted_to(state, name);
        assert!(used.fits_in(tenant.quota.max), "tenant {name} is past its maximum: {used}");
        assert_eq!(tenant.used, used, "tenant {name} is miscounted");
    }
}

pub fn check_reasons(leader: &Leader, state: &State) {
    for &id in state.jobs.keys() {
        let status = leader.status(state, id).expect("a live job has a status");
        let is_pending = status.summary.state == JobState::Pending;
        assert!(!is_pending || !status.summary.reason.is_empty(), "job {id} waits for no reason");
        for container in status.containers {
            let has_ended = matches!(container.state, Some(ContainerState::Exited(_)));
            assert!(!has_ended || !container.reason.is_empty(), "no reason for {container:?}");
        }
    }
}
