use std::cell::RefCell;

use squall::connectors::memcached::Memcached;
use squall_tests::{MemcachedServer, Security, squall};

use crate::stores::{self, run};

#[test]
fn aggregates_stay_exact_though_a_restarted_server_forgets_them() {
    let mut memcached = MemcachedServer::start(Security::Strict);
    let component = ("memcached", memcached.url());
    stores::assert_state_is_exact(
        &mut memcached,
        |it| &mut it.server,
        component,
        MemcachedServer::get,
    );
}

#[test]
fn a_persistent_aggregate_in_rust_survives_replays_rebalances_and_an_emptied_server() {
    let memcached = RefCell::new(MemcachedServer::start(Security::Open));
    let store = Memcached::new(memcached.borrow().url());
    let forget = || memcached.borrow_mut().server.restart();
    stores::assert_replays_and_losses_leave_sums_exact(
        store,
        |key| memcached.borrow().get(key),
        forget,
    );
}

#[test]
fn a_wrong_password_or_an_unknown_authority_fails_the_job() {
    let memcached = MemcachedServer::start(Security::Strict);
    let with = format!("url: '{}', key: total", memcached.url());
    stores::assert_logins_are_checked(&memcached.server, "memcached", &with, "the login failed");
}

fn counting(memcached: &MemcachedServer, more: &str) -> String {
    format!(
        "spouts:
  lines: {{use: file, with: {{path: input.txt}}, on_failure: {{attempts: 1, then: dead-letter}}}}
bolts:
  counts: {{use: memcached, with: {{url: '{}', key: '{{line}}', {more}}}, inputs: [{{from: lines}}]}}
  dead: {{use: print, inputs: [{{from: lines, stream: dead-letter}}]}}",
        memcached.url()
    )
}

#[test]
fn any_key_that_fits_is_data_and_a_later_job_adds_to_what_is_stored() {
    let memcached = MemcachedServer::start(Security::Open);
    let (long, manifest) = ("x".repeat(251), counting(&memcached, "backup: false"));
    for _ in 0..2 {
        let dead = run(&manifest, &format!("one\na b\n{long}\none\n"));
        assert_eq!(Vec::from_iter(dead.iter().map(|it| &it["line"])), [long.as_str()]);
        assert!(dead[0]["cause"].as_str().unwrap().contains("250 bytes"));
    }
    assert!(memcached.get("one").unwrap().starts_with(r#"{"value":{"count":4}"#));
    assert!(memcached.ask("mg YSBi b v")[1].starts_with(r#"{"value":{"count":2}"#));
}

#[test]
fn a_password_is_not_sent_to_a_server_that_would_store_it() {
    let (memcached, user) = (MemcachedServer::start(Security::Open), squall!());
    user.write("job/input.txt", "");
    let manifest =
        format!("name: job\n{}", counting(&memcached, "user: app, password: {secret: x}"));
    let job = user.write("job/job.yaml", manifest);
    let error = user.with_env("SQUALL_SECRET_X", "x").fails(&["run", &job]);
    assert!(error.contains("asks for no login"), "{error}");
    assert_eq!(memcached.get("login"), None);
}
