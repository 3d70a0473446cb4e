//! Files that are damaged, torn or gone.

use std::fs;

use squall_tests::{squall, wait_for, wait_until};

use super::support::*;

#[test]
fn the_leaders_damaged_artifacts_are_fetched_again_from_a_good_copy() {
    // Only the leader serves artifacts, so a run in which another takes over shows nothing.
    let (cluster, leader, files, good) = wait_for("a run under one leader", || {
        let mut cluster = squall!().cluster().managers(3).agents(0).start();
        cluster.ok(&["submit", &job(&cluster, "j", "batch", "echo intact")]);
        let (changes, leader) = (cluster.changes_of_leader(), cluster.leader());
        let files = wait_for("the leader's copies", || {
            Some(blob_files(&cluster.managers[leader].data)).filter(|files| files.len() == 2)
        });
        let good: Vec<_> = files.iter().map(|file| fs::read(file).unwrap()).collect();
        fs::write(&files[0], [&[!good[0][0]], &good[0][1..]].concat()).unwrap();
        fs::write(&files[1], &good[1][..good[1].len() / 2]).unwrap();

        cluster.add_agent(&[]);
        cluster.wait_for_state("j", "succeeded");
        (cluster.changes_of_leader() == changes).then_some((cluster, leader, files, good))
    });
    assert_eq!(cluster.output("j"), "intact\n");
    assert_says(&cluster.managers[leader].log(), &["was damaged"]);
    assert!(files.iter().map(|file| fs::read(file).unwrap()).eq(good));
}

#[test]
fn an_artifact_with_no_good_copy_is_named_and_the_next_submission_replaces_it() {
    let mut cluster = squall!().cluster().agents(0).start();
    let manifest = job(&cluster, "j", "batch", "true");
    cluster.ok(&["submit", &manifest]);
    for file in blob_files(&cluster.managers[0].data) {
        fs::write(file, "rot").unwrap();
    }
    assert_says(&cluster.fails(&["cluster", "backup", "saved"]), &["no manager has a good copy"]);
    assert!(!cluster.path("saved").exists());
    cluster.add_agent(&[]);
    let status = cluster.wait_for_state("j", "failed");
    assert_says(status["reason"].as_str().unwrap(), &["no manager has a good copy"]);
    cluster.ok(&["submit", &manifest, "--wait"]);
}

#[test]
fn what_a_crash_leaves_half_written_is_ignored_and_a_lost_log_is_refused() {
    let mut cluster = squall!().cluster().agents(0).start();
    cluster.ok(&["tenant", "set", "kept"]);
    cluster.managers[0].kill();
    for draft in ["snapshot.new", "membership.new", "log.new", "blobs/.tmp123"] {
        cluster.write(&format!("manager-0/{draft}"), "half");
    }
    cluster.managers[0].restart();
    assert_eq!(tenants(&cluster), ["default", "kept"]);
    assert!(!cluster.path("manager-0/blobs/.tmp123").exists());

    cluster.managers[0].stop();
    let (data, address) = (&cluster.managers[0].data, &cluster.managers[0].address);
    let (log, start) = (data.join("log"), manager_args(data, address, &["--init"]));
    let good = fs::read(&log).unwrap();
    let mut rotten = good.clone();
    for at in (0..good.len()).filter(|at| good[*at..].starts_with(b"kept")) {
        rotten[at] = b'w';
    }
    for bad in [&rotten, &good[..good.len() / 2], &[]] {
        fs::write(&log, bad).unwrap();
        assert_says(&cluster.fails(&start), &["manager-0/log", "squall recover"]);
    }
    fs::remove_file(&log).unwrap();
    assert_says(&cluster.fails(&start), &["manager-0/log", "squall recover"]);
}

#[test]
fn a_follower_whose_disk_forgot_the_end_of_its_log_is_sent_it_again() {
    let mut cluster = squall!().cluster().managers(3).agents(0).start();
    let follower = (cluster.leader() + 1) % 3;
    let log = cluster.managers[follower].data.join("log");
    cluster.managers[follower].stop();
    let earlier = fs::read(&log).unwrap();
    cluster.managers[follower].restart();
    let leader = cluster.leader();
    let other = (0..3).find(|index| ![follower, leader].contains(index)).unwrap();
    cluster.managers[other].kill();
    cluster.ok(&["tenant", "set", "acknowledged"]);

    cluster.managers[follower].kill();
    fs::write(&log, earlier).unwrap();
    cluster.managers[follower].restart();
    wait_until("a write", || cluster.run(&["tenant", "set", "later"]).code == Some(0));
    assert_eq!(tenants(&cluster), ["acknowledged", "default", "later"]);
}
