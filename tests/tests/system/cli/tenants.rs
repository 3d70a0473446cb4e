use serde_json::{Value, json};
use squall_tests::{Squall, squall};

use super::{assert_says, shell_job};

fn tenant(admin: &Squall, name: &str) -> Option<Value> {
    let tenants = admin.json(&["tenant", "list"]);
    tenants.as_array().unwrap().iter().find(|it| it["name"] == name).cloned()
}

#[test]
fn flags_and_a_file_set_the_same_quota() {
    let cluster = squall!().cluster().agents(0).start();
    let flags = "tenant set flags --guarantee cpu=0.5,memory=1GiB --max cpu=8 --weight 2.5 \
                 --storage 2GB --max-jobs 7 --request-rate 50 --max-upload 1MiB --volume data";
    cluster.ok(&Vec::from_iter(flags.split(' ')));
    let file = "\u{feff}tenants: # as an editor may save it\r\n  bare:\r\n  file:\r\n    \
                guarantee: {cpu: 0.5, memory: 1GiB}\r\n    max: {cpu: '8'}\r\n    weight: 2.5\r\n    \
                storage: 2GB\r\n    max_jobs: 7\r\n    request_rate: 50\r\n    \
                max_upload: 1MiB\r\n    volumes: [data]\r\n";
    cluster.ok(&["tenant", "apply", &cluster.write("tenants.yaml", file)]);
    for name in ["flags", "file"] {
        let expected = json!({
            "name": name, "guarantee": {"cpu": 0.5, "memory": 1 << 30},
            "max": {"cpu": 8.0, "memory": null}, "used": {"cpu": 0.0, "memory": 0}, "weight": 2.5,
            "storage": 2_000_000_000, "storage_used": 0, "jobs": 0, "max_jobs": 7,
            "request_rate": 50, "max_upload": 1 << 20, "volumes": ["data"],
        });
        assert_eq!(tenant(&cluster, name), Some(expected));
    }

    cluster.ok(&["tenant", "set", "flags", "--max", "cpu=unlimited", "--no-volumes"]);
    let changed = tenant(&cluster, "flags").unwrap();
    assert_eq!(changed["max"]["cpu"], Value::Null);
    assert_eq!((&changed["volumes"], &changed["weight"]), (&json!([]), &json!(2.5)));
    assert_says(&cluster.ok(&["tenant", "list"]), "cpu=0.5,memory=1GiB");
    cluster.write("tenants.yaml", "tenants: {file: {max: unlimited}}");
    cluster.ok(&["tenant", "apply", "tenants.yaml"]);
    assert_eq!(tenant(&cluster, "file").unwrap()["max"], json!({"cpu": null, "memory": null}));
    assert_eq!(cluster.run(&["tenant", "set", "a", "--guarantee", "unlimited"]).code, Some(2));
    cluster.ok(&["tenant", "remove", "bare"]);
    assert_eq!(tenant(&cluster, "bare"), None);
}

#[test]
fn a_wrong_tenants_file_names_the_cause_and_changes_nothing() {
    let cluster = squall!().cluster().agents(0).start();
    for (settings, cause) in [
        ("{wieght: 2}", "did you mean `weight`?"),
        ("{storage: 20}", "not a size"),
        ("{guarantee: {cpu: unlimited}}", "guarantee an unlimited amount"),
        ("{max: [8]}", "max: expected"),
        ("{max: 8]", "not valid YAML"),
    ] {
        let file = cluster.write("tenants.yaml", format!("tenants:\n  a:\n  b: {settings}\n"));
        let error = cluster.fails(&["tenant", "apply", &file]);
        assert_says(&error, cause);
        assert_says(&error, "tenants.yaml:3:");
    }
    assert_eq!(tenant(&cluster, "a"), None);
}

#[test]
fn a_secret_reaches_its_job_and_the_audit_log_has_only_its_name() {
    let cluster = squall!().cluster().start();
    cluster.ok(&["tenant", "set", "ads"]);
    let user = cluster.user_of("ads");
    assert_eq!(user.run_with_input(&["secret", "set", "pg"], "hunter2\r\n").code, Some(0));
    assert_says(&user.fails(&["secret", "set", "empty"]), "empty");
    assert_says(&user.run_with_input(&["secret", "set", "big"], [b'x'; 70_000]).stderr, "64KiB");
    assert_eq!(cluster.json(&["secret", "list", "--tenant", "ads"]), json!([{"name": "pg"}]));

    let job = shell_job(&user, "reader", "batch", r#"echo "<$PG>""#, "env: {PG: {secret: pg}}");
    user.ok(&["submit", &job, "--wait"]);
    assert_eq!(user.output("reader"), "<hunter2>\n");
    user.ok(&["secret", "remove", "pg"]);
    assert_eq!(user.json(&["secret", "list"]), json!([]));

    for audit in [cluster.ok(&["audit"]), cluster.json(&["audit", "--tenant", "ads"]).to_string()] {
        assert!(audit.contains("pg") && !audit.contains("hunter2"), "{audit}");
    }
}
