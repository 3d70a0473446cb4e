//! Fetching a job's last checkpoint, and printing each of its keys as a line of JSON.

use std::io::{BufWriter, Write, stdout};
use std::sync::Arc;

use anyhow::Result;
use squall_app_master::Stored;
use squall_client::Client;
use squall_protocol::TenantName;
use squall_protocol::job::JobRef;
use squall_protocol::manager::ReadState;
use squall_protocol::master::Record;
use squall_state::{Bucket, Chain, Entry, ManagerStore, Store};
use squall_topology::{Key, Value};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

/// A running job deletes segments as it merges them, so fetching its checkpoint can lose a race.
const ATTEMPTS: u32 = 10;

pub async fn export(client: &Client, job: JobRef) -> Result<()> {
    let name = &job.name;
    let fetch = |tenant: TenantName, record: Record| async move {
        let stored = Stored::decode(&record.bytes)?;
        let store: Arc<dyn Store> = match stored.bucket() {
            Some(url) => Arc::new(Bucket::open(url, &tenant, name)?),
            None => {
                let (client, runtime) = (client.clone(), Handle::current());
                Arc::new(ManagerStore { client, tenant, runtime })
            }
        };
        spawn_blocking(move || fetch_chains(&stored, store)).await?
    };
    let chains = fetch_latest(client, &job, fetch).await?;
    spawn_blocking(move || print(chains)).await?
}

/// Gives `fetch` the job's record, and a newer one each time that it fails.
pub async fn fetch_latest<T, F: Future<Output = Result<T>>>(
    client: &Client,
    job: &JobRef,
    fetch: impl Fn(TenantName, Record) -> F,
) -> Result<T> {
    let mut attempts = 1..ATTEMPTS;
    loop {
        let (tenant, record) = client.call(ReadState { job: job.clone() }).await?;
        match fetch(tenant, record).await {
            Err(_) if attempts.next().is_some() => {}
            settled => return settled,
        }
    }
}

/// By component.
pub fn fetch_chains(stored: &Stored, store: Arc<dyn Store>) -> Result<Vec<(String, Chain)>> {
    let components = stored.checkpoint().into_iter().flat_map(|it| &it.components);
    let chains = components.map(|(name, saved)| {
        let mut chain = Chain::new(store.clone(), 0..u32::MAX, &saved.segments);
        chain.fetch().map(|()| (name.clone(), chain))
    });
    chains.collect()
}

pub fn print(chains: Vec<(String, Chain)>) -> Result<()> {
    let mut out = BufWriter::new(stdout().lock());
    for (component, mut chain) in chains {
        chain.read(|Entry { table, key, value, .. }| {
            if table.starts_with('$') {
                return Ok(());
            }
            let (component, state, key) =
                (Value::from(&*component), Value::from(table), Key::new(key));
            let value: Value = rmp_serde::from_slice(value.unwrap_or_default())?;
            Ok(writeln!(
                out,
                r#"{{"component":{component},"state":{state},"key":{key},"value":{value}}}"#
            )?)
        })?;
    }
    Ok(out.flush()?)
}
