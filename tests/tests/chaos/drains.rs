//! Emptying a node.

use squall_tests::chaos::{Rig, Step};

use crate::*;

#[test]
fn draining_each_node_in_turn_replays_nothing() {
    let (mut rig, _) = start();
    for node in Rig::AGENTS {
        rig.drain(node);
        rig.ok(&["node", "undrain", node]);
    }
    assert_no_replay(&mut rig);
    rig.finish();
}

/// The job cannot hand over, so only the deadline can empty the node.
#[test]
fn the_deadline_of_a_drain_holds_however_often_the_leader_changes() {
    let (mut rig, before) = start();
    let node = worker_node(&before);
    rig.back_up(2);
    rig.ok(&["node", "drain", node, "--deadline", "5s", "--no-wait"]);
    // If each leader began the count anew, it would never end.
    wait_until("the deadline to pass", || {
        replace_leader(&mut rig);
        rig.job_processes_on(node).is_empty()
    });
    rig.release(Step::Deliver);
    rig.settle();
    rig.wait_for_node(node, "draining");
    assert_eq!(rig.job_processes_on(node), [0; 0]);
    rig.finish();
}
