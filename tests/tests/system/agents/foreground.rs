//! The agent inside `squall run`.

use squall_tests::{Signal, is_alive, squall, wait_for, wait_until};

use super::scripts::*;

#[test]
fn the_output_of_many_tasks_arrives_whole_and_unmixed() {
    let user = squall!().with_env("WIDTH", "100000");
    let script =
        "for _ in 1 2 3 4 5; do head -c $WIDTH /dev/zero | tr '\\0' $SQUALL_INDEX; echo; done";
    let output = user.ok(&["run", &write(&user, "job", "kind: batch\ncount: 4", script)]);
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort();
    assert!(lines.into_iter().eq((0..20).map(|line| (line / 5).to_string().repeat(100_000))));
}

#[test]
fn containers_die_with_the_process_that_runs_them() {
    let user = squall!();
    let script = "trap '' TERM; setsid sleep 300 & echo $$ $!; wait";
    let mut run = user.spawn(&["run", &write(&user, "job", SERVICE, script)]);
    let line = wait_for("the pids", || Some(run.stdout()).filter(|text| text.ends_with('\n')));
    let pids: Vec<u32> = line.split_whitespace().map(|pid| pid.parse().unwrap()).collect();
    assert!(pids.iter().copied().all(is_alive));
    run.signal(Signal::KILL);
    wait_until("the containers to end", || !pids.iter().copied().any(is_alive));
}
