//! Plain commands as jobs, and how they are scheduled.

mod batch;
mod changes;
mod nodes;
mod scheduling;
mod service;
mod singletons;

use serde_json::{Value, json};
use squall_tests::{Squall, containers, pids};

/// Writes a manifest for a shell script, with `keys` on top of the defaults, and returns its path.
/// In the script, `$DIR` is the test's directory and `await FILE` waits for a file there.
fn manifest(user: &Squall, name: &str, script: &str, keys: Value) -> String {
    let prelude = format!(
        "DIR='{}'; await() {{ until [ -e \"$DIR/$1\" ]; do sleep 0.05; done; }}",
        user.path("").display()
    );
    let command = ["sh", "-c", &format!("{prelude}; {script}")];
    let mut manifest = json!({"name": name, "kind": "batch", "command": command});
    manifest.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    user.write(&format!("jobs/{name}/job.yaml"), manifest.to_string())
}

fn submit(user: &Squall, name: &str, script: &str, keys: Value) {
    user.ok(&["submit", &manifest(user, name, script, keys)]);
}

/// Returns the status once exactly `count` tasks run.
#[track_caller]
fn wait_for_tasks(user: &Squall, name: &str, count: usize) -> Value {
    let what = format!("{count} running tasks");
    user.wait_for_status(name, &what, |status| containers(status, "task").len() == count)
}

#[track_caller]
fn wait_for_reason(user: &Squall, name: &str, words: &str) -> Value {
    user.wait_for_status(name, words, |status| status["reason"].as_str().unwrap().contains(words))
}

/// The lines that scripts have appended to a file.
fn lines(user: &Squall, file: &str) -> Vec<String> {
    let text = std::fs::read_to_string(user.path(file)).unwrap_or_default();
    text.lines().map(String::from).collect()
}

/// The index of the agent that the job's first running container of that role is on.
fn agent_of(status: &Value, role: &str) -> usize {
    let node = containers(status, role)[0]["node"].as_str().unwrap();
    node.strip_prefix("agent-").unwrap().parse().unwrap()
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}
