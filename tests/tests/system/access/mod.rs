//! Roles, revocation, secrets and limits, as people meet them at the command line.

use serde_json::{Value, json};
use squall_tests::{Cluster, Squall, squall};

fn job(user: &Squall, name: &str, kind: &str, script: &str, more: &str) -> String {
    user.write(&format!("{name}/script.sh"), script);
    let manifest = format!("name: {name}\nkind: {kind}\ncommand: [sh, script.sh]\n{more}\n");
    user.write(&format!("{name}/job.yaml"), manifest)
}

#[track_caller]
fn assert_says(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect()
}

fn with_tenants(agents: usize) -> Cluster {
    let cluster = squall!().cluster().agents(agents).start();
    cluster.ok(&["tenant", "set", "ads"]);
    cluster.ok(&["tenant", "set", "search"]);
    cluster
}

#[test]
fn a_viewer_only_looks_and_another_tenant_sees_nothing() {
    let cluster = with_tenants(1);
    let (ads, search) = (cluster.user_of("ads"), cluster.user_of("search"));
    let viewer = cluster.log_in(&cluster.token(&["--for", "viewer", "--tenant", "ads"]));
    let bids = job(&ads, "bids", "batch", "echo private", "");
    ads.ok(&["submit", &bids, "--wait"]);

    assert_eq!(names(&viewer.json(&["list"])), ["bids"]);
    assert_eq!(viewer.output("bids"), "private\n");
    for change in [&["kill", "bids"][..], &["submit", &bids], &["secret", "list"], &["audit"]] {
        assert_says(&viewer.fails(change), "viewer of tenant ads");
    }

    assert_eq!(search.json(&["list"]), json!([]));
    assert_eq!(names(&search.json(&["tenant", "list"])), ["search"]);
    for command in ["status", "logs", "kill"] {
        let refusal = search.fails(&[command, "bids", "--tenant", "ads"]);
        assert_says(&refusal, "permission denied");
        assert_eq!(refusal, search.fails(&[command, "absent", "--tenant", "ads"]));
    }
    assert_says(&search.fails(&["submit", &bids, "--tenant", "ads"]), "permission denied");
    assert_says(&ads.fails(&["tenant", "set", "ads", "--weight", "9"]), "permission denied");
    assert_says(&ads.fails(&["token", "create", "--for", "admin"]), "permission denied");
}

#[test]
fn revoking_a_token_cuts_off_a_command_that_is_following_logs() {
    let cluster = with_tenants(1);
    let ana =
        cluster.log_in(&cluster.token(&["--for", "user", "--tenant", "ads", "--name", "ana"]));
    ana.ok(&["submit", &job(&ana, "ticker", "service", "echo tick; exec sleep 600", "")]);
    let mut following = ana.spawn(&["logs", "ticker", "-f"]);
    following.wait_for_text("tick\n");

    cluster.ok(&["token", "revoke", "ana"]);
    let ended = following.wait();
    assert_eq!(ended.code, Some(1));
    assert_says(&ended.stderr, "revoked");
    assert_says(&ana.fails(&["list"]), "revoked");

    let audit = cluster.json(&["audit", "--tenant", "ads"]);
    let [.., submitted, revoked] = &audit.as_array().unwrap()[..] else { panic!("{audit}") };
    assert_says(submitted["who"].as_str().unwrap(), "ana (user of ads");
    assert_eq!(submitted["action"], "submitted job ticker");
    assert_says(revoked["action"].as_str().unwrap(), "revoked user token");
}

#[test]
fn a_secret_that_a_failing_job_prints_stays_out_of_status_and_the_daemons_logs() {
    const VALUE: &str = "correct-horse-battery";
    let cluster = with_tenants(1);
    let (ads, search) = (cluster.user_of("ads"), cluster.user_of("search"));
    assert_eq!(ads.run_with_input(&["secret", "set", "pg"], VALUE).code, Some(0));
    let more = "attempts: 1\nenv: {PG: {secret: pg}}";
    let leaky = job(&ads, "leaky", "batch", r#"echo "cannot log in with $PG" >&2; exit 1"#, more);
    assert_says(&search.fails(&["submit", &leaky]), "squall secret set pg");

    let failure = ads.fails(&["submit", &leaky, "--wait"]);
    let status = ads.status("leaky").to_string();
    assert_says(&status, "cannot log in with <secret>");
    let logs = [cluster.managers[0].log(), cluster.agents[0].log()];
    for shown in [failure, status, ads.ok(&["audit"])].into_iter().chain(logs) {
        assert!(!shown.contains(VALUE), "{shown}");
    }
}

#[test]
fn each_of_a_tenants_limits_is_named_when_it_refuses() {
    let cluster = with_tenants(0);
    let ads = cluster.user_of("ads");
    let waiting = job(&ads, "waiting", "batch", "true", "");
    cluster.ok(&["tenant", "set", "ads", "--max-upload", "1KiB"]);
    assert_says(&ads.fails(&["submit", &waiting]), "limit of 1KiB");
    cluster.ok(&["tenant", "set", "ads", "--max-upload", "1GiB", "--storage", "1MiB"]);
    assert_says(&ads.fails(&["submit", &waiting]), "storage quota");
    cluster.ok(&["tenant", "set", "ads", "--storage", "1GiB", "--max-jobs", "1"]);
    ads.ok(&["submit", &waiting]);
    assert_says(&ads.fails(&["submit", &waiting, "--name", "second"]), "limit of 1 jobs");
}
