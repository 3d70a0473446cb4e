use std::fs;

use rdkafka::Message;
use squall::connectors::Generate;
use squall::connectors::kafka::{Kafka, KafkaSink};
use squall::prelude::*;
use squall::testing::TestRun;
use squall_tests::{Certificates, KafkaServer, squall};

use super::{broker, sorted, spout};
use crate::gate::drive;
use crate::support::{cluster_with_secrets, tuples};

#[test]
fn every_compression_is_written_and_read() {
    let (kafka, user) = (broker(), squall!());
    let (codecs, address) = (["none", "gzip", "snappy", "lz4", "zstd"], &kafka.address);
    let line = "squall ".repeat(100);
    let mut writer = format!(
        "name: writer\nspouts: {{in: {{use: generate, with: {{rate: 1e6, count: 50, lines: ['{line}']}}}}}}\nbolts:"
    );
    for codec in codecs {
        kafka.create_topic(codec, 1, &[]);
        let with = format!("brokers: '{address}', topic: {codec}, compression: {codec}, key: n");
        writer += &format!("\n  {codec}: {{use: kafka, with: {{{with}}}, inputs: [{{from: in}}]}}");
    }
    user.ok(&["run", &user.write("writer/job.yaml", writer)]);
    for (number, codec) in codecs.iter().enumerate() {
        let log = fs::read(kafka.folder.join(format!("data/{codec}-0/{:020}.log", 0))).unwrap();
        // The low bits of the first batch's attributes.
        assert_eq!(usize::from(log[22] & 7), number, "{codec}");
    }

    let reader = format!(
        "
name: reader
spouts:
  in:
    use: kafka
    with: {{brokers: '{address}', topic: {codecs:?}, group: codecs, follow: false, fields: [n, line], metadata: [key, topic]}}
bolts:
  out: {{use: print, inputs: [{{from: in}}]}}"
    );
    let read = tuples(&user.ok(&["run", &user.write("reader/job.yaml", reader)]));
    assert!(read.iter().all(|it| it["line"] == *line && it["key"] == *it["n"].to_string()));
    for codec in codecs {
        let keys =
            read.iter().filter(|it| it["topic"] == codec).map(|it| it["key"].as_str().unwrap());
        assert_eq!(sorted(keys), Vec::from_iter(0..50));
    }
}

#[test]
fn logins_and_certificates_come_from_secrets_and_wrong_ones_fail_the_job_with_their_cause() {
    let kafka = broker();
    let [ca, cert, key] = ["ca", "cert", "key"]
        .map(|it| fs::read_to_string(kafka.folder.join(format!("{it}.pem"))).unwrap());
    let stranger = Certificates::new("127.0.0.1").ca;
    let cluster = cluster_with_secrets(&[
        ("password", KafkaServer::PASSWORD),
        ("wrong", "difference-engine"),
        ("ca", &ca),
        ("stranger", &stranger),
        ("cert", &cert),
        ("key", &key),
    ]);
    kafka.create_topic("private", 1, &[]);
    kafka.produce("private", [(0, "hello".into())]);
    kafka.create_topic("private-copy", 1, &[]);
    let sasl = |mechanism: &str| {
        let login = format!("user: {}, password: {{secret: password}}", KafkaServer::USER);
        format!(
            "brokers: '{}', {login}, sasl: {mechanism}, tls: {{ca: {{secret: ca}}}}",
            kafka.sasl_address
        )
    };
    let identity = "tls: {ca: {secret: ca}, cert: {secret: cert}, key: {secret: key}}";
    let manifest = format!(
        "
name: private
spouts:
  in: {{use: kafka, with: {{{}, topic: private, group: private, follow: false}}}}
bolts:
  a: {{use: kafka, with: {{{}, topic: private-copy, value: value}}, inputs: [{{from: in}}]}}
  b: {{use: kafka, with: {{{}, topic: private-copy, value: value}}, inputs: [{{from: in}}]}}
  c: {{use: kafka, with: {{brokers: '{}', {identity}, topic: private-copy, value: value}}, inputs: [{{from: in}}]}}",
        sasl("scram-sha-512"),
        sasl("scram-sha-256"),
        sasl("plain"),
        kafka.mutual_address,
    );
    cluster.ok(&["submit", &cluster.write("job/job.yaml", &manifest), "--wait"]);
    assert_eq!(kafka.values("private-copy"), ["hello"; 3]);

    for (right, wrong, cause) in [
        ("secret: password", "secret: wrong", "Authentication failed"),
        ("secret: ca", "secret: stranger", "certificate verify failed"),
        ("topic: private,", "topic: missing,", "it has no topic `missing`"),
    ] {
        let path = cluster.write("job/job.yaml", manifest.replace(right, wrong));
        let error = cluster.fails(&["submit", &path, "--wait"]);
        assert!(error.contains(cause) && !error.contains("-engine"), "{error}");
    }
}

#[test]
fn a_record_that_the_broker_refuses_fails_its_tuple() -> Result<()> {
    let kafka = broker();
    kafka.create_topic("narrow", 1, &[("max.message.bytes", "1000")]);
    let sink = KafkaSink::new(Kafka::new(&kafka.address), "narrow").value("line");
    let mut job = Topology::new("writer");
    job.max_pending(1);
    job.spout("in", || Generate::per_second(1e6).count(2).lines(["x".repeat(2000), "fits".into()]));
    job.bolt("out", move || sink.clone().acking()).shuffle("in");
    let mut run = TestRun::new(job)?;
    drive(&mut run, "both outcomes", |run| {
        run.stats("in").acked == 1 && run.stats("in").failed > 0
    });
    assert!(run.errors().iter().any(|it| it.cause.contains("too large")), "{:?}", run.errors());
    assert_eq!(kafka.values("narrow"), ["fits"]);
    Ok(())
}

#[test]
fn a_transaction_is_written_once_however_often_it_is_applied_and_by_whichever_task() -> Result<()> {
    let kafka = broker();
    kafka.create_topic("once", 2, &[]);
    let job = |count, tasks| {
        let sink = KafkaSink::new(Kafka::new(&kafka.address), "once").key("n").value("n");
        let mut job = Topology::new("once");
        job.guarantee(Guarantee::ExactlyOnce)
            .checkpoint_interval(std::time::Duration::from_secs(1 << 20));
        job.spout("in", move || Generate::per_second(1.0).count(count));
        job.bolt("out", move || sink.clone().transactional(None)).parallelism(tasks).shuffle("in");
        job
    };
    let mut run = TestRun::new(job(100, 2))?;
    run.run_until(|run| run.stats("in").acked >= 20)?;
    assert_eq!(kafka.values("once"), [""; 0]);
    run.checkpoint()?;
    run.settle()?;
    assert!(kafka.values("once").len() >= 20);
    // The checkpoint still has the records, so each start from it applies them again.
    run.crash();
    run.run_until(|run| run.stats("in").acked >= 20)?;
    run.update(job(100, 1))?;
    run.finish()?;
    assert_eq!(sorted(kafka.values("once")), Vec::from_iter(0..100));
    kafka.scan("once", |record| assert_eq!(record.key(), record.payload()));

    // The transactions' markers hold up neither a reader's end nor its commits.
    let (mut reader, spout) = (Topology::new("reader"), spout(&kafka, "once"));
    reader.spout("in", move || spout().follow(false));
    let mut run = TestRun::new(reader)?;
    run.finish()?;
    assert_eq!(run.emitted("in").len(), 100);
    assert!(kafka.committed("once", "once").into_iter().flatten().sum::<i64>() > 100);
    Ok(())
}
