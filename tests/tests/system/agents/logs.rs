//! What containers write, as their users read it.

use squall_tests::squall;

use super::await_file;
use super::scripts::*;

#[test]
fn long_unfinished_and_foreign_lines_survive_on_their_own_streams() {
    let cluster = squall!().cluster().start();
    let script = "head -c 3000000 /dev/zero | tr '\\0' x; echo; echo oops >&2; printf '风暴'";
    let output = output_of(&cluster, "job", script);
    assert!(output == format!("{}\n风暴\n", "x".repeat(3_000_000)), "{} bytes", output.len());
    assert!(cluster.ok(&["logs", "job", "--only", "stderr"]).contains("oops\n"));
}

#[test]
fn a_follower_gets_lines_as_they_come_and_misses_none_at_the_end() {
    let cluster = squall!().cluster().start();
    let [second, last] = ["second", "last"].map(|gate| await_file(&cluster.path(gate)));
    submit(&cluster, "job", ONCE, &format!("echo one; {second}; echo two; {last}; seq 20000"));
    let mut follower = cluster.spawn(&["logs", "job", "-f", "--only", "stdout"]);
    follower.wait_for_text("one\n");
    cluster.write("second", "");
    follower.wait_for_text("two\n");
    cluster.write("last", "");
    let numbers: String = (1..=20_000).map(|number| format!("{number}\n")).collect();
    assert!(follower.wait().stdout == format!("one\ntwo\n{numbers}"));
}

#[test]
fn a_node_that_cannot_be_read_is_named_whatever_the_filter() {
    let mut cluster = squall!().cluster().start();
    assert_eq!(output_of(&cluster, "job", "echo hello"), "hello\n");
    cluster.agents[0].kill();
    let output = cluster.run(&["logs", "job", "--only", "stdout", "--container", "task"]);
    assert_eq!(output.stdout, "");
    assert!(output.stderr.contains("logs from node agent-0 are missing"), "{}", output.stderr);
}
