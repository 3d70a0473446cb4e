//! Jobs that take all the CPU there is.

use serde_json::json;

use crate::*;

#[test]
fn jobs_that_saturate_every_core_cause_no_election_and_lose_no_node() {
    let (mut rig, before) = start();
    let count = 4 * std::thread::available_parallelism().unwrap().get().min(8);
    let hogs = json!({"kind": "service", "count": count, "resources": {"memory": "64MiB"}});
    submit_script(&rig, "hogs", "while :; do :; done", hogs);
    rig.wait_for_status("hogs", "every hog", |now| containers(now, "task").len() == count);
    let elections = |rig: &Rig| {
        Vec::from_iter(rig.managers.iter().map(|it| it.log().matches("leading").count()))
    };
    let (elections_before, hogs) = (elections(&rig), Rig::pids(&rig.status("hogs"), "task"));
    rig.flow_for(PAST_EVERY_TIMEOUT);
    assert_eq!(elections(&rig), elections_before);
    assert_eq!(Rig::pids(&rig.status("hogs"), "task"), hogs);
    rig.ok(&["kill", "hogs"]);
    assert_undisturbed(&mut rig, &before);
    rig.finish();
}
