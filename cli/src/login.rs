//! Running a command under a login, and keeping that login fresh.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use squall_client::Client;
use squall_client::config::{Config, Login};
pub use squall_client::login::{config_path, find, from_variable, with_token};
use squall_transport::Certificate;
use tokio::time::timeout;

use crate::output::note;

/// How long a command that is done may wait for its login's upkeep.
const UPKEEP_GRACE: Duration = Duration::from_millis(500);

/// Runs `command` with a client: that of `context`, else of `SQUALL_TOKEN`, else of the current
/// context.
pub async fn connected(
    context: Option<&str>,
    command: impl AsyncFnOnce(&Client) -> Result<()>,
) -> Result<()> {
    if context.is_none()
        && let Some(login) = from_variable().await?
    {
        let client = login.client()?;
        let outcome = command(&client).await;
        client.endpoint().close().await;
        return outcome;
    }
    let path = config_path()?;
    let config = Config::load(&path)?;
    let (name, login) = find(&config, &path, context)?;
    let client = login.client()?;
    // Beside the command, so that it costs no round trip of its own.
    let upkeep = tokio::spawn(keep_up(client.clone(), path, name.to_owned(), login.clone()));
    let outcome = command(&client).await;
    if outcome.is_ok() {
        timeout(UPKEEP_GRACE, upkeep).await.ok();
    }
    client.endpoint().close().await;
    outcome
}

/// Saves the current managers, the leader first, and a fresh certificate if one is due. If the
/// cluster refuses or cannot be reached, the command itself says so.
async fn keep_up(client: Client, path: PathBuf, name: String, old: Login) -> Result<()> {
    let renewing = Certificate::read(&old.credentials.certificate)?.renew_in().is_zero();
    let credentials = if renewing {
        client.renew(&old.credentials).await?
    } else {
        client.refresh_managers().await?;
        old.credentials.clone()
    };
    let new = Login { managers: client.managers(), credentials };
    if new == old {
        return Ok(());
    }
    let saved = Config::update(&path, |config| {
        // Another command may have logged in afresh meanwhile.
        if let Some(saved) = config.contexts.get_mut(&name).filter(|saved| **saved == old) {
            *saved = new;
        }
    });
    if renewing && let Err(error) = saved {
        note(format_args!("warning: your renewed certificate was not saved: {error}"));
    }
    Ok(())
}
