//! Children that crash, hang, or break the protocol.

use serde_json::{Value, json};
use squall_tests::{Signal, Squall, is_alive, signal, squall, wait_for, wait_until};

use crate::{Job, numbers, tuples, up_to};

#[track_caller]
fn wait_for_error(user: &Squall, component: &str, words: &str) {
    wait_until(&format!("the error {words:?}"), || {
        let errors = user.json(&["errors", "job"]);
        let matches = |error: &Value| {
            error["component"] == component && error["cause"].as_str().unwrap().contains(words)
        };
        errors.as_array().unwrap().iter().any(matches)
    });
}

#[track_caller]
fn assert_no_container_restarted(user: &Squall) {
    let status = user.status("job");
    let containers = status["containers"].as_array().unwrap();
    assert!(containers.iter().all(|container| container["restarts"] == 0), "{status:#}");
}

/// The number and the cause of each.
fn dead_letters(user: &Squall) -> Vec<(u64, String)> {
    let letter = |tuple: &Value| Some((tuple["n"].as_u64()?, tuple["cause"].as_str()?.to_owned()));
    let mut letters: Vec<_> = tuples(&user.output("job")).iter().filter_map(letter).collect();
    letters.sort();
    letters
}

/// A job whose child tells its pid and its own child's, ten times a second.
fn showing_pids() -> Job {
    Job::new(0, &["python3", "stormy.py", "ShowsPids"]).with("spouts/numbers/with", json!({}))
}

fn wait_for_pids(user: &Squall, other_than: [u32; 2]) -> [u32; 2] {
    wait_for("a child's pids", || {
        let pids = serde_json::from_value(tuples(&user.output("job")).pop()?["n"].take()).ok();
        pids.filter(|pids| *pids != other_than)
    })
}

#[test]
fn a_tuple_that_kills_its_child_is_the_only_one_to_fail() {
    for (mode, cause) in [("loudly", "ValueError: unlucky"), ("silently", "exit status: 3")] {
        let job = Job::new(300, &["python3", "stormy.py", "Poisoned", mode]);
        let cluster = job.with_dead_letters().finish();
        let letters = dead_letters(&cluster);
        assert!(matches!(&letters[..], [(13, why)] if why.contains(cause)), "{letters:?}");
        assert_eq!(numbers(&cluster), Vec::from_iter((0..300).filter(|n| *n != 13)));
        wait_for_error(&cluster, "work", cause);
        assert_no_container_restarted(&cluster);
    }
}

#[test]
fn an_exception_is_listed_once_with_its_traceback_and_its_tuple() {
    let job = Job::new(20, &["python3", "stormy.py", "Poisoned", "loudly"]);
    let cluster = job.with_dead_letters().finish();
    let errors = cluster.json(&["errors", "job"]);
    let [error] = &errors.as_array().unwrap()[..] else { panic!("{errors:#}") };
    assert_eq!((&error["cause"], &error["count"]), (&json!("ValueError: unlucky"), &json!(2)));
    assert!(error["backtrace"].as_str().unwrap().contains("in process"), "{error:#}");
    assert!(error["sample"].as_str().unwrap().contains(r#""n":13"#), "{error:#}");
    assert_eq!(dead_letters(&cluster), [(13, "work: ValueError: unlucky".to_owned())]);
}

#[test]
fn a_stray_line_on_stdout_is_shown_and_loses_nothing() {
    let cluster = Job::new(20, &["python3", "bare.py", "noisy"]).finish();
    assert_eq!(numbers(&cluster), up_to(20));
    wait_for_error(&cluster, "work", "`a stray line`");
}

#[test]
fn a_second_ack_is_an_error_that_does_no_harm() {
    let cluster = Job::new(20, &["python3", "bare.py", "acks_twice"]).finish();
    assert_eq!(numbers(&cluster), up_to(20));
    wait_for_error(&cluster, "work", "already acked");
    assert_no_container_restarted(&cluster);
}

#[test]
fn an_emit_after_its_ack_is_an_error_and_is_still_tracked() {
    let last = json!({"command": ["python3", "bare.py", "fails"], "inputs": [{"from": "work"}]});
    let job = Job::new(20, &["python3", "bare.py", "acks_first"]).with("bolts/last", last);
    let cluster = job.with_dead_letters().finish();
    // A false ack would have kept a message from becoming a dead letter.
    assert_eq!(Vec::from_iter(dead_letters(&cluster).iter().map(|letter| letter.0)), up_to(20));
    wait_for_error(&cluster, "work", "after acking it");
    assert_no_container_restarted(&cluster);
}

#[test]
fn a_timeout_names_the_child_that_never_acks() {
    let job =
        Job::new(1, &["python3", "bare.py", "never_acks"]).with("message_timeout", json!("3s"));
    let letters = dead_letters(&job.with_dead_letters().finish());
    assert!(matches!(&letters[..], [(0, why)] if why.starts_with("work: ")), "{letters:?}");
}

#[test]
fn a_tuple_over_the_limit_fails_alone_and_the_message_gives_the_limit() {
    let job =
        Job::new(5, &["python3", "stormy.py", "Huge"]).with("max_tuple_bytes", json!("64KiB"));
    let cluster = job.with_dead_letters().finish();
    assert_eq!(numbers(&cluster), [0, 3, 4]);
    let letters = dead_letters(&cluster);
    assert_eq!(letters.len(), 2);
    assert!(
        letters.iter().all(|(_, why)| why.contains("65536") || why.contains("64KiB")),
        "{letters:?}"
    );
}

#[test]
fn a_child_with_a_backlog_longer_than_its_timeout_lives() {
    let job = Job::new(80, &["python3", "stormy.py", "Slow"]);
    let cluster = job.with("config/topology.subprocess.timeout.secs", json!(5)).finish();
    assert_eq!(numbers(&cluster), up_to(80));
    assert_eq!(cluster.json(&["errors", "job"]), json!([]));
}

#[test]
fn a_child_that_keeps_up_still_shows_its_capacity() {
    let job = Job::new(100_000, &["python3", "stormy.py", "Slow"]);
    let cluster = job.with("spouts/numbers/with/rate", json!(4)).submit();
    cluster.wait_for_status("job", "a capacity between idle and full", |status| {
        status["components"]["work"]["load"]["capacity"]
            .as_f64()
            .is_some_and(|it| (0.3..0.9).contains(&it))
    });
}

#[test]
fn a_stopped_child_is_replaced_along_with_what_it_started() {
    let cluster = showing_pids().with("config/topology.subprocess.timeout.secs", json!(4)).submit();
    let first = wait_for_pids(&cluster, [0; 2]);
    signal(first[0], Signal::STOP);
    wait_for_pids(&cluster, first);
    wait_until("the old processes to end", || !first.into_iter().any(is_alive));
    wait_for_error(&cluster, "work", "no message for 4s");
    assert_no_container_restarted(&cluster);
}

#[test]
fn a_killed_worker_leaves_no_child_or_grandchild() {
    let cluster = showing_pids().submit();
    let first = wait_for_pids(&cluster, [0; 2]);
    cluster.kill_container("job", "worker");
    wait_until("the old processes to end", || !first.into_iter().any(is_alive));
    wait_for_pids(&cluster, first);
}

#[test]
fn a_spout_that_dies_is_started_again() {
    let dies_once =
        "test -e ran || { touch ran; exec python3 -c \"$0\"; }; exec python3 stormy.py Numbers";
    let first_run = "input(); print('{\"pid\": 1}\\nend', flush=True); raise KeyError('oops')";
    let job = Job::new(20, &["python3", "stormy.py", "FailsOnce"]);
    let cluster = job.with_spout(&["sh", "-c", dies_once, first_run]).finish();
    assert_eq!(numbers(&cluster), up_to(20));
    wait_for_error(&cluster, "numbers", "KeyError: 'oops'");
    assert_no_container_restarted(&cluster);
}

#[test]
fn a_child_that_cannot_start_fails_the_job_with_its_own_words() {
    let cases: [(&[&str], _); 3] = [
        (&["no-such-program"], "cannot run \"no-such-program\""),
        (&["python3", "-c", "import no_such_module"], "No module named 'no_such_module'"),
        (&["echo", "hello"], "after printing `hello` on stdout"),
    ];
    for (command, cause) in cases {
        let user = squall!();
        let error = user.fails(&["run", &Job::new(1, command).write(&user)]);
        assert!(error.contains(cause), "{error}");
    }
}
