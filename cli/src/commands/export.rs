//! `state export`.

use std::io::{BufWriter, Write, stdout};
use std::sync::Arc;

use anyhow::{Context, Result};
use squall_app_master::Stored;
use squall_client::Client;
use squall_protocol::job::JobRef;
use squall_protocol::manager::{ListState, ReadState};
use squall_state::{Chain, Entry, ManagerStore, Store};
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
    let stored = Stored::decode(&client.call(ReadState { job: job.clone() }).await?.bytes)?;
    let kept = client.call(ListState { tenant: job.tenant.clone() }).await?;
    let is_meant = |tenant| job.tenant.as_ref().is_none_or(|wanted| wanted == tenant);
    let owners = kept.iter().filter(|it| it.name == job.name && is_meant(&it.tenant));
    // With no tenant given it is the caller's own, which lies above any other that they can see.
    let tenant =
        owners.map(|it| &it.tenant).min_by_key(|it| (it.as_str() != "default", it.as_str().len()));
    let tenant = tenant.context("its state has just been removed")?.clone();
    let store: Arc<dyn Store> =
        Arc::new(ManagerStore { client: client.clone(), tenant, runtime: Handle::current() });
    let components = stored.checkpoint().map(|it| it.components.clone()).unwrap_or_default();
    let chains = components.into_iter().map(move |(name, saved)| {
        let mut chain = Chain::new(store.clone(), 0..u32::MAX, &saved.segments);
        chain.fetch().map(|()| (name, chain))
    });
    Ok(spawn_blocking(move || chains.collect()).await?)
}
