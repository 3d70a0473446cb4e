//! Stored bytes that go bad. The system and root suites have the other faults of disks.

use std::fs;
use std::path::{Path, PathBuf};

use squall_tests::chaos::{JOB, Rig};

use crate::*;

fn copies_of(program: &[u8], folder: &Path) -> Vec<PathBuf> {
    let search = |entry: fs::DirEntry| match entry.metadata() {
        Ok(about) if about.is_dir() => copies_of(program, &entry.path()),
        Ok(about) if about.len() == program.len() as u64 => {
            Vec::from_iter(Some(entry.path()).filter(|path| fs::read(path).unwrap() == program))
        }
        _ => Vec::new(),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().flat_map(search).collect()
}

#[test]
fn a_rollback_finds_a_good_copy_of_a_build_that_has_rotted_on_the_leader_and_on_every_node() {
    let (mut rig, _) = start();
    assert_eq!(rig.update(2, &[]).wait().code, Some(0));
    rig.settle();
    let program = fs::read(rig.path("build-1")).unwrap();
    let hosts = Rig::AGENTS.into_iter().chain([rig.leading_host()]);
    let copies = Vec::from_iter(hosts.flat_map(|host| copies_of(&program, &rig.path(host))));
    assert!(copies.len() >= 3, "{copies:?}");
    copies.iter().for_each(|copy| fs::write(copy, vec![0; program.len()]).unwrap());

    rig.ok(&["rollback", JOB]);
    rig.wait_for_build(1);
    assert_no_replay(&mut rig);
    rig.finish();
}
