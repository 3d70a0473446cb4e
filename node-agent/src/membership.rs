//! The agent's place in a cluster: joining it once, and remembering how to reach it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use squall_client::config::{Config, Login};
use squall_protocol::access::{Hidden, Token};
use squall_protocol::manager::Purpose;
use squall_transport::Key;

use crate::data::DataDir;

const CONTEXT: &str = "agent";

fn login_file(data: &DataDir) -> PathBuf {
    data.root().join("credentials.yaml")
}

pub async fn load_or_join(data: &DataDir, token: Option<&Token>) -> Result<Login> {
    if let Some(mut login) = Config::load(&login_file(data))?.contexts.remove(CONTEXT) {
        // A new token finds a cluster whose managers have all moved.
        let mut more = token.map(|token| token.managers.clone()).unwrap_or_default();
        more.retain(|address| !login.managers.contains(address));
        login.managers.extend(more);
        return Ok(login);
    }
    let token = token.context(
        "this agent has not joined a cluster yet: \
         pass --join with a token from `squall token create --for agent`",
    )?;
    // With the key stored first, a crash cannot waste the token.
    let key_file = data.root().join("joining.key");
    if !key_file.exists() {
        data.write_atomically(&key_file, &Key::generate().to_der().0)?;
    }
    let key = Key::from_der(&Hidden(fs::read(&key_file)?))?;
    let redeemed = squall_client::redeem(token, &key, Purpose::Agent).await;
    let (credentials, managers) = redeemed.context("cannot join the cluster")?;
    let login = Login { managers, credentials };
    Config::update(&login_file(data), |config| config.log_in(CONTEXT, login.clone()))?;
    fs::remove_file(key_file)?;
    Ok(login)
}

pub fn update(data: &DataDir, change: impl FnOnce(&mut Login)) -> squall_client::Result<()> {
    Config::update(&login_file(data), |config| {
        config.contexts.get_mut(CONTEXT).map(change);
    })
}
