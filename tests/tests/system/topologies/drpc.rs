//! Calls of functions, from the command and from Rust.

use std::time::Duration;

use squall::client::{CallFailure, Client, Drpc, Outcome};
use squall_client::config::Config;
use squall_tests::{Cluster, squall};
use tokio::task::JoinSet;

const ECHO: &str = "
name: echo
workers: 2
placement: {labels: {serves: echo}}
resources: {cpu: 0.2, memory: 256MiB}
spouts:
  calls: {use: drpc, with: {function: echo}, parallelism: 2}
bolts:
  parse: {use: json, with: {field: args, fields: [say]}, inputs: [{from: calls}]}
  reply: {use: answer, with: {field: say}, inputs: [{from: parse}]}";

fn client(cluster: &Cluster) -> Client {
    Config::load(cluster.config()).unwrap().contexts.values().next().unwrap().client().unwrap()
}

/// Makes them all at once, each saying its own number.
async fn echo_many(cluster: &Cluster, calls: usize, within: Duration) -> Vec<(usize, Outcome)> {
    let (clients, mut tasks) = ([(); 4].map(|()| client(cluster)), JoinSet::new());
    for (n, client) in (0..calls).zip(clients.iter().cycle().cloned()) {
        let (function, args) = ("echo".to_owned(), format!(r#"{{"say":{n}}}"#));
        let call = Drpc { tenant: None, function, args, within };
        tasks.spawn(async move { (n, client.drpc(call).await.unwrap()) });
    }
    tasks.join_all().await
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_that_expire_before_the_topology_starts_never_run_and_later_ones_do() {
    let mut cluster = squall!().cluster().start();
    cluster.ok(&["submit", &cluster.write("echo/job.yaml", ECHO)]);
    for (_, outcome) in echo_many(&cluster, 1000, Duration::from_millis(500)).await {
        assert_eq!(outcome, Err(CallFailure::TimedOut));
    }
    let mut patient = cluster.spawn(&["drpc", "echo", r#"{"say":"暴风雨"}"#, "--timeout", "5m"]);
    cluster.add_agent(&["--label", "serves=echo"]);
    assert_eq!(patient.wait().stdout, "暴风雨\n");
    for (n, outcome) in echo_many(&cluster, 1000, Duration::from_secs(300)).await {
        assert_eq!(outcome, Ok(n.to_string()));
    }
    cluster.ok(&["kill", "echo"]);
    assert_eq!(cluster.status("echo")["components"]["calls"]["emitted"], 1001);
}

#[test]
fn a_call_fails_with_its_cause_and_reaches_only_the_callers_own_tenant() {
    let cluster = squall!().cluster().agent_flags(&["--label", "serves=echo"]).start();
    cluster.ok(&["submit", &cluster.write("echo/job.yaml", ECHO)]);
    assert_eq!(cluster.json(&["drpc", "echo", r#"{"say":[1,"a"]}"#])["answer"], r#"[1,"a"]"#);
    assert!(cluster.fails(&["drpc", "echo", "{"]).contains("the request failed: parse"));
    assert!(cluster.fails(&["drpc", "ecko", "--timeout", "10m"]).contains(r#"function "ecko""#));

    cluster.ok(&["tenant", "set", "other"]);
    let other = cluster.user_of("other");
    assert!(other.fails(&["drpc", "echo", "{}"]).contains("no job of tenant other"));
    assert!(other.fails(&["drpc", "echo", "{}", "--tenant", "default"]).contains("denied"));

    cluster.ok(&["deactivate", "echo"]);
    squall_tests::wait_until("calls to wait", || {
        cluster.run(&["drpc", "echo", "{}", "--timeout", "200ms"]).stderr.contains("timed out")
    });
    cluster.ok(&["activate", "echo"]);
    cluster.ok(&["rebalance", "echo", "--workers", "1"]);
    assert_eq!(cluster.ok(&["drpc", "echo", "{}"]), "null\n");
}
