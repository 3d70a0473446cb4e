//! The node's cache of programs and unpacked files. Each is fetched once for each tenant.

mod seal;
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

use anyhow::{Context, Result, bail};
use blake3::Hash;
use parking_lot::Mutex;
use squall_protocol::BlobHash;
use tokio::sync::OwnedMutexGuard;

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

    fn note_size(&self) -> io::Result<()> {
        if self.0.state.lock().is_none() {
            let bytes = size(self.path())?;
            self.0.state.lock().get_or_insert(Ok(bytes));
        }
        Ok(())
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
    state: Mutex<Option<Result<u64, String>>>,
    /// Its stamp when it was last found intact. Locked while it is checked or fetched.
    verified: Arc<tokio::sync::Mutex<Option<Hash>>>,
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
            Arc::new(Slot {
                path: path.clone(),
                state: Mutex::default(),
                verified: Arc::default(),
                last_used,
            })
        });
        Lease(slot.clone())
    }

    /// Takes account of what earlier runs fetched.
    pub fn survey(&self, data: &DataDir) -> io::Result<()> {
        for tenant in fs::read_dir(data.tenants())? {
            let Ok(artifacts) = fs::read_dir(tenant?.path().join("artifacts")) else { continue };
            for artifact in artifacts {
                let path = artifact?.path();
                if path.extension().is_none_or(|extension| extension != seal::EXTENSION) {
                    self.lease(path).note_size()?;
                }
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
            if let Some(Ok(bytes)) = &*slot.state.lock() {
                kept_bytes = kept_bytes.saturating_add(*bytes);
                if kept_bytes <= max_idle_bytes {
                    continue;
                }
            }
            let trash = data.temporary();
            // One that was never fetched has nothing to move.
            let _ = fs::rename(&slot.path, &trash.0);
            let _ = fs::remove_file(seal::path_of(&slot.path));
            slots.remove(&slot.path);
            evicted.push(trash);
        }
        // The slow removals happen outside the lock.
        drop(slots);
    }
}

/// What is cached is read through once in each run of the agent, and again if it has been touched.
pub async fn fetch(host: &Arc<Host>, tenant: &Tenant, artifact: Artifact) -> Result<Lease> {
    let lease = host.artifacts.lease(artifact.path(tenant));
    // Blocking work goes on if this launch is stopped, so it takes the turn and a lease along.
    let mut verified = lease.0.verified.clone().lock_owned().await;
    if let Some(Err(refusal)) = &*lease.0.state.lock() {
        bail!("{refusal}");
    }
    let (own, owner) = (Lease(lease.0.clone()), host.clone());
    let missing = blocking(move || {
        *verified = verify(artifact, own.path(), *verified);
        if verified.is_some() {
            return own.note_size().map(|()| None);
        }
        let trash = owner.data.temporary();
        if fs::rename(own.path(), &trash.0).is_ok() {
            tracing::warn!("{} is damaged, and will be fetched again", own.path().display());
        }
        Ok(Some((own, verified)))
    });
    if let Some((own, verified)) = missing.await? {
        download(host, tenant, artifact, own, verified).await?;
    }
    Ok(lease)
}

/// The artifact's stamp, if it is there and intact.
fn verify(artifact: Artifact, path: &Path, verified: Option<Hash>) -> Option<Hash> {
    let stamp = seal::stamp(path).ok()?;
    (verified == Some(stamp) || seal::is_intact(artifact, path)).then_some(stamp)
}

async fn download(
    host: &Arc<Host>,
    tenant: &Tenant,
    artifact: Artifact,
    lease: Lease,
    mut verified: OwnedMutexGuard<Option<Hash>>,
) -> Result<()> {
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
        fs::create_dir_all(lease.path().parent().expect("it is in a directory"))?;
        let ready = match artifact {
            Artifact::Program(_) => {
                fs::set_permissions(&blob.0, Permissions::from_mode(0o555))?;
                &blob
            }
            Artifact::Files(_) => {
                let unpacked =
                    unpack::unpack(File::open(&blob.0)?, &tree.0, owner, host.disk_bytes);
                // A full disk is no fault of the archive's.
                let is_full = |error: &io::Error| error.kind() == io::ErrorKind::StorageFull;
                unpacked.inspect_err(|refusal| {
                    if !refusal.downcast_ref().is_some_and(is_full) {
                        *lease.0.state.lock() = Some(Err(format!("{refusal:#}")));
                    }
                })?;
                seal::write(&tree.0, lease.path())?;
                &tree
            }
        };
        fs::rename(&ready.0, lease.path())?;
        *verified = Some(seal::stamp(lease.path())?);
        Ok(lease.note_size()?)
    })
    .await
}

fn size(artifact: &Path) -> io::Result<u64> {
    let own = fs::metadata(artifact)?.len().max(MIN_ENTRY_BYTES);
    Ok(own.saturating_add(files::measure(artifact, u64::MAX)))
}
