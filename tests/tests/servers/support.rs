use serde_json::Value;
use squall_tests::{Cluster, pids, squall};

/// A cluster of one node, whose default tenant has these secrets.
pub fn cluster_with_secrets(secrets: &[(&str, &str)]) -> Cluster {
    let cluster = squall!().cluster().start();
    for (name, value) in secrets {
        assert_eq!(cluster.run_with_input(&["secret", "set", name], value).code, Some(0));
    }
    cluster
}

/// Kills one of the job's workers, and waits until its status shows that.
#[track_caller]
pub fn kill_worker(cluster: &Cluster, job: &str) {
    let pid = cluster.kill_container(job, "worker");
    cluster.wait_for_status(job, "the worker's end", |now| !pids(now, "worker").contains(&pid));
}

/// Waits until the job's status mentions `text`, as it does the cause of an outage.
#[track_caller]
pub fn wait_for_note(cluster: &Cluster, job: &str, text: &str) {
    cluster.wait_for_status(job, text, |status| status["note"].to_string().contains(text));
}

/// What `print` wrote.
pub fn tuples(output: &str) -> Vec<Value> {
    output.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}
