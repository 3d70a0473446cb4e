//! What each tenant has on this node: a uid, a directory, and its own queue for every slow thing,
//! so that it can only ever wait for itself.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{chown, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use squall_protocol::{JobId, TenantName};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// Above the ranges that distributions and container tools hand out, and below 2^31.
const FIRST_UID: u32 = 0x7000_0000;
const UIDS: u32 = 1 << 24;
const SPAWNS_PER_JOB: usize = 4;

pub struct Tenant {
    pub name: TenantName,
    /// Set where containers are isolated. Also its gid.
    pub uid: Option<u32>,
    pub directory: PathBuf,
    pub downloads: Semaphore,
    pub provisions: Semaphore,
    pub cleanups: Semaphore,
    spawns: Semaphore,
    spawns_by_job: Mutex<HashMap<JobId, Weak<Semaphore>>>,
}

impl Tenant {
    pub fn cache(&self) -> PathBuf {
        self.directory.join("cache")
    }

    pub fn make_cache(&self) -> io::Result<()> {
        fs::create_dir_all(self.cache())?;
        chown(self.cache(), self.uid, self.uid)
    }

    /// A large job has only a few places in the tenant's queue, so a small one soon gets its turn.
    pub async fn turn_to_spawn(&self, job: JobId) -> (OwnedSemaphorePermit, SemaphorePermit<'_>) {
        let of_job = {
            let mut jobs = self.spawns_by_job.lock();
            jobs.get(&job).and_then(Weak::upgrade).unwrap_or_else(|| {
                let queue = Arc::new(Semaphore::new(SPAWNS_PER_JOB));
                jobs.retain(|_, queue| queue.strong_count() > 0);
                jobs.insert(job, Arc::downgrade(&queue));
                queue
            })
        };
        (of_job.acquire_owned().await.expect("it is never closed"), turn(&self.spawns).await)
    }
}

pub async fn turn(queue: &Semaphore) -> SemaphorePermit<'_> {
    queue.acquire().await.expect("it is never closed")
}

pub struct Tenants {
    root: PathBuf,
    isolated: bool,
    known: Mutex<HashMap<TenantName, Arc<Tenant>>>,
}

impl Tenants {
    pub fn new(root: PathBuf, isolated: bool) -> Self {
        Self { root, isolated, known: Mutex::default() }
    }

    pub fn all(&self) -> Vec<Arc<Tenant>> {
        self.known.lock().values().cloned().collect()
    }

    pub fn get(&self, name: &TenantName) -> io::Result<Arc<Tenant>> {
        let mut known = self.known.lock();
        if let Some(tenant) = known.get(name) {
            return Ok(tenant.clone());
        }
        let (uid, directory) = self.claim(name)?;
        let tenant = Arc::new(Tenant {
            name: name.clone(),
            uid: self.isolated.then_some(uid),
            directory,
            downloads: Semaphore::new(4),
            provisions: Semaphore::new(16),
            cleanups: Semaphore::new(2),
            spawns: Semaphore::new(2 * SPAWNS_PER_JOB),
            spawns_by_job: Mutex::default(),
        });
        tenant.make_cache()?;
        known.insert(name.clone(), tenant.clone());
        Ok(tenant)
    }

    /// The uid comes from the name, so that it is the same on every node that shares a volume.
    /// Should two names collide, the later takes the next free one.
    fn claim(&self, name: &TenantName) -> io::Result<(u32, PathBuf)> {
        let [a, b, c, d, ..] = *blake3::hash(name.as_str().as_bytes()).as_bytes();
        let mut number = u32::from_le_bytes([a, b, c, d]);
        loop {
            let uid = FIRST_UID + number % UIDS;
            let directory = self.root.join(uid.to_string());
            fs::create_dir_all(&directory)?;
            // A link is written whole or not at all.
            match symlink(name.as_str(), directory.join("name")) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ if fs::read_link(directory.join("name"))? == Path::new(name.as_str()) => {
                    return Ok((uid, directory));
                }
                _ => number = number.wrapping_add(1),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uid_is_the_same_on_every_node_unless_another_tenant_has_it() {
        let name: TenantName = "ads/reports".parse().unwrap();
        let nodes = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let uid_on =
            |node: usize| Tenants::new(nodes[node].path().into(), false).claim(&name).unwrap().0;
        let usual = uid_on(0);
        assert_eq!([uid_on(0), uid_on(1)], [usual, usual]);

        let taken = nodes[2].path().join(usual.to_string());
        fs::create_dir(&taken).unwrap();
        symlink("rival", taken.join("name")).unwrap();
        assert_eq!([uid_on(2), uid_on(2)], [usual + 1, usual + 1]);
    }
}
