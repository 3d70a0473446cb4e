use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use squall_tests::{Api, Signal, squall, wait_for, wait_until};

/// Allowed for a user, to whom it says that there is no such function.
const PROBE: &str = "/drpc/absent";

#[test]
fn a_token_reaches_its_tenant_until_it_is_revoked_or_expires() {
    let cluster = squall!().cluster().with_http().agents(0).start();
    cluster.ok(&["tenant", "set", "ads/reports"]);
    let api = cluster.api(&["--tenant", "ads", "--name", "shop"]);
    api.get(PROBE).fails(404);
    api.get("/drpc/absent?tenant=ads/reports").fails(404);
    let refusals =
        ["default", "absent"].map(|it| api.get(&format!("{PROBE}?tenant={it}")).fails(403));
    assert_eq!(refusals[0], refusals[1]);
    cluster.api(&["--tenant", "ads", "--read-only"]).get(PROBE).fails(403);

    cluster.ok(&["token", "revoke", "shop"]);
    assert!(api.get(PROBE).fails(401).contains("revoked"));
    let brief = cluster.api(&["--tenant", "ads", "--ttl", "300ms"]);
    wait_until("the token to expire", || brief.get(PROBE).status == 401);
    assert!(brief.get(PROBE).fails(401).contains("expired"));
}

#[test]
fn tokens_for_http_and_for_logins_cannot_stand_in_for_each_other() {
    let cluster = squall!().cluster().with_http().agents(0).start();
    let api = cluster.managers[0].api();
    let unnamed = api.get(PROBE);
    assert_eq!(unnamed.headers["www-authenticate"], "Bearer");
    assert!(unnamed.fails(401).contains("token create --for http"));
    assert!(api.with_token("hello").get(PROBE).fails(401).contains("not a Squall token"));
    let login = cluster.token(&["--for", "admin"]);
    assert!(api.with_token(&login).get(PROBE).fails(401).contains("not for HTTP"));

    let token = cluster.token(&["--for", "http", "--tenant", "default"]);
    assert!(cluster.with_config("other.yaml").fails(&["login", &token]).contains("Bearer"));
    api.with_token(&token).get(PROBE).fails(404);
    let mut forged = squall_transport::decode_token(&token).unwrap();
    forged.secret.0[0] ^= 1;
    let forged = api.with_token(&squall_transport::encode_token(&forged));
    assert!(forged.get(PROBE).fails(401).contains("unknown"));
    assert!(cluster.fails(&["token", "create", "--for", "http"]).contains("--tenant"));
}

#[test]
fn requests_are_audited_under_the_tokens_name_and_held_to_the_tenants_rate() {
    let cluster = squall!().cluster().with_http().agents(0).start();
    cluster.ok(&["tenant", "set", "ads"]);
    let api = cluster.api(&["--tenant", "ads", "--name", "shop"]);
    api.send("PUT", "/api/secrets/pg", "hunter2").ok();
    let audit = api.get("/api/audit").json();
    assert_eq!(audit, cluster.json(&["audit", "--tenant", "ads"]));
    let last = audit.as_array().unwrap().last().unwrap();
    assert_eq!(last["action"], "set secret pg");
    assert!(last["who"].as_str().unwrap().starts_with("shop (user of ads"));

    cluster.ok(&["tenant", "set", "ads", "--request-rate", "1"]);
    let refused =
        wait_for("the limit", || Some(api.get("/api/jobs")).filter(|it| it.status != 200));
    assert!(refused.fails(429).contains("rate limit"));
    cluster.api(&["--tenant", "default"]).get("/api/jobs").ok();
}

#[test]
fn revoking_a_token_ends_its_streams() {
    let cluster = squall!().cluster().with_http().start();
    let manifest = "{name: talk, kind: service, command: [sh, -c, 'echo hi; sleep 1000']}";
    cluster.ok(&["submit", &cluster.write("job/job.yaml", manifest), "--wait-ready", "90s"]);
    let token = cluster.token(&["--for", "http", "--tenant", "default", "--name", "reader"]);
    let mut stream = TcpStream::connect(&cluster.managers[0].api().url["http://".len()..]).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    let head = format!("Authorization: Bearer {token}\r\n\r\n");
    write!(stream, "GET /api/jobs/talk/logs?follow=true HTTP/1.0\r\n{head}").unwrap();
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains(r#""line":"hi""#)));
    cluster.ok(&["token", "revoke", "reader"]);
    assert!(lines.last().unwrap().contains("has been revoked"));
}

#[test]
fn every_described_route_but_the_probes_needs_a_token() {
    let cluster = squall!().cluster().with_http().agents(0).start();
    let api = cluster.managers[0].api();
    let text = api.get("/api/openapi.json").ok();
    let description: serde_json::Value = serde_json::from_str(&text).unwrap();
    let mut open = Vec::new();
    for (path, item) in description["paths"].as_object().unwrap() {
        for method in item.as_object().unwrap().keys() {
            if api.send(&method.to_uppercase(), &path.replace(['{', '}'], ""), "").status != 401 {
                open.push(path);
            }
        }
    }
    assert_eq!(open, ["/healthz", "/readyz"]);
    for reference in text.split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(description["components"]["schemas"][name].is_object(), "{name} is not described");
    }
}

#[test]
fn ui_acts_as_its_user_for_whoever_has_its_key() {
    let cluster = squall!().cluster().agents(0).start();
    cluster.ok(&["tenant", "set", "ads"]);
    let mut ui = cluster.user_of("ads").spawn(&["ui", "--no-browser"]);
    ui.wait_for_text("Ctrl-C");
    let link = ui.stdout();
    let (url, key) = link.trim().split_once("/#token=").unwrap();
    let api = Api::at(url);
    assert!(api.get("/").headers["content-security-policy"].to_str().unwrap().contains("'none'"));
    api.with_token("0").get("/api/jobs").fails(401);
    assert_eq!(api.with_token(key).get("/api/whoami").json()["tenant"], "ads");
    api.with_token(key).get("/api/jobs?tenant=default").fails(403);
    ui.signal(Signal::INT);
    assert_eq!(ui.wait().code, Some(0));
}
