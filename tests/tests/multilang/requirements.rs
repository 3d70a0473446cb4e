//! `python.requirements`, from wheels made here.

use std::path::PathBuf;
use std::process::Command;

use serde_json::json;
use squall_tests::{Squall, squall};

use crate::{Job, numbers, up_to};

const WHEEL: &str = "extra-1-py3-none-any.whl";

/// Packs the files as the package `extra`, in the folder `job`.
pub fn make_wheel(user: &Squall, files: &[(&str, &str)]) -> PathBuf {
    let about = [
        ("extra-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: extra\nVersion: 1\n"),
        ("extra-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"),
        ("extra-1.dist-info/RECORD", ""),
    ];
    let (mut zip, wheel) = (Command::new("python3"), user.write(&format!("job/{WHEEL}"), ""));
    zip.args(["-m", "zipfile", "-c", &wheel, "."]).current_dir(user.path("wheel"));
    for (name, text) in about.iter().chain(files) {
        user.write(&format!("wheel/{name}"), text);
    }
    assert!(zip.status().unwrap().success());
    wheel.into()
}

/// Requires a package `extra`, whose module holds `source`.
fn require(user: &Squall, source: &str) {
    make_wheel(user, &[("extra.py", source)]);
    user.write("job/requirements.txt", format!("\u{feff}--no-index\r\n./{WHEEL}\r\n"));
}

fn batch(user: &Squall, name: &str, path: &str) -> String {
    let manifest = json!({
        "name": name,
        "kind": "batch",
        "count": 2,
        "attempts": 1,
        "command": ["python3", "-c", "import extra; print(extra.WORD)"],
        "env": {"PATH": path},
        "python": {"requirements": "requirements.txt"},
    });
    user.write("job/job.yaml", manifest.to_string())
}

#[test]
fn requirements_are_installed_once_for_tasks_and_workers_and_again_when_they_change() {
    let cluster = squall!().cluster().start();
    let path = std::env::var("PATH").unwrap();
    let installs = |job| cluster.ok(&["logs", job]).matches("into a new virtualenv").count();

    require(&cluster, "WORD = 'first'");
    cluster.ok(&["submit", &batch(&cluster, "one", &path), "--wait"]);
    assert_eq!((cluster.output("one").as_str(), installs("one")), ("first\nfirst\n", 1));

    let bolt = ["python3", "-c", "import extra, runpy; runpy.run_path('bare.py')", "acks_twice"];
    let job = Job::new(3, &bolt).with("python", json!({"requirements": "requirements.txt"}));
    cluster.ok(&["submit", &job.write(&cluster), "--wait"]);
    assert_eq!((numbers(&cluster), installs("job")), (up_to(3), 0));

    require(&cluster, "WORD = 'second'");
    cluster.ok(&["submit", &batch(&cluster, "two", &path), "--wait"]);
    assert_eq!((cluster.output("two").as_str(), installs("two")), ("second\nsecond\n", 1));
}

#[test]
fn a_missing_python_or_package_is_a_clear_error() {
    let user = squall!();
    user.write("job/requirements.txt", "--no-index\nabsent-package\n");
    let error = user.fails(&["run", &batch(&user, "one", "/nowhere")]);
    assert!(error.contains("needs python3"), "{error}");

    let job = Job::new(1, &["python3", "bare.py", "fails"]);
    let job = job.with("python", json!({"requirements": "requirements.txt"}));
    let error = user.fails(&["run", &job.write(&user)]);
    assert!(error.contains("pip could not install") && error.contains("absent-package"), "{error}");
}
