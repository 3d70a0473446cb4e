//! A manager's directory: private, locked, and holding who the manager is.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use squall_protocol::access::Hidden;
use squall_protocol::{Address, CredentialId, ManagerId};
use squall_transport::Key;

use crate::format::{decode, encode, read_file, replace_file};

/// Written once, when the manager has founded its cluster or been let in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub id: ManagerId,
    pub credential: CredentialId,
    pub authority: Vec<u8>,
    pub authority_key: Hidden,
    /// Whom to ask to be admitted, until the log says. Empty for the founder.
    pub sponsors: Vec<Address>,
    /// Port 0 means this one again, where others expect to find it.
    pub port: u16,
}

pub struct DataDir {
    pub path: PathBuf,
    _lock: File,
}

impl DataDir {
    pub fn open(path: &Path) -> Result<Self> {
        let unusable = || format!("cannot use {} as the data directory", path.display());
        fs::create_dir_all(path).with_context(unusable)?;
        // Not the directory's own lock: writing admin.yaml takes that.
        let lock = File::create(path.join("manager.lock")).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!(
                "another manager is using {}: stop it, or give this one its own --data",
                path.display()
            ),
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
        }
        fs::set_permissions(path, Permissions::from_mode(0o700)).with_context(unusable)?;
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.path.join(name);
        let value = read_file(&path).and_then(|bytes| bytes.as_deref().map(decode).transpose());
        value.with_context(|| format!("cannot read {}", path.display()))
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let path = self.path.join(name);
        replace_file(&path, &encode(value))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Stored before a token is redeemed with it, so that a crash does not waste the token.
    pub fn key(&self) -> Result<Key> {
        if let Some(der) = self.read("manager.key")? {
            return Ok(Key::from_der(&der)?);
        }
        let key = Key::generate();
        self.write("manager.key", &key.to_der())?;
        Ok(key)
    }

    pub fn membership(&self) -> Result<Option<Membership>> {
        self.read("membership")
    }

    pub fn save_membership(&self, membership: &Membership) -> Result<()> {
        self.write("membership", membership)
    }
}
