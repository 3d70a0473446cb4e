use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord};
use serde_json::Value;
use squall::connectors::Generate;
use squall::connectors::kafka::{Kafka, KafkaSink, KafkaSpout};
use squall::prelude::*;
use squall::testing::TestRun;
use squall_tests::{KafkaServer, PostgresServer, Security, wait_until};

use super::{broker, numbers, sorted};
use crate::gate::drive;
use crate::support::{cluster_with_secrets, kill_worker, wait_for_note};

const BURST: i32 = 2000;

fn acked(status: &Value) -> u64 {
    status["components"]["in"]["acked"].as_u64().unwrap_or_default()
}

#[test]
fn nothing_is_lost_and_transactions_stay_exact_when_the_broker_and_workers_die_in_mid_stream() {
    let ((mut server, kafka), cluster) = (KafkaServer::start_mortal(), cluster_with_secrets(&[]));
    let jobs = ["at-least-once", "exactly-once"];
    kafka.create_topic("source", 3, &[]);
    kafka.produce("source", numbers(0..10 * BURST, 3));
    for job in jobs {
        kafka.create_topic(job, 2, &[]);
        // Few messages are pending at a time, so that the stream lasts.
        let manifest = format!(
            "
name: {job}
guarantee: {job}
max_pending: 10
spouts:
  in: {{use: kafka, with: {{brokers: '{0}', topic: source, group: {job}}}}}
bolts:
  out: {{use: kafka, with: {{brokers: '{0}', topic: {job}, value: value}}, inputs: [{{from: in}}]}}",
            kafka.address
        );
        cluster.ok(&["submit", &cluster.write(&format!("{job}/job.yaml"), manifest)]);
    }
    for job in jobs {
        cluster.wait_for_status(job, "the stream to flow", |now| acked(now) > 0);
    }
    kafka.produce("source", numbers(10 * BURST..11 * BURST, 3));
    server.kill();
    for job in jobs {
        wait_for_note(&cluster, job, &format!("`in`: Kafka at {}", kafka.address));
    }
    server.revive();
    kafka.produce("source", numbers(11 * BURST..12 * BURST, 3));
    for job in jobs {
        let before = acked(&cluster.status(job));
        kafka.produce("source", [(0, "-1".into())]);
        cluster.wait_for_status(job, "the stream to flow again", |now| acked(now) > before);
        kill_worker(&cluster, job);
    }

    let wanted = Vec::from_iter([-1, -1].into_iter().chain(0..12 * BURST));
    for job in jobs {
        let commits = || kafka.committed(job, "source").into_iter().flatten().sum::<i64>();
        wait_until("every commit", || commits() == wanted.len() as i64);
        cluster
            .wait_for_status(job, "no trouble", |it| !it["note"].to_string().contains("Kafka at"));
        cluster.ok(&["kill", job]);
        cluster.wait_for_state(job, "killed");
    }
    let exactly_once = sorted(kafka.values("exactly-once"));
    assert!(exactly_once == wanted, "{} records, not {}", exactly_once.len(), wanted.len());
    let mut at_least_once = sorted(kafka.values("at-least-once"));
    at_least_once.dedup();
    assert!(at_least_once == wanted[1..]);
}

#[test]
fn kafka_to_count_to_postgres_is_exact_under_kills() {
    let (kafka, cluster) = (broker(), cluster_with_secrets(&[]));
    let postgres = PostgresServer::start(Security::Open);
    postgres.ask(
        "CREATE TABLE counts (word text PRIMARY KEY, count bigint);
         CREATE TABLE steps (word text, count bigint)",
    );
    kafka.create_topic("words", 4, &[]);
    let manifest = format!(
        "
name: words
guarantee: exactly-once
checkpoint_interval: 200ms
workers: 2
spouts:
  in: {{use: kafka, with: {{brokers: '{}', topic: words, group: words, fields: [word]}}, parallelism: 2}}
bolts:
  count: {{use: count, with: {{by: [word]}}, parallelism: 3, inputs: [{{from: in, grouping: fields, by: [word]}}]}}
  counts:
    use: postgres
    with: {{url: '{1}', table: counts, key: [word]}}
    parallelism: 2
    inputs: [{{from: count, grouping: fields, by: [word]}}]
  steps: {{use: postgres, with: {{url: '{1}', table: steps}}, inputs: [{{from: count}}]}}",
        kafka.address,
        postgres.url()
    );
    cluster.ok(&["submit", &cluster.write("job/job.yaml", manifest)]);
    let steps = || postgres.ask("SELECT count(*) FROM steps").parse::<i32>().unwrap();
    let words = |burst: i32| {
        (0..BURST).map(move |n| ((n + burst) % 4, format!(r#"{{"word":"w{}"}}"#, n % 50)))
    };
    let victims = ["worker", "master", "worker", "worker"];
    for (round, victim) in (0..).zip(victims) {
        kafka.produce("words", words(2 * round));
        wait_until("a commit of this round", || steps() > 2 * round * BURST);
        kafka.produce("words", words(2 * round + 1));
        if victim == "worker" {
            kill_worker(&cluster, "words");
        } else {
            cluster.kill_container("words", victim);
        }
    }
    let total = 2 * victims.len() as i32 * BURST;
    wait_until("every step", || steps() >= total);
    cluster.ok(&["kill", "words"]);
    cluster.wait_for_state("words", "killed");
    // Each running count appears once, so none was skipped or repeated on the way.
    let each = total / 50;
    assert_eq!(
        postgres.ask("SELECT count(*), count(DISTINCT (word, count)), max(count) FROM steps"),
        format!("{total}|{total}|{each}")
    );
    assert_eq!(postgres.ask("SELECT count, count(*) FROM counts GROUP BY 1"), format!("{each}|50"));
}

/// Writes small transactions, and counts its good turns, for as long as that count is shared.
/// Returns how many numbers it has emitted.
fn write_numbers(sink: KafkaSink, name: &str, turns: Arc<AtomicU32>) -> Result<usize> {
    let mut job = Topology::new(name);
    job.guarantee(Guarantee::ExactlyOnce);
    job.spout("in", || Generate::per_second(5.0));
    job.bolt("out", move || sink.clone().transactional(None)).shuffle("in");
    let mut run = TestRun::new(job)?;
    while Arc::strong_count(&turns) > 1 {
        run.advance(Duration::from_secs(1))?;
        turns.fetch_add(run.trouble("out").is_none().into(), Relaxed);
    }
    run.drain()?;
    Ok(BTreeSet::from_iter(run.emitted("in").iter().map(|tuple| tuple[0].to_string())).len())
}

/// The writers are many and never rest, so that the crash finds some at each step.
#[test]
fn transactions_go_on_and_stay_exact_at_whatever_step_the_broker_dies() {
    let (mut server, kafka) = KafkaServer::start_mortal();
    let topics = Vec::from_iter((0..16).map(|number| format!("writer-{number}")));
    topics.iter().for_each(|topic| kafka.create_topic(topic, 2, &[]));
    let start = |topic: &String| {
        let sink = KafkaSink::new(Kafka::new(&kafka.address), topic).value("n");
        let (name, turns) = (topic.clone(), Arc::<AtomicU32>::default());
        (Arc::clone(&turns), thread::spawn(move || write_numbers(sink, &name, turns)))
    };
    let (turns, writers): (Vec<_>, Vec<_>) = topics.iter().map(start).unzip();
    let go_on = || {
        for (turns, writer) in turns.iter().zip(&writers) {
            let enough = turns.load(Relaxed) + 3;
            // One that has failed shows why when it is joined.
            wait_until("a writer to go on", || {
                turns.load(Relaxed) > enough || writer.is_finished()
            });
        }
    };
    go_on();
    server.kill();
    server.revive();
    go_on();
    drop(turns);
    for (topic, writer) in topics.iter().zip(writers) {
        let count = writer.join().unwrap().unwrap();
        assert_eq!(sorted(kafka.values(topic)), Vec::from_iter(0..count as i32));
    }
}

/// The broker is the client library's mock, whose slow answers keep some readers in mid-commit.
#[test]
fn readers_show_an_outage_and_its_end_whatever_they_were_asking() -> Result<()> {
    let broker = MockCluster::new(1)?;
    broker.create_topic("source", 1, 1)?;
    let readers = Vec::from_iter((0..24).map(|number| format!("reader-{number}")));
    let mut job = Topology::new("readers");
    for reader in &readers {
        let (kafka, group) = (Kafka::new(broker.bootstrap_servers()), reader.clone());
        job.spout(reader, move || KafkaSpout::new(kafka.clone(), ["source"], &group));
    }
    let producer: BaseProducer = rdkafka::ClientConfig::new()
        .set("bootstrap.servers", broker.bootstrap_servers())
        .create()?;
    let (mut run, sent) = (TestRun::new(job)?, Cell::new(0));
    let mut flow = |what: &str, holds: &dyn Fn(&TestRun, &str) -> bool| {
        drive(&mut run, what, |run| {
            producer.send(BaseRecord::<(), _>::to("source").payload("1")).unwrap();
            sent.update(|sent| sent + 1);
            readers.iter().all(|reader| holds(run, reader))
        });
    };
    flow("records", &|run, reader| run.stats(reader).acked > 0);
    for _ in 0..3 {
        broker.broker_round_trip_time(1, Duration::from_millis(200))?;
        let enough = sent.get() + 30;
        flow("slow records", &|run, reader| run.stats(reader).acked > enough);
        broker.broker_down(1)?;
        flow("the outage to show", &|run, reader| run.trouble(reader).is_some());
        broker.broker_round_trip_time(1, Duration::ZERO)?;
        broker.broker_up(1)?;
        flow("its end to show", &|run, reader| run.trouble(reader).is_none());
    }
    Ok(())
}
