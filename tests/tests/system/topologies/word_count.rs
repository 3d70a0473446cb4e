use std::collections::{BTreeMap, BTreeSet};

use squall_tests::{containers, squall};

const WORD_COUNT: &str = env!("CARGO_BIN_EXE_word-count-under-test");
const PROSE: &str = include_str!("../../../../LICENSE-APACHE");

fn expected(text: &str) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for word in text.split(char::is_whitespace).filter(|word| !word.is_empty()) {
        *counts.entry(word.to_owned()).or_default() += 1;
    }
    counts
}

fn parse(output: &str) -> BTreeMap<String, u64> {
    let lines = output.lines().map(|line| line.split_once('\t').unwrap());
    let counts: Vec<(_, u64)> =
        lines.map(|(count, word)| (word.into(), count.parse().unwrap())).collect();
    assert!(counts.is_sorted_by(|one, next| one.1 >= next.1), "the most frequent come first");
    assert_eq!(counts.len(), BTreeSet::from_iter(counts.iter().map(|(word, _)| word)).len());
    counts.into_iter().collect()
}

#[test]
fn run_finds_the_file_from_the_callers_directory_and_prints_the_top() {
    let user = squall!();
    user.write("notes/a.txt", "to be or\tnot To be\n\n  be");
    assert_eq!(user.ok(&["run", WORD_COUNT, "--", "notes/a.txt", "--top", "2"]), "3\tbe\n1\tTo\n");
    let error = user.fails(&["run", WORD_COUNT, "--", "missing.txt"]);
    assert!(error.contains("missing.txt") && error.contains("No such file"), "{error}");
}

#[test]
fn two_workers_on_two_nodes_count_a_text_as_people_save_it() {
    let cluster = squall!().cluster().managers(3).agents(2).start();
    let chinese = "暴风雨\u{3000}来了， 暴风雨 来了。 café\u{a0}noir\n".repeat(50);
    let long_line = "a line of 一 megabyte ".repeat(50_000) + &"x".repeat(1 << 20);
    let text = format!("First {PROSE}{chinese}{long_line}\n{PROSE}last");
    let path = cluster.write("text.txt", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    cluster.ok(&["submit", WORD_COUNT, "--wait", "--", &path, "--workers", "2", "--top", "99999"]);
    assert!(parse(&cluster.output("word-count")) == expected(&text));

    let status = cluster.status("word-count");
    let workers =
        status["containers"].as_array().unwrap().iter().filter(|it| it["role"] == "worker");
    assert_eq!(BTreeSet::from_iter(workers.map(|worker| worker["node"].as_str())).len(), 2);
    assert_eq!(status["components"]["lines"]["acked"], text.lines().count());
    assert_eq!(status["components"]["count"]["acked"], expected(&text).values().sum::<u64>());
}

#[test]
fn counts_are_exact_when_a_worker_is_killed() {
    let cluster = squall!().cluster().start();
    let text = PROSE.repeat(1500);
    let path = cluster.write("text.txt", &text);
    cluster.ok(&["submit", WORD_COUNT, "--", &path, "--workers", "2", "--top", "99999"]);
    // Inactive, the job cannot end before the kill, however fast the machine is.
    cluster
        .wait_for_status("word-count", "workers", |status| containers(status, "worker").len() == 2);
    cluster.ok(&["deactivate", "word-count"]);
    cluster.wait_for_state("word-count", "inactive");
    cluster.kill_container("word-count", "worker");
    cluster.ok(&["activate", "word-count"]);
    cluster.wait_for_state("word-count", "succeeded");
    assert!(parse(&cluster.output("word-count")) == expected(&text));
}
