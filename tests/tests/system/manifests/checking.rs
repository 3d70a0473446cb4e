use serde_json::Value;
use squall_tests::squall;

/// Each as `line:column message`.
fn problems(manifest: impl AsRef<[u8]>) -> Vec<String> {
    let user = squall!();
    let output = user.run(&["check", "--json", &user.write("job.yaml", manifest)]);
    assert_eq!(output.code, Some(1), "{output:?}");
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let show =
        |p: &Value| format!("{}:{} {}", p["line"], p["column"], p["message"].as_str().unwrap());
    report["problems"].as_array().unwrap().iter().map(show).collect()
}

#[track_caller]
fn assert_problems(manifest: impl AsRef<[u8]>, expected: &[(&str, &str)]) {
    let found = problems(manifest);
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, (place, words)) in found.iter().zip(expected) {
        assert!(found.starts_with(&format!("{place} ")) && found.contains(words), "{found}");
    }
}

#[test]
fn every_problem_of_a_topology_is_reported_once_with_its_place() {
    let manifest = "\
name: wrong
message_timeout: 30
spouts:
  lines: {use: file, with: {path: input.txt}}
  more: {use: fiel}
  most: {use: file, with: {pth: a}}
bolts:
  split:
    command: [python3, split.py]
    fields: [word]
    paralelism: 2
    inputs: [{from: line}, {from: more}]
  count:
    use: count
    with: {by: [word]}
    inputs:
      - {from: lines, grouping: fields, by: [lien]}
      - {from: lines, stream: bad}
      - {from: most, grouping: feilds}
  trim: {use: project, with: {fields: [word]}, inputs: [{from: lines}]}
  a: {use: print, inputs: [{from: b}]}
  b: {use: print, inputs: [{from: a}]}
";
    let expected = [
        ("2:18", "not a duration"),
        ("4:35", "No such file"),
        ("5:15", "did you mean `file`?"),
        ("6:28", "did you mean `path`?"),
        ("11:5", "did you mean `parallelism`?"),
        ("12:14", "did you mean `lines`?"),
        ("17:9", "did you mean `line`?"),
        ("18:9", "no stream `bad`"),
        ("19:32", "did you mean `fields`?"),
        ("20:3", "no field `word`"),
        ("21:3", "cycle: a -> b -> a"),
    ];
    assert_problems(manifest, &expected);
    assert_problems(format!("\u{feff}{}", manifest.replace('\n', "\r\n")), &expected);
}

#[test]
fn a_wrong_input_hides_no_problem_downstream() {
    let manifest = "\
name: wrong
spouts:
  lines: {use: generate}
bolts:
  split: {use: split, inputs: [{from: line}]}
  child: {command: [a], fields: [word], inputs: [{from: lines, stream: bad}]}
  out:
    use: print
    inputs:
      - {from: split, grouping: fields, by: [wrod]}
      - {from: child, grouping: fields, by: [wrod]}
      - {from: lines, grouping: direct}
";
    let expected = [
        ("5:32", "did you mean `lines`?"),
        ("6:50", "no stream `bad`"),
        ("10:9", "did you mean `word`?"),
        ("11:9", "did you mean `word`?"),
        ("12:9", "`lines` is built in"),
    ];
    assert_problems(manifest, &expected);
}

#[test]
fn settings_that_would_do_nothing_or_lose_tuples_are_refused() {
    let spout = |more| format!("name: a\nspouts:\n  s: {{use: generate, {more}}}\n");
    let unread = spout("on_failure: {attempts: 2, then: dead-letter}");
    assert_problems(unread, &[("3:34", "no bolt reads the dead letters")]);
    assert_problems(spout("fields: [a]"), &[("3:22", "this is for a `command`")]);
    assert_problems(spout("with: {rate: 0}"), &[("3:35", "tuples a second")]);
    assert_problems(spout("") + "workers: 2", &[("4:1", "more than its 1 tasks")]);
    assert_problems(spout("") + "guarantee: exactly-one", &[("4:12", "exactly-once")]);
    assert_problems(spout("") + "python: {requirements: r.txt}", &[("4:24", "no file `r.txt`")]);
    let ungrouped = spout("") + "bolts:\n  b: {use: print, inputs: [{from: s, by: [n]}]}";
    assert_problems(ungrouped, &[("5:42", "`grouping: fields`")]);
}

#[test]
fn a_file_that_is_no_manifest_says_why() {
    assert_problems("", &[("1:1", "empty")]);
    assert_problems("just words", &[("1:1", "expected keys and values")]);
    assert_problems(b"name: a\nkind: caf\xe9", &[("2:10", "not UTF-8")]);
    assert_problems("name: a\n---\nname: b", &[("3:1", "a second document")]);
    assert_problems("name:\u{a0}a\nkind: batch", &[("1:6", "no-break space")]);
    assert_problems("name: a", &[("1:1", "needs `spouts`")]);
    assert_problems("name: a\ncommand: [a]", &[("1:1", "`kind: batch`")]);
    assert!(problems("name: [a\nkind: batch")[0].contains("not valid YAML"));
}

#[test]
fn problems_are_shown_with_their_line_by_every_command() {
    let user = squall!();
    user.write("job/job.yaml", "name: a\nkind: batch\ncommand: [a]\ncuont: 2\n");
    for command in ["check", "run"] {
        let error = user.fails(&[command, "job"]);
        assert!(error.contains("job/job.yaml:4:1: unknown key `cuont`"), "{error}");
        assert!(error.contains("    cuont: 2\n    ^"), "{error}");
    }
}

#[test]
fn every_listed_component_takes_its_listed_settings() {
    let listed = squall!().json(&["components"]);
    let names: Vec<_> = listed.as_array().unwrap().iter().map(|each| &each["name"]).collect();
    for name in ["file", "generate", "split", "window", "print"] {
        assert!(names.iter().any(|listed| *listed == name), "{names:?}");
    }
    for component in listed.as_array().unwrap() {
        let keys = component["settings"].as_object().unwrap().keys();
        let with: String = keys.map(|key| format!("{key}: n, ")).collect();
        let used = format!("{{use: {}, with: {{{with} surplus: 1}}", component["name"]);
        let manifest = match component["kind"].as_str().unwrap() {
            "spout" => format!("{{name: a, spouts: {{s: {used}}}}}}}"),
            _ => format!(
                "{{name: a, spouts: {{s: {{use: generate}}}}, bolts: {{b: {used}, inputs: [{{from: s}}]}}}}}}"
            ),
        };
        let mut unknown = problems(&manifest);
        unknown.retain(|problem| problem.contains("unknown key"));
        assert!(unknown.len() == 1 && unknown[0].contains("surplus"), "{unknown:?}");
    }
}

#[test]
fn the_example_manifests_are_valid() {
    for example in ["batch", "dead-letters", "word-count-python"] {
        let folder = format!("{}/../examples/{example}", env!("CARGO_MANIFEST_DIR"));
        assert_eq!(squall!().json(&["check", &folder])["valid"], true);
    }
}
