//! Which cluster a command talks to, and as whom.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use squall_client::config::{Config, Login};
use squall_client::{Client, redeem};
use squall_protocol::manager::Purpose;
use squall_transport::{Certificate, Key, decode_token};
use tokio::time::timeout;

use crate::output::note;

const CONFIG_VARIABLE: &str = "SQUALL_CONFIG";
const TOKEN_VARIABLE: &str = "SQUALL_TOKEN";
/// How long a command that is done may wait for its login's upkeep.
const UPKEEP_GRACE: Duration = Duration::from_millis(500);

pub fn config_path() -> Result<PathBuf> {
    (env::var_os(CONFIG_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from))
        .or_else(|| Some(dirs::config_dir()?.join("squall/config.yaml")))
        .with_context(|| format!("you have no home directory: set {CONFIG_VARIABLE} to a file"))
}

pub async fn with_token(token: &str) -> Result<Login> {
    let token = decode_token(token)?;
    let (credentials, managers) = redeem(&token, &Key::generate(), Purpose::Login).await?;
    Ok(Login { managers, credentials })
}

/// The named context, or the current one.
pub fn find<'a>(
    config: &'a Config,
    path: &Path,
    name: Option<&'a str>,
) -> Result<(&'a str, &'a Login)> {
    let name = name.or(config.current.as_deref());
    name.and_then(|name| Some((name, config.contexts.get(name)?))).ok_or_else(|| {
        let path = path.display();
        match name {
            _ if config.contexts.is_empty() => anyhow!(
                "you are not logged in to a cluster ({path} has no context): run \
                 `squall login TOKEN` or `squall dev`, or set {CONFIG_VARIABLE} to an admin.yaml"
            ),
            Some(name) => anyhow!("{path} has no context {name:?}: see `squall context list`"),
            None => anyhow!("{path} has no current context: pick one with `squall context use`"),
        }
    })
}

/// Runs `command` with a client: that of `context`, else of `SQUALL_TOKEN`, else of the current
/// context.
pub async fn connected(
    context: Option<&str>,
    command: impl AsyncFnOnce(&Client) -> Result<()>,
) -> Result<()> {
    let token = env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty());
    if let (None, Some(token)) = (context, token) {
        let login =
            with_token(&token).await.with_context(|| format!("cannot use {TOKEN_VARIABLE}"));
        let client = login?.client()?;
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
