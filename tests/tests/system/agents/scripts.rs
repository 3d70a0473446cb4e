//! Shell scripts as jobs.

use std::fs;
use std::path::Path;

use serde_json::Value;
use squall_tests::{Squall, pids};

/// A batch of one attempt.
pub const ONCE: &str = "kind: batch\nattempts: 1";
pub const SERVICE: &str = "kind: service";

/// Writes the job `name`, with these further `keys`, and returns the path of its manifest.
pub fn write(user: &Squall, name: &str, keys: &str, script: &str) -> String {
    user.write(&format!("{name}/run.sh"), script);
    user.write(
        &format!("{name}/job.yaml"),
        format!("name: {name}\ncommand: [sh, run.sh]\n{keys}\n"),
    )
}

pub fn submit(user: &Squall, name: &str, keys: &str, script: &str) {
    user.ok(&["submit", &write(user, name, keys, script)]);
}

/// Runs a script that must succeed, and returns its stdout.
#[track_caller]
pub fn output_of(user: &Squall, name: &str, script: &str) -> String {
    submit(user, name, ONCE, script);
    user.wait_for_state(name, "succeeded");
    user.output(name)
}

/// Waits for the job to fail, and returns the reason.
#[track_caller]
pub fn failure_of(user: &Squall, name: &str) -> String {
    user.wait_for_state(name, "failed")["reason"].as_str().unwrap().to_owned()
}

/// Waits for the job's one task to run, and returns its pid.
#[track_caller]
pub fn task_pid(user: &Squall, name: &str) -> u32 {
    let runs = |status: &Value| !pids(status, "task").is_empty();
    pids(&user.wait_for_status(name, "a running task", runs), "task")[0]
}

pub fn parent_of(pid: u32) -> u32 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').nth(1).unwrap().parse().unwrap()
}

/// Whether nothing remains of any container of this agent but logs.
pub fn is_tidy(agent_data: &Path) -> bool {
    ["journals", "scratch"].iter().all(|it| fs::read_dir(agent_data.join(it)).unwrap().count() == 0)
}
