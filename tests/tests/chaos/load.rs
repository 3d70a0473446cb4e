//! Jobs that take all the CPU there is.

use serde_json::json;

use crate::*;

#[test]
fn jobs_that_saturate_every_core_cause_no_election_and_lose_no_node() {
    let (mut rig, before) = start();
    let count = 4 * std::thread::available_parallelism().unwrap().get().min(8);
    let hogs = json!({"kind": "service", "count": count, "resources": {"memory": "64MiB"}});
    submit_script(&rig, "hogs", "while :; do :; done", hogs);
    let hogs = |rig: &Rig| {
        let all_run = |now: &Value| containers(now, "task").len() == count;
        Rig::pids(&rig.wait_for_status("hogs", "every hog", all_run), "task")
    };
    let (hogs_before, changes_before) = (hogs(&rig), rig.changes_of_leader());
    rig.flow_for(PAST_EVERY_TIMEOUT);
    assert_eq!(rig.changes_of_leader(), changes_before);
    assert_eq!(hogs(&rig), hogs_before);
    rig.ok(&["kill", "hogs"]);
    assert_undisturbed(&mut rig, &before);
    rig.finish();
}
