use std::collections::BTreeSet;
use std::fs;
use std::sync::{Arc, Mutex, Weak};

use lapin::types::{AMQPValue, FieldTable};
use serde_json::json;
use squall::connectors::rabbitmq::{RabbitMq, RabbitMqSink, RabbitMqSpout};
use squall::connectors::remote::Batched;
use squall::connectors::source::{Decoding, Format};
use squall::connectors::{Generate, OnFailure};
use squall::prelude::*;
use squall::testing::TestRun;
use squall_tests::{Certificates, RabbitMqServer, wait_until};

use crate::gate::{Gate, drive};
use crate::shared::{Shared, Slot};
use crate::support::{cluster_with_secrets, kill_worker, tuples, wait_for_note};

fn server() -> Arc<Shared<RabbitMqServer>> {
    static SERVER: Slot<RabbitMqServer> = Mutex::new(Weak::new());
    Shared::get(&SERVER, RabbitMqServer::start)
}

fn filled(rabbit: &RabbitMqServer, queue: &str, count: u32) {
    rabbit.declare(queue, FieldTable::default());
    rabbit.publish(queue, (0..count).map(|number| number.to_string()));
}

fn reader(
    rabbit: &RabbitMqServer,
    queue: &'static str,
    requeues: bool,
    gate: &Gate,
) -> Result<TestRun> {
    let (mut job, url, gate) = (Topology::new("reader"), rabbit.url_with_login(), gate.clone());
    job.spout("in", move || {
        let decoding = Decoding::new(Format::Text).details(["redelivered"]);
        RabbitMqSpout::new(RabbitMq::new(&url), queue)
            .decoding(decoding)
            .prefetch(8)
            .requeue(requeues)
    });
    job.bolt("gate", move || gate.clone()).shuffle("in");
    TestRun::new(job)
}

#[test]
fn a_failed_message_is_retried_while_the_rest_pass_and_is_left_in_its_queue_at_the_end()
-> Result<()> {
    let (rabbit, gate) = (server(), Gate::barring("3"));
    filled(&rabbit, "stubborn", 100);
    let mut run = reader(&rabbit, "stubborn", false, &gate)?;
    drive(&mut run, "the rest", |_| gate.passed().len() == 99 && gate.refusals() > 3);
    assert!(run.emitted("in").iter().all(|tuple| tuple[1] == Value::Bool(false)));
    run.drain()?;
    wait_until("the requeue", || rabbit.depth("stubborn") > 0);
    assert_eq!(rabbit.take("stubborn"), ["3"]);
    Ok(())
}

#[test]
fn with_requeue_the_server_delivers_a_failed_message_again() -> Result<()> {
    let (rabbit, gate) = (server(), Gate::barring("3"));
    filled(&rabbit, "returning", 30);
    let mut run = reader(&rabbit, "returning", true, &gate)?;
    drive(&mut run, "a second failure", |_| gate.refusals() > 1);
    gate.open();
    drive(&mut run, "every message", |_| gate.passed().len() == 30);
    run.drain()?;
    assert!(run.emitted("in").contains(&vec!["3".into(), true.into()]));
    assert_eq!((gate.passed().len(), rabbit.depth("returning")), (30, 0));
    Ok(())
}

#[test]
fn a_message_that_reaches_no_queue_or_a_full_one_fails_alone() -> Result<()> {
    let rabbit = server();
    let mut full = FieldTable::default();
    full.insert("x-max-length".into(), AMQPValue::LongInt(0));
    full.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
    rabbit.declare("full", full);
    rabbit.declare("roomy", FieldTable::default());
    rabbit.publish("roomy", ["first".to_owned()].into_iter());
    let sink = RabbitMqSink::exchange(RabbitMq::new(rabbit.url_with_login()), "", "");
    let mut job = Topology::new("writer");
    job.spout("in", || {
        let keys = Generate::per_second(1e9).count(300).lines(["roomy", "nowhere", "full"]);
        keys.on_failure(OnFailure::DeadLetter { attempts: 1 })
    });
    job.bolt("out", move || Batched::new(sink.clone().key("line").value("n"))).shuffle("in");
    let mut run = TestRun::new(job)?;
    run.finish()?;
    let written = (0..300).step_by(3).map(|number| number.to_string());
    assert_eq!(rabbit.take("roomy")[1..], Vec::from_iter(written));
    let dead = run.emitted_on("in", "dead-letter");
    let died = |key: &str, cause: &str| {
        dead.iter().filter(|it| it[2] == key.into() && it[3].to_string().contains(cause)).count()
    };
    assert_eq!(
        (dead.len(), died("nowhere", "no queue is bound"), died("full", "full queue")),
        (200, 100, 100)
    );
    Ok(())
}

#[test]
fn a_manifest_reads_and_writes_over_tls_and_wrong_settings_fail_the_job_with_their_cause() {
    let rabbit = server();
    let [ca, cert, key] = ["ca", "cert", "key"]
        .map(|it| fs::read_to_string(rabbit.folder.join(format!("{it}.pem"))).unwrap());
    let cluster = cluster_with_secrets(&[
        ("password", RabbitMqServer::PASSWORD),
        ("wrong", "difference-engine"),
        ("ca", &ca),
        ("stranger", &Certificates::new("127.0.0.1").ca),
        ("cert", &cert),
        ("key", &key),
    ]);
    ["orders", "parsed"].iter().for_each(|queue| rabbit.declare(queue, FieldTable::default()));
    rabbit.publish("orders", [r#"{"id":1,"x":0}"#, "{"].map(String::from).into_iter());
    let manifest = format!(
        "
name: orders
x-login: &login
  url: '{}'
  user: {}
  password: {{secret: password}}
  tls: {{ca: {{secret: ca}}, cert: {{secret: cert}}, key: {{secret: key}}}}
spouts:
  in:
    use: rabbitmq
    with: {{<<: *login, queue: orders, fields: [id], metadata: [routing_key], follow: false}}
    on_failure: {{attempts: 3, then: dead-letter}}
bolts:
  out: {{use: rabbitmq, with: {{<<: *login, queue: parsed}}, inputs: [{{from: in}}]}}
  dead: {{use: print, inputs: [{{from: in, stream: dead-letter}}]}}",
        rabbit.tls_url,
        RabbitMqServer::USER,
    );
    cluster.ok(&["submit", &cluster.write("job/job.yaml", &manifest), "--wait"]);
    assert_eq!(
        tuples(&rabbit.take("parsed").join("\n")),
        [json!({"id": 1, "routing_key": "orders"})]
    );
    let [dead] = &tuples(&cluster.output("orders"))[..] else { panic!("one dead letter") };
    assert!(dead["value"] == "{" && dead["cause"].to_string().contains("not valid JSON"), "{dead}");
    assert_eq!(rabbit.depth("orders"), 0);

    for (right, wrong, cause) in [
        ("secret: password", "secret: wrong", "ACCESS_REFUSED"),
        ("secret: ca", "secret: stranger", "invalid peer certificate"),
        ("queue: parsed", "queue: missing", "no queue 'missing'"),
        ("name: orders", "name: orders\nguarantee: exactly-once", "rewind"),
    ] {
        let path = cluster.write("job/job.yaml", manifest.replace(right, wrong));
        let error = cluster.fails(&["submit", &path, "--wait"]);
        assert!(error.contains(cause) && !error.contains("-engine"), "{error}");
    }
}

#[test]
fn nothing_is_lost_when_the_server_and_the_worker_die_in_mid_stream() {
    const MESSAGES: u32 = 6000;
    let (mut server, rabbit) = RabbitMqServer::start();
    let cluster = cluster_with_secrets(&[("url", &rabbit.url_with_login())]);
    filled(&rabbit, "source", MESSAGES);
    rabbit.declare("copy", FieldTable::default());
    // Small batches that linger, so that the stream lasts.
    let manifest = "
name: relay
spouts:
  in: {use: rabbitmq, with: {url: {secret: url}, queue: source, prefetch: 50}}
bolts:
  out: {use: rabbitmq, with: {url: {secret: url}, queue: copy, value: value, batch: 100, linger: 50ms}, inputs: [{from: in}]}";
    cluster.ok(&["submit", &cluster.write("job/job.yaml", manifest)]);
    cluster.wait_for_status("relay", "flow and lag", |status| {
        let stats = &status["components"]["in"];
        stats["acked"].as_u64() > Some(0) && stats["metrics"]["lag"].as_f64() > Some(0.0)
    });
    server.kill();
    wait_for_note(&cluster, "relay", "`in`: RabbitMQ at the address in secret `url`");
    server.restart();
    let before = rabbit.depth("copy");
    assert!(before < MESSAGES, "the stream had ended");
    wait_until("the stream to flow again", || rabbit.depth("copy") > before);
    kill_worker(&cluster, "relay");

    let mut copied = BTreeSet::new();
    wait_until("every message", || {
        copied.extend(rabbit.take("copy").iter().map(|body| body.parse::<u32>().unwrap()));
        copied.len() == MESSAGES as usize
    });
    wait_until("an empty queue", || rabbit.depth("source") == 0);
    cluster.ok(&["kill", "relay"]);
    cluster.wait_for_state("relay", "killed");
    assert_eq!((copied.last(), rabbit.depth("source")), (Some(&(MESSAGES - 1)), 0));
}
