//! What the tests of Redis, PostgreSQL and Memcached have in common.

use serde_json::Value;
use squall::connectors::Generate;
use squall::connectors::remote::KeyValueStore;
use squall::flow::fold;
use squall::persistent::PersistentAggregate;
use squall::prelude::{Flow, Guarantee, Topology, Tuple};
use squall::testing::TestRun;
use squall_tests::{Certificates, Cluster, PASSWORD, Server, squall, wait_for, wait_until};

use crate::support::{cluster_with_secrets, kill_worker, tuples, wait_for_note};

pub const JOB: &str = "job";
/// How a manifest logs in to a strict server.
pub const LOGIN: &str = "user: app, password: {secret: password}, tls: {ca: ca.pem, cert: cert.pem, key: {secret: key}}";
/// A spout without an end, so that whatever happens does so in mid-stream.
pub const NUMBERS: &str = "numbers: {use: generate, with: {rate: 1000, lines: [a, b, c]}}";

fn cluster_for(server: &Server) -> Cluster {
    let Certificates { ca, cert, key } = &server.place.certificates;
    let cluster = cluster_with_secrets(&[("password", PASSWORD), ("key", key)]);
    cluster.write("job/ca.pem", ca);
    cluster.write("job/cert.pem", cert);
    cluster
}

/// Starts a job that may use [`LOGIN`].
pub fn submit(server: &Server, manifest: &str) -> Cluster {
    let cluster = cluster_for(server);
    cluster.ok(&["submit", &cluster.write("job/job.yaml", format!("name: {JOB}\n{manifest}"))]);
    cluster
}

/// Crashes the server, then a worker, and then both. `progress` must rise after each.
pub fn disturb<S>(
    cluster: &Cluster,
    store: &mut S,
    server: fn(&mut S) -> &mut Server,
    progress: impl Fn(&S) -> u64,
) {
    let moves_on = |store: &S| {
        let before = progress(store);
        wait_until("the job to move on", || progress(store) > before + 100);
    };
    let address = server(store).place.address.to_string();
    // One task can make progress while another has yet to connect, and its failure would end the job.
    cluster.wait_for_state(JOB, "running");
    moves_on(store);
    server(store).kill();
    wait_for_note(cluster, JOB, &address);
    server(store).restart();
    moves_on(store);
    kill_worker(cluster, JOB);
    moves_on(store);
    server(store).kill();
    kill_worker(cluster, JOB);
    server(store).restart();
    moves_on(store);
    cluster.wait_for_status(JOB, "no outage", |it| !it["note"].to_string().contains(&address));
}

/// Ends the job, which drains it.
pub fn drain(cluster: &Cluster) {
    cluster.ok(&["kill", JOB]);
    cluster.wait_for_state(JOB, "killed");
}

/// Runs a job beside `input.txt`, and returns what it printed.
#[track_caller]
pub fn run(manifest: &str, input: &str) -> Vec<Value> {
    let user = squall!();
    user.write("job/input.txt", input);
    tuples(&user.ok(&["run", &user.write("job/job.yaml", format!("name: {JOB}\n{manifest}"))]))
}

/// A bolt whose settings are `with` and a login must refuse each wrong one.
pub fn assert_logins_are_checked(server: &Server, name: &str, with: &str, refusal: &str) {
    let cluster = cluster_for(server);
    cluster.run_with_input(&["secret", "set", "wrong"], "hunter3");
    cluster.write("job/other.pem", Certificates::new("other").ca);
    for (login, cause) in [
        (LOGIN.replace("secret: password", "secret: wrong"), refusal),
        (LOGIN.replace("ca.pem", "other.pem"), "invalid peer certificate"),
    ] {
        let manifest = format!(
            "name: {JOB}\nspouts: {{{NUMBERS}}}\n\
             bolts: {{out: {{use: {name}, with: {{{with}, {login}}}, inputs: [{{from: numbers}}]}}}}"
        );
        let error = cluster.fails(&["submit", &cluster.write("job/job.yaml", manifest), "--wait"]);
        assert!(
            error.contains(cause) && error.contains(&server.place.address.to_string()),
            "{error}"
        );
        let shown =
            ["status", "errors", "logs"].map(|command| cluster.ok(&[command, JOB])).concat();
        assert!(!(error + &shown).contains("hunter"), "{shown}");
    }
}

/// The aggregates of `a`, `b` and `c` must stay exact, whatever is killed.
pub fn assert_state_is_exact<S>(
    store: &mut S,
    server: fn(&mut S) -> &mut Server,
    (name, url): (&str, String),
    get: impl Fn(&S, &str) -> Option<String>,
) {
    let manifest = format!(
        "guarantee: exactly-once
checkpoint_interval: 100ms
workers: 2
spouts: {{{NUMBERS}}}
bolts:
  totals:
    use: {name}
    with: {{url: '{url}', {LOGIN}, key: 'total:{{line}}', aggregate: {{n: count, sum: {{sum: n}}, last: {{max: n}}}}}}
    parallelism: 2
    inputs: [{{from: numbers, grouping: fields, by: [line]}}]"
    );
    let each = |store: &S, measure: &str| {
        ["total:a", "total:b", "total:c"].map(|key| {
            let stored = get(store, key).map(|it| serde_json::from_str::<Value>(&it).unwrap());
            stored.map_or(0, |stored| stored["value"][measure].as_u64().unwrap())
        })
    };
    let cluster = submit(server(store), &manifest);
    disturb(&cluster, store, server, |store| each(store, "last").into_iter().max().unwrap());
    drain(&cluster);
    let emitted = each(store, "last").into_iter().max().unwrap() + 1;
    assert_eq!(each(store, "n").iter().sum::<u64>(), emitted);
    assert_eq!(each(store, "sum").iter().sum::<u64>(), (0..emitted).sum::<u64>());
}

#[derive(Tuple)]
struct Numbered<'a> {
    n: u64,
    line: &'a str,
}

/// From Rust: each crash has the last transaction applied again, and `forget` empties the store.
pub fn assert_replays_and_losses_leave_sums_exact<S: KeyValueStore + Clone + Send + Sync>(
    store: S,
    get: impl Fn(&str) -> Option<String>,
    mut forget: impl FnMut(),
) {
    const COUNT: u64 = 100;
    let second = std::time::Duration::from_secs(1);
    let job = |tasks| {
        let flow = Flow::new(Topology::new("sums"));
        flow.topology().guarantee(Guarantee::ExactlyOnce).checkpoint_interval(60 * second);
        let sum = fold::<Numbered, u64>(|sum, it| *sum += it.n, |sum, other| *sum += other);
        flow.spout::<Numbered, _>("numbers", || {
            Generate::per_second(10.0).count(COUNT).lines(["even", "odd"])
        })
        .shuffle()
        .parallelism(tasks)
        .persistent_aggregate("sums", store.clone(), "sum:{line}", sum);
        flow.into_topology()
    };
    let sum = |key| get(key).map(|it| serde_json::from_str::<Value>(&it).unwrap()["value"].clone());
    let mut run = TestRun::new(job(2)).unwrap();
    for tasks in [3, 1, 2] {
        run.advance(second).unwrap();
        let before = sum("sum:odd");
        run.checkpoint().and_then(|()| run.settle()).unwrap();
        assert_ne!(sum("sum:odd"), before);
        run.crash();
        run.advance(second).unwrap();
        run.update(job(tasks)).unwrap();
    }

    // With no new tuples, only the copies can bring a sum back.
    run.set_active(false);
    run.checkpoint().and_then(|()| run.settle()).unwrap();
    let before = sum("sum:odd").unwrap();
    forget();
    assert_eq!(sum("sum:odd"), None);
    let restored = wait_for("the sum", || run.advance(second).map(|()| sum("sum:odd")).unwrap());
    assert_eq!(restored, before);

    run.set_active(true);
    run.finish().unwrap();
    let expected = [0, 1].map(|first| Some((first..COUNT).step_by(2).sum::<u64>().into()));
    assert_eq!(["sum:even", "sum:odd"].map(sum), expected);
}

#[test]
fn wrong_settings_are_refused_before_the_job_starts() {
    let manifest = "name: job
spouts: {lines: {use: file, with: {path: job.yaml}}}
bolts:
  a: {use: redis, with: {url: 'db:6379', command: [SET, {line}, x]}, inputs: [{from: lines}]}
  b: {use: redis, with: {url: 'redis://db', command: [EVAL, '{line}', 0]}, inputs: [{from: lines}]}
  c: {use: redis-lookup, with: {url: 'redis://db', key: 'ad:{ad}'}, inputs: [{from: lines}]}
  d: {use: postgres, with: {url: 'postgres://db', table: t, key: [id]}, inputs: [{from: lines}]}
  e: {use: postgres, with: {url: 'postgres://db', table: t, rejects: r}, inputs: [{from: lines}]}
  f: {use: memcached, with: {url: 'memcached://db', key: '{line}'}, parallelism: 2, inputs: [{from: lines}]}
  g: {use: memcached, with: {url: 'memcached://db', key: k, tls: {cert: c.pem}}, inputs: [{from: lines}]}
  h: {use: redis-state, with: {url: 'redis://db', key: k, aggregate: {m: {mean: line}}}, inputs: [{from: lines}]}";
    let user = squall!();
    let problems = user.run(&["check", &user.write("job/job.yaml", manifest)]).stderr;
    for expected in [
        "expected a URL such as redis://",
        "put a field in quotes",
        "`EVAL` is not among the commands",
        "no field `ad`",
        "`id` is in its key",
        "rejects: this is for exactly-once",
        "the fields grouping, by line",
        "give both `cert` and `key`",
        "keep a sum and a count",
    ] {
        assert!(problems.contains(expected), "{expected}\n{problems}");
    }
}

#[test]
fn a_credential_in_the_manifest_is_refused_and_not_shown() {
    let user = squall!();
    for (name, with) in [
        ("redis", "stream: s, url: 'redis://db', password: hunter2"),
        ("redis", "stream: s, url: 'redis://:hunter2@db'"),
        ("redis", "stream: s, url: 'unix:///r?db=1&pass=hunter2'"),
        ("rabbitmq", "queue: q, url: 'amqp://mq', tls: {cert: c, key: 'PRIVATE KEY----- hunter2'}"),
        ("kafka", "brokers: k, topic: t, group: g, properties: {sasl.password: hunter2}"),
        ("http", "listen: 8080, token: hunter2"),
    ] {
        let manifest = format!("name: job\nspouts: {{in: {{use: {name}, with: {{{with}}}}}}}");
        let error = user.run(&["check", &user.write("job/job.yaml", manifest)]).stderr;
        assert!(error.contains("stored with the job") && !error.contains("hunter"), "{error}");
    }
}
