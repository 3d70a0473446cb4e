use std::process::Command;

use serde_json::{Value, json};
use squall_tests::{Api, squall, wait_until};

const TICKS: &str = "
name: ticks
resources: {cpu: 0.2, memory: 256MiB}
spouts: {ticks: {use: generate, with: {rate: 20, lines: ['${WORD}']}}}
bolts: {out: {use: print, inputs: [{from: ticks}]}}";

fn ticks(word: &str) -> String {
    json!({"manifest": TICKS, "vars": {"WORD": word}}).to_string()
}

fn lines(api: &Api, path: &str) -> Vec<Value> {
    api.get(path).ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_manifest_is_submitted_watched_changed_and_killed() {
    let cluster = squall!().cluster().with_http().start();
    let api = cluster.api(&["--tenant", "default"]);
    let post = |path: &str, body: &str| api.send("POST", &format!("/api/jobs{path}"), body);
    assert_eq!(post("", &ticks("one")).json()["revision"], 1);
    assert!(post("", &ticks("one")).fails(409).contains("already"));
    cluster.wait_for_state("ticks", "running");
    let word =
        || lines(&api, "/api/jobs/ticks/tap?component=ticks&count=2")[1]["tuple"]["line"].take();
    assert_eq!(word(), "one");
    wait_until("four lines", || lines(&api, "/api/jobs/ticks/logs?only=stdout").len() > 3);
    let last = lines(&api, "/api/jobs/ticks/logs?only=stdout&tail=2");
    assert_eq!(last.len(), 2);
    assert!(!last[0]["line"].as_str().unwrap().contains(r#""n":0"#));
    assert!(!lines(&api, "/api/jobs/ticks/logs?only=stdout&container=worker").is_empty());
    assert!(lines(&api, "/api/jobs/ticks/logs?container=worker-9&tail=2").is_empty());
    assert!(api.get("/api/jobs/ticks/logs?container=boss").fails(400).contains("worker-1"));
    assert!(api.get("/api/jobs/ticks/logs?component=tocks").fails(404).contains("ticks"));

    assert_eq!(post("?update=true", &ticks("two")).json()["revision"], 2);
    assert_eq!(word(), "two");
    post("/ticks/rollback", "").ok();
    assert_eq!(word(), "one");
    let wider = post("/ticks/rebalance", r#"{"parallelism": {"out": 2}}"#).json();
    assert_eq!(wider["components"]["out"]["tasks"], 2);
    assert!(post("/ticks/rebalance", r#"{"parallelism": {"in": 2}}"#).fails(409).contains("`in`"));
    post("/ticks/rebalance", "").fails(400);
    assert!(post("/ticks/kill?tenat=ads", "").fails(400).contains("tenant, wait, purge"));
    assert!(post("/ticks/kill", r#"{"tenant": "ads"}"#).fails(400).contains("no body"));
    for (verb, state) in [("deactivate", "inactive"), ("activate", "running"), ("kill", "killed")] {
        post(&format!("/ticks/{verb}"), "").ok();
        assert_eq!(api.get("/api/jobs/ticks").json()["state"], state);
    }
    assert_eq!(api.get("/api/jobs").json(), cluster.json(&["list"]));
    assert_eq!(api.get("/api/jobs/ticks/errors").json(), cluster.json(&["errors", "ticks"]));
}

#[test]
fn an_uploaded_program_runs() {
    let cluster = squall!().cluster().with_http().start();
    let api = cluster.api(&["--tenant", "default"]);
    let (program, args) = (env!("CARGO_BIN_EXE_fixtures"), ["grouping", "global"]);
    let file = cluster.path("description.json");
    assert!(
        Command::new(program).args(args).env("SQUALL_DESCRIBE", &file).status().unwrap().success()
    );
    let description: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let bytes = std::fs::read(program).unwrap();
    let hash = blake3::hash(&bytes).to_string();
    let recipe = json!({"program": hash, "description": description, "args": args}).to_string();
    api.send("POST", "/api/jobs", &*recipe).fails(404);

    let path = format!("/api/artifacts/{hash}");
    api.send("PUT", &path, "something else").fails(400);
    api.send("PUT", &path, bytes).ok();
    api.send("POST", "/api/jobs", recipe).ok();
    cluster.wait_for_state("fixture", "succeeded");
}

#[test]
fn bad_submissions_are_refused_with_their_cause() {
    let cluster = squall!().cluster().with_http().agents(0).start();
    let api = cluster.api(&["--tenant", "default"]);
    let check = |body: Value| api.send("POST", "/api/check", body.to_string());
    let problem = check(json!({"manifest": "name: a\nkind: batch\ncomand: [x]"})).fails(400);
    assert!(problem.contains("manifest:3:1") && problem.contains("`command`"), "{problem}");
    assert!(check(json!({})).fails(400).contains("either `manifest`"));
    assert!(check(json!({"manifest": "", "files": "abc"})).fails(400).contains("not a hash"));
    assert!(api.send("POST", "/api/jobs", TICKS).fails(400).contains("cannot use the body"));
    api.send("POST", "/api/check", ticks("fine")).ok();
    assert_eq!(api.get("/api/jobs").ok(), "[]");
    cluster
        .api(&["--tenant", "default", "--read-only"])
        .send("POST", "/api/jobs", ticks("a"))
        .fails(403);
    api.send("DELETE", "/api/jobs", "").fails(405);
}
