//! What can be done in a manager's directory with no quorum and no login.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use squall_protocol::{BlobHash, UnixMillis};

use crate::data_dir::{self, DataDir, Membership};
use crate::joining::write_admin_login;
use crate::replica::now;
use crate::state::{State, leap};
use crate::{MEMBER_VALIDITY, backup, blobs, raft};

/// No cluster commits more.
const ENTRIES_PER_SECOND: u64 = 1_000_000;

pub struct Recovered {
    /// When the backup was made.
    pub as_of: Option<UnixMillis>,
    pub jobs: usize,
    pub nodes: usize,
    /// Artifacts that jobs use, and that this directory has no copy of.
    pub missing: Vec<BlobHash>,
}

/// Writes an admin's login to [`crate::admin_config`]. The manager may be running. Nothing can be
/// written to the cluster, so the login borrows this manager's credential, and ends with it.
pub fn admin(data: &Path) -> Result<()> {
    let membership = membership_in(data)?;
    write_admin_login(data, &membership, membership.credential)
}

/// Makes a stopped manager the only one of its cluster, with all that its log holds.
pub fn new_cluster(data: &Path) -> Result<Recovered> {
    let membership = membership_in(data)?;
    let data = DataDir::open(data)?;
    let (log_index, state) = raft::replay(&data.path)?.context(
        "this manager never received the cluster's state: recover another, or from a backup",
    )?;
    data.begin_recovery()?;
    refound(&data, membership, log_index, state)
}

/// Makes a manager out of a backup, in a directory that holds none.
pub fn from_backup(data: &Path, backup: &Path) -> Result<Recovered> {
    let (contents, file) = backup::open(backup)?;
    let data = DataDir::open(data)?;
    ensure!(
        data.membership()?.is_none() || data.check_is_whole().is_err(),
        "{} holds a manager, whose state would be lost: give --data an empty directory, or keep \
         that state with --new-cluster",
        data.path.display()
    );
    data.begin_recovery()?;
    let directory = data.blobs();
    let extract = || -> io::Result<()> {
        fs::create_dir_all(&directory)?;
        for blob in &contents.blobs {
            let mut copy = File::create(blobs::path_in(&directory, blob.id))?;
            io::copy(&mut (&file).take(blob.bytes), &mut copy)?;
            copy.sync_all()?;
        }
        File::open(&directory)?.sync_all()
    };
    extract().with_context(|| format!("cannot write to {}", directory.display()))?;
    let backup::Contents { taken, address, authority, authority_key, log_index, state, .. } =
        contents;
    let (id, credential, sponsors, port) = Default::default();
    let membership =
        Membership { id, credential, authority, authority_key, sponsors, port, address };
    Ok(Recovered { as_of: Some(taken), ..refound(&data, membership, log_index, state)? })
}

fn membership_in(data: &Path) -> Result<Membership> {
    data_dir::membership_in(data)?.with_context(|| {
        format!("{} holds no manager: give the --data that the manager runs with", data.display())
    })
}

/// Safe to repeat from any point. The manager gets a new id, so that the old ones never take it
/// for one of theirs.
fn refound(data: &DataDir, old: Membership, log_index: u64, mut state: State) -> Result<Recovered> {
    let (at, directory) = (now().unix, data.blobs());
    let (founders, missing) =
        state.recover(at, MEMBER_VALIDITY, |blob| blobs::path_in(&directory, blob).exists());
    let (credential, id) = founders.manager;
    let membership = Membership { id, credential, sponsors: Vec::new(), ..old };
    // Agents ignore a set of grants whose index is lower than that of the one they have.
    let log_index = leap(log_index, at, ENTRIES_PER_SECOND);
    raft::restart_history(&data.path, id, &membership.address, log_index, &state)?;
    write_admin_login(&data.path, &membership, founders.admin)?;
    data.save_membership(&membership)?;
    data.end_recovery()?;
    let missing = missing.iter().map(|blob| state.blobs[blob].hash).collect();
    Ok(Recovered { as_of: None, jobs: state.jobs.len(), nodes: state.nodes.len(), missing })
}
