//! Adding, moving, replacing and removing managers.

use std::fs;

use squall_tests::{Cluster, squall, wait_until};

use super::support::*;

fn id_of(cluster: &Cluster, index: usize) -> String {
    let address = &cluster.managers[index].address;
    managers(cluster).iter().find(|it| it["address"] == *address).unwrap()["id"].to_string()
}

#[test]
fn every_manager_is_replaced_under_a_running_job() {
    let mut cluster = squall!().cluster().losing_no_node().start();
    let gate = cluster.path("gate");
    let gated =
        job(&cluster, "gated", "batch", &format!("until [ -e {gate:?} ]; do sleep 0.1; done"));
    let mut waiting = cluster.spawn(&["submit", &gated, "--wait"]);
    waiting.wait_for_text("Submitted");
    let before = (running(&cluster, "gated", "master"), running(&cluster, "gated", "task"));

    cluster.add_manager();
    cluster.ok(&["cluster", "remove-manager", &id_of(&cluster, 0)]);
    let removed = cluster.managers[0].process.wait();
    assert_eq!(removed.code, Some(1));
    assert_says(&removed.stderr, &["has been removed from the cluster"]);
    let (data, address) = (&cluster.managers[0].data, &cluster.managers[0].address);
    assert_says(&cluster.fails(&manager_args(data, address, &[])), &["has been removed"]);

    assert_eq!(managers(&cluster).len(), 1);
    assert_eq!((running(&cluster, "gated", "master"), running(&cluster, "gated", "task")), before);
    // The master, the agent and the waiting command were all started with the old address alone.
    cluster.write("gate", "");
    assert_eq!(waiting.wait().code, Some(0));
    wait_until("the agent to save the new list", || {
        let saved = fs::read_to_string(cluster.agents[0].data.join("credentials.yaml")).unwrap();
        saved.contains(&cluster.managers[1].address) && !saved.contains(address)
    });
    assert_says(&cluster.ok(&["audit"]), &["removed manager 1"]);
}

#[test]
fn a_dead_manager_is_removed_but_not_one_that_the_quorum_needs() {
    let mut cluster = squall!().cluster().managers(3).agents(0).start();
    let leader = cluster.leader();
    let [dead, alive] = [(leader + 1) % 3, (leader + 2) % 3];
    let [dead_id, alive_id] = [dead, alive].map(|index| id_of(&cluster, index));
    cluster.managers[dead].kill();
    wait_until("it to show as unreachable", || managers(&cluster)[dead]["reachable"] == false);

    let refusal = cluster.fails(&["cluster", "remove-manager", &alive_id]);
    assert_says(&refusal, &["must be running", &format!("manager {dead_id} failed")]);
    assert_says(&cluster.fails(&["cluster", "remove-manager", "99"]), &["no manager 99"]);
    cluster.ok(&["cluster", "remove-manager", &dead_id]);
    let (data, address) = (&cluster.managers[dead].data, &cluster.managers[dead].address);
    assert_says(&cluster.fails(&manager_args(data, address, &[])), &["has been removed"]);

    cluster.ok(&["cluster", "remove-manager", &alive_id]);
    let last = id_of(&cluster, leader);
    assert_says(&cluster.fails(&["cluster", "remove-manager", &last]), &["the only one"]);
}

#[test]
fn the_last_good_copy_of_an_artifact_is_copied_before_its_manager_goes() {
    let mut cluster = squall!().cluster().managers(3).agents(0).start();
    cluster.ok(&["submit", &job(&cluster, "waiting", "batch", "echo kept")]);
    let has_both = |data: &_| blob_files(data).len() == 2;
    wait_until("every copy", || cluster.managers.iter().all(|it| has_both(&it.data)));
    let keeper = (cluster.leader() + 1) % 3;
    let id = id_of(&cluster, keeper);
    cluster.managers[keeper].kill();
    for other in [(keeper + 1) % 3, (keeper + 2) % 3] {
        for file in blob_files(&cluster.managers[other].data) {
            fs::write(file, "rot").unwrap();
        }
    }
    assert_says(&cluster.fails(&["cluster", "remove-manager", &id]), &["cannot fetch artifact"]);

    cluster.managers[keeper].restart();
    wait_until("it to be back", || managers(&cluster)[keeper]["reachable"] == true);
    cluster.ok(&["cluster", "remove-manager", &id]);
    cluster.managers[keeper].kill();
    cluster.add_agent(&[]);
    cluster.wait_for_state("waiting", "succeeded");
}

#[test]
fn a_lone_manager_that_moves_is_found_by_its_admin_and_with_a_new_token() {
    let mut cluster = squall!().cluster().start();
    cluster.managers[0].stop();
    let data = cluster.managers[0].data.clone();
    let _moved = start_manager(&cluster, &data, &Cluster::unused_address(), &[]);
    let admin = cluster.with_config(data.join("admin.yaml"));
    let token = admin.token(&["--for", "agent"]);

    cluster.agents[0].stop();
    let (data, listen) = (cluster.agents[0].data.to_str().unwrap(), &cluster.agents[0].address);
    let flags = ["--name", "agent-0", "--isolation", "none", "--cpu", "4", "--join", &token];
    let agent =
        cluster.spawn(&[&["agent", "--data", data, "--listen", listen], &flags[..]].concat());
    cluster.agents[0].process = agent;
    run_a_job(&admin, "found");
    assert_eq!(admin.json(&["node", "list"]).as_array().unwrap().len(), 1);
}
