//! What all of a node's launches share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use squall_client::Client;
use squall_protocol::Name;

use crate::Mode;
use crate::artifacts::Cache;
use crate::data::DataDir;
use crate::isolation::Isolation;
use crate::ports::Ports;
use crate::shim::Nursery;
use crate::tenants::Tenants;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct Host {
    pub data: DataDir,
    pub mode: Mode,
    /// Set in [`Mode::Isolated`].
    pub isolation: Option<Isolation>,
    pub volumes: BTreeMap<Name, PathBuf>,
    pub disk_bytes: u64,
    /// The name or IP address under which others reach this node.
    pub advertised_host: String,
    pub nursery: Nursery,
    pub ports: Ports,
    pub tenants: Tenants,
    pub artifacts: Cache,
    pub client: Client,
    /// The certificate of the cluster's CA.
    pub authority: Vec<u8>,
}

/// Makes a call for a launch. It outwaits absent managers, since the launch ends with its grant.
pub async fn persistently<T, F>(call: impl Fn() -> F) -> squall_client::Result<T>
where
    F: Future<Output = squall_client::Result<T>>,
{
    loop {
        match call().await {
            Err(error) if error.passes_in_time() => {}
            settled => return settled,
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
