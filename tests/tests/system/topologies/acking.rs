use std::collections::BTreeMap;

use serde_json::Value;

use super::{numbers, run};

/// Checks that each of the twenty messages had one verdict, and returns why each failure was one.
#[track_caller]
fn failures(lines: &[Value]) -> BTreeMap<u64, &str> {
    let mut verdicts = [numbers(lines, "acked"), numbers(lines, "failed")].concat();
    verdicts.sort_unstable();
    assert_eq!(verdicts, Vec::from_iter(0..20));
    lines.iter().filter_map(|line| line["failed"].as_u64().zip(line["why"].as_str())).collect()
}

#[track_caller]
fn check(rule: &str, expected: &[(u64, &str)]) -> Vec<Value> {
    let lines = run(&["acking", rule]);
    let failures = failures(&lines);
    assert!(failures.keys().eq(expected.iter().map(|(n, _)| n)), "{failures:?}");
    for (n, start) in expected {
        assert!(failures[n].starts_with(start), "{}", failures[n]);
    }
    lines
}

#[test]
fn a_failure_downstream_fails_the_message_with_its_cause() {
    check("anchored", &[(7, "second: seven is refused")]);
}

#[test]
fn an_unanchored_tuple_fails_no_message() {
    check("unanchored", &[]);
}

#[test]
fn at_most_once_acks_whatever_happens() {
    check("at-most-once", &[]);
}

#[test]
fn a_tuple_with_several_anchors_fails_all_their_messages() {
    check("several-anchors", &[(6, "second: seven is refused"), (7, "second: seven is refused")]);
}

#[test]
fn a_kept_tuple_is_acked_or_failed_by_hand_and_fails_when_dropped() {
    check("kept", &[(7, "first: seven is refused"), (8, "first: a kept tuple was dropped")]);
}

#[test]
fn a_panic_fails_its_tuple_and_restarts_that_task_alone() {
    let lines = check("panic", &[(7, "first: panicked at")]);
    let calls = |n| &lines.iter().find(|line| line["got"] == n).unwrap()["calls"];
    // Ten follows seven in its task; eight is the fifth of the other's.
    assert_eq!([calls(10), calls(8)], [1, 5]);
}

#[test]
fn a_tuple_that_cannot_be_sent_or_read_fails_alone_and_says_why() {
    let expected = [
        (1, "second: field `n`: expected an integer that fits u64, found text"),
        (2, "first: emitted 2 values on stream `default`, whose fields are (n)"),
        (3, "first: emitted on stream `nowhere`, which it does not declare"),
        (4, "first: a tuple of 1MiB is over the limit of 1KiB"),
        (5, "first: task 1 does not read stream `default` with the direct grouping"),
    ];
    check("unsendable", &expected);
}

#[test]
fn with_no_timeout_and_one_pending_each_late_ack_lets_the_spout_go_on() {
    assert_eq!(numbers(&check("late-ack", &[]), "pending"), [1; 20]);
}

#[test]
fn an_extended_message_outlives_the_timeout() {
    check("extended", &[(7, "first: timed out after 2s")]);
}

#[test]
fn a_timeout_names_the_bolt_that_never_acks() {
    check("third-of-five", &Vec::from_iter((0..20).map(|n| (n, "third: timed out after 2s"))));
}

#[test]
fn a_timeout_names_the_bolt_that_is_stuck() {
    let lines = run(&["acking", "stuck"]);
    let failures = failures(&lines);
    assert!(failures.contains_key(&7) && failures.len() < 20);
    assert!(failures.values().all(|why| why.starts_with("second: timed out")), "{failures:?}");
}

#[test]
fn an_async_bolt_anchors_acks_and_fails_like_any_other() {
    check("async", &[(7, "second: seven is refused"), (8, "first: eight is not found")]);
}
