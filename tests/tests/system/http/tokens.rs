use squall_tests::{squall, wait_until};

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
