//! Manifests and the built-in components. These need no interpreter but `sh`.

mod builtins;
mod checking;
mod packaging;
mod secrets;

use serde_json::Value;
use squall_tests::Squall;

/// Runs a manifest beside `input.txt`, and returns the tuples that it printed.
#[track_caller]
fn run(user: &Squall, manifest: &str, input: impl AsRef<[u8]>) -> Vec<Value> {
    user.write("job/input.txt", input);
    tuples(&user.ok(&["run", &user.write("job/job.yaml", manifest)]))
}

fn tuples(output: &str) -> Vec<Value> {
    output.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}
