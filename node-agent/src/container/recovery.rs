//! Finds what an earlier run of the agent left behind.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;
use squall_os::process::ProcessHandle;
use squall_protocol::container::{ContainerReport, ContainerState};

use super::journal::Header;
use super::{clean_up, lost, name_of, shim_process};
use crate::data::DataDir;
use crate::shim;

/// A shim takes longer than this only if its output has stalled.
const KILL_PATIENCE: Duration = Duration::from_secs(5);

pub struct Recovered {
    pub header: Header,
    pub report: ContainerReport,
    /// Set unless the report is of an exit.
    pub shim: Option<ProcessHandle>,
}

/// The newest launch in each grant. All traces of others are removed.
pub fn recover(data: &DataDir) -> Result<Vec<Recovered>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(data.journals())? {
        let path = entry?.path();
        let (journal, shim) = shim_process::recover(&path)?;
        let Some(header) = journal.header else {
            fs::remove_file(path)?;
            continue;
        };
        let state = match journal.pids.filter(|_| shim.is_some()) {
            Some(pids) => {
                ContainerState::Running { pid: pids.process, address: header.address.clone() }
            }
            None => ContainerState::Exited(journal.exit.unwrap_or_else(lost)),
        };
        let report = ContainerReport { state, ..header.report.clone() };
        found.push(Recovered { header, report, shim });
    }
    found.sort_by_key(|launch| launch.report.epoch);
    let mut newest = BTreeMap::new();
    for launch in found {
        if let Some(replaced) = newest.insert(launch.report.grant, launch) {
            end(data, vec![replaced])?;
        }
    }
    // A host that lost power may have kept a directory and not its journal.
    for entry in fs::read_dir(data.scratch())? {
        let name = entry?.file_name();
        if !data.journals().join(&name).exists() {
            clean_up(data, &name.to_string_lossy(), None);
        }
    }
    Ok(newest.into_values().collect())
}

/// Kills these launches, and removes all of them but their logs.
pub fn end(data: &DataDir, launches: Vec<Recovered>) -> Result<()> {
    let shims = || launches.iter().filter_map(|launch| launch.shim.as_ref());
    shims().for_each(|shim| shim.signal(shim::KILL));
    for shim in shims() {
        while !shim.ends_within(KILL_PATIENCE)? {
            shim.signal(Signal::KILL);
        }
    }
    for Recovered { header, report, .. } in launches {
        clean_up(data, &name_of(&report), header.cgroup.as_ref());
        fs::remove_file(data.journals().join(name_of(&report)))?;
    }
    Ok(())
}
