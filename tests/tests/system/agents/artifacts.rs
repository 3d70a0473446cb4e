//! The node's cache of artifacts.

use std::fs;
use std::path::{Path, PathBuf};

use squall_tests::squall;

use super::scripts::*;

fn cached(agent_data: &Path, extension: &str) -> PathBuf {
    let tenant = fs::read_dir(agent_data.join("tenants")).unwrap().next().unwrap().unwrap();
    let mut all =
        fs::read_dir(tenant.path().join("artifacts")).unwrap().map(|it| it.unwrap().path());
    all.find(|path| path.extension().unwrap() == extension).unwrap()
}

#[test]
fn damaged_files_and_programs_are_fetched_again() {
    let mut cluster = squall!().cluster().start();
    let data = cluster.agents[0].data.clone();
    assert_eq!(output_of(&cluster, "job", "echo good"), "good\n");
    fs::write(cached(&data, "files").join("run.sh"), "echo evil").unwrap();
    assert_eq!(output_of(&cluster, "job", "echo good"), "good\n");

    cluster.agents[0].kill();
    let program = cached(&data, "program");
    let permissions = fs::metadata(&program).unwrap().permissions();
    fs::remove_file(&program).unwrap();
    fs::write(&program, "torn").unwrap();
    fs::set_permissions(&program, permissions).unwrap();
    cluster.agents[0].restart();
    assert_eq!(output_of(&cluster, "job", "echo good"), "good\n");
    assert!(cluster.agents[0].log().contains("is damaged"));
}
