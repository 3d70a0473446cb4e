//! `cluster backup` and `recover`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use squall_tests::{Cluster, Signal, containers, is_alive, signal, squall, wait_until};

use super::support::*;

fn pid(container: &serde_json::Value) -> u32 {
    container["pid"].as_u64().unwrap() as u32
}

#[test]
fn an_old_backup_adopts_the_jobs_that_it_knows_and_ends_the_rest() {
    let mut cluster = squall!().cluster().losing_no_node().start();
    let gate = cluster.path("gate");
    let script = format!("until [ -e {gate:?} ]; do sleep 0.1; done");
    cluster.ok(&["submit", &job(&cluster, "known", "batch", &script)]);
    let task = running(&cluster, "known", "task");
    cluster.ok(&["tenant", "set", "early"]);
    cluster.ok(&["cluster", "backup", "saved"]);
    assert_eq!(fs::metadata(cluster.path("saved")).unwrap().permissions().mode() & 0o777, 0o600);

    // The agent now sees later log indexes, ids and epochs than the backup has.
    for restarts in 1..=2 {
        signal(pid(&running(&cluster, "known", "master")), Signal::KILL);
        cluster.wait_for_status("known", "another master", |now| {
            containers(now, "master").iter().any(|master| master["restarts"] == restarts)
        });
    }
    cluster.ok(&["tenant", "set", "late"]);
    let late_admin = cluster.log_in(&cluster.token(&["--for", "admin"]));
    cluster.ok(&["submit", &job(&cluster, "unknown", "service", "echo old; exec sleep 600")]);
    let unknown = running(&cluster, "unknown", "task");

    cluster.managers[0].kill();
    fs::remove_dir_all(&cluster.managers[0].data).unwrap();
    cluster.ok(&["recover", "--data", "manager-0", "--from", "saved"]);
    cluster.managers[0].restart();

    assert_eq!(tenants(&cluster), ["default", "early"]);
    wait_until("the unknown job to be ended", || !is_alive(pid(&unknown)));
    assert_eq!(running(&cluster, "known", "task"), task);
    run_a_job(&cluster, "new");
    assert_eq!(cluster.output("new"), "new\n");
    cluster.log_in(&cluster.token(&["--for", "admin"]));
    assert_says(&late_admin.fails(&["list"]), &["revoked"]);
    cluster.write("gate", "");
    cluster.wait_for_state("known", "succeeded");
}

#[test]
fn a_backup_holds_the_artifacts_and_secrets_and_a_bad_one_changes_nothing() {
    let mut cluster = squall!().cluster().agents(0).start();
    assert_eq!(cluster.run_with_input(&["secret", "set", "pg"], "hush").code, Some(0));
    let manifest = "{name: j, kind: batch, command: [sh, run.sh], env: {PG: {secret: pg}}}";
    cluster.write("j/run.sh", "test $PG = hush");
    cluster.ok(&["submit", &cluster.write("j/job.yaml", manifest)]);
    cluster.ok(&["cluster", "backup", "saved"]);
    assert_says(&cluster.fails(&["cluster", "backup", "nowhere/saved"]), &["cannot write"]);
    assert_says(&cluster.ok(&["audit"]), &["made a backup"]);
    cluster.managers[0].kill();

    let good = fs::read(cluster.path("saved")).unwrap();
    let changed = |at: usize| [&good[..at], &[good[at] ^ 3], &good[at + 1..]].concat();
    for (bad, cause) in [
        (good[..good.len() - 1].to_vec(), "cut short"),
        (changed(good.len() / 2), "damaged"),
        (changed("squall backup\n".len()), "format 2"),
        (Vec::new(), "not a Squall backup"),
    ] {
        let from = cluster.write("bad", bad);
        assert_says(&cluster.fails(&["recover", "--data", "new", "--from", &from]), &[cause]);
        assert!(!cluster.path("new").exists());
    }
    let over_old = cluster.fails(&["recover", "--data", "manager-0", "--from", "saved"]);
    assert_says(&over_old, &["holds a manager"]);
    assert_eq!(cluster.run(&["recover", "--data", "new"]).code, Some(2));

    cluster.ok(&["recover", "--data", "new", "--from", "saved"]);
    let _elsewhere = start_manager(&cluster, &cluster.path("new"), &Cluster::unused_address(), &[]);
    fs::copy(cluster.path("new/admin.yaml"), cluster.config()).unwrap();
    cluster.add_agent(&[]);
    cluster.wait_for_state("j", "succeeded");
}

#[test]
fn one_survivor_carries_on_and_the_old_managers_stop_when_they_return() {
    let mut cluster = squall!().cluster().managers(3).losing_no_node().start();
    cluster.ok(&["submit", &job(&cluster, "steady", "service", "exec sleep 600")]);
    let task = running(&cluster, "steady", "task");
    cluster.ok(&["tenant", "set", "kept"]);
    let survivor = cluster.leader();
    let recover = ["recover", "--data", &format!("manager-{survivor}"), "--new-cluster"];
    assert_says(&cluster.fails(&recover), &["another manager is using"]);
    cluster.managers.iter_mut().for_each(|manager| manager.kill());

    cluster.ok(&recover);
    cluster.managers[survivor].restart();
    assert_eq!(tenants(&cluster), ["default", "kept"]);
    run_a_job(&cluster, "after");
    assert_eq!(running(&cluster, "steady", "task"), task);

    let returning = [(survivor + 1) % 3, (survivor + 2) % 3].map(|index| {
        let old = &cluster.managers[index];
        cluster.spawn(&manager_args(&old.data, &old.address, &[]))
    });
    for mut old in returning {
        assert_says(&old.wait().stderr, &["has been removed"]);
    }
    cluster.add_manager();
    cluster.add_manager();
    cluster.managers[survivor].kill();
    run_a_job(&cluster, "last");
}

#[test]
fn a_lost_admin_login_is_recovered_beside_a_running_manager() {
    let cluster = squall!().cluster().managers(2).agents(0).start();
    cluster.ok(&["recover", "--data", "manager-1", "--admin"]);
    let admin = cluster.with_config("manager-1/admin.yaml");
    assert_says(&admin.fails(&["cluster", "remove-manager", "2"]), &["log in with a token"]);
    admin.log_in(&admin.token(&["--for", "admin"])).ok(&["cluster", "remove-manager", "2"]);
    assert_says(&admin.fails(&["list"]), &["revoked"]);
    assert_says(&cluster.fails(&["recover", "--data", "typo", "--admin"]), &["holds no manager"]);
}
