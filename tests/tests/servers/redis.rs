use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use squall::connectors::redis::{Redis, RedisLookup, RedisSpout, RedisStream, Start};
use squall::connectors::remote::Missing;
use squall::connectors::source::Decoding;
use squall::testing::{BoltTest, TestRun};
use squall::{Topology, Value};
use squall_tests::{RedisServer, Security, squall, wait_for, wait_until};

use crate::stores::{self, JOB, LOGIN, NUMBERS, disturb, drain, run, submit};
use crate::support::{cluster_with_secrets, tuples, wait_for_note};

fn get(redis: &RedisServer, key: &str) -> Option<String> {
    Some(redis.ask(&["GET", key])).filter(|value| !value.is_empty())
}

fn pending(redis: &RedisServer, group: &str) -> String {
    redis.ask(&["XPENDING", "in", group]).lines().next().unwrap().to_owned()
}

#[test]
fn the_sink_spout_and_lookup_lose_nothing_when_the_server_or_a_worker_is_killed() {
    let mut redis = RedisServer::start(Security::Strict);
    redis.ask(&["MSET", "name:a", "A", "name:b", "B", "name:c", "C"]);
    let server = format!("url: '{}', {LOGIN}", redis.url());
    let manifest = format!(
        "workers: 2
spouts:
  {NUMBERS}
  entries:
    use: redis
    with: {{{server}, stream: in, group: readers, format: json, fields: [line], metadata: [id]}}
    parallelism: 2
bolts:
  append:
    use: redis
    with: {{{server}, command: [XADD, in, '*', n, '{{n}}', line, '{{line}}']}}
    inputs: [{{from: numbers}}]
  names:
    use: redis-lookup
    with: {{{server}, key: 'name:{{line}}', cache: false}}
    inputs: [{{from: entries}}]
  note:
    use: redis
    with: {{{server}, command: [SADD, seen, '{{id}} {{value}}']}}
    inputs: [{{from: names}}]"
    );
    let cluster = submit(&redis.0, &manifest);
    disturb(&cluster, &mut redis, |it| &mut it.0, |it| it.ask(&["SCARD", "seen"]).parse().unwrap());

    let entries = redis.ask(&["XRANGE", "in", "-", "+"]);
    let entries = Vec::from_iter(entries.lines());
    let wanted = entries.chunks(5).map(|entry| format!("{} {}", entry[0], entry[4].to_uppercase()));
    let wanted = BTreeSet::from_iter(wanted);
    wait_until("every entry to be seen", || {
        wanted.is_subset(&redis.ask(&["SMEMBERS", "seen"]).lines().map(str::to_owned).collect())
    });
    cluster.wait_for_status(JOB, "its lag", |status| status.to_string().contains("\"lag\""));
    drain(&cluster);
    let entries = redis.ask(&["XRANGE", "in", "-", "+"]);
    let numbers = entries.lines().skip(2).step_by(5).map(|n| n.parse::<usize>().unwrap());
    let numbers = BTreeSet::from_iter(numbers);
    assert_eq!(numbers.len(), numbers.last().unwrap() + 1);
}

#[test]
fn the_spout_takes_up_what_gone_tasks_left_and_sets_aside_what_it_cannot_decode() {
    let redis = RedisServer::start(Security::Open);
    let payloads = [r#"{"n": 1}"#, r#"{"n": 2}"#, r#"{"n": 3}"#, "{oops", r#"{"n": 5}"#];
    for (id, payload) in (1..).zip(payloads) {
        redis.ask(&["XADD", "in", &format!("{id}-0"), "other", "x", "data", payload]);
    }
    redis.ask(&["XGROUP", "CREATE", "in", "readers", "0"]);
    let cluster = cluster_with_secrets(&[("url", &redis.url())]);
    for task in [0, 7, 7] {
        let consumer = format!("squall.default.job.in.{task}");
        redis.ask(&[
            "XREADGROUP",
            "GROUP",
            "readers",
            &consumer,
            "COUNT",
            "1",
            "STREAMS",
            "in",
            ">",
        ]);
    }
    redis.ask(&["XDEL", "in", "3-0"]);
    let manifest = "name: job
spouts:
  in:
    use: redis
    with:
      {url: {secret: url}, stream: in, group: readers, payload: data, format: json, fields: [n],
       metadata: [timestamp], follow: false}
    on_failure: {attempts: 1, then: dead-letter}
bolts:
  out: {use: print, inputs: [{from: in}, {from: in, stream: dead-letter}]}";
    cluster.ok(&["submit", &cluster.write("job/job.yaml", manifest), "--wait"]);
    let mut printed = tuples(&cluster.output(JOB));
    printed.sort_by_key(|it| it["timestamp"].as_u64());
    let dead = printed.remove(2);
    assert_eq!(printed, [1, 2, 5].map(|n| json!({"n": n, "timestamp": n})));
    assert!(dead["value"] == "{oops" && dead["cause"].as_str().unwrap().contains("4-0"), "{dead}");
    assert!(cluster.ok(&["errors", JOB]).contains("deleted from the stream"));
    assert_eq!(pending(&redis, "readers"), "0");
}

#[test]
fn a_new_group_can_start_at_the_end_and_misses_nothing_once_the_server_has_lost_it() {
    let redis = RedisServer::start(Security::Open);
    let add = |word| redis.ask(&["XADD", "in", "*", "word", word]);
    add("old");
    let (server, mut job) = (Redis::new(redis.url()), Topology::new("latest"));
    let stream = RedisStream { start: Start::Latest, ..RedisStream::new("in") };
    job.spout("in", move || RedisSpout::new(server.clone(), stream.clone(), Decoding::default()));
    let mut run = TestRun::new(job).unwrap();
    run.settle().unwrap();
    for (count, word) in [(1, "new"), (2, "newer")] {
        add(word);
        wait_until(word, || {
            run.advance(Duration::from_secs(1)).unwrap();
            run.emitted("in").len() >= count
        });
        redis.ask(&["FLUSHALL"]);
    }
    assert_eq!(run.emitted("in"), [[r#"{"word":"new"}"#.into()], [r#"{"word":"newer"}"#.into()]]);
}

#[test]
fn an_entry_that_an_older_copy_of_the_task_took_and_never_acked_is_delivered() {
    let redis = RedisServer::start(Security::Open);
    let (server, mut job) = (Redis::new(redis.url()), Topology::new("twice"));
    job.spout("in", move || {
        RedisSpout::new(server.clone(), RedisStream::new("in"), Decoding::default())
    });
    let mut run = TestRun::new(job).unwrap();
    run.settle().unwrap();
    let group = "squall.default.twice.in";
    redis.ask(&["XADD", "in", "*", "word", "taken"]);
    redis.ask(&["XREADGROUP", "GROUP", group, &format!("{group}.0"), "STREAMS", "in", ">"]);
    redis.ask(&["XADD", "in", "*", "word", "later"]);
    assert_eq!(pending(&redis, group), "1");
    run.advance(Duration::from_secs(5)).unwrap();
    assert_eq!((run.emitted("in").len(), pending(&redis, group).as_str()), (2, "0"));
}

#[test]
fn a_value_is_one_argument_and_a_refused_command_fails_its_tuple_alone() {
    let redis = RedisServer::start(Security::Open);
    redis.ask(&["SET", "user:2", "not a hash"]);
    let manifest = format!(
        "spouts:
  lines: {{use: file, with: {{path: input.txt}}, on_failure: {{attempts: 2, then: dead-letter}}}}
bolts:
  users: {{use: json, with: {{fields: [id, name]}}, inputs: [{{from: lines}}]}}
  save:
    use: redis
    with:
      url: {}
      command: [[HSET, 'user:{{id}}', name, '{{name}}', all, '{{*}}'], [expire, 'user:{{id}}', 900]]
    inputs: [{{from: users}}]
  dead: {{use: print, inputs: [{{from: lines, stream: dead-letter}}]}}",
        redis.url()
    );
    let first = r#"{"id":1,"name":"a b\r\nFLUSHALL\r\n"}"#;
    let lines = [first, r#"{"id":2,"name":"x"}"#, r#"{"id":3}"#, r#"{"id":4,"name":"雨"}"#];
    let mut dead = run(&manifest, &lines.join("\n"));
    dead.sort_by_key(|it| it["line"].to_string());
    assert_eq!(Vec::from_iter(dead.iter().map(|it| &it["line"])), [lines[1], lines[2]]);
    assert!(dead[0]["cause"].as_str().unwrap().contains("HSET: WRONGTYPE"), "{dead:?}");
    assert!(dead[1]["cause"].as_str().unwrap().contains("field `name` is null"), "{dead:?}");
    assert_eq!(
        redis.ask(&["HMGET", "user:1", "name", "all"]),
        format!("a b\r\nFLUSHALL\r\n\n{first}")
    );
    assert_eq!(redis.ask(&["HGET", "user:4", "name"]), "雨");
    assert!(redis.ask(&["TTL", "user:4"]).parse::<i64>().unwrap() > 0);
}

#[test]
fn a_lookup_remembers_its_answers_but_asks_again_for_a_tuple_that_failed() {
    let redis = RedisServer::start(Security::Open);
    redis.ask(&["HSET", "user:1", "name", "Ann"]);
    let test = |missing| {
        let users = RedisLookup::hash(
            Redis::new(redis.url()),
            "user:{id}",
            [("who", "name"), ("age", "age")],
        );
        BoltTest::new(&["id"], move || users.clone().cached().missing(missing).into_bolt(), |it| it)
            .unwrap()
    };
    let (mut keeping, mut dropping, mut failing) =
        (test(Missing::Keep), test(Missing::Drop), test(Missing::Fail));
    let mut send = |id: Option<i64>| {
        [&mut keeping, &mut dropping, &mut failing].map(|test| {
            let message = test.send((id,)).unwrap();
            wait_for("the answer", || test.settle().map(|()| test.outcome(message)).unwrap())
                .is_ok()
        })
    };
    assert_eq!(
        [send(Some(1)), send(Some(2)), send(None)],
        [[true; 3], [true, true, false], [true, true, false]]
    );
    redis.load(["HSET user:1 name Amy".into(), "HSET user:2 name Bo".into()]);
    assert_eq!([send(Some(1)), send(Some(2))], [[true; 3]; 2]);

    let names = |output: &[Vec<Value>]| {
        Value::List(output.iter().map(|it| it[1].clone()).collect()).to_string()
    };
    assert_eq!(keeping.output()[0], [1.into(), "Ann".into(), Value::Null]);
    assert_eq!(names(keeping.output()), r#"["Ann",null,null,"Ann",null]"#);
    assert_eq!(names(dropping.output()), r#"["Ann","Ann"]"#);
    assert_eq!(names(failing.output()), r#"["Ann","Ann","Bo"]"#);
}

#[test]
fn aggregates_stay_exact_when_the_server_or_a_worker_is_killed() {
    let mut redis = RedisServer::start(Security::Strict);
    let component = ("redis-state", redis.url());
    stores::assert_state_is_exact(&mut redis, |it| &mut it.0, component, get);
}

#[test]
fn a_persistent_aggregate_in_rust_survives_replays_rebalances_and_an_emptied_server() {
    let redis = RefCell::new(RedisServer::start(Security::Open));
    let store = Redis::new(redis.borrow().url());
    let forget = || {
        redis.borrow().ask(&["FLUSHALL"]);
        redis.borrow_mut().0.restart();
    };
    stores::assert_replays_and_losses_leave_sums_exact(
        store,
        |key| get(&redis.borrow(), key),
        forget,
    );
}

#[test]
fn a_wrong_password_or_an_unknown_authority_fails_the_job() {
    let redis = RedisServer::start(Security::Strict);
    let with = format!("url: '{}', command: [INCR, hits]", redis.url());
    stores::assert_logins_are_checked(&redis.0, "redis", &with, "WRONGPASS");
}

#[test]
fn an_error_names_the_secret_that_holds_the_url_and_shows_no_part_of_it() {
    let redis = RedisServer::start(Security::Open);
    let url = redis.url().replace("://", "://nobody:hunter2@");
    let cluster = cluster_with_secrets(&[("url", &url)]);
    let manifest =
        "{name: job, spouts: {in: {use: redis, with: {url: {secret: url}, stream: in}}}}";
    let error = cluster.fails(&["submit", &cluster.write("job/job.yaml", manifest), "--wait"]);
    assert!(error.contains("the address in secret `url`"), "{error}");
    assert!(!error.contains("hunter") && !error.contains(&redis.0.place.address.to_string()));
}

#[test]
fn a_key_that_holds_something_else_is_named_and_not_overwritten() {
    let redis = RedisServer::start(Security::Open);
    redis.ask(&["RPUSH", "total", "mine"]);
    let manifest = format!(
        "guarantee: exactly-once
spouts: {{numbers: {{use: generate, with: {{count: 1}}}}}}
bolts: {{out: {{use: redis-state, with: {{url: '{}', key: total}}, inputs: [{{from: numbers}}]}}}}",
        redis.url()
    );
    let cluster = submit(&redis.0, &manifest);
    wait_for_note(&cluster, JOB, "`total` is not a string");
    redis.ask(&["SET", "total", "mine"]);
    wait_for_note(&cluster, JOB, "what `total` holds");
    assert_eq!(redis.ask(&["GETDEL", "total"]), "mine");
    cluster.wait_for_state(JOB, "succeeded");
    assert!(get(&redis, "total").unwrap().starts_with(r#"{"value":{"count":1}"#));
}

#[test]
fn a_missing_stream_or_field_and_bytes_that_are_no_text_are_named() {
    let (redis, user) = (RedisServer::start(Security::Open), squall!());
    redis.load([r#"XADD in 1-0 a x b "\xff""#.into()]);
    let spout = |with: &str, more: &str| {
        let url = redis.url();
        format!(
            "spouts: {{in: {{use: redis, with: {{url: '{url}', follow: false, {with}}}, {more}}}}}"
        )
    };
    for (with, cause) in [
        ("stream: typo", "there is no stream `typo`"),
        ("stream: in, group: one, payload: c", "has no field `c`, only a, b"),
    ] {
        let manifest = format!("name: job\n{}", spout(with, ""));
        let error = user.fails(&["run", &user.write("job/job.yaml", manifest)]);
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(redis.ask(&["EXISTS", "typo"]), "0");
    let manifest = spout("stream: in", "on_failure: {attempts: 1, then: dead-letter}")
        + "\nbolts: {out: {use: print, inputs: [{from: in, stream: dead-letter}]}}";
    let dead = &run(&manifest, "")[0];
    assert_eq!(dead["value"], r#"{"a":"x","b":"/w=="}"#);
    assert!(dead["cause"].to_string().contains("not UTF-8 in its field `b`"), "{dead}");
}
