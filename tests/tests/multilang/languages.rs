//! Components that keep to the protocol.

use serde_json::json;
use squall_tests::wait_until;

use crate::{Job, numbers, tuples, up_to};

#[test]
fn pystorm_spouts_and_bolts_fail_and_replay_with_and_without_task_ids() {
    for mode in ["task-ids", "no-ids"] {
        let by_number = json!([{"from": "numbers", "grouping": "fields", "by": ["n"]}]);
        let cluster = Job::new(700, &["python3", "stormy.py", "FailsOnce", mode])
            .with_spout(&["python3", "stormy.py", "Numbers", mode])
            .with("workers", json!(2))
            .with("bolts/work/parallelism", json!(2))
            .with("bolts/work/inputs", by_number)
            .finish();
        assert_eq!(numbers(&cluster), up_to(700));
        let spout = &cluster.status("job")["components"]["numbers"];
        assert_eq!((&spout["acked"], &spout["failed"]), (&json!(700), &json!(100)), "{mode}");
    }
}

#[test]
fn a_pystorm_spout_works_with_one_message_pending_and_with_none_tracked() {
    let job = |bolt| Job::new(50, bolt).with_spout(&["python3", "stormy.py", "Numbers"]);
    let one_by_one = job(&["python3", "stormy.py", "FailsOnce"]).with("max_pending", json!(1));
    assert_eq!(numbers(&one_by_one.finish()), up_to(50));
    let untracked =
        job(&["python3", "bare.py", "never_acks"]).with("guarantee", json!("at-most-once"));
    assert_eq!(numbers(&untracked.finish()), up_to(50));
}

#[test]
fn pystorm_bolts_that_batch_or_wait_for_ticks_lose_nothing() {
    let bolts: [&[&str]; 4] =
        [&["Batches"], &["TicklessBatches"], &["OnTicks"], &["OnTicks", "task-ids"]];
    for bolt in bolts {
        let job = Job::new(600, &[&["python3", "stormy.py"], bolt].concat());
        let cluster = job.with("bolts/work/tick", json!("50ms")).finish();
        assert_eq!(numbers(&cluster), up_to(600), "{bolt:?}");
        assert_eq!(cluster.json(&["errors", "job"]), json!([]));
    }
}

#[test]
fn a_pystorm_spout_hears_of_deactivation() {
    let job = Job::new(u32::MAX.into(), &["python3", "stormy.py", "Slow"]);
    let job = job.with_spout(&["python3", "stormy.py", "Numbers"]).with("max_pending", json!(2));
    let cluster = job.submit();
    let heard = |what: &str, times| {
        wait_until(what, || cluster.ok(&["logs", "job"]).matches(what).count() == times);
    };
    heard("info: activated", 1);
    cluster.ok(&["deactivate", "job"]);
    heard("info: deactivated", 1);
    cluster.ok(&["activate", "job"]);
    heard("info: activated", 2);
}

#[test]
fn a_direct_emit_gets_no_task_ids() {
    let cluster = Job::new(20, &["python3", "stormy.py", "Direct"])
        .with("bolts/out/parallelism", json!(2))
        .with("bolts/out/inputs", json!([{"from": "work", "grouping": "direct"}]))
        .finish();
    assert_eq!(numbers(&cluster), up_to(20));
}

#[test]
fn node_components_fail_and_replay() {
    let job = Job::new(200, &["node", "component.js", "bolt"]);
    let cluster = job.with_spout(&["node", "component.js", "spout"]).finish();
    assert_eq!(numbers(&cluster), up_to(200));
    assert_eq!(cluster.status("job")["components"]["numbers"]["failed"], 29);
}

#[test]
fn a_ruby_bolt_that_reads_ahead_for_its_task_ids_loses_nothing() {
    assert_eq!(numbers(&Job::new(2000, &["ruby", "bolt.rb"]).finish()), up_to(2000));
}

#[test]
fn every_value_reaches_the_next_child_unchanged() {
    let first = json!({
        "command": ["python3", "bare.py", "values"],
        "fields": ["n", "value", "nested"],
        "inputs": [{"from": "numbers"}],
    });
    let cluster = Job::new(19, &["python3", "bare.py", "compares"])
        .with("workers", json!(4))
        .with("bolts/first", first)
        .with("bolts/work/inputs", json!([{"from": "first"}]))
        .finish();
    assert_eq!(numbers(&cluster), up_to(19));
}

#[test]
fn a_child_learns_its_place_and_its_logs_and_metrics_are_kept() {
    let cluster = squall_tests::squall!().cluster().start();
    assert_eq!(cluster.run_with_input(&["secret", "set", "key"], "hunter2").code, Some(0));
    let job = Job::new(1, &["python3", "stormy.py", "ShowsSetup"])
        .with("env/PLACE", json!("eu"))
        .with("config/db", json!({"password": {"secret": "key"}, "port": 5432, "zip": "01"}))
        .with("bolts/out/inputs", json!([{"from": "work", "grouping": "fields", "by": "n"}]));
    cluster.ok(&["submit", &job.write(&cluster), "--wait"]);

    let shown = &tuples(&cluster.output("job"))[0]["n"];
    assert_eq!(shown["conf"]["db"], json!({"password": "hunter2", "port": 5432, "zip": "01"}));
    assert_eq!((&shown["conf"]["topology.name"], &shown["env"]), (&json!("job"), &json!("eu")));
    assert_eq!(shown["origin"], json!(["numbers", "default", 1]));
    let context = json!({
        "taskid": 3,
        "componentid": "work",
        "task->component": {"1": "numbers", "2": "out", "3": "work"},
        "streams": ["default"],
        "stream->outputfields": {"default": ["n"]},
        "stream->target->grouping": {"default": {"out": {"type": "FIELDS", "fields": ["n"]}}},
        "source->stream->grouping": {"numbers": {"default": {"type": "SHUFFLE"}}},
        "source->stream->fields": {"numbers": {"default": ["n", "due"]}},
    });
    assert_eq!(shown["context"], context);
    let log = cluster.ok(&["logs", "job", "--component", "work"]);
    assert!(log.contains("on stderr") && log.contains("warn: by command"), "{log}");
    assert_eq!(cluster.status("job")["components"]["work"]["metrics"]["seen"], 2.0);
}
