use serde_json::Value;
use squall_tests::{Api, Certificates, squall, wait_until};

#[test]
fn any_manager_answers_and_goes_on_after_the_leader_dies() {
    let mut cluster = squall!().cluster().with_http().managers(3).agents(0).start();
    let token = cluster.token(&["--for", "http", "--tenant", "default"]);
    let mut apis = Vec::from_iter(cluster.managers.iter().map(|it| it.api().with_token(&token)));
    for round in 0..2 {
        for api in &apis {
            assert!(api.get("/drpc/absent").fails(404).contains("absent"));
        }
        if round == 0 {
            let leader = cluster.leader();
            cluster.managers[leader].kill();
            apis.remove(leader);
            // A request that was sent to the dead leader is not sent again.
            wait_until("a new leader", || {
                apis.iter().all(|api| api.get("/drpc/absent").status == 404)
            });
        }
    }
}

#[test]
fn beyond_loopback_there_is_tls_from_the_clusters_authority() {
    let cluster = squall!().cluster().manager_flags(&["--http", "0.0.0.0:0"]).agents(0).start();
    let mut api = cluster.api(&["--tenant", "default"]);
    assert!(api.try_send("GET", "/api/openapi.json", "").is_err());
    api = api.trusting(&cluster.ok(&["cluster", "certificate"]));
    api.get("/drpc/absent").fails(404);
    api.url = api.url.replace("https:", "http:");
    assert!(api.try_send("GET", "/api/openapi.json", "").is_err());
}

#[test]
fn the_operators_certificate_is_used_and_a_wrong_key_is_refused() {
    let (user, ours) = (squall!(), Certificates::new("127.0.0.1"));
    let (cert, key) = (user.write("cert.pem", &ours.cert), user.write("key.pem", &ours.key));
    let flags = ["--http-cert", &cert, "--http-key", &key];
    let cluster = user.cluster().with_http().manager_flags(&flags).agents(0).start();
    cluster.api(&["--tenant", "default"]).trusting(&ours.ca).get("/drpc/absent").fails(404);

    user.write("key.pem", Certificates::new("127.0.0.1").key);
    let start = ["manager", "--init", "--data", "second", "--listen", "127.0.0.1:0"];
    let error = user.fails(&[&start[..], &["--http", "127.0.0.1:0"], &flags].concat());
    assert!(error.contains("key.pem") && !user.path("second").exists(), "{error}");
}

#[test]
fn dev_serves_http() {
    let user = squall!();
    let mut dev = user.spawn(&["dev", "--agents", "0"]);
    dev.wait_for_text("Ctrl-C");
    let token = user.token(&["--for", "http", "--tenant", "default"]);
    Api::announced_in(&dev.stderr()).with_token(&token).get("/drpc/absent").fails(404);
    dev.signal(squall_tests::Signal::INT);
    assert_eq!(dev.wait().code, Some(0));
}

#[test]
fn a_manager_without_a_quorum_is_healthy_and_not_ready() {
    let mut cluster = squall!().cluster().with_http().managers(2).agents(0).start();
    let api = cluster.managers[0].api();
    wait_until("readiness", || api.get("/readyz").status == 200);
    cluster.managers[1].kill();
    assert!(api.get("/readyz").fails(503).contains("no leader"));
    api.get("/healthz").ok();
}

#[test]
fn with_json_every_line_of_a_daemons_log_is_an_object() {
    let start = ["manager", "--json", "--init", "--data", "data", "--listen", "127.0.0.1:0"];
    let user = squall!().with_env("SQUALL_LOG", "info");
    let mut manager = user.spawn(&start);
    manager.wait_for_text("is listening");
    let refused = user.fails(&start);
    manager.signal(squall_tests::Signal::TERM);
    let log = manager.wait().stderr + &refused;
    let lines = Vec::from_iter(log.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()));
    assert!(
        lines.iter().all(|it| it["timestamp"].is_string() && it["message"].is_string()),
        "{log}"
    );
    assert!(lines.iter().any(|it| it["target"].is_string()), "{log}");
    assert_eq!(lines.last().unwrap()["level"], "ERROR");
}
