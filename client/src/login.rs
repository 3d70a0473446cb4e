//! Which cluster to talk to, and as whom.

use std::env;
use std::path::{Path, PathBuf};

use squall_protocol::access::Credentials;
use squall_protocol::manager::Purpose;
use squall_transport::{Key, decode_token};

use crate::config::{Config, Login};
use crate::{Client, Error, Result, redeem};

const CONFIG_VARIABLE: &str = "SQUALL_CONFIG";
const TOKEN_VARIABLE: &str = "SQUALL_TOKEN";

impl Client {
    /// Logs in as the `squall` command does: by `SQUALL_TOKEN`, or else the current context.
    pub async fn connect() -> Result<Self> {
        if let Some(login) = from_variable().await? {
            return login.client();
        }
        let path = config_path()?;
        find(&Config::load(&path)?, &path, None)?.1.client()
    }

    /// For a process that may outlive its login's certificate: renews that whenever it is due,
    /// also in the credentials file. It does nothing for a client made with [`Self::new`].
    pub async fn stay_logged_in(&self) -> ! {
        let Some(credentials) = self.credentials.as_deref() else {
            std::future::pending::<!>().await
        };
        self.keep_renewed(credentials.clone(), save_renewed).await
    }
}

/// A login keeps its key, so that finds its context. One by `SQUALL_TOKEN` has none.
fn save_renewed(renewed: &Credentials) -> Result<()> {
    let Some(path) = config_path().ok().filter(|path| path.exists()) else { return Ok(()) };
    Config::update(&path, |config| {
        let ours = config.contexts.values_mut().filter(|it| it.credentials.key == renewed.key);
        ours.for_each(|login| login.credentials = renewed.clone());
    })
}

pub fn config_path() -> Result<PathBuf> {
    let homeless =
        || Error::Local(format!("you have no home directory: set {CONFIG_VARIABLE} to a file"));
    (env::var_os(CONFIG_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from))
        .or_else(|| Some(dirs::config_dir()?.join("squall/config.yaml")))
        .ok_or_else(homeless)
}

pub async fn with_token(token: &str) -> Result<Login> {
    let token = decode_token(token).map_err(|error| Error::Local(error.to_string()))?;
    let (credentials, managers) = redeem(&token, &Key::generate(), Purpose::Login).await?;
    Ok(Login { managers, credentials })
}

/// `None` if `SQUALL_TOKEN` is not set.
pub async fn from_variable() -> Result<Option<Login>> {
    let Some(token) = env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty()) else {
        return Ok(None);
    };
    let refused = |error| Error::Local(format!("cannot use {TOKEN_VARIABLE}: {error}"));
    with_token(&token).await.map(Some).map_err(refused)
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
        Error::Local(match name {
            _ if config.contexts.is_empty() => format!(
                "you are not logged in to a cluster ({path} has no context): run \
                 `squall login TOKEN` or `squall dev`, or set {CONFIG_VARIABLE} to an admin.yaml"
            ),
            Some(name) => format!("{path} has no context {name:?}: see `squall context list`"),
            None => format!("{path} has no current context: pick one with `squall context use`"),
        })
    })
}
