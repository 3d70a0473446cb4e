use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use squall_tests::squall;

const WORD_COUNT: &str = env!("CARGO_BIN_EXE_word-count-under-test");

#[test]
fn a_task_works_in_its_manifests_folder_less_what_is_ignored() {
    let cluster = squall!().cluster().start();
    let script = cluster.write("my job/bin/show", "#!/bin/sh\ncat kept* *.log; echo \"$1\"\n");
    fs::set_permissions(script, Permissions::from_mode(0o755)).unwrap();
    cluster.write("my job/kept 雨", "kept\n");
    cluster.write("my job/old.log", "ignored\n");
    cluster.write("my job/.squallignore", "*.log\n");
    cluster.write("my job/job.yaml", "{name: a, kind: batch, command: [bin/show, ${WORDS}]}");
    cluster.ok(&["submit", "my job", "--name", "b", "--var", "WORDS=a], #$(b): =c", "--wait"]);
    assert_eq!(cluster.output("b"), "kept\na], #$(b): =c\n");
}

#[test]
fn a_rust_job_is_checked_with_its_arguments() {
    let user = squall!();
    assert_eq!(user.json(&["check", WORD_COUNT, "--", "input.txt"])["valid"], true);
    let usage = user.run(&["check", WORD_COUNT]);
    assert!(usage.code != Some(0) && usage.stderr.contains("FILE"), "{usage:?}");
    assert!(user.fails(&["check", WORD_COUNT, "--var", "A=1"]).contains("--var is for manifests"));
}

#[test]
fn what_is_not_a_job_is_refused_without_being_run() {
    let user = squall!();
    let error = user.fails(&["check", "/bin/sh", "--", "-c", "touch ran"]);
    assert!(error.contains("not linked with squall") && !user.path("ran").exists(), "{error}");
    assert!(user.fails(&["check", &user.write("run.sh", "#!/bin/sh\n")]).contains("is a script"));
    assert!(user.fails(&["check", "absent.yaml"]).contains("absent.yaml"));
    assert!(user.fails(&["check", "."]).contains("neither job.yaml nor Cargo.toml"));

    // The header of an executable for s390x.
    let foreign = user.write("foreign", [&b"\x7fELF\x02\x02"[..], &[0; 12], &[0, 22]].concat());
    assert!(user.fails(&["check", &foreign]).contains("built for s390x-linux"));
}

#[test]
fn a_cargo_project_that_does_not_build_shows_the_compilers_message() {
    let user = squall!();
    user.write("job/Cargo.toml", "[package]\nname = \"job\"\nedition = \"2024\"\n[workspace]\n");
    user.write("job/src/main.rs", "fn main() { no_such_function() }");
    let user = user.with_env("CARGO_TARGET_DIR", user.path("target").to_str().unwrap());
    let error = user.fails(&["check", "job"]);
    assert!(error.contains("no_such_function") && error.contains("did not build"), "{error}");

    user.write("job/src/main.rs", "fn main() {}");
    let error = user.fails(&["check", "job"]);
    assert!(error.contains("release/job\" is not linked with squall"), "{error}");
}
