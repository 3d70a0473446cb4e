//! A manager's first start: founding a cluster, or joining one.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::de::DeserializeOwned;
use squall_client::config::{Config, Login};
use squall_protocol::access::{Identity, Role, Token};
use squall_protocol::manager::Purpose;
use squall_protocol::{Address, CredentialId, Refusal};
use squall_transport::{Authority, Certificate, Endpoint, Error, Key};
use tokio::time::{sleep, timeout};

use crate::data_dir::{DataDir, Membership};
use crate::peers::{self, PeerCall, manager_id};
use crate::state::{FIRST_ADMIN, FIRST_MANAGER};
use crate::{LONG_VALIDITY, admin_config};

const ADMIN_CONTEXT: &str = "default";
const PATIENCE: Duration = Duration::from_secs(20);
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub fn found(data: &DataDir, address: &Address, port: u16) -> Result<Membership> {
    let authority = Authority::generate();
    let (credential, id) = FIRST_MANAGER;
    let membership = Membership {
        id,
        credential,
        authority: authority.certificate().to_vec(),
        authority_key: authority.key(),
        sponsors: Vec::new(),
        port,
        address: address.clone(),
    };
    write_admin_login(&data.path, &membership, FIRST_ADMIN)?;
    Ok(membership)
}

pub fn write_admin_login(data: &Path, of: &Membership, credential: CredentialId) -> Result<()> {
    let admin = Identity::Member { credential, role: Role::Admin };
    let authority = Authority::load(&of.authority, &of.authority_key)?;
    let credentials = authority.credentials(&admin, LONG_VALIDITY)?;
    let managers = std::iter::once(&of.address).chain(&of.sponsors).cloned().collect();
    let login = Login { managers, credentials };
    Ok(Config::update(&admin_config(data), |config| config.log_in(ADMIN_CONTEXT, login))?)
}

/// The login in a manager's directory follows that manager to a new address.
pub fn readdress_admin_login(data: &Path, old: &Address, new: &Address) -> Result<()> {
    Ok(Config::update(&admin_config(data), |config| {
        if let Some(login) = config.contexts.get_mut(ADMIN_CONTEXT) {
            login.managers.retain(|known| known != old && known != new);
            login.managers.insert(0, new.clone());
        }
    })?)
}

pub async fn redeem(token: &Token, key: &Key, address: &Address, port: u16) -> Result<Membership> {
    let (credentials, sponsors) = squall_client::redeem(token, key, Purpose::Manager).await?;
    let Identity::Member { credential, role: Role::Manager(id) } =
        Certificate::read(&credentials.certificate)?.identity
    else {
        bail!("the token bought a certificate that is not a manager's");
    };
    let endpoint = Endpoint::client(&credentials)?;
    let authority_key = ask_leader(&endpoint, &sponsors, &PeerCall::AuthorityKey).await?;
    Ok(Membership {
        id,
        credential,
        authority: credentials.authority,
        authority_key,
        sponsors,
        port,
        address: address.clone(),
    })
}

/// Calls whichever manager is at `address`.
pub async fn ask<T: DeserializeOwned>(
    endpoint: &Endpoint,
    address: &Address,
    call: &PeerCall,
) -> Result<T, Error> {
    let dial = endpoint.connect(address, |peer| manager_id(peer).is_some());
    let silent = |_| Error::Lost(format!("{address} does not answer"));
    let connection = timeout(DIAL_TIMEOUT, dial).await.map_err(silent)??;
    let (_, mut receiver) = peers::open(&connection, call).await?;
    peers::reply(&mut receiver).await
}

pub async fn ask_leader<T: DeserializeOwned>(
    endpoint: &Endpoint,
    managers: &[Address],
    call: &PeerCall,
) -> Result<T> {
    let (mut guesses, mut hint) = (managers.iter().cycle(), None);
    let mut deadline = None;
    loop {
        let address = hint.take().or_else(|| guesses.next().cloned()).expect("there is a manager");
        let error = match ask(endpoint, &address, call).await {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        match &error {
            Error::Refused(Refusal::NotLeader { leader }) => hint.clone_from(leader),
            Error::Refused(Refusal::Unavailable(_)) | Error::Lost(_) => {}
            _ => bail!("cannot join the cluster: {error}"),
        }
        // Copying the blobs may have taken long, so patience starts with the first failure.
        if Instant::now() > *deadline.get_or_insert_with(|| Instant::now() + PATIENCE) {
            bail!("cannot join the cluster at {}: {error}", managers.join(", "));
        }
        sleep(RETRY_PAUSE).await;
    }
}
