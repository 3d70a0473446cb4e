use std::time::Duration;

use serde_json::json;
use squall::connectors::postgres::{OnConflict, Postgres, PostgresSink};
use squall::connectors::{Count, Generate};
use squall::testing::TestRun;
use squall::{Guarantee, Topology};
use squall_tests::{PostgresServer, Security, squall};

use crate::stores::{self, JOB, LOGIN, NUMBERS, disturb, drain, run, submit};
use crate::support::wait_for_note;

/// Looks each number's line up, and inserts both, while the server and the workers are killed.
fn insert_while_disturbed(guarantee: &str) -> PostgresServer {
    let mut postgres = PostgresServer::start(Security::Strict);
    postgres.ask(
        "CREATE TABLE names (line text, name text); CREATE TABLE seen (n int, name text);
         INSERT INTO names VALUES ('a', 'A'), ('b', 'B'), ('c', 'C')",
    );
    let server = format!("url: '{}', {LOGIN}", postgres.url());
    let manifest = format!(
        "guarantee: {guarantee}
checkpoint_interval: 100ms
workers: 2
spouts: {{{NUMBERS}}}
bolts:
  names:
    use: postgres-lookup
    with: {{{server}, table: names, key: [line], fields: [name], cache: {{ttl: 500ms}}}}
    inputs: [{{from: numbers}}]
  out:
    use: postgres
    with: {{{server}, table: seen, columns: [n, name]}}
    parallelism: 2
    inputs: [{{from: names}}]"
    );
    let cluster = submit(&postgres.0, &manifest);
    let progress =
        |it: &PostgresServer| it.ask("SELECT count(DISTINCT n) FROM seen").parse().unwrap();
    disturb(&cluster, &mut postgres, |it| &mut it.0, progress);
    drain(&cluster);
    let check = "SELECT max(n) + 1 - count(DISTINCT n), every(name IS NOT DISTINCT FROM chr(65 + n % 3)) FROM seen";
    assert_eq!(postgres.ask(check), "0|t");
    postgres
}

#[test]
fn inserts_and_lookups_lose_nothing_when_the_server_or_a_worker_is_killed() {
    insert_while_disturbed("at-least-once");
}

#[test]
fn under_exactly_once_they_repeat_nothing_either() {
    let postgres = insert_while_disturbed("exactly-once");
    assert_eq!(postgres.ask("SELECT count(*) - count(DISTINCT n) FROM seen"), "0");
}

#[test]
fn from_rust_a_transaction_that_is_applied_again_is_skipped() {
    let postgres = PostgresServer::start(Security::Open);
    postgres
        .ask("CREATE TABLE seen (n int); CREATE TABLE counts (line text PRIMARY KEY, count int)");
    let job = |tasks| {
        let (server, mut job) = (Postgres::new(postgres.url()), Topology::new("exact"));
        let seen = PostgresSink::new(server.clone(), "seen").columns([("n", "n")]);
        let counts = PostgresSink::new(server, "counts").upsert(["line"], OnConflict::Update);
        job.guarantee(Guarantee::ExactlyOnce).checkpoint_interval(Duration::from_secs(60));
        job.spout("numbers", || Generate::per_second(10.0).count(90).lines(["a", "b", "b"]));
        job.bolt("seen", move || seen.clone().exactly_once()).parallelism(tasks).shuffle("numbers");
        job.bolt("count", || Count::by(["line"])).shuffle("numbers");
        job.bolt("counts", move || counts.clone().exactly_once()).global("count");
        job
    };
    let mut run = TestRun::new(job(2)).unwrap();
    for tasks in [3, 1, 2] {
        run.advance(Duration::from_secs(1)).unwrap();
        let before = postgres.ask("SELECT count(*) FROM seen");
        run.checkpoint().and_then(|()| run.settle()).unwrap();
        assert_ne!(postgres.ask("SELECT count(*) FROM seen"), before);
        run.crash();
        run.advance(Duration::from_secs(1)).unwrap();
        run.update(job(tasks)).unwrap();
    }
    run.finish().unwrap();
    assert_eq!(postgres.ask("SELECT count(*), count(DISTINCT n) FROM seen"), "90|90");
    assert_eq!(postgres.ask("SELECT * FROM counts ORDER BY line"), "a|30\nb|60");
}

/// A job in which JSON lines with these fields go to one bolt, and failed ones are printed.
fn job(postgres: &PostgresServer, fields: &str, name: &str, with: &str) -> String {
    format!(
        "spouts:
  lines: {{use: file, with: {{path: input.txt}}, on_failure: {{attempts: 1, then: dead-letter}}}}
bolts:
  rows: {{use: json, with: {{fields: [{fields}]}}, inputs: [{{from: lines}}]}}
  table: {{use: {name}, with: {{url: '{}', {with}}}, inputs: [{{from: rows}}]}}
  dead: {{use: print, inputs: [{{from: lines, stream: dead-letter}}]}}
",
        postgres.url()
    )
}

fn lines(rows: &[serde_json::Value]) -> String {
    String::from_iter(rows.iter().map(|row| format!("{row}\n")))
}

#[track_caller]
fn assert_causes(dead: &[serde_json::Value], causes: &[&str]) {
    let all = Vec::from_iter(dead.iter().map(|it| it["cause"].as_str().unwrap()));
    assert_eq!(all.len(), causes.len(), "{all:?}");
    assert!(causes.iter().all(|cause| all.iter().any(|it| it.contains(cause))), "{all:?}");
}

#[test]
fn values_of_every_type_go_in_as_data_and_a_refused_row_fails_alone() {
    let postgres = PostgresServer::start(Security::Open);
    postgres.ask(
        r#"CREATE SCHEMA s; CREATE DOMAIN code AS varchar(3); CREATE TABLE s."Odd table" (
            id int CHECK (id > 0), "se""lect" text, at timestamptz, tags text[], doc jsonb, raw bytea,
            big numeric, ok bool, code code, added text DEFAULT 'by default')"#,
    );
    let text = "'); DROP TABLE s.\"Odd table\"; -- \\ 雨";
    let rows = [
        json!({"id": 1.0, "se\"lect": text, "at": 1500, "tags": ["a,\"b\\", null, "NULL"],
            "doc": {"a": [1]}, "raw": "\\x", "big": 1e30, "ok": true, "code": "abc"}),
        json!({"id": -2}),
        json!({"id": "three"}),
        json!({"id": 4, "code": "abcd"}),
        json!({"id": 5, "se\"lect": "a\u{0}b"}),
        json!({"id": 6, "tags": 7}),
        json!({"id": "7", "at": "2027-01-04T12:00:00+01:00"}),
    ];
    let fields = r#"id, 'se"lect', at, tags, doc, raw, big, ok, code"#;
    let dead = run(&job(&postgres, fields, "postgres", r#"table: 's."Odd table"'"#), &lines(&rows));
    assert_causes(
        &dead,
        &["check constraint", "\"three\"", "too long", "NUL", "cannot take an integer"],
    );
    let stored =
        postgres.ask(r#"SELECT jsonb_strip_nulls(to_jsonb(t)) FROM s."Odd table" t ORDER BY id"#);
    let expected = [
        json!({"id": 1, "se\"lect": text, "at": "1970-01-01T00:00:01.5+00:00", "tags": rows[0]["tags"],
            "doc": {"a": [1]}, "raw": "\\x5c78", "big": 1e30, "ok": true, "code": "abc", "added": "by default"}),
        json!({"id": 7, "at": "2027-01-04T11:00:00+00:00", "added": "by default"}),
    ];
    assert_eq!(crate::support::tuples(&stored), expected);
}

#[test]
fn an_upsert_keeps_the_last_of_each_key_or_with_ignore_the_first() {
    let postgres = PostgresServer::start(Security::Open);
    let rows = [
        json!({"k": 1, "v": "a"}),
        json!({"k": 2, "v": "b"}),
        json!({"k": 1, "v": "c"}),
        json!({"v": "d"}),
    ];
    for (on_conflict, expected) in [("update", "1|c\n2|b"), ("ignore", "1|a\n2|old")] {
        postgres.ask(&format!(
            "CREATE TABLE t_{on_conflict} (id int UNIQUE, v text); INSERT INTO t_{on_conflict} VALUES (2, 'old')"
        ));
        let with = format!(
            "table: t_{on_conflict}, columns: {{id: k, v: v}}, key: [id], on_conflict: {on_conflict}, linger: 1h"
        );
        assert_causes(
            &run(&job(&postgres, "k, v", "postgres", &with), &lines(&rows)),
            &["is null"],
        );
        assert_eq!(postgres.ask(&format!("SELECT * FROM t_{on_conflict} ORDER BY id")), expected);
    }
}

#[test]
fn a_lookup_keeps_order_and_fails_a_tuple_whose_key_is_wrong_or_ambiguous() {
    let postgres = PostgresServer::start(Security::Open);
    postgres.ask(
        "CREATE TABLE users (id int, shop text, name text, scores int[]);
         INSERT INTO users VALUES (1, 'x', 'Ann', '{1,2}'), (1, 'y', 'Bo', NULL), (2, 'x', 'C', NULL), (2, 'x', 'D', NULL)",
    );
    let with = "table: users, key: {id: user, shop: shop}, fields: {who: name, scores: scores}";
    let manifest = job(&postgres, "user, shop", "postgres-lookup", with)
        + "  out: {use: print, inputs: [{from: table}]}";
    let keys = [
        (json!(1), "y"),
        (json!(2), "x"),
        (json!("1 OR true"), "x"),
        (json!(1), "x"),
        (json!(null), "x"),
        (json!(9), "x"),
    ];
    let printed =
        run(&manifest, &lines(&keys.map(|(user, shop)| json!({"user": user, "shop": shop}))));
    let (dead, found): (Vec<_>, Vec<_>) =
        printed.into_iter().partition(|it| it.get("cause").is_some());
    assert_causes(&dead, &["more than one row", "invalid input syntax"]);
    let found = Vec::from_iter(found.iter().map(|it| json!([it["user"], it["who"], it["scores"]])));
    assert_eq!(
        json!(found),
        json!([[1, "Bo", null], [1, "Ann", [1, 2]], [null, null, null], [9, null, null]])
    );
}

#[test]
fn under_exactly_once_a_refused_row_goes_to_rejects_or_holds_the_job_up() {
    let postgres = PostgresServer::start(Security::Open);
    postgres.ask("CREATE TABLE seen (n int CONSTRAINT lucky CHECK (n <> 13)); CREATE TABLE bad (tuple jsonb, cause text)");
    let manifest = |more: &str| {
        format!(
            "guarantee: exactly-once
spouts: {{numbers: {{use: generate, with: {{rate: 1000, count: 20}}}}}}
bolts: {{out: {{use: postgres, with: {{url: '{}', table: seen, columns: [n], {more}}}, inputs: [{{from: numbers}}]}}}}",
            postgres.url()
        )
    };
    run(&manifest("rejects: bad"), "");
    assert_eq!(postgres.ask("SELECT count(*) FROM seen"), "19");
    assert_eq!(postgres.ask("SELECT tuple ->> 'n', cause LIKE '%lucky%' FROM bad"), "13|t");

    postgres.ask("TRUNCATE seen");
    let cluster = submit(&postgres.0, &manifest(""));
    wait_for_note(&cluster, JOB, "lucky");
    postgres.ask("ALTER TABLE seen DROP CONSTRAINT lucky");
    cluster.wait_for_state(JOB, "succeeded");
    assert_eq!(postgres.ask("SELECT count(*), count(DISTINCT n) FROM seen"), "20|20");
}

#[test]
fn a_table_that_does_not_fit_fails_the_job_as_it_starts() {
    let (postgres, user) = (PostgresServer::start(Security::Open), squall!());
    postgres.ask("CREATE TABLE t (id int, v text)");
    user.write("job/input.txt", "");
    for (fields, with, cause) in [
        ("id", "table: none", "there is no table `none`"),
        ("id, w", "table: t", "no column `w`, only id, v"),
        ("id, v", "table: t, key: [id]", "no unique or exclusion constraint"),
    ] {
        let manifest = format!("name: job\n{}", job(&postgres, fields, "postgres", with));
        let error = user.fails(&["run", &user.write("job/job.yaml", manifest)]);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_wrong_password_or_an_unknown_authority_fails_the_job() {
    let postgres = PostgresServer::start(Security::Strict);
    let with = format!("url: '{}', table: seen", postgres.url());
    stores::assert_logins_are_checked(
        &postgres.0,
        "postgres",
        &with,
        "password authentication failed",
    );
}

#[test]
fn an_exactly_once_upsert_keeps_the_good_row_of_a_key_and_rejects_the_unfit() {
    let postgres = PostgresServer::start(Security::Open);
    let rows = [
        json!({"id": 1, "v": 5}),
        json!({"id": 1, "v": -1}),
        json!({"id": 2, "v": -2}),
        json!({"id": 2, "v": 6}),
        json!({"v": 7}),
        json!({"id": 3, "v": "a\u{0}"}),
        json!({"id": 4, "v": 8, "day": 20270104}),
    ];
    for on_conflict in ["update", "ignore"] {
        postgres.ask(
            "DROP TABLE IF EXISTS t, bad; CREATE TABLE bad (tuple jsonb, cause text);
             CREATE TABLE t (id int PRIMARY KEY, v int CHECK (v > 0), day date)",
        );
        let with = format!("table: t, key: [id], on_conflict: {on_conflict}, rejects: bad");
        let job = job(&postgres, "id, v, day", "postgres", &with);
        run(&format!("guarantee: exactly-once\n{job}"), &lines(&rows));
        assert_eq!(postgres.ask("SELECT id, v FROM t ORDER BY id"), "1|5\n2|6");
        let bad = postgres.ask("SELECT tuple ->> 'v', cause FROM bad");
        let causes = ["(1, -1, null)", "7|column `id`", "a\\u0000|column `v`", "milliseconds"];
        assert!(causes.iter().all(|cause| bad.contains(cause)), "{bad}");
    }
}

#[test]
fn a_long_decimal_is_written_and_looked_up_exactly() {
    let postgres = PostgresServer::start(Security::Open);
    postgres.ask("CREATE TABLE t (id int, sum numeric)");
    let rows = "{\"id\": 1, \"sum\": 1234567890123456.78}\n{\"id\": 2, \"sum\": 1.5}";
    run(&job(&postgres, "id, sum", "postgres", "table: t"), rows);
    let lookup = job(&postgres, "id", "postgres-lookup", "table: t, key: [id], fields: [sum]");
    let found = run(&(lookup + "  out: {use: print, inputs: [{from: table}]}"), rows);
    assert_eq!([&found[0]["sum"], &found[1]["sum"]], [&json!("1234567890123456.78"), &json!(1.5)]);
}
