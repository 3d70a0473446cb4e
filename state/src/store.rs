//! Where segments are kept.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use squall_client::Client;
use squall_protocol::{BlobHash, TenantName};
use tokio::runtime::Handle;

use crate::Segment;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
#[error("the store does not answer")]
pub struct Unavailable;

/// Both methods block, and must not be called on a runtime's own thread.
pub trait Store: Send + Sync {
    /// Returns once the blob is durable. After an error, the caller tries again.
    fn put(&self, segment: &Segment, file: &Path) -> Result<()>;

    /// Checks the hash. An error is final, unless it is [`Unavailable`].
    fn get(&self, segment: &Segment, file: &Path) -> Result<()>;
}

/// The managers' replicated store, within the tenant's storage quota.
pub struct ManagerStore {
    pub client: Client,
    pub tenant: TenantName,
    pub runtime: Handle,
}

impl Store for ManagerStore {
    fn put(&self, segment: &Segment, file: &Path) -> Result<()> {
        Ok(self.runtime.block_on(self.client.upload(None, segment.blob, file))?)
    }

    fn get(&self, segment: &Segment, file: &Path) -> Result<()> {
        loop {
            match self.runtime.block_on(self.client.download(&self.tenant, segment.blob, file)) {
                Err(error) if error.passes_in_time() => {}
                settled => return Ok(settled?),
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }
}

/// For the test kit. It forgets nothing.
#[derive(Default)]
pub struct MemoryStore(Mutex<HashMap<BlobHash, Vec<u8>>>);

impl Store for MemoryStore {
    fn put(&self, segment: &Segment, file: &Path) -> Result<()> {
        self.0.lock().insert(segment.blob, std::fs::read(file)?);
        Ok(())
    }

    fn get(&self, segment: &Segment, file: &Path) -> Result<()> {
        Ok(std::fs::write(file, self.0.lock().get(&segment.blob).context("it was never stored")?)?)
    }
}
