use serde_json::{Value, json};
use squall_tests::squall;

#[test]
fn tenants_and_secrets_are_managed_as_by_the_command() {
    let cluster = squall!().cluster().with_http().start();
    let admin = cluster.api(&["--all-tenants"]);
    let reports = || cluster.json(&["tenant", "list"])[1].clone();
    let settings = json!({"max": {"cpu": 2.5, "memory": 1 << 30}, "weight": 2, "storage": null});
    admin.send("PATCH", "/api/tenants/ads/reports", settings.to_string()).ok();
    admin.send("PATCH", "/api/tenants/ads/reports", r#"{"max": {"memory": null}}"#).ok();
    let set = reports();
    assert_eq!(set["max"], json!({"cpu": 2.5, "memory": null}));
    assert_eq!((&set["weight"], &set["storage"]), (&json!(2.0), &json!(null)));
    admin.send("PUT", "/api/tenants", r#"{"ads/reports": {"max_jobs": 3}}"#).ok();
    assert_eq!((&reports()["weight"], &reports()["max_jobs"]), (&json!(1.0), &json!(3)));
    for (path, command) in [
        ("tenants", ["tenant", "list"]),
        ("nodes", ["node", "list"]),
        ("cluster", ["cluster", "status"]),
    ] {
        assert_eq!(admin.get(&format!("/api/{path}")).json(), cluster.json(&command));
    }

    assert!(
        admin.send("PATCH", "/api/tenants/ads", r#"{"wieght": 1}"#).fails(400).contains("wieght")
    );
    assert!(
        admin.send("PATCH", "/api/tenants/ads", r#"{"weight": 0}"#).fails(400).contains("weight")
    );
    assert!(admin.send("PATCH", "/api/tenants/a%20b", "").fails(400).contains("not a valid name"));
    admin.send("PATCH", "/api/tenants/ads", r#"{"guarantee": {"cpu": null}}"#).fails(400);
    let user = cluster.api(&["--tenant", "ads/reports"]);
    user.send("PATCH", "/api/tenants/ads/reports", r#"{"max_jobs": 9}"#).fails(403);

    user.send("PUT", "/api/secrets/pg", "hunter2").ok();
    assert_eq!(user.get("/api/secrets").json(), json!([{"name": "pg"}]));
    user.send("DELETE", "/api/secrets/pg", "").ok();
    assert_eq!(user.get("/api/secrets").ok(), "[]");
    admin.send("DELETE", "/api/tenants/ads/reports", "").ok();
    user.get("/api/secrets").fails(401);
}

#[test]
fn a_tenant_is_taken_as_it_is_listed_and_amounts_as_the_command_takes_them() {
    let cluster = squall!().cluster().with_http().agents(0).start();
    let admin = cluster.api(&["--all-tenants"]);
    let listed = || admin.get("/api/tenants").json()[0].take();
    let patch = |body: Value| admin.send("PATCH", "/api/tenants/default", body.to_string());
    patch(json!({"max": {"cpu": "2.5", "memory": "4GiB"}, "storage": "unlimited"})).ok();
    let mut tenant = listed();
    assert_eq!(tenant["max"], json!({"cpu": 2.5, "memory": 4_u64 << 30}));
    assert_eq!(tenant["storage"], Value::Null);

    tenant["weight"] = json!(3.0);
    patch(tenant.clone()).ok();
    assert_eq!(listed(), tenant);
    admin.send("PUT", "/api/tenants", json!({"default": tenant}).to_string()).ok();
    assert_eq!(listed(), tenant);

    assert!(patch(json!({"name": "ads"})).fails(400).contains("leave out `name`"));
    assert!(patch(json!({"storage": "20"})).fails(400).contains("not a size"));
    patch(json!({"storage": -1})).fails(400);
}
