use squall_protocol::Resources;

use super::*;

fn read(text: &str, vars: &[(&str, &str)]) -> Result<Manifest, Problems> {
    let vars = vars.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    let text = decode(text.as_bytes()).unwrap();
    Definition { text, vars, name: None }.read("job.yaml", None)
}

fn batch(text: &str, vars: &[(&str, &str)]) -> CommandJob {
    match read(text, vars) {
        Ok(Manifest { work: Work::Commands(job), .. }) => job,
        Ok(_) => panic!("read as a topology"),
        Err(problems) => panic!("{problems}"),
    }
}

/// Each as `line:column message`.
fn problems(text: &str) -> Vec<String> {
    let list = read(text, &[]).err().expect("the manifest is wrong").list;
    list.iter().map(|p| format!("{}:{} {}", p.at.line, p.at.column, p.message)).collect()
}

fn args(command: &str, vars: &[(&str, &str)]) -> Vec<String> {
    batch(&format!("name: a\nkind: batch\ncommand: {command}"), vars).process.args
}

const CLEAN: &str = "\
name: render
kind: batch
command:
  - sh
  - -c
  - |
    ./render $SQUALL_INDEX
    echo done
count: 100
gang: true
resources: {cpu: 0.5, memory: 256MiB}
env: {VERSION: 1.10, PASSWORD: {secret: pg}}
";

#[test]
fn a_manifest_reads_alike_however_it_was_saved() {
    let clean = batch(CLEAN, &[]);
    assert_eq!(clean.resources, Resources::new(500, 256 << 20));
    assert_eq!(clean.process.env["VERSION"], EnvValue::Text("1.10".into()));
    assert_eq!((clean.count, clean.gang, clean.attempts), (100, true, 3));
    let saved = [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("# a comment\n\n---\n{}\n\n---\n", CLEAN.replace("100", "100  # of ${N}")),
        CLEAN.replace("100", "\"100\"").replace("0.5", "'0.5'").replace("true", "yes"),
        format!("x-small: &small {{cpu: 0.5, memory: 1GiB}}\n{CLEAN}")
            .replace("{cpu: 0.5, memory: 256MiB}", "{memory: 256MiB, <<: *small}"),
        format!("x-n: &n 100\n{}", CLEAN.replace("100", "*n")),
    ];
    for text in saved {
        assert_eq!(batch(&text, &[]), clean, "{text}");
    }
}

#[test]
fn a_variable_stays_one_value() {
    for value in ["a, b", "{secret: pg}", "x\ncount: 9", "null", "", "${A}", "*alias # \"'"] {
        let vars = [("A", value)];
        let expected = [value, &format!("<{value}>")];
        assert_eq!(args("[echo, ${A}, '<${A}>']", &vars), expected);
    }
    let commands = batch("name: a\nkind: batch\ncommand: [a]\ncount: ${N}", &[("N", "7")]);
    assert_eq!(commands.count, 7);
}

#[test]
fn shell_text_is_left_alone() {
    let command = r#"[a, "$A $$ ${A:-x} ${SQUALL_INDEX} ${", $${A}, "$${A:-x}${A}"]"#;
    let expected = ["$A $$ ${A:-x} ${SQUALL_INDEX} ${", "${A}", "${A:-x}1"];
    assert_eq!(args(command, &[("A", "1")]), expected);
}

#[test]
fn every_problem_is_reported_at_once_with_its_place() {
    let text = "\
name: a b
kind: bacth
comand: [a]
count: ${N}
resources: {cpu: lots, memory: 512}
gang: {secret: pg}
kind: batch
";
    let expected = [
        "1:7 name: \"a b\" is not a valid name",
        "2:7 kind: `bacth` is not known: did you mean `batch`?",
        "3:1 unknown key `comand` in the manifest: did you mean `command`?",
        "4:8 the variable `N` has no value: pass --var N=VALUE",
        "5:18 cpu: \"lots\" is not a number of cores",
        "5:32 memory: \"512\" is not a size",
        "6:7 gang: expected true or false, found a secret",
        "7:1 `kind` is given twice",
    ];
    let found = problems(text);
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, expected) in found.iter().zip(expected) {
        assert!(found.starts_with(expected), "{found}");
    }
}

#[test]
fn a_newer_format_is_refused_as_such() {
    let expected = ["1:10 version: this release reads version 1: upgrade squall"];
    assert_eq!(problems("version: 2\nnovelty: 1"), expected);
}

#[test]
fn size_and_nesting_are_bounded() {
    let mut doubling = "a0: &a0 [x, x]\n".to_owned();
    let mut deepening = doubling.clone();
    for n in 1..100 {
        doubling += &format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1);
        deepening += &format!("a{n}: &a{n} [*a{0}]\n", n - 1);
    }
    assert!(problems(&doubling)[0].contains("passes 16MiB"));
    assert!(problems(&deepening)[0].contains("nest more than 64"));
    assert!(problems(&"- ".repeat(100))[0].contains("nest more than 64"));
    assert!(problems("a: &a [*a]")[0].contains("its own anchor"));
    assert!(decode(&vec![b' '; MAX_FILE_BYTES + 1]).unwrap_err().message.contains("256KiB"));
}

#[test]
fn bounds_stand_in_for_a_number_of_tasks_or_workers() {
    let job = |workers: &str, tasks: &str| {
        let spout = format!("{{use: generate, with: {{rate: 1}}, parallelism: {tasks}}}");
        format!("name: a\nworkers: {workers}\nspouts:\n  in: {spout}")
    };
    let Work::Topology(_, plan) = read(&job("{max: 3}", "{min: 2, max: 8}"), &[]).unwrap().work
    else {
        panic!("read as commands");
    };
    assert_eq!((plan.settings.workers, &plan.settings.worker_bounds), (1, &Some(1..=3)));
    assert_eq!((plan.components[0].tasks.len(), &plan.components[0].bounds), (2, &Some(2..=8)));
    for (workers, tasks, cause) in [
        ("1", "{min: 4, max: 2}", "max: expected a whole number from 4"),
        ("{max: 2}", "2", "2:1 workers follow the number of tasks"),
        ("{max: 9}", "{max: 8}", "2:1 9 workers are more than the 8 tasks"),
    ] {
        let found = problems(&job(workers, tasks));
        assert!(found.len() == 1 && found[0].contains(cause), "{found:?}");
    }
}
