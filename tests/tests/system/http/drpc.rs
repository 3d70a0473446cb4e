use serde_json::Value;
use squall_tests::{Answer, squall, wait_until};

const FUNCTIONS: &str = "
name: functions
resources: {cpu: 0.2, memory: 256MiB}
spouts:
  echo: {use: drpc, with: {function: echo}}
  picky: {use: drpc, with: {function: picky}}
bolts:
  repeat: {use: answer, with: {field: args}, inputs: [{from: echo}]}
  parse: {use: json, with: {field: args, fields: [say]}, inputs: [{from: picky}]}
  reply: {use: answer, with: {field: say}, inputs: [{from: parse}]}";

fn kind(answer: Answer) -> (u16, Value) {
    (answer.status, serde_json::from_str::<Value>(&answer.text).unwrap()["error"].take())
}

#[test]
fn functions_are_called_by_storms_routes_and_fail_with_its_codes() {
    let cluster = squall!().cluster().with_http().start();
    cluster.ok(&["submit", &cluster.write("job/job.yaml", FUNCTIONS), "--wait-ready", "90s"]);
    let api = cluster.api(&["--tenant", "default"]);
    assert_eq!(api.get("/drpc/echo/a%20b%2F%E9%9B%A8+/c").ok(), "a b/雨+/c");
    assert_eq!([api.get("/drpc/echo").ok(), api.get("/drpc/echo/").ok()], ["", ""]);
    assert_eq!(api.send("POST", "/drpc/echo/", "slash").ok(), "slash");
    let markup = api.send("POST", "/drpc/echo", "<script>\n");
    assert_eq!(markup.headers["content-type"], "text/plain; charset=utf-8");
    assert_eq!(markup.ok(), "<script>\n");

    assert_eq!(kind(api.send("POST", "/drpc/picky", "{")), (400, "FAILED_REQUEST".into()));
    assert_eq!(kind(api.get("/drpc/ecko?timeout=10m")), (404, "NOT_FOUND".into()));
    assert!(api.get("/drpc/echo?timeout=5").fails(400).contains("not a duration"));
    assert!(api.send("POST", "/drpc/echo", [0xff]).fails(400).contains("UTF-8"));
    assert!(api.send("POST", "/drpc/echo", vec![b'x'; (1 << 20) + 1]).fails(413).contains("1MiB"));
    cluster.ok(&["tenant", "set", "other"]);
    cluster.api(&["--tenant", "other"]).get("/drpc/echo").fails(404);

    cluster.ok(&["deactivate", "functions"]);
    let hurried = || api.get("/drpc/echo?timeout=200ms");
    wait_until("calls to wait", || hurried().status != 200);
    assert_eq!(kind(hurried()), (504, "SERVER_TIMEOUT".into()));
}
