use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use squall_tests::squall;

use super::assert_says;

#[test]
fn contexts_choose_among_clusters() {
    let [east, west] = [(); 2].map(|()| squall!().cluster().agents(0).start());
    let user = squall!();
    user.ok(&["login", &east.token(&["--for", "admin"]), "--context", "east"]);
    let piped = west.token(&["--for", "admin"]) + "\r\n";
    assert_eq!(user.run_with_input(&["login", "-"], piped).code, Some(0));
    assert_eq!(fs::metadata(user.config()).unwrap().permissions().mode() & 0o777, 0o600);
    let reached = |flags: &[&str]| {
        user.json(&[&["cluster", "status"], flags].concat())["managers"][0]["address"].clone()
    };

    assert_eq!(reached(&[]), west.managers[0].address);
    assert_eq!(reached(&["--context", "east"]), east.managers[0].address);
    user.ok(&["context", "use", "east"]);
    assert_eq!(reached(&[]), east.managers[0].address);
    assert_says(&user.ok(&["context", "list"]), &format!("admin@{}", west.managers[0].address));
    assert_says(&user.fails(&["context", "use", "north"]), "no context \"north\"");
}

#[test]
fn a_token_in_the_environment_logs_in_for_one_command_until_revoked() {
    let cluster = squall!().cluster().agents(0).start();
    let token = cluster.token(&["--for", "admin", "--name", "ci", "--uses", "9", "--ttl", "7d"]);
    let pipeline = squall!().with_env("SQUALL_TOKEN", &token);
    pipeline.ok(&["tenant", "set", "ads"]);
    pipeline.ok(&["list"]);
    assert!(!pipeline.config().exists());

    let tokens = cluster.json(&["token", "list"]);
    let listed = tokens.as_array().unwrap().iter().find(|it| it["name"] == "ci").unwrap();
    assert_eq!((&listed["used"], &listed["state"]), (&json!(2), &json!("valid")));
    cluster.ok(&["token", "revoke", "ci"]);
    assert_says(&cluster.ok(&["token", "list"]), "revoked");
    assert_says(&pipeline.fails(&["list"]), "SQUALL_TOKEN");
}

#[test]
fn a_credentials_file_that_cannot_be_used_does_not_cost_the_token() {
    let cluster = squall!().cluster().agents(0).start();
    let token = cluster.token(&["--for", "admin"]);
    cluster.write("notes.yaml", "shopping: [milk]\n");
    assert_says(&cluster.with_config("notes.yaml").fails(&["login", &token]), "notes.yaml");
    cluster.log_in(&token).ok(&["list"]);
}
