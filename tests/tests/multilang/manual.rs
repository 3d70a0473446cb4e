//! The manual, tried as it is written.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use squall_tests::{Running, Squall, squall};

const SQUALL: &str = env!("CARGO_BIN_EXE_squall-under-test");

/// Prints each fault that a schema finds in each manifest.
const VALIDATE: &str = "
import json, sys, jsonschema, ruamel.yaml
schema = json.load(open(sys.argv[1]))
jsonschema.Draft7Validator.check_schema(schema)
for path in sys.argv[2:]:
    job = ruamel.yaml.YAML(typ='safe').load(open(path))
    for error in jsonschema.Draft7Validator(schema).iter_errors(job):
        print(path, error.json_path, error.message)
";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files_under(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

fn pages() -> Vec<PathBuf> {
    let all = files_under(root().join("docs")).into_iter().chain([root().join("README.md")]);
    all.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

fn blocks(page: &Path, language: &str) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let opened =
        text.split(&format!("```{language}\n")).skip(1).map(str::to_owned).collect::<Vec<_>>();
    opened.iter().map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

#[test]
fn the_quick_start_runs_from_top_to_bottom() {
    let user = Squall::new("bash");
    fs::create_dir(user.path("bin")).unwrap();
    symlink(SQUALL, user.path("bin/squall")).unwrap();
    let path = format!("{}:{}", user.path("bin").display(), std::env::var("PATH").unwrap());
    let script = blocks(&root().join("docs/quick-start.md"), "sh").concat();
    let script = format!("trap 'jobs -p | xargs -r kill; wait' EXIT\n{script}wait %1\n");
    let printed = user.with_env("PATH", &path).ok(&["-euxc", &script]);
    assert_eq!(printed.matches(r#"{"word":"the","count":3}"#).count(), 2, "{printed}");
    assert!(printed.contains("ticker is at revision 3") && printed.contains("tock"), "{printed}");
}

/// Most pages' commands need other hosts. Asked for help, each still has its flags parsed.
#[test]
fn every_command_in_the_manual_is_one_that_squall_takes() {
    let (user, mut tried) = (squall!(), 0);
    for page in pages() {
        let script = blocks(&page, "sh").concat().replace("\\\n", " ").replace(" ID", " 1");
        for line in script.lines().filter_map(|line| line.trim().strip_prefix("squall ")) {
            let words = line.split_whitespace().map(|word| word.trim_matches(['[', ']']));
            let words =
                words.take_while(|it| *it != "--" && !it.starts_with(['#', '<', '>', '|', '&']));
            // Of `a|b`, the first.
            let words =
                words.filter(|word| *word != "...").filter_map(|word| word.split('|').next());
            let output = user.run(&Vec::from_iter(words.chain(["--help"])));
            assert_eq!(
                output.code,
                Some(0),
                "{}: squall {line}\n{}",
                page.display(),
                output.stderr
            );
            tried += 1;
        }
    }
    assert!(tried > 50, "{tried}");
}

fn schema_faults(user: &Squall, manifests: &[String]) -> String {
    let schema = user.write("schema.json", user.ok(&["schema"]));
    let mut python = Command::new("python3");
    python.args(["-c", VALIDATE, &schema]).args(manifests);
    let output = Running::start(python).wait();
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    output.stdout
}

#[test]
fn the_schema_passes_the_examples_and_the_manuals_manifests() {
    let user = squall!();
    user.ok(&["new", "new", "--lang", "python"]);
    let examples =
        files_under(root().join("examples")).into_iter().chain([user.path("new/job.yaml")]);
    let mut manifests = Vec::from_iter(
        examples.filter(|it| it.ends_with("job.yaml")).map(|it| it.display().to_string()),
    );
    for page in pages() {
        for (index, block) in blocks(&page, "yaml").into_iter().enumerate() {
            let has = |key| block.lines().any(|line| line.starts_with(key));
            // Flux lists its spouts, where a manifest names them.
            if ["spouts:", "bolts:", "kind:"].into_iter().any(has) && !block.contains("- id:") {
                let name = page.file_stem().unwrap().display();
                manifests.push(user.write(&format!("{name}-{index}.yaml"), block));
            }
        }
    }
    assert!(manifests.len() > 10, "{manifests:?}");
    assert_eq!(schema_faults(&user, &manifests), "");
}

#[test]
fn the_schema_knows_keys_choices_ranges_and_each_components_settings() {
    let user = squall!();
    let wrong = [
        ("wrokers: 2", "wrokers"),
        ("workers: 0", "$.workers"),
        ("guarantee: twice", "$.guarantee"),
        ("{command: [a], gang: 3}", "$.gang"),
        ("spouts: {a: {use: count}}", "$.spouts.a.use"),
        ("bolts: {a: {use: count, with: {path: b}}}", "$.bolts.a.with"),
        ("bolts: {a: {inputs: [{from: b, grouping: feilds}]}}", "$.bolts.a.inputs"),
    ];
    let write =
        |(index, (text, _)): (usize, &(&str, _))| user.write(&format!("{index}.yaml"), text);
    let faults = schema_faults(&user, &Vec::from_iter(wrong.iter().enumerate().map(write)));
    assert_eq!(faults.lines().count(), wrong.len(), "{faults}");
    faults
        .lines()
        .zip(wrong)
        .for_each(|(fault, (_, place))| assert!(fault.contains(place), "{fault}"));

    let schema: Value = user.json(&["schema"]);
    assert!(schema.to_string().contains("The fields that make the key"));
}
