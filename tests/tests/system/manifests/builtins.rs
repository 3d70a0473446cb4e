use std::collections::BTreeMap;

use serde_json::json;
use squall_tests::{squall, wait_until};

use super::run;

const WORD_COUNT: &str = "\
name: words
workers: 2
spouts:
  lines: {use: file, with: {path: input.txt}, parallelism: 3}
bolts:
  split: {use: split, parallelism: 2, inputs: [{from: lines}]}
  count:
    use: count
    with: {by: [word]}
    parallelism: 4
    inputs: [{from: split, grouping: fields, by: [word]}]
  out: {use: print, parallelism: 2, inputs: [{from: count}]}
";

/// Parses each line, and prints the results and the dead letters.
fn parsing(on_failure: &str) -> String {
    format!(
        "\
name: parse
spouts:
  lines: {{use: file, with: {{path: input.txt}}, on_failure: {on_failure}}}
bolts:
  parse: {{use: json, with: {{fields: [id]}}, inputs: [{{from: lines}}]}}
  out: {{use: print, inputs: [{{from: parse}}{}]}}
",
        if on_failure.contains("dead-letter") {
            ", {from: lines, stream: dead-letter}"
        } else {
            ""
        }
    )
}

#[test]
fn words_are_counted_alike_however_manifest_and_input_were_saved() {
    let text: String = (0..500).map(|n| format!("the 暴风雨 w{}\n\n", n % 7)).collect();
    let mut expected = BTreeMap::new();
    text.split_whitespace().for_each(|word| *expected.entry(word.to_owned()).or_insert(0) += 1);
    let from_windows = |text: &str| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"));
    let by_hand = WORD_COUNT
        .replace("workers: 2", "# two of them\nworkers: \"2\"  # quoted\n")
        .replace("{by: [word]}", "{by: &key [word]}")
        .replace("by: [word]}]", "by: *key}]");

    for (manifest, input) in [(WORD_COUNT, &text), (&from_windows(&by_hand), &from_windows(&text))]
    {
        let mut counts = BTreeMap::new();
        for tuple in run(&squall!(), manifest, input) {
            let count = counts.entry(tuple["word"].as_str().unwrap().to_owned()).or_insert(0);
            *count = tuple["count"].as_u64().unwrap().max(*count);
        }
        assert_eq!(counts, expected);
    }
}

#[test]
fn json_is_parsed_filtered_and_projected_without_changing_a_value() {
    let user = squall!();
    let manifest = "\
name: pipeline
spouts:
  lines: {use: file, with: {path: input.txt}}
bolts:
  parse: {use: json, with: {fields: [id, user.age, tags]}, inputs: [{from: lines}]}
  adults: {use: filter, with: {field: user.age, at_least: '18'}, inputs: [{from: parse}]}
  trim: {use: project, with: {fields: [tags, id]}, inputs: [{from: adults}]}
  out: {use: print, inputs: [{from: trim}]}
";
    let input = r#"{"id": 123456789012345678901234567890, "user": {"age": 18}, "tags": {"z": 1.0, "a": []}}
{"id": 2, "user": {"age": 17.5}}

{"id": 3}
{"user": {"age": 100}}
"#;
    user.write("job/input.txt", input);
    let expected = r#"{"tags":{"z":1.0,"a":[]},"id":123456789012345678901234567890}
{"tags":null,"id":null}
"#;
    assert_eq!(user.ok(&["run", &user.write("job/job.yaml", manifest)]), expected);
}

#[test]
fn generated_tuples_are_numbered_once_and_due_at_the_rate() {
    let manifest = "\
name: numbers
spouts:
  numbers: {use: generate, with: {rate: 1000, count: 50, lines: [a, b, c]}, parallelism: 2}
bolts:
  out: {use: print, inputs: [{from: numbers}]}
";
    let mut tuples = run(&squall!(), manifest, "");
    tuples.sort_by_key(|tuple| tuple["n"].as_u64());
    assert_eq!(tuples.len(), 50);
    for (n, tuple) in tuples.iter().enumerate() {
        assert_eq!((&tuple["n"], &tuple["line"]), (&json!(n), &json!(["a", "b", "c"][n % 3])));
        let since_first = tuple["due"].as_u64().unwrap() - tuples[n % 2]["due"].as_u64().unwrap();
        assert!(since_first.abs_diff(1000 * (n - n % 2) as u64) <= 1, "{tuple}");
    }
}

#[test]
fn lines_that_can_never_be_handled_become_dead_letters_with_their_cause() {
    let manifest = parsing("{attempts: 3, then: dead-letter}");
    let tuples = run(&squall!(), &manifest, b"{\"id\": 1}\n{oops\ncaf\xe9\n{\"id\": 2}\n");
    assert_eq!(tuples.len(), 4, "{tuples:?}");
    assert!(tuples.contains(&json!({"id": 1})) && tuples.contains(&json!({"id": 2})));
    let cause =
        |line| tuples.iter().find(|tuple| tuple["line"] == line).unwrap()["cause"].to_string();
    assert!(cause("{oops").contains("parse: not valid JSON"), "{tuples:?}");
    assert!(cause("Y2Fm6Q==").contains("line 3 of"), "{tuples:?}");
}

#[test]
fn a_bad_line_is_retried_and_shown_while_the_others_flow() {
    let cluster = squall!().cluster().start();
    cluster.write("job/input.txt", "{oops\n{\"id\": 1}\n");
    cluster.ok(&["submit", &cluster.write("job/job.yaml", parsing("null"))]);
    cluster.wait_for_status("parse", "a retry", |status| {
        let lines = &status["components"]["lines"];
        lines["failed"].as_u64() >= Some(3) && lines["acked"] == 1
    });
    let errors = cluster.ok(&["errors", "parse"]);
    assert!(errors.contains("not valid JSON") && errors.contains("{oops"), "{errors}");
    wait_until("the good line's output", || cluster.output("parse") == "{\"id\":1}\n");
}

#[test]
fn input_that_cannot_be_handled_fails_the_job_and_names_the_cause() {
    let user = squall!();
    let fails = |on_failure| user.fails(&["run", &user.write("job/job.yaml", parsing(on_failure))]);
    let missing = fails("null");
    assert!(missing.contains("input.txt") && missing.contains("No such file"), "{missing}");

    user.write("job/input.txt", b"{}\n{}\n\xff\n");
    let not_text = fails("null");
    assert!(not_text.contains("line 3 of \"input.txt\" is not UTF-8"), "{not_text}");

    user.write("job/input.txt", "[]\n");
    let stopped = fails("{attempts: 2, then: stop}");
    assert!(stopped.contains("attempt 2 of 2") && stopped.contains("JSON object"), "{stopped}");
}
