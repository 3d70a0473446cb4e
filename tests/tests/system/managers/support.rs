//! What the tests of managers share, with or without root.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use squall_tests::{Running, Squall, containers};

#[track_caller]
pub fn assert_says(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "expected {words:?} in:\n{text}");
}

pub fn manager_args<'a>(data: &'a Path, listen: &'a str, flags: &[&'a str]) -> Vec<&'a str> {
    [&["manager", "--data", data.to_str().unwrap(), "--listen", listen], flags].concat()
}

/// For a command line that the harness would not give it.
#[track_caller]
pub fn start_manager(user: &Squall, data: &Path, listen: &str, flags: &[&str]) -> Running {
    let mut manager = user.spawn(&manager_args(data, listen, flags));
    manager.wait_for_text("The manager is listening");
    manager
}

#[track_caller]
pub fn managers(admin: &Squall) -> Vec<Value> {
    admin.json(&["cluster", "status"])["managers"].as_array().unwrap().clone()
}

/// Writes a job that runs `script`, and returns the path of its manifest.
pub fn job(user: &Squall, name: &str, kind: &str, script: &str) -> String {
    user.write(&format!("{name}/run.sh"), script);
    let manifest = format!("name: {name}\nkind: {kind}\ncommand: [sh, run.sh]\n");
    user.write(&format!("{name}/job.yaml"), manifest)
}

/// Proves that the cluster takes uploads and writes, and places work.
#[track_caller]
pub fn run_a_job(user: &Squall, name: &str) {
    user.ok(&["submit", &job(user, name, "batch", &format!("echo {name}")), "--wait"]);
}

/// Waits for a container with this role to run, and returns it.
#[track_caller]
pub fn running(user: &Squall, job: &str, role: &str) -> Value {
    let status = user.wait_for_status(job, role, |now| !containers(now, role).is_empty());
    containers(&status, role)[0].clone()
}

pub fn blob_files(data: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(data.join("blobs")).unwrap().map(Result::unwrap);
    let whole = files.filter(|file| !file.file_name().to_string_lossy().starts_with('.'));
    whole.map(|file| file.path()).collect()
}

#[track_caller]
pub fn tenants(admin: &Squall) -> Vec<String> {
    let list = admin.json(&["tenant", "list"]);
    list.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect()
}
