//! `run` and `dev`.

use std::fs;

use serde_json::json;
use squall_tests::{Running, Signal, Squall, containers, is_alive, squall, wait_until};

use super::{assert_says, shell_job};

/// A user whose temporary files all land in `tmp`.
fn watched_user() -> Squall {
    let user = squall!();
    fs::create_dir(user.path("tmp")).unwrap();
    user.with_env("TMPDIR", user.path("tmp").to_str().unwrap())
}

fn has_no_temporary_files(user: &Squall) -> bool {
    fs::read_dir(user.path("tmp")).unwrap().next().is_none()
}

fn descendants(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.flat_map(|thread| fs::read_to_string(thread.path().join("children")));
    let children: Vec<u32> =
        lists.collect::<String>().split_whitespace().map(|pid| pid.parse().unwrap()).collect();
    children.iter().flat_map(|&child| descendants(child)).chain(children.clone()).collect()
}

/// Runs a job that has a grandchild, and says when it is told to stop.
fn run_until_stopped(user: &Squall) -> (Running, Vec<u32>) {
    let script = "trap 'echo drained; exit' TERM; sleep 600 & echo started; wait";
    let mut run = user.spawn(&["run", &shell_job(user, "idle", "service", script, "")]);
    run.wait_for_text("started");
    let processes = descendants(run.pid());
    assert!(processes.len() >= 3, "{processes:?}");
    (run, processes)
}

#[test]
fn run_prints_only_the_jobs_output_from_the_manifests_folder() {
    let user = watched_user().with_env("SQUALL_SECRET_DB_KEY", "hush").with_env("MINE", "mine");
    let more =
        "resources: {cpu: 500}\nplacement: {labels: {zone: a}}\nenv: {KEY: {secret: db-key}}";
    let job = shell_job(&user, "hello", "batch", "echo $KEY $MINE; touch made", more);
    let output = user.run(&["run", &job]);
    assert_eq!((output.code, &*output.stdout, &*output.stderr), (Some(0), "hush mine\n", ""));
    assert!(user.path("hello/made").exists());
    assert!(has_no_temporary_files(&user) && !user.config().exists());
    assert_says(&squall!().fails(&["run", &job]), "SQUALL_SECRET_DB_KEY");
}

#[test]
fn run_exits_1_with_the_reason_when_the_job_fails() {
    let user = watched_user();
    let error = user.fails(&["run", &shell_job(&user, "doomed", "batch", "exit 7", "attempts: 1")]);
    assert_says(&error, "doomed failed");
    assert_says(&error, "7");
    assert!(has_no_temporary_files(&user));
}

#[test]
fn run_tells_of_restarts() {
    let user = watched_user();
    let script = "[ -e once ] && exec sleep 600; touch once; exit 3";
    let mut run = user.spawn(&["run", &shell_job(&user, "shaky", "service", script, "")]);
    run.wait_for_text("task 0 was restarted");
    run.signal(Signal::TERM);
    assert_eq!(run.wait().code, Some(0));
}

#[test]
fn run_drains_on_ctrl_c_and_leaves_nothing() {
    let user = watched_user();
    let (mut run, processes) = run_until_stopped(&user);
    run.signal(Signal::INT);
    let output = run.wait();
    assert_eq!((output.code, &*output.stdout), (Some(0), "started\ndrained\n"));
    assert!(has_no_temporary_files(&user));
    wait_until("its processes to end", || !processes.iter().copied().any(is_alive));
}

#[test]
fn run_leaves_nothing_even_when_killed() {
    let user = watched_user();
    let (mut run, processes) = run_until_stopped(&user);
    run.signal(Signal::KILL);
    wait_until("its processes to end", || !processes.iter().copied().any(is_alive));
    assert!(has_no_temporary_files(&user));
}

#[test]
fn dev_serves_later_commands_and_leaves_nothing() {
    let user = watched_user();
    let mut dev = user.spawn(&["dev", "--managers", "3", "--agents", "2"]);
    dev.wait_for_text("is ready");
    assert_eq!(user.json(&["cluster", "status"])["managers"].as_array().unwrap().len(), 3);
    let nodes = user.json(&["node", "list"]);
    assert_eq!(nodes.as_array().unwrap().len(), 2);
    assert_eq!(nodes[0]["isolates"], !dev.stderr().contains("without isolation"));

    user.ok(&["submit", &shell_job(&user, "idle", "service", "exec sleep 600", "")]);
    let status = user.wait_for_status("idle", "a task", |it| containers(it, "task").len() == 1);
    let mut processes = descendants(dev.pid());
    processes.push(containers(&status, "task")[0]["pid"].as_u64().unwrap() as u32);
    dev.signal(Signal::INT);
    assert_eq!(dev.wait().code, Some(0));
    wait_until("its processes to end", || !processes.iter().copied().any(is_alive));
    assert!(has_no_temporary_files(&user));
    assert_eq!(user.json(&["context", "list"]), json!([]));
}

#[test]
fn a_killed_dev_gives_the_current_context_back() {
    let user = watched_user();
    let current = || {
        let contexts = user.json(&["context", "list"]);
        contexts.as_array().unwrap().iter().find(|it| it["current"] == true).unwrap()["name"]
            .clone()
    };
    let [mut first, mut second] = [(); 2].map(|()| {
        let mut dev = user.spawn(&["dev", "--agents", "0"]);
        dev.wait_for_text("is ready");
        dev
    });
    assert_eq!(current(), "dev-2");
    second.signal(Signal::KILL);
    wait_until("the first to be current again", || current() == "dev");
    user.ok(&["list"]);
    first.signal(Signal::TERM);
    assert_eq!(first.wait().code, Some(0));
}

#[test]
fn run_ends_when_its_output_cannot_be_written_and_leaves_no_state_behind() {
    let user = squall!();
    let manifest = "{name: counts, checkpoint_interval: 20ms,
        spouts: {numbers: {use: generate, with: {rate: 100, count: ${count}}}},
        bolts: {count: {use: count, with: {by: [n]}, inputs: [{from: numbers}]},
                out: {use: print, inputs: [{from: count}]}}}";
    let job = user.write("job/job.yaml", manifest.replace("${count}", "'${count}'"));
    let temporary = user.path("tmp");
    std::fs::create_dir(&temporary).unwrap();
    let run = |count: &str, stdout: std::process::Stdio| {
        let mut command = user.command(&["run", &job, "--var", count]);
        let output = command.env("TMPDIR", &temporary).stdout(stdout).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    let (code, error) = run("count=20", std::fs::File::create("/dev/full").unwrap().into());
    assert!(code == Some(1) && error.contains("No space left"), "{error}");
    let closed = std::io::pipe().unwrap().1;
    assert_eq!(run("count=1000000000", closed.into()).0, Some(0));
    assert_eq!(run("count=20", std::process::Stdio::null()).0, Some(0));
    squall_tests::wait_until("nothing is left", || temporary.read_dir().unwrap().next().is_none());

    let scattered = manifest.replace("${count}", "1").replace("[n]},", "[n]}, parallelism: 2,");
    let error = user.fails(&["check", &user.write("job/job.yaml", scattered)]);
    assert!(error.contains("only a part of each key"), "{error}");
}
