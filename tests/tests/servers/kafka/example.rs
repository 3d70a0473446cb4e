use std::process::Command;

use squall_tests::{RedisServer, Running, Security, squall};

use super::broker;

#[test]
fn ad_analytics_counts_what_its_check_counts_and_the_check_notices_a_wrong_count() {
    let (kafka, redis) = (broker(), RedisServer::start(Security::Open));
    let tool = |action: &str, more: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ad-analytics-under-test"));
        command.args([action, &kafka.address, &redis.url()]).args(more);
        Running::start(command).wait()
    };
    // Enough for two windows.
    let generated = tool("generate", &["110000"]);
    assert_eq!(generated.code, Some(0), "{}", generated.stderr);
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/ad-analytics");
    let (brokers, url) = (format!("KAFKA={}", kafka.address), format!("REDIS={}", redis.url()));
    squall!().ok(&["run", example, "--var", &brokers, "--var", &url, "--var", "GROUP=ads"]);
    let checked = tool("check", &[]);
    assert!(checked.stdout.contains("views of 100 campaigns"), "{}", checked.stderr);

    let first = |command: &[&str]| redis.ask(command).lines().next().unwrap().to_owned();
    let key = first(&["KEYS", "views:*"]);
    redis.ask(&["HINCRBY", &key, &first(&["HKEYS", &key]), "1"]);
    let checked = tool("check", &[]);
    assert!(checked.code == Some(1) && checked.stderr.contains(&key), "{}", checked.stderr);
}
