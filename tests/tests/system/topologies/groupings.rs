use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{numbers, run};

fn deliveries(grouping: &str) -> Vec<Value> {
    run(&["grouping", grouping])
}

/// For each value of `key`, the values of `other` that came with it.
fn group(lines: &[Value], key: &str, other: &str) -> BTreeMap<u64, BTreeSet<u64>> {
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for line in lines {
        groups
            .entry(line[key].as_u64().unwrap())
            .or_default()
            .insert(line[other].as_u64().unwrap());
    }
    groups
}

fn each_number(times: usize) -> Vec<u64> {
    (0..100).flat_map(|n| vec![n; times]).collect()
}

#[test]
fn shuffle_and_none_send_each_tuple_once_and_use_every_task() {
    for grouping in ["shuffle", "none"] {
        let lines = deliveries(grouping);
        assert_eq!(numbers(&lines, "got"), each_number(2));
        assert!(group(&lines, "from", "index").values().all(|tasks| tasks.len() == 4));
        assert_eq!(group(&lines, "pid", "index").len(), 2);
    }
}

#[test]
fn shuffle_passes_over_a_slow_task() {
    let lines = deliveries("slow-shuffle");
    let slow = lines.iter().filter(|line| line["index"] == 0).count();
    assert_eq!(lines.len(), 20_000);
    assert!(slow < 20_000 / 8, "the slow task got {slow}, where an even share is 5000");
}

#[test]
fn local_or_shuffle_stays_in_the_senders_worker() {
    let lines = deliveries("local-or-shuffle");
    assert_eq!(numbers(&lines, "got"), each_number(2));
    assert!(group(&lines, "from", "pid").values().all(|workers| workers.len() == 1));
    assert_eq!(group(&lines, "pid", "from").len(), 2);
    assert_eq!(group(&lines, "index", "from").len(), 4);
}

#[test]
fn fields_sends_a_key_to_one_task_from_either_worker() {
    let lines = deliveries("fields");
    assert_eq!(lines.len(), 200);
    assert!(group(&lines, "got", "index").values().all(|tasks| tasks.len() == 1));
    assert!(group(&lines, "got", "from").values().all(|senders| senders.len() == 2));
    assert_eq!(group(&lines, "pid", "got").len(), 2);
}

#[test]
fn partial_key_shares_a_key_between_two_tasks_at_most() {
    let lines = deliveries("partial-key");
    let tasks_by_key = group(&lines, "got", "index");
    assert_eq!(lines.len(), 200);
    assert_eq!(tasks_by_key.values().map(BTreeSet::len).max(), Some(2));
}

#[test]
fn all_sends_every_tuple_to_every_task() {
    let lines = deliveries("all");
    assert_eq!(numbers(&lines, "got"), each_number(8));
    assert!(group(&lines, "got", "index").values().all(|tasks| tasks.len() == 4));
}

#[test]
fn global_sends_everything_to_the_first_task_in_order() {
    let lines = deliveries("global");
    assert!(lines.iter().all(|line| line["index"] == 0));
    let senders = group(&lines, "from", "got");
    assert_eq!(senders.len(), 2);
    for sender in senders.into_keys() {
        let got = lines.iter().filter(|line| line["from"] == sender).map(|line| &line["got"]);
        assert!(got.map(Value::as_u64).eq((0..100).map(Some)));
    }
}

#[test]
fn direct_sends_to_the_task_that_the_sender_names() {
    let lines = deliveries("direct");
    assert_eq!(numbers(&lines, "got"), each_number(2));
    assert!(lines.iter().all(|line| line["index"] == line["got"].as_u64().unwrap() % 4));
}

#[test]
fn a_custom_grouping_chooses_any_number_of_tasks() {
    let lines = deliveries("custom");
    assert_eq!((numbers(&lines, "got"), numbers(&lines, "index")), (vec![7; 4], vec![0, 0, 3, 3]));
}
