//! What a launch needs from the manager: artifacts, a certificate and secrets.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use squall_protocol::Name;
use squall_protocol::access::{Credentials, Hidden};
use squall_protocol::container::{
    Artifacts, ContainerRole, EnvValue, Executable, Launch, NodeGrant,
};
use squall_protocol::manager::Provision;
use squall_transport::Key;

use super::Memory;
use crate::Mode;
use crate::artifacts::{self, Artifact, Lease};
use crate::host::{Host, persistently};
use crate::tenants::{Tenant, turn};

pub struct Supplies {
    pub program: Option<Lease>,
    pub files: Option<Lease>,
    pub provided: Arc<Provided>,
}

#[derive(Default)]
pub struct Provided {
    /// Each revision gets the secrets as they are when it begins.
    revision: u32,
    pub credentials: Option<Credentials>,
    pub secrets: BTreeMap<Name, Hidden>,
}

impl Provided {
    fn serves(&self, launch: &Launch) -> bool {
        let is_known = |value: &EnvValue| match value {
            EnvValue::Text(_) => true,
            EnvValue::Secret(name) => self.secrets.contains_key(name),
        };
        let is_text = |value: &EnvValue| matches!(value, EnvValue::Text(_));
        let mut env = launch.process.env.values();
        (launch.role == ContainerRole::Task || self.credentials.is_some())
            && if self.revision == launch.revision { env.all(is_known) } else { env.all(is_text) }
    }
}

pub async fn gather(
    host: &Arc<Host>,
    tenant: &Tenant,
    (grant, launch): (&NodeGrant, &Launch),
    memory: &Memory,
) -> Result<Supplies> {
    let runs_program = launch.process.executable == Executable::Program;
    let ((program, files), provided) = tokio::try_join!(
        fetch(host, tenant, &grant.artifacts, runs_program),
        provide(host, tenant, (grant, launch), memory)
    )?;
    Ok(Supplies { program, files, provided })
}

/// The program and the files, where they are needed.
pub async fn fetch(
    host: &Arc<Host>,
    tenant: &Tenant,
    wanted: &Artifacts,
    runs_program: bool,
) -> Result<(Option<Lease>, Option<Lease>)> {
    let fetches = !matches!(host.mode, Mode::Foreground { .. });
    let program = (fetches && runs_program).then_some(Artifact::Program(wanted.program));
    let files = wanted.files.filter(|_| fetches);
    let fetch = |artifact: Option<Artifact>| async move {
        match artifact {
            Some(artifact) => artifacts::fetch(host, tenant, artifact).await.map(Some),
            None => Ok(None),
        }
    };
    tokio::try_join!(fetch(program), fetch(files.map(Artifact::Files)))
}

async fn provide(
    host: &Host,
    tenant: &Tenant,
    (grant, launch): (&NodeGrant, &Launch),
    memory: &Memory,
) -> Result<Arc<Provided>> {
    let known = memory.provided.lock().clone();
    if known.serves(launch) {
        return Ok(known);
    }
    let _turn = turn(&tenant.provisions).await;
    let key = (launch.role != ContainerRole::Task).then(Key::generate);
    let call = Provision { grant: grant.id, public_key: key.as_ref().map(Key::public) };
    let provisions = persistently(|| host.client.call(call.clone())).await;
    let provisions = provisions.context("cannot get its credentials and secrets")?;
    let credentials = key.zip(provisions.certificate).map(|(key, certificate)| Credentials {
        authority: host.authority.clone(),
        certificate,
        key: key.to_der(),
    });
    let provided =
        Arc::new(Provided { revision: launch.revision, credentials, secrets: provisions.secrets });
    *memory.provided.lock() = provided.clone();
    Ok(provided)
}
