//! The `file` spout, on real files.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use flate2::write::GzEncoder;
use squall::connectors::file::{Csv, Format};
use squall::connectors::{Count, DEAD_LETTER_STREAM, OnFailure};
use squall::prelude::*;
use squall::testing::TestRun;
use tempfile::tempdir;

const SECOND: Duration = Duration::from_secs(1);

/// Fails each tuple that has the text `bad`.
struct Picky;

impl Bolt for Picky {
    type Input<'a> = Row<'a>;

    fn execute(&mut self, row: Row, _: &mut Output) -> Result<()> {
        squall::ensure!(!row.to_string().contains("\"bad\""), "it is bad");
        Ok(())
    }
}

fn job(spout: &FileSpout, tasks: u32) -> Topology {
    let (mut job, spout) = (Topology::new("files"), spout.clone());
    job.spout("file", move || spout.clone()).parallelism(tasks);
    job.bolt("picky", || Picky).shuffle("file");
    job
}

/// Counts each value of `field`, exactly once.
fn counting(spout: &FileSpout, tasks: u32, field: &'static str) -> Topology {
    let mut job = job(spout, tasks);
    job.guarantee(Guarantee::ExactlyOnce).max_pending(50);
    job.bolt("count", move || Count::by([field])).fields("file", &[field]);
    job
}

#[track_caller]
fn assert_counted_once(run: &TestRun, records: usize) {
    let counts = run.emitted("count");
    assert_eq!(counts.iter().find(|tuple| tuple[1] != 1.into()), None);
    let keys: std::collections::BTreeSet<_> = counts.iter().map(|it| it[0].to_string()).collect();
    assert_eq!(keys.len(), records);
}

fn lines(run: &TestRun) -> Vec<String> {
    run.emitted("file").iter().map(|it| it[0].to_string().trim_matches('"').to_owned()).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).unwrap()
}

fn append(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
    let mut file = File::options().append(true).create(true).open(path).unwrap();
    file.write_all(bytes.as_ref()).unwrap();
}

#[test]
fn each_row_of_a_glob_counts_once_through_crashes_and_rebalances() {
    let folder = tempdir().unwrap();
    // Most of its lines look like rows, and are inside quotes.
    let note = format!("\"{}\"", "0,a line inside quotes\r\n".repeat(100));
    let rows =
        |ids: std::ops::Range<u32>| ids.map(|id| format!("{id},{note}\r\n")).collect::<String>();
    append(folder.path().join("a.csv"), format!("\u{feff}id,note\r\n{}", rows(0..1_500)));
    append(folder.path().join("b.csv.gz"), gzip(&format!("id,note\n{}", rows(1_500..2_000))));
    append(folder.path().join("c.csv"), "");
    append(folder.path().join(".hidden.csv"), "id\nhidden\n");
    for id in 2_000..2_020 {
        append(folder.path().join(format!("d{id}.csv")), format!("note,id\nswapped,{id}"));
    }
    let spout = FileSpout::new(folder.path().join("*.csv*")).format(Format::Csv(Csv::new(["id"])));
    let mut run = TestRun::new(counting(&spout, 1, "id")).unwrap();
    for tasks in [3, 2, 70, 4] {
        run.run_until(|run| run.stats("file").acked >= 150).unwrap();
        run.update(counting(&spout, tasks, "id")).unwrap();
        run.run_until(|run| run.stats("file").acked >= 20).unwrap();
        run.crash();
    }
    run.finish().unwrap();
    assert_counted_once(&run, 2_020);
}

#[test]
fn a_glob_resumes_if_it_has_only_grown_at_its_end() {
    let folder = tempdir().unwrap();
    let numbers = |from: u32| (from..from + 500).map(|n| format!("{n}\n")).collect::<String>();
    append(folder.path().join("b"), numbers(0));
    let mut run =
        TestRun::new(counting(&FileSpout::new(folder.path().join("*")), 1, "line")).unwrap();
    run.run_until(|run| run.stats("file").acked >= 100).unwrap();
    run.checkpoint().unwrap();
    append(folder.path().join("b"), numbers(500));
    append(folder.path().join("c"), numbers(1_000));
    run.crash();
    run.finish().unwrap();
    assert_counted_once(&run, 1_500);

    append(folder.path().join("a"), "first\n");
    run.crash();
    assert!(run.finish().unwrap_err().to_string().contains("--fresh"));
}

#[test]
fn failed_and_undecodable_records_become_dead_letters_as_they_came() {
    let text = "id,state\n1,good\n\"2\",bad\n3,\"one\ntwo\",surplus\n4,good\n";
    for guarantee in [Guarantee::AtLeastOnce, Guarantee::ExactlyOnce] {
        for contents in [text.into(), gzip(text)] {
            let folder = tempdir().unwrap();
            append(folder.path().join("in"), contents);
            let spout = FileSpout::new(folder.path().join("in"))
                .format(Format::Csv(Csv::new(["id", "state"])));
            let stopped = TestRun::new(job(&spout, 1)).unwrap().finish().unwrap_err().to_string();
            assert!(stopped.contains("line 4 of") && stopped.contains("3 fields"), "{stopped}");

            let mut job = job(&spout.on_failure(OnFailure::DeadLetter { attempts: 2 }), 1);
            job.guarantee(guarantee).bolt("dead", || Picky).shuffle(("file", DEAD_LETTER_STREAM));
            let mut run = TestRun::new(job).unwrap();
            run.finish().unwrap();
            let dead = run.emitted_on("file", DEAD_LETTER_STREAM);
            let cause =
                |line: &str| dead.iter().find(|it| it[0] == line.into()).unwrap()[1].to_string();
            assert!(cause("\"2\",bad").contains("picky: it is bad"));
            assert!(cause("3,\"one\ntwo\",surplus").contains("line 4 of"));
            assert!(lines(&run).iter().filter(|id| *id == "2").count() >= 2);
            assert!(lines(&run).contains(&"4".to_owned()));
        }
    }
}

#[test]
fn a_followed_file_is_read_through_renames_and_truncation() {
    let folder = tempdir().unwrap();
    let (log, old) = (folder.path().join("app.log"), folder.path().join("app.log.1"));
    let mut run = TestRun::new(job(&FileSpout::new(&log).follow(), 1)).unwrap();
    let mut seen = 0;
    let mut expect = |run: &mut TestRun, time, more: &[&str]| {
        run.advance(time).unwrap();
        assert_eq!(lines(run)[seen..], *more);
        seen += more.len();
    };
    expect(&mut run, SECOND, &[]);
    append(&log, "one\r\ntw");
    expect(&mut run, SECOND, &["one"]);
    append(&log, "o\r");
    expect(&mut run, SECOND, &[]);
    append(&log, "\nthree\n");
    fs::rename(&log, &old).unwrap();
    append(&log, "four\n");
    expect(&mut run, SECOND, &["two", "three", "four"]);
    append(&old, "late\nunended");
    expect(&mut run, SECOND, &["late"]);
    fs::write(&log, "longer than before\n").unwrap();
    expect(&mut run, SECOND, &["longer than before"]);
    expect(&mut run, 70 * SECOND, &["unended"]);
    fs::remove_file(&old).unwrap();
    run.crash();
    expect(&mut run, SECOND, &[]);
    assert!(run.errors().is_empty(), "{:?}", run.errors());
}

#[test]
fn a_file_that_was_rotated_while_the_job_was_down_is_finished() {
    let folder = tempdir().unwrap();
    let log = folder.path().join("app.log");
    let spout = FileSpout::new(&log).follow();
    append(&log, "1\n2\n");
    let mut run = TestRun::new(counting(&spout, 1, "line")).unwrap();
    for (round, tasks) in [(1, 3), (2, 2), (3, 1)] {
        run.advance(SECOND).unwrap();
        run.update(counting(&spout, tasks, "line")).unwrap();
        append(&log, format!("before {round}\n"));
        fs::rename(&log, folder.path().join(format!("app.log.{round}"))).unwrap();
        append(&log, format!("after {round}\n"));
    }
    run.advance(3 * SECOND).unwrap();
    assert_counted_once(&run, 8);

    fs::remove_file(&log).unwrap();
    run.crash();
    run.advance(SECOND).unwrap();
    assert!(run.errors()[0].cause.contains("while the job was down"));
}

#[test]
fn files_that_arrive_in_pieces_are_read_and_retried_once_they_are_gone() {
    let folder = tempdir().unwrap();
    let spout =
        FileSpout::new(folder.path().join("*")).format(Format::Csv(Csv::new(["a"]))).follow();
    let mut run = TestRun::new(job(&spout, 2)).unwrap();
    let wide = "\u{feff}b,a\r\n,wide\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files = [gzip("a\nzipped\n"), wide, "\u{feff}a\n\"x\ny\"\nbad\n".into()];
    for (name, contents) in files.iter().enumerate() {
        for byte in contents {
            append(folder.path().join(name.to_string()), [*byte]);
            run.advance(SECOND / 2).unwrap();
        }
    }
    assert_eq!(lines(&run)[..4], ["zipped", "wide", "x\\ny", "bad"]);
    fs::write(folder.path().join("2"), "").unwrap();
    let before = lines(&run).len();
    run.advance(30 * SECOND).unwrap();
    assert!(lines(&run).len() > before && lines(&run)[4..].iter().all(|line| line == "bad"));
}
