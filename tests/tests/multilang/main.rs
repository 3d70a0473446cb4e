//! Components in other languages, on real workers.
//!
//! These need `python3` with pystorm, streamparse, jsonschema and venv, `node` and `ruby` on the `PATH`.

mod examples;
mod faults;
mod languages;
mod manual;
mod requirements;
mod storm;

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use squall_tests::{Cluster, Squall, squall};

/// Numbers go from the spout `numbers` through the bolt `work` to `out`, which prints them.
struct Job(Value);

impl Job {
    fn new(count: u64, command: &[&str]) -> Self {
        Self(json!({
            "name": "job",
            // A container starts with a clean environment.
            "env": {"PATH": std::env::var("PATH").unwrap()},
            "config": {"count": count},
            "spouts": {"numbers": {"use": "generate", "with": {"rate": 1e6, "count": count}}},
            "bolts": {
                "work": {"command": command, "fields": ["n"], "inputs": [{"from": "numbers"}]},
                "out": {"use": "print", "inputs": [{"from": "work"}]},
            },
        }))
    }

    /// `path` is keys joined by `/`.
    fn with(mut self, path: &str, value: Value) -> Self {
        *path.split('/').fold(&mut self.0, |map, key| &mut map[key]) = value;
        self
    }

    fn with_spout(self, command: &[&str]) -> Self {
        self.with("spouts/numbers", json!({"command": command, "fields": ["n"]}))
    }

    fn with_dead_letters(self) -> Self {
        let inputs = json!([{"from": "work"}, {"from": "numbers", "stream": "dead-letter"}]);
        self.with("spouts/numbers/on_failure", json!({"attempts": 2, "then": "dead-letter"}))
            .with("bolts/out/inputs", inputs)
    }

    fn write(&self, user: &Squall) -> String {
        copy(user, "tests/multilang/components");
        user.write("job/job.yaml", format!("{:#}", self.0))
    }

    fn submit(&self) -> Cluster {
        let cluster = squall!().cluster().start();
        cluster.ok(&["submit", &self.write(&cluster)]);
        cluster
    }

    #[track_caller]
    fn finish(&self) -> Cluster {
        let cluster = self.submit();
        cluster.wait_for_state("job", "succeeded");
        cluster
    }
}

/// Copies the files of a folder, named from this package's, into the user's folder `job`.
fn copy(user: &Squall, folder: &str) {
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap() {
        let path = entry.unwrap().path();
        if path.is_file() {
            let name = path.file_name().unwrap().display();
            user.write(&format!("job/{name}"), fs::read(&path).unwrap());
        }
    }
}

fn tuples(output: &str) -> Vec<Value> {
    output.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// The numbers that the job printed, in order, less its dead letters.
#[track_caller]
fn numbers(user: &Squall) -> Vec<u64> {
    let tuples = tuples(&user.output("job"));
    let live = tuples.iter().filter(|tuple| tuple.get("cause").is_none());
    let number = |tuple: &Value| tuple["n"].as_u64().unwrap_or_else(|| panic!("{tuple}"));
    let mut numbers: Vec<_> = live.map(number).collect();
    numbers.sort_unstable();
    numbers
}

fn up_to(count: u64) -> Vec<u64> {
    (0..count).collect()
}
