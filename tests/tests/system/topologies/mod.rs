//! Topologies on two real workers. Their code is in `src/bin/fixtures`.

mod access;
mod acking;
mod autoscaling;
mod drpc;
mod examples;
mod flow;
mod groupings;
mod state;
mod windows;
mod word_count;

use serde_json::Value;
use squall_tests::squall;

const FIXTURES: &str = env!("CARGO_BIN_EXE_fixtures");

/// Runs a fixture to its end, and returns what it printed.
fn run(args: &[&str]) -> Vec<Value> {
    let output = squall!().ok(&[&["run", FIXTURES, "--"], args].concat());
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The numbers under `key`, in order of size.
fn numbers(lines: &[Value], key: &str) -> Vec<u64> {
    let mut numbers: Vec<_> = lines.iter().filter_map(|line| line[key].as_u64()).collect();
    numbers.sort_unstable();
    numbers
}
