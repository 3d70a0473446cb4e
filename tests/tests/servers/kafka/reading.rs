use std::time::Duration;

use rdkafka::Message;
use rdkafka::producer::BaseRecord;
use serde_json::json;
use squall::connectors::Count;
use squall::connectors::kafka::{KafkaSpout, Start};
use squall::prelude::*;
use squall::testing::TestRun;
use squall_tests::{squall, wait_until};

use super::{broker, numbers, sorted, spout};
use crate::gate::{Gate, drive};
use crate::support::{cluster_with_secrets, tuples};

fn gated(spout: impl Fn() -> KafkaSpout + Send + Sync + 'static, gate: &Gate) -> Topology {
    let (mut job, gate) = (Topology::new("reader"), gate.clone());
    job.spout("in", spout);
    job.bolt("gate", move || gate.clone()).shuffle("in");
    job
}

fn read_to_end(spout: impl Fn() -> KafkaSpout + Send + Sync + 'static) -> Result<Vec<i32>> {
    let gate = Gate::default();
    TestRun::new(gated(move || spout().follow(false), &gate))?.finish()?;
    Ok(sorted(gate.passed()))
}

#[test]
fn tasks_share_the_partitions_find_new_ones_and_show_their_lag() {
    let (kafka, cluster) = (broker(), cluster_with_secrets(&[]));
    kafka.create_topic("growing", 3, &[]);
    kafka.produce("growing", numbers(0..30, 3));
    let manifest = format!(
        "
name: grow
spouts:
  in:
    use: kafka
    with: {{brokers: ['{}'], topic: growing, group: grow, start: latest, metadata: [partition]}}
    parallelism: 2
bolts:
  out: {{use: print, inputs: [{{from: in}}]}}",
        kafka.address
    );
    cluster.ok(&["submit", &cluster.write("job/job.yaml", manifest)]);
    wait_until("its start", || kafka.committed("grow", "growing") == [Some(10); 3]);
    let wait_for_lag = |lag: f64| {
        cluster.wait_for_status("grow", "lag", |it| it["components"]["in"]["metrics"]["lag"] == lag)
    };
    cluster.ok(&["deactivate", "grow"]);
    cluster.wait_for_state("grow", "inactive");
    kafka.grow_topic("growing", 5);
    kafka.produce("growing", numbers(30..80, 5));
    wait_for_lag(50.0);
    cluster.ok(&["activate", "grow"]);
    wait_for_lag(0.0);
    cluster.ok(&["kill", "grow"]);
    cluster.wait_for_state("grow", "killed");
    assert_eq!(kafka.committed("grow", "growing"), [20, 20, 20, 10, 10].map(Some));

    // A partition that is added while no job runs is not skipped either.
    kafka.grow_topic("growing", 6);
    kafka.produce("growing", [(5, "80".into())]);
    let mut printed = tuples(&cluster.output("grow"));
    printed.sort_by_key(|tuple| tuple["value"].to_string());
    let wanted = (30..80).map(|n| json!({"value": n.to_string(), "partition": n % 5}));
    assert_eq!(printed, Vec::from_iter(wanted));
    cluster.ok(&["submit", "job/job.yaml", "--fresh"]);
    wait_until("the last", || {
        tuples(&cluster.output("grow")) == [json!({"value": "80", "partition": 5})]
    });
}

#[test]
fn a_new_group_begins_at_its_start_and_an_old_one_where_it_was() -> Result<()> {
    let kafka = broker();
    kafka.create_topic("timed", 1, &[]);
    kafka.produce_with(|send| {
        for n in 0..10 {
            send(BaseRecord::to("timed").payload(&*n.to_string()).timestamp(1000 * (n + 1)));
        }
    });
    let from_eighth = || {
        let spout = spout(&kafka, "timed");
        move || spout().start(Start::Time(7500))
    };
    assert_eq!(read_to_end(from_eighth())?, [7, 8, 9]);
    kafka.produce("timed", numbers(10..12, 1));
    assert_eq!(read_to_end(from_eighth())?, [10, 11]);
    Ok(())
}

#[test]
fn a_record_that_keeps_failing_is_retried_while_the_rest_pass_and_holds_back_the_commit()
-> Result<()> {
    let (kafka, gate) = (broker(), Gate::barring("3"));
    kafka.create_topic("stubborn", 1, &[]);
    kafka.produce("stubborn", numbers(0..104, 1));
    let mut job = gated(spout(&kafka, "stubborn"), &gate);
    job.max_pending(10);
    let mut run = TestRun::new(job)?;
    drive(&mut run, "the rest", |_| gate.passed().len() == 103);
    let refusals = gate.refusals();
    drive(&mut run, "retries", |_| gate.refusals() > refusals + 2);
    drive(&mut run, "the lag", |run| run.stats("in").metrics["lag"] == 101.0);
    assert_eq!(kafka.committed("stubborn", "stubborn"), [Some(3)]);
    gate.open();
    drive(&mut run, "the commit", |_| kafka.committed("stubborn", "stubborn") == [Some(104)]);
    assert_eq!(sorted(gate.passed()), Vec::from_iter(0..104));
    Ok(())
}

#[test]
fn commits_move_on_when_a_failed_offset_is_compacted_away_before_its_retry() -> Result<()> {
    let kafka = broker();
    let settings =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    // The first is retried from memory. The second crashes, and resumes at an offset that is gone.
    for (topic, crashes) in [("compacted", false), ("compacted-too", true)] {
        kafka.create_topic(topic, 1, &settings);
        let mut written = 0;
        let mut write = |key: &str, value: &str| {
            kafka.produce_with(|send| send(BaseRecord::to(topic).key(key).payload(value)));
            written += 1;
        };
        write("kept", "first");
        write("changing", "old");
        let gate = Gate::barring("old");
        let mut run = TestRun::new(gated(spout(&kafka, topic), &gate))?;
        drive(&mut run, "a failure", |_| kafka.committed(topic, topic) == [Some(1)]);
        wait_until("compaction", || {
            write("changing", "new");
            let mut is_there = false;
            kafka.scan(topic, |record| is_there |= record.offset() == 1);
            !is_there
        });
        if crashes {
            run.crash()
        } else {
            gate.open()
        }
        drive(&mut run, "the commit", |_| kafka.committed(topic, topic) == [Some(written)]);
        assert_eq!(gate.passed().contains(&"old".into()), !crashes);
    }
    Ok(())
}

#[test]
fn a_job_with_state_commits_only_what_a_checkpoint_holds() -> Result<()> {
    let kafka = broker();
    kafka.create_topic("counted", 1, &[]);
    let spout = spout(&kafka, "counted");
    let mut job = Topology::new("counter");
    job.guarantee(Guarantee::ExactlyOnce).checkpoint_interval(Duration::from_secs(1 << 20));
    job.spout("in", move || spout().start(Start::Latest));
    job.bolt("count", || Count::by(["value"])).shuffle("in");
    let mut run = TestRun::new(job)?;
    run.settle()?;
    kafka.produce("counted", vec![(0, "same".to_owned()); 5]);
    let lags = |run: &TestRun| run.stats("in").metrics["lag"] == 5.0;
    drive(&mut run, "acks", |run| run.stats("in").acked == 5 && lags(run));
    assert_eq!(kafka.committed("counted", "counted"), [Some(0)]);
    run.crash();
    drive(&mut run, "the replay", |run| run.stats("in").acked == 5);
    run.checkpoint()?;
    drive(&mut run, "the commit", |_| kafka.committed("counted", "counted") == [Some(5)]);
    assert_eq!(run.emitted("count").last().unwrap()[1], Value::Int(5));
    Ok(())
}

#[test]
fn records_deleted_before_they_were_read_fail_the_job_unless_gaps_are_allowed() -> Result<()> {
    let kafka = broker();
    kafka.create_topic("expiring", 1, &[]);
    kafka.produce("expiring", numbers(0..3, 1));
    assert_eq!(read_to_end(spout(&kafka, "expiring"))?, [0, 1, 2]);
    kafka.produce("expiring", numbers(3..10, 1));
    kafka.delete_before("expiring", 8);
    let error = read_to_end(spout(&kafka, "expiring")).unwrap_err().to_string();
    assert!(error.contains("offset 3 of expiring/0") && error.contains("skip_gaps"), "{error}");
    let spout = spout(&kafka, "expiring");
    assert_eq!(read_to_end(move || spout().skip_gaps(true))?, [8, 9]);
    Ok(())
}

#[test]
fn records_that_cannot_be_decoded_or_keep_failing_follow_on_failure_under_exactly_once() {
    let (kafka, user) = (broker(), squall!());
    kafka.create_topic("mixed", 1, &[]);
    let records = [r#"{"text":"a"}"#, "{", r#"{"text":7}"#, r#"{"text":"b"}"#];
    kafka.produce("mixed", records.map(|record| (0, record.to_owned())));
    kafka.create_topic("sorted", 1, &[]);
    let manifest = "
name: mixed
guarantee: exactly-once
spouts:
  in:
    use: kafka
    with: {brokers: '${KAFKA}', topic: mixed, group: mixed, fields: [text], metadata: [offset], follow: false}
    on_failure: {attempts: 2, then: dead-letter}
bolts:
  words: {use: split, with: {field: text}, inputs: [{from: in}]}
  out:
    use: kafka
    with: {brokers: '${KAFKA}', topic: sorted}
    inputs: [{from: words}, {from: in, stream: dead-letter}]";
    let address = format!("KAFKA={}", kafka.address);
    let strict = manifest
        .replace("dead-letter}\n", "stop}\n")
        .replace(", {from: in, stream: dead-letter}", "");
    let error = user.fails(&["run", &user.write("job/job.yaml", strict), "--var", &address]);
    assert!(error.contains("offset 1 of partition 0 of `mixed` is not valid JSON"), "{error}");

    kafka.create_topic("sorted-again", 1, &[]);
    let manifest =
        manifest.replace("sorted", "sorted-again").replace("group: mixed", "group: again");
    user.ok(&["run", &user.write("job/job.yaml", manifest), "--var", &address]);
    let written = tuples(&kafka.values("sorted-again").join("\n"));
    let mut written =
        Vec::from_iter(written.iter().map(|it| json!([it["word"], it["value"]]).to_string()));
    written.sort();
    assert_eq!(
        written,
        [r#"["a",null]"#, r#"["b",null]"#, r#"[null,"{"]"#, r#"[null,"{\"text\":7}"]"#]
    );
}

#[test]
fn check_names_each_wrong_setting() {
    let user = squall!();
    let manifest = "
name: wrong
spouts:
  a: {use: kafka, with: {brokers: 'k:1', topic: t, start: yesterday, format: bytes, fields: [x]}}
  b: {use: kafka, with: {brokers: 'k:1', topic: t, group: g, metadata: [headers]}}
  c: {use: rabbitmq, with: {url: 'rabbit:5672', queue: q}}
  d: {use: generate}
bolts:
  e: {use: kafka, with: {brokers: 'k:1', topic: t, key: missing}, inputs: [{from: d}]}
  f: {use: kafka, with: {brokers: 'k:1', topic: t, properties: {acks: 0}}, inputs: [{from: d}]}
  g: {use: rabbitmq, with: {url: 'amqp://rabbit'}, inputs: [{from: d}]}";
    let problems = user.fails(&["check", &user.write("job/job.yaml", manifest)]);
    for wanted in [
        "needs `group`",
        "earliest, latest, or a time",
        "this is for `format: json`",
        "no metadata `headers`",
        "a URL such as amqp://",
        "no field `missing`",
        "sets the property `acks` itself",
        "needs `queue` or `exchange`",
    ] {
        assert!(problems.contains(wanted), "{wanted}: {problems}");
    }
}
