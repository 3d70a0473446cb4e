//! The node's cache of programs and unpacked files. Each is fetched once for each tenant.

#[cfg(test)]
mod tests;
mod unpack;

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use squall_protocol::BlobHash;
use tokio::sync::OnceCell;

use crate::blocking;
use crate::data::DataDir;
use crate::files::{self, MIN_ENTRY_BYTES};
use crate::host::{Host, persistently};
use crate::tenants::{Tenant, turn};

/// What is kept of artifacts that no container uses.
const MAX_IDLE_BYTES: u64 = 4 << 30;

#[derive(Clone, Copy)]
pub enum Artifact {
    Program(BlobHash),
    Files(BlobHash),
}

impl Artifact {
    /// Only an isolated tenant owns its files, so the two kinds of tree are kept apart.
    fn path(self, tenant: &Tenant) -> PathBuf {
        tenant.directory.join("artifacts").join(match (self, tenant.uid) {
            (Self::Program(hash), _) => format!("{hash}.program"),
            (Self::Files(hash), Some(_)) => format!("{hash}.layer"),
            (Self::Files(hash), None) => format!("{hash}.files"),
        })
    }
}

/// Keeps an artifact in the cache while it is held.
pub struct Lease(Arc<Slot>);

impl Lease {
    pub fn path(&self) -> &Path {
        &self.0.path
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        *self.0.last_used.lock() = Instant::now();
    }
}

struct Slot {
    path: PathBuf,
    /// The size, or why it cannot be unpacked. A refusal is kept for the launches that were
    /// waiting, and until the next trim, so that they do not each download it again.
    state: OnceCell<Result<u64, String>>,
    last_used: Mutex<Instant>,
}

#[derive(Default)]
pub struct Cache {
    slots: Mutex<HashMap<PathBuf, Arc<Slot>>>,
}

impl Cache {
    pub fn lease(&self, path: PathBuf) -> Lease {
        let mut slots = self.slots.lock();
        let slot = slots.entry(path).or_insert_with_key(|path| {
            let last_used = Mutex::new(Instant::now());
            Arc::new(Slot { path: path.clone(), state: OnceCell::new(), last_used })
        });
        Lease(slot.clone())
    }

    /// Takes account of what earlier runs fetched.
    pub fn survey(&self, data: &DataDir) -> io::Result<()> {
        for tenant in fs::read_dir(data.tenants())? {
            let Ok(artifacts) = fs::read_dir(tenant?.path().join("artifacts")) else { continue };
            for artifact in artifacts {
                let lease = self.lease(artifact?.path());
                // A launch may have got there first.
                let _ = lease.0.state.set(Ok(size(lease.path())?));
            }
        }
        Ok(())
    }

    /// Removes the artifacts that have been idle longest, until the rest are within bounds.
    pub fn trim(&self, data: &DataDir) {
        self.trim_to(data, MAX_IDLE_BYTES);
    }

    fn trim_to(&self, data: &DataDir, max_idle_bytes: u64) {
        let mut evicted = Vec::new();
        let mut slots = self.slots.lock();
        let idle = slots.values().filter(|slot| Arc::strong_count(slot) == 1);
        let mut idle: Vec<_> = idle.cloned().collect();
        idle.sort_by_key(|slot| std::cmp::Reverse(*slot.last_used.lock()));
        let mut kept_bytes = 0_u64;
        for slot in idle {
            if let Some(Ok(bytes)) = slot.state.get() {
                kept_bytes = kept_bytes.saturating_add(*bytes);
                if kept_bytes <= max_idle_bytes {
                    continue;
                }
            }
            let trash = data.temporary();
            // One that was never fetched has nothing to move.
            let _ = fs::rename(&slot.path, &trash.0);
            slots.remove(&slot.path);
            evicted.push(trash);
        }
        // The slow removals happen outside the lock.
        drop(slots);
    }
}

pub async fn fetch(host: &Arc<Host>, tenant: &Tenant, artifact: Artifact) -> Result<Lease> {
    let lease = host.artifacts.lease(artifact.path(tenant));
    let state = lease.0.state.get_or_try_init(|| download(host, tenant, artifact)).await?;
    state.as_ref().map_err(|refusal| anyhow!("{refusal}"))?;
    Ok(lease)
}

async fn download(
    host: &Arc<Host>,
    tenant: &Tenant,
    artifact: Artifact,
) -> Result<Result<u64, String>> {
    // The blocking work below goes on if this launch is stopped, so it has a lease of its own.
    let lease = host.artifacts.lease(artifact.path(tenant));
    if lease.path().exists() {
        return Ok(Ok(blocking(move || size(lease.path())).await?));
    }
    let _turn = turn(&tenant.downloads).await;
    let (Artifact::Program(hash) | Artifact::Files(hash)) = artifact;
    let blob = host.data.temporary();
    persistently(|| host.client.download(&tenant.name, hash, &blob.0))
        .await
        .context("cannot fetch the job's artifact")?;
    tracing::info!(tenant = %tenant.name, %hash, "fetched an artifact");

    let (host, owner) = (host.clone(), tenant.uid);
    blocking(move || {
        let tree = host.data.temporary();
        let ready = match artifact {
            Artifact::Program(_) => {
                fs::set_permissions(&blob.0, Permissions::from_mode(0o555))?;
                &blob
            }
            Artifact::Files(_) => {
                match unpack::unpack(File::open(&blob.0)?, &tree.0, owner, host.disk_bytes) {
                    Ok(()) => &tree,
                    Err(refusal) => return Ok(Err(format!("{refusal:#}"))),
                }
            }
        };
        fs::create_dir_all(lease.path().parent().expect("it is in a directory"))?;
        if !lease.path().exists() {
            fs::rename(&ready.0, lease.path())?;
        }
        Ok(Ok(size(lease.path())?))
    })
    .await
}

fn size(artifact: &Path) -> io::Result<u64> {
    let own = fs::metadata(artifact)?.len().max(MIN_ENTRY_BYTES);
    Ok(own.saturating_add(files::measure(artifact, u64::MAX)))
}
