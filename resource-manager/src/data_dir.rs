//! A manager's directory: private, locked, and holding who the manager is.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use squall_protocol::access::Hidden;
use squall_protocol::{Address, CredentialId, ManagerId};
use squall_transport::Key;

use crate::format::{decode, encode, read_file, replace_file, sync_parent};

/// There while a recovery has changed some of the files and not yet the rest.
const RECOVERING: &str = "recovering";

/// First written when the manager has founded its cluster or been let in.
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
    /// Where it last told others to find it.
    pub address: Address,
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let value = read_file(path).and_then(|bytes| bytes.as_deref().map(decode).transpose());
    value.with_context(|| format!("cannot read {}", path.display()))
}

/// Needs no lock, since the file is only ever replaced whole.
pub fn membership_in(data: &Path) -> Result<Option<Membership>> {
    read(&data.join("membership"))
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

    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let path = self.path.join(name);
        replace_file(&path, &encode(value))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Stored before a token is redeemed with it, so that a crash does not waste the token.
    pub fn key(&self) -> Result<Key> {
        if let Some(der) = read(&self.path.join("manager.key"))? {
            return Ok(Key::from_der(&der)?);
        }
        let key = Key::generate();
        self.write("manager.key", &key.to_der())?;
        Ok(key)
    }

    pub fn membership(&self) -> Result<Option<Membership>> {
        membership_in(&self.path)
    }

    pub fn save_membership(&self, membership: &Membership) -> Result<()> {
        self.write("membership", membership)
    }

    pub fn blobs(&self) -> PathBuf {
        self.path.join("blobs")
    }

    pub fn begin_recovery(&self) -> Result<()> {
        self.write(RECOVERING, &())
    }

    pub fn end_recovery(&self) -> Result<()> {
        let path = self.path.join(RECOVERING);
        (fs::remove_file(&path).and_then(|()| sync_parent(&path)))
            .with_context(|| format!("cannot remove {}", path.display()))
    }

    pub fn check_is_whole(&self) -> Result<()> {
        ensure!(
            !self.path.join(RECOVERING).exists(),
            "a recovery of {} was interrupted: run the same `squall recover` again",
            self.path.display()
        );
        Ok(())
    }
}
