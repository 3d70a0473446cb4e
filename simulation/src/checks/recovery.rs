//! What the cluster must come to, once nothing more goes wrong.

use squall_protocol::Resources;
use squall_protocol::container::ContainerRole;
use squall_resource_manager::state::{Job, State};

use super::state::granted_to;
use crate::blueprint::Work;
use crate::world::World;

macro_rules! require {
    ($holds:expr, $($why:tt)*) => {
        if !$holds {
            return Some(format!($($why)*));
        }
    };
}

pub fn why_unsettled(world: &World) -> Option<String> {
    let judge = &world.around.judge;
    let state = &judge.state;
    let Some((leader, _)) = world.managers.leading() else { return Some("no leader".to_owned()) };
    require!(!world.client.is_waiting(), "a client has had no answer");
    for host in &world.hosts {
        let is_ready = state.nodes.get(&host.node).is_some_and(|node| node.is_ready());
        require!(is_ready, "node {} is not ready", host.node);
    }
    for (id, node) in &state.nodes {
        require!(node.drain_deadline.is_none() || node.grants.is_empty(), "node {id} still drains");
    }
    require!(state.lingering.is_empty(), "singletons linger: {:?}", state.lingering);
    for (name, tenant) in &state.tenants {
        require!(granted_to(state, name).fits_in(tenant.quota.max), "{name} is past its maximum");
    }
    for process in judge.processes.running.values() {
        require!(state.grants.contains_key(&process.grant), "ended grant {} runs", process.grant);
    }
    state.jobs.iter().find_map(|(&id, job)| {
        let why = why_job_is_unsettled(world, job)?;
        let says = leader.status(state, id).map(|status| status.summary.reason);
        Some(format!("job {id}: {why}; the leader says {says:?}"))
    })
}

fn why_job_is_unsettled(world: &World, job: &Job) -> Option<String> {
    let judge = &world.around.judge;
    let blueprint = judge.blueprint(&job.spec.master);
    require!(job.kill.is_none(), "it was killed, and has not ended");
    require!(job.underway.is_none(), "its change has neither completed nor rolled back");

    let held = job.grants.keys().flatten().count() as u32;
    let count = blueprint.count_under(&job.spec.layout);
    let is_incomplete = matches!(blueprint.work, Work::Topology { .. }) && held < count;
    for (slot, &grant) in &job.grants {
        // A crash loop is mostly backoff, and part of a topology has nothing to do.
        if slot.is_some() && (blueprint.broken || is_incomplete || job.master_grant().is_none()) {
            continue;
        }
        let Some(process) = judge.processes.running.values().find(|it| it.grant == grant) else {
            return Some(format!("nothing runs in grant {grant}"));
        };
        let is_current =
            process.role != ContainerRole::Master || process.epoch.attempt == job.attempt;
        require!(is_current, "an old master runs");
        require!(process.revision == job.revision, "an old revision runs in grant {grant}");
        let host = world.hosts.iter().find(|host| host.node == process.node)?;
        if let Some(hindrance) = host.program(grant)?.hindrance(job.active, world.around.net.now) {
            return Some(format!("the process in grant {grant} cannot work: {hindrance}"));
        }
    }

    let missing = match blueprint.work {
        Work::Batch { .. } => {
            require!(held == 0, "its tasks have not all ended");
            let undone = judge.undone(&job.name, count.into());
            // What finished unseen is run again, so a gang may have to wait for its full size.
            if blueprint.is_gang() { count } else { (undone.count() as u32).max(1) }
        }
        Work::Service | Work::Topology { .. } => {
            require!(held <= count, "it holds more than it needs");
            count - held
        }
    };
    let is_asking = job.active || matches!(blueprint.work, Work::Topology { .. });
    let master = job.master_grant().is_none().then_some(job.spec.master_resources);
    let next = match (master, blueprint.is_gang()) {
        (Some(_), _) => job.spec.unit().count,
        (None, true) => missing,
        (None, false) => missing.min(1),
    };
    let waits = master.is_some() || (next > 0 && is_asking);
    require!(!waits || !fits(&judge.state, job, master, next), "it waits for what would fit");
    None
}

/// Whether there is room and quota for `count` more containers, and for the master if it has none.
fn fits(state: &State, job: &Job, master: Option<Resources>, count: u32) -> bool {
    let (each, master) = (job.spec.smallest_unit.each, master.unwrap_or_default());
    let mut owners = state.tenants.iter().filter(|(name, _)| name.contains(&job.tenant));
    let total = master + each * count.into();
    let open = || state.nodes.values().filter(|node| node.drain_deadline.is_none());
    let rooms = || open().map(|node| node.spec.capacity - node.used).enumerate();
    let fits_with_master_on = |(chosen, room): (usize, Resources)| {
        let left = rooms().map(|(at, room)| if at == chosen { room - master } else { room });
        master.fits_in(room) && left.map(|room| each.copies_in(room)).sum::<u64>() >= count.into()
    };
    owners.all(|(_, tenant)| (tenant.used + total).fits_in(tenant.quota.max))
        && rooms().any(fits_with_master_on)
}
