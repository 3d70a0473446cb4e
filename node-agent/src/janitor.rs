//! Keeps the data directory within bounds: containers' files, tenants' caches, artifacts and logs.
//!
//! Walking them all is costly, so it is done when the disk's free space has fallen, and otherwise
//! rarely.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use squall_os::sandbox::deleted_file_bytes;
use squall_protocol::container::{Exit, ExitKind};
use squall_protocol::units::format_size;
use tokio::time::{sleep, timeout};

use crate::container::Scratch;
use crate::data::Temporary;
use crate::files::{self, MIN_ENTRY_BYTES};
use crate::logs::Retention;
use crate::node::Node;
use crate::serve::Server;
use crate::tenants::Tenant;
use crate::{blocking, exit};

const GLANCE_INTERVAL: Duration = Duration::from_millis(250);
/// Space freed by others can hide a container's growth, so no round is further off than this.
const ROUND_INTERVAL: Duration = Duration::from_secs(20);
const IDLE_ROUND_INTERVAL: Duration = Duration::from_secs(600);
const ROUND_AFTER_BYTES: u64 = 64 << 20;
/// With less than this free, a container may not use more than what is free.
const LOW_DISK_BYTES: u64 = 1 << 30;

/// Never returns.
pub async fn run(server: Arc<Server>) -> anyhow::Error {
    let (node, host) = (&server.node, server.node.host.clone());
    warn_if_failed(blocking(move || host.artifacts.survey(&host.data)).await);
    loop {
        let (began, free, server) = (Instant::now(), free_space(node), server.clone());
        let discarded = blocking(move || round(&server, free.bytes)).await;
        // Rounds take at most a quarter of a core.
        sleep(began.elapsed() * 3).await;
        for cache in discarded {
            let in_use = || node.live_launches().iter().any(|it| cache.users.contains(&it.name));
            node.until(|| (!in_use()).then_some(())).await;
            blocking(move || drop(cache.files)).await;
        }
        let first_container = node.until(|| node.is_running(|_| true).then_some(()));
        if timeout(IDLE_ROUND_INTERVAL, first_container).await.is_ok() {
            let _ = timeout(ROUND_INTERVAL, disk_has_filled(node, free)).await;
        }
    }
}

#[derive(Clone, Copy)]
struct FreeSpace {
    bytes: u64,
    inodes: u64,
}

fn free_space(node: &Node) -> FreeSpace {
    match rustix::fs::statvfs(node.host.data.root()) {
        Ok(disk) => FreeSpace { bytes: disk.f_bavail * disk.f_frsize, inodes: disk.f_favail },
        Err(_) => FreeSpace { bytes: u64::MAX, inodes: u64::MAX },
    }
}

async fn disk_has_filled(node: &Node, mut before: FreeSpace) {
    let enough = ROUND_AFTER_BYTES.min(node.host.disk_bytes / 4).min(before.bytes / 4).max(1);
    let mut taken = 0_u64;
    while taken < enough {
        sleep(GLANCE_INTERVAL).await;
        let now = free_space(node);
        let inodes = before.inodes.saturating_sub(now.inodes).saturating_mul(MIN_ENTRY_BYTES);
        taken = taken.saturating_add(before.bytes.saturating_sub(now.bytes).max(inodes));
        before = now;
    }
}

/// A cache that has been moved aside, to be removed once the launches that could write to it end.
struct DiscardedCache {
    files: Temporary,
    users: BTreeSet<String>,
}

fn round(server: &Server, free_bytes: u64) -> Vec<DiscardedCache> {
    let (node, host) = (&server.node, &server.node.host);
    stop_disk_fillers(node, free_bytes);
    let discarded = host
        .tenants
        .all()
        .into_iter()
        .filter_map(|tenant| warn_if_failed(discard_cache_if_full(node, &tenant)).flatten());
    let discarded = discarded.collect();
    host.artifacts.trim(&host.data);

    let launches = node.live_launches();
    let mut in_use = server.followers.directories();
    in_use.extend(launches.iter().map(|launch| host.data.logs_of(launch.job)));
    let live = launches.into_iter().map(|launch| launch.name).collect();
    warn_if_failed(Retention::default().sweep(
        &host.data.logs(),
        &in_use,
        &live,
        SystemTime::now(),
    ));
    discarded
}

fn stop_disk_fillers(node: &Node, free_bytes: u64) {
    let host = &node.host;
    for launch in node.live_launches() {
        let visible =
            files::measure(Scratch::new(&host.data, &launch.name).root(), host.disk_bytes);
        let cgroup = host.isolation.as_ref().map(|it| it.containers.child(&launch.name));
        let used = visible.saturating_add(cgroup.as_ref().map_or(0, deleted_file_bytes));
        if used > host.disk_bytes {
            let limit = format_size(host.disk_bytes);
            launch.stop(Duration::ZERO, out_of_disk(&format!("its limit is {limit}")));
        } else if free_bytes < LOW_DISK_BYTES && used > free_bytes.max(ROUND_AFTER_BYTES) {
            let cause = format!("it held {} of a nearly full disk", format_size(used));
            launch.stop(Duration::ZERO, out_of_disk(&cause));
        }
    }
}

fn discard_cache_if_full(node: &Node, tenant: &Tenant) -> io::Result<Option<DiscardedCache>> {
    let limit = node.host.disk_bytes;
    if files::measure(&tenant.cache(), limit) <= limit {
        return Ok(None);
    }
    let mut cache = DiscardedCache { files: node.host.data.temporary(), users: BTreeSet::new() };
    fs::rename(tenant.cache(), &cache.files.0)?;
    warn_if_failed(tenant.make_cache());
    let cause = format!("its tenant's cache passed {}, and was emptied", format_size(limit));
    for launch in node.live_launches().into_iter().filter(|it| it.tenant == tenant.name) {
        launch.stop(Duration::ZERO, out_of_disk(&cause));
        cache.users.insert(launch.name);
    }
    Ok(Some(cache))
}

fn out_of_disk(cause: &str) -> Exit {
    exit::because(ExitKind::OutOfDisk, &format!("killed: out of disk space ({cause})"))
}

fn warn_if_failed<T>(outcome: io::Result<T>) -> Option<T> {
    outcome.inspect_err(|error| tracing::warn!("cannot tidy the data directory: {error}")).ok()
}
