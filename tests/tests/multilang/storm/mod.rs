//! Storm's files and tools, unchanged. These also need streamparse.

mod flux;
mod nimbus;
mod rest;
mod streamparse;

use std::process::Command;

use squall_tests::{Output, Running, Squall};

/// Runs a program in one of the user's folders.
fn tool(user: &Squall, folder: &str, words: &[&str]) -> Output {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(user.path(folder));
    // `sparse` asks root to set this, for the sake of lein, which nothing here runs.
    command.env("LEIN_ROOT", "1");
    Running::start(command).wait()
}

#[track_caller]
fn succeeds(output: Output) -> String {
    assert_eq!(output.code, Some(0), "{}{}", output.stdout, output.stderr);
    output.stdout
}

/// Has streamparse make its sample project, in the folder `project`.
fn quickstart(user: &Squall) {
    succeeds(tool(user, ".", &["sparse", "quickstart", "project"]));
}
