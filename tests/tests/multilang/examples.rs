use std::fs;

use serde_json::json;
use squall_tests::squall;

use crate::{copy, tuples};

/// Runs an example on the pystorm that is installed, so that no test needs a package index.
fn run(example: &str) -> String {
    let user = squall!();
    copy(&user, &format!("../examples/{example}"));
    let manifest = fs::read_to_string(user.path("job/job.yaml")).unwrap();
    user.write("job/job.yaml", manifest.replace("python: {requirements: requirements.txt}", ""));
    user.ok(&["run", "job"])
}

#[test]
fn the_python_word_count_counts() {
    let tuples = tuples(&run("word-count-python"));
    assert_eq!(tuples.len(), 11);
    for (word, count) in [("the", 4), ("wind", 2), ("squall", 1)] {
        assert!(tuples.contains(&json!({"word": word, "count": count})), "{tuples:?}");
    }
}

#[test]
fn every_order_is_accepted_reviewed_or_set_aside() {
    let output = run("dead-letters");
    assert_eq!(output.lines().count(), 5, "{output}");
    let expected = [
        r#"{"id":1,"amount":40}"#,
        r#"{"id":5,"amount":12.5}"#,
        r#"{"id":2,"why":"the amount is above 500"}"#,
        "parse: not valid JSON",
        "route: ValueError: an amount must be above zero",
    ];
    assert!(expected.iter().all(|text| output.contains(text)), "{output}");
}

#[test]
fn the_batch_tasks_share_the_primes() {
    let output = run("batch");
    let counts = output.lines().map(|line| line.split(' ').next().unwrap().parse::<u32>().unwrap());
    assert_eq!(counts.sum::<u32>(), 4203, "{output}");
}
