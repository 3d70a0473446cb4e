//! `state export`.

use std::io::{BufWriter, Write, stdout};
use std::sync::Arc;

use anyhow::Result;
use squall_app_master::Stored;
use squall_client::Client;
use squall_protocol::job::JobRef;
use squall_protocol::manager::ReadState;
use squall_state::{Bucket, Chain, Entry, ManagerStore, Store};
use squall_topology::{Key, Value};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

/// A running job deletes segments as it merges them, so fetching its checkpoint can lose a race.
const ATTEMPTS: u32 = 10;

/// Prints each key of the job's last checkpoint as a line of JSON.
pub async fn export(client: &Client, job: JobRef) -> Result<()> {
    let mut attempts = 1..ATTEMPTS;
    let chains = loop {
        match fetch(client, &job).await? {
            Err(_) if attempts.next().is_some() => {}
            settled => break settled?,
        }
    };
    spawn_blocking(move || {
        let mut out = BufWriter::new(stdout().lock());
        for (component, mut chain) in chains {
            chain.read(|Entry { table, key, value, .. }| {
                if table.starts_with('$') {
                    return Ok(());
                }
                let (component, state, key) =
                    (Value::from(&*component), Value::from(table), Key(key));
                let value: Value = rmp_serde::from_slice(value.unwrap_or_default())?;
                Ok(writeln!(
                    out,
                    r#"{{"component":{component},"state":{state},"key":{key},"value":{value}}}"#
                )?)
            })?;
        }
        Ok(out.flush()?)
    })
    .await?
}

/// The inner error is one of fetching segments.
async fn fetch(client: &Client, job: &JobRef) -> Result<Result<Vec<(String, Chain)>>> {
    let (tenant, record) = client.call(ReadState { job: job.clone() }).await?;
    let stored = Stored::decode(&record.bytes)?;
    let store: Arc<dyn Store> = match stored.bucket() {
        Some(url) => Arc::new(Bucket::open(url, &tenant, &job.name)?),
        None => {
            Arc::new(ManagerStore { client: client.clone(), tenant, runtime: Handle::current() })
        }
    };
    let components = stored.checkpoint().map(|it| it.components.clone()).unwrap_or_default();
    let chains = components.into_iter().map(move |(name, saved)| {
        let mut chain = Chain::new(store.clone(), 0..u32::MAX, &saved.segments);
        chain.fetch().map(|()| (name, chain))
    });
    Ok(spawn_blocking(move || chains.collect()).await?)
}
