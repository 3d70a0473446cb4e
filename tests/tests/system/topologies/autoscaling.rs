use serde_json::Value;
use squall_tests::elastic::{JOB, Queue};
use squall_tests::{containers, squall};

use super::FIXTURES;

fn size(status: &Value) -> (u64, usize) {
    let tasks = status["components"]["work"]["tasks"].as_u64().unwrap_or(0);
    (tasks, containers(status, "worker").len())
}

#[test]
fn a_job_follows_its_load_within_the_quota_and_leaves_rollback_to_people() {
    let cluster = squall!().cluster().start();
    // Room for the master and two workers.
    cluster.ok(&["tenant", "set", "default", "--max", "cpu=2.5"]);
    let folder = cluster.path("");
    let queue = Queue::create(&folder, 0.0);
    let submit = ["submit", FIXTURES, "--wait-ready", "80s", "--update", "--priority"];
    for priority in ["1", "2"] {
        cluster.ok(&[&submit[..], &[priority, "--", JOB, folder.to_str().unwrap()]].concat());
    }

    queue.set_rate(500.0);
    cluster.wait_for_status(JOB, "growth", |it| matches!(size(it), (8.., 2)));
    queue.set_rate(5.0);
    cluster.wait_for_status(JOB, "one task again", |it| size(it) == (1, 1));
    let audit = cluster.ok(&["audit"]);
    assert!(audit.contains("master of job elastic") && audit.contains("work=2"), "{audit}");

    assert_eq!(cluster.json(&["rollback", JOB])["priority"], 1);
}
