//! What a newcomer meets first: `new`, `doctor`, completions, progress, and having no root.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;
use squall_tests::{Running, Signal, Squall, squall};

use super::{assert_says, shell_job};

const SQUALL: &str = env!("CARGO_BIN_EXE_squall-under-test");
const NOBODY: u32 = 65_534;

fn succeeds(command: Command) -> String {
    let output = Running::start(command).wait();
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    output.stdout
}

/// `.ci/run` builds such a project. Here its source is built against the workspace.
#[test]
fn a_new_rust_project_has_all_that_it_depends_on_and_counts_words() {
    let user = squall!();
    user.ok(&["new", "my-job", "--lang", "rust"]);
    let mut tree = Command::new(env!("CARGO"));
    tree.args(["tree", "--offline", "--prefix", "none"]).current_dir(user.path("my-job"));
    let tree = succeeds(tree);
    let ours = Vec::from_iter(tree.lines().filter(|line| line.starts_with("squall")));
    assert!(ours.len() > 5 && ours.iter().all(|it| it.contains("/my-job/vendor/")), "{tree}");

    let counts = user.ok(&["run", env!("CARGO_BIN_EXE_template-under-test")]);
    assert_says(&counts, r#"{"word":"the","count":3}"#);
    assert_says(&user.fails(&["new", "my-job"]), "is there already");
    assert_says(&user.fails(&["new", "1st"]), "start with a letter");
    user.ok(&["sdk", "crates"]);
    assert!(user.path("crates/sdk/src/lib.rs").exists() && !user.path("1st").exists());
}

#[test]
fn doctor_names_the_node_that_does_not_answer() {
    let results = |report: &str| -> Vec<String> {
        let findings: Vec<Value> = serde_json::from_str(report).unwrap();
        findings.iter().map(|it| format!("{}: {}", it["check"], it["result"])).collect()
    };
    let alone = results(&squall!().ok(&["doctor", "--json"])).join("\n");
    for check in ["cgroups", "socket buffers", r#""cluster": "warning""#] {
        assert_says(&alone, check);
    }

    let mut cluster = squall!().cluster().agents(2).start();
    cluster.agents[1].kill();
    let output = cluster.run(&["doctor", "--json"]);
    let found = results(&output.stdout).join("\n");
    assert_eq!(output.code, Some(1));
    assert_says(&found, r#""clock": "ok""#);
    assert_says(&found, &format!(r#"manager at {}": "ok""#, cluster.managers[0].address));
    assert_says(&found, &format!(r#"agent-0 at {}": "ok""#, cluster.agents[0].address));
    assert_says(&found, &format!(r#"agent-1 at {}": "failed""#, cluster.agents[1].address));
}

#[test]
fn bash_completes_a_flag() {
    let user = squall!();
    let script = user.write("squall.bash", user.ok(&["completions", "bash"]));
    let mut bash = Command::new("bash");
    let ask = "COMP_WORDS=(squall submit --wait-r) COMP_CWORD=2; _squall squall --wait-r submit";
    bash.args(["-c", &format!("source {script}; {ask}; echo \"$COMPREPLY\"")]);
    assert_eq!(succeeds(bash), "--wait-ready\n");
}

#[test]
fn an_upload_shows_a_bar_on_a_terminal_and_nowhere_else() {
    let cluster = squall!().cluster().agents(0).start();
    let piped = cluster.run(&["submit", &shell_job(&cluster, "a", "batch", "true", "")]);
    assert_eq!((piped.code, &*piped.stderr), (Some(0), ""));
    let submit = format!("{SQUALL} submit {}", shell_job(&cluster, "b", "batch", ":", ""));
    let terminal = Squall::new("script").with_config(cluster.config());
    assert_says(&terminal.ok(&["--quiet", "--return", "-c", &submit, "/dev/null"]), "Uploading [");
}

#[test]
fn run_dev_and_the_client_work_for_a_user_who_is_not_root() {
    // The build's own folder may be closed to other users.
    let user = Squall::new("./squall");
    fs::copy(SQUALL, user.path("squall")).unwrap();
    let job = shell_job(&user, "who", "batch", "id -u", "");
    let own = rustix::process::geteuid();
    let uid = if own.is_root() { NOBODY } else { own.as_raw() };
    chown(user.path(""), Some(uid), None).unwrap();
    let command = |args: &[&str]| {
        let mut command = user.command(args);
        command.env("HOME", user.path("")).uid(uid);
        command
    };
    assert_eq!(succeeds(command(&["run", &job])), format!("{uid}\n"));

    let mut dev = Running::start(command(&["dev"]));
    dev.wait_for_text("The cluster is ready");
    assert_says(&dev.stderr(), "without isolation");
    succeeds(command(&["submit", &job, "--wait"]));
    assert_eq!(succeeds(command(&["logs", "who", "--only", "stdout"])), format!("{uid}\n"));
    assert_says(&succeeds(command(&["doctor"])), "within 1s");
    dev.signal(Signal::INT);
    assert_eq!(dev.wait().code, Some(0));
}
