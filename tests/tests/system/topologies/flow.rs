use serde_json::Value;
use squall_tests::{Cluster, Signal, pids, signal, squall, wait_for, wait_until};

use super::{FIXTURES, numbers, run};

const JOB: &str = "fixture";

fn start(args: &[&str]) -> Cluster {
    let cluster = squall!().cluster().start();
    submit(&cluster, args);
    cluster
}

fn submit(cluster: &Cluster, args: &[&str]) {
    cluster.ok(&[&["submit", FIXTURES, "--wait-ready", "90s", "--", "flow"], args].concat());
}

fn count(status: &Value, component: &str, what: &str) -> u64 {
    status["components"][component][what].as_u64().unwrap_or_default()
}

/// Waits until the spout has had `more` acks than it has now.
fn wait_for_acks(cluster: &Cluster, spout: &str, more: u64) -> Value {
    let before = count(&cluster.status(JOB), spout, "acked");
    cluster.wait_for_status(JOB, "acks", |status| count(status, spout, "acked") > before + more)
}

/// A congested job whose queues have filled up, and the file that holds it.
fn congest() -> (Cluster, String) {
    let cluster = squall!().cluster().start();
    let hold = cluster.write("hold", "");
    submit(&cluster, &["congested", &hold]);
    cluster.wait_for_status(JOB, "a backlog", |status| {
        count(status, "stage-3", "acked") > 0 && pids(status, "worker").len() == 2
    });
    (cluster, hold)
}

#[test]
fn a_bolt_that_fails_one_tuple_in_a_hundred_loses_no_message() {
    assert_eq!(numbers(&run(&["flow", "flaky"]), "got"), Vec::from_iter(0..20_000));
}

#[test]
fn a_slow_bolt_under_eager_spouts_causes_no_timeout() {
    let lines = run(&["flow", "slow"]);
    assert_eq!((numbers(&lines, "acked").len(), lines.len()), (140, 140));
}

#[test]
fn a_stalled_chain_across_two_workers_holds_little_and_resumes() {
    let (cluster, hold) = congest();
    // The first window of messages alone becomes 100 MiB of tuples, far over the credit.
    let held = count(&cluster.status(JOB), "stage-1", "emitted");
    assert!(held * (16 << 10) < 32 << 20, "{held} tuples are queued");
    std::fs::remove_file(hold).unwrap();
    let status = wait_for_acks(&cluster, "numbers", 64);
    assert_eq!(count(&status, "numbers", "failed"), 0);
    for pid in pids(&status, "worker") {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let kibibytes: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
        assert!(kibibytes < 96 << 10, "a worker reached {kibibytes} KiB");
    }
}

#[test]
fn flow_resumes_by_itself_when_the_congested_worker_is_killed() {
    let (cluster, hold) = congest();
    // The spout is the first task, so it is in the first worker, and stage 1 and 3 are in the other.
    let [spared, killed] = pids(&cluster.status(JOB), "worker")[..] else { panic!("two workers") };
    signal(killed, Signal::KILL);
    std::fs::remove_file(hold).unwrap();
    cluster.wait_for_status(JOB, "failures", |status| count(status, "numbers", "failed") > 0);
    let restarted = |status: &Value| pids(status, "worker").get(1).is_some_and(|it| *it != killed);
    cluster.wait_for_status(JOB, "a new worker", restarted);
    let status = wait_for_acks(&cluster, "numbers", 10);
    let workers = pids(&status, "worker");
    assert!(workers.len() == 2 && workers[0] == spared && workers[1] != killed);
    let errors = wait_for("the cause of the failures", || {
        Some(cluster.ok(&["errors", JOB])).filter(|it| it.contains("lost touch with worker 1"))
    });
    assert!(!errors.contains("timed out"), "{errors}");
}

#[test]
fn workers_keep_running_when_their_master_is_killed() {
    let cluster = start(&["service"]);
    let before = wait_for_acks(&cluster, "trickle", 0);
    signal(pids(&before, "master")[0], Signal::KILL);
    cluster.wait_for_status(JOB, "a new master", |now| {
        pids(now, "master").first().is_some_and(|pid| *pid != pids(&before, "master")[0])
    });
    assert_eq!(pids(&wait_for_acks(&cluster, "trickle", 100), "worker"), pids(&before, "worker"));
}

#[test]
fn an_inactive_job_stops_its_spouts_and_goes_on_ticking() {
    let cluster = start(&["service"]);
    let said = |count| {
        let log = || cluster.ok(&["logs", JOB, "--component", "trickle"]);
        wait_until("the spout's log", || log().lines().count() == count);
        Vec::from_iter(log().lines().map(|line| line.rsplit(' ').next().unwrap().to_owned()))
    };
    said(1);
    cluster.ok(&["deactivate", JOB]);
    cluster.wait_for_state(JOB, "inactive");
    said(2);
    let ticks =
        |status: &Value| status["components"]["work"]["metrics"]["ticks"].as_f64().unwrap_or(0.0);
    // A second of ticks, by which time the counts have been reported too.
    let later = || {
        let start = ticks(&cluster.status(JOB));
        cluster.wait_for_status(JOB, "ticks", |status| ticks(status) > start + 200.0)
    };
    assert_eq!(count(&later(), "trickle", "emitted"), count(&later(), "trickle", "emitted"));
    cluster.ok(&["activate", JOB]);
    wait_for_acks(&cluster, "trickle", 10);
    cluster.ok(&["kill", JOB]);
    assert_eq!(said(5), ["activated", "deactivated", "activated", "deactivated", "closed"]);
}

#[test]
fn errors_and_tap_show_what_a_running_job_does() {
    let cluster = start(&["service"]);
    cluster.wait_for_status(JOB, "a failure", |status| count(status, "work", "failed") == 1);
    let error = &cluster.json(&["errors", JOB])[0];
    assert_eq!((&error["component"], &error["count"]), (&"work".into(), &1.into()));
    assert!(error["cause"].as_str().unwrap().ends_with("seven is unlucky"));
    assert!(error["sample"].to_string().contains('7'), "{error}");
    assert!(error["backtrace"].as_str().unwrap().contains("flow::service"), "{error}");

    cluster.spawn(&["tap", JOB, "work"]).wait_for_text("000}");
    assert!(cluster.fails(&["tap", JOB, "wrok"]).contains("wrok"));
}

#[test]
fn every_problem_of_a_topology_is_named_before_it_starts() {
    let error = squall!().fails(&["run", FIXTURES, "--", "flow", "invalid"]);
    for problem in [
        "cannot have a cycle: ping -> pong -> ping",
        "`lost`: no stream `defualt` in `numbers`; did you mean `default`?",
        "`lost`: no component `numbres`; did you mean `numbers`?",
        "`keyed`: no field `m` in stream `default` of `numbers`; there is `n`",
    ] {
        assert!(error.contains(problem), "{error}");
    }
}
