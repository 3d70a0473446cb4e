use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use squall_tests::{squall, wait_until};

use super::support::kill_worker;

/// The lines of the published files.
fn published(folder: &Path) -> Vec<String> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let text: String =
        paths.filter(|it| it.is_file()).map(|it| fs::read_to_string(it).unwrap()).collect();
    text.lines().map(str::to_owned).collect()
}

#[test]
fn a_spreadsheet_is_refused_with_its_setting_and_then_read_like_a_clean_file() {
    let user = squall!();
    let manifest = |more: &str| {
        let text = format!(
            "\
name: orders
spouts:
  rows: {{use: file, with: {{path: 'in/*.csv', format: csv, fields: [id, n, note], numbers: [id]{more}}}}}
bolts:
  five: {{use: filter, with: {{field: n, equals: 5}}, inputs: [{{from: rows}}]}}
  out: {{use: file, with: {{folder: out}}, inputs: [{{from: five}}]}}
"
        );
        user.write("job/job.yaml", text)
    };
    let refusal = |more| user.fails(&["check", &manifest(more)]);
    assert!(refusal("").contains("no file matches"));
    user.write("job/in/a.csv", b"id;n;note\r\n1;5;\"caf\xe9\nnoir\"\r\n;;\r\n2;6;\r\n");
    assert!(refusal("").contains("set `separator` to \";\""));
    let failure = user.fails(&["run", &manifest(", separator: ';'")]);
    assert!(
        failure.contains("line 2 of \"in/a.csv\"") && failure.contains("`encoding`"),
        "{failure}"
    );
    user.ok(&["run", &manifest(", separator: ';', encoding: windows-1252")]);
    assert_eq!(published(&user.path("job/out")), [r#"{"id":1,"n":"5","note":"café\nnoir"}"#]);
}

#[test]
fn a_rotating_log_is_copied_exactly_once_while_workers_are_killed() {
    let cluster = squall!().cluster().start();
    let (log, out) = (cluster.write("logs/app.log", ""), cluster.path("out"));
    let manifest = format!(
        "\
name: copy
workers: 2
guarantee: exactly-once
checkpoint_interval: 200ms
spouts:
  log: {{use: file, with: {{path: '{log}*', follow: true}}, parallelism: 2}}
bolts:
  out:
    use: file
    with: {{folder: {out:?}, format: lines, roll_after: 500ms}}
    parallelism: 2
    inputs: [{{from: log}}]
"
    );
    cluster.ok(&["submit", &cluster.write("job/job.yaml", manifest)]);
    let mut written = Vec::new();
    let mut write = |lines| {
        let mut file = File::options().append(true).create(true).open(&log).unwrap();
        for _ in 0..lines {
            written.push(format!("{:08}", written.len()));
            writeln!(file, "{}", written[written.len() - 1]).unwrap();
        }
        written.len()
    };
    for round in 0..3 {
        let before = write(0);
        wait_until("some of the new lines", || write(200) > 0 && published(&out).len() > before);
        write(5_000);
        kill_worker(&cluster, "copy");
        fs::rename(&log, format!("{log}.{round}")).unwrap();
    }
    let total = write(1);
    wait_until("every line", || published(&out).len() >= total);
    cluster.ok(&["kill", "copy"]);
    cluster.wait_for_state("copy", "killed");
    let mut copied = published(&out);
    copied.sort();
    assert!(copied == written, "{} lines of {total}", copied.len());
}

#[test]
fn a_sink_whose_files_would_end_with_its_container_fails_the_job() {
    let cluster = squall!().cluster().start();
    let manifest = "\
name: lost
spouts: {n: {use: generate, with: {count: 1}}}
bolts: {out: {use: file, with: {folder: out}, inputs: [{from: n}]}}
";
    let failure = cluster.fails(&["submit", &cluster.write("job/job.yaml", manifest), "--wait"]);
    assert!(failure.contains("removed with the container"), "{failure}");
}
