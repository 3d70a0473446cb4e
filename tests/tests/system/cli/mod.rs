//! The `squall` command: each of its commands, and what it says to bad input.

mod adoption;
mod bad_input;
mod failover;
mod interface;
mod jobs;
mod local;
mod logins;
mod tenants;
mod topologies;

use squall_tests::Squall;

/// Writes the manifest of a job that runs `script` in a shell, and returns its path.
fn shell_job(user: &Squall, name: &str, kind: &str, script: &str, more: &str) -> String {
    user.write(&format!("{name}/script.sh"), script);
    let manifest = format!("name: {name}\nkind: {kind}\ncommand: [sh, script.sh]\n{more}\n");
    user.write(&format!("{name}/job.yaml"), manifest)
}

#[track_caller]
fn assert_says(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}
