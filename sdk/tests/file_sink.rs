//! The `file` sink, on real files.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use squall::connectors::Generate;
use squall::connectors::file::{FileSink, SinkFormat};
use squall::prelude::*;
use squall::testing::TestRun;
use tempfile::tempdir;

const SECOND: Duration = Duration::from_secs(1);

fn job(numbers: Generate, sink: &FileSink, tasks: u32) -> Topology {
    let (mut job, sink) = (Topology::new("sink"), sink.clone());
    job.guarantee(Guarantee::ExactlyOnce);
    job.spout("numbers", move || numbers.clone());
    job.bolt("sink", move || sink.clone()).parallelism(tasks).shuffle("numbers");
    job
}

fn numbers_sink(folder: &Path) -> FileSink {
    FileSink::new(folder).format(SinkFormat::Csv { separator: b',' }).fields(["n"])
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Takes the published files away, as their reader might.
fn collect(folder: &Path) -> Vec<String> {
    let take = |path: PathBuf| {
        let mut bytes = fs::read(&path).unwrap();
        if path.extension().unwrap() == "gz" {
            let zipped = std::mem::take(&mut bytes);
            flate2::read::GzDecoder::new(&zipped[..]).read_to_end(&mut bytes).unwrap();
        }
        fs::remove_file(path).unwrap();
        String::from_utf8(bytes).unwrap()
    };
    entries(folder).into_iter().filter(|path| path.is_file()).map(take).collect()
}

#[track_caller]
fn assert_numbers(files: &[String], count: usize) {
    let rows = files.iter().flat_map(|file| file.strip_prefix("n\n").unwrap().lines());
    let mut numbers: Vec<usize> = rows.map(|row| row.parse().unwrap()).collect();
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(0..count));
}

#[test]
fn each_tuple_is_published_once_through_crashes_and_rebalances() {
    for seed in 0..6 {
        let folder = tempdir().unwrap();
        let sink = numbers_sink(folder.path()).roll_size([60, 1 << 20][seed % 2]);
        let sink = if seed % 3 == 0 { sink.gzip() } else { sink };
        let job = |tasks| job(Generate::per_second(40.0).count(500), &sink, tasks);
        let (mut run, mut files) = (TestRun::with_seed(job(2), seed as u64).unwrap(), Vec::new());
        for tasks in [3, 1, 2] {
            for time in [SECOND / 2, SECOND * 3 / 2] {
                run.advance(time).unwrap();
                files.extend(collect(folder.path()));
                run.crash();
            }
            run.advance(SECOND / 2).unwrap();
            run.update(job(tasks)).unwrap();
        }
        run.finish().unwrap();
        files.extend(collect(folder.path()));
        assert_numbers(&files, 500);
        let staged = entries(&entries(folder.path())[0]);
        assert!(staged.len() == 1 && staged[0].to_string_lossy().contains("mark"), "{staged:?}");
    }
}

#[test]
fn a_file_appears_only_once_it_is_rolled_and_has_committed() {
    let folder = tempdir().unwrap();
    let sink = numbers_sink(folder.path()).roll_after(10 * SECOND);
    let slow = || job(Generate::per_second(0.01), &sink, 1);
    let mut run = TestRun::new(slow()).unwrap();
    run.advance(9 * SECOND).unwrap();
    assert!(collect(folder.path()).is_empty());
    run.advance(2 * SECOND).unwrap();
    assert_eq!(collect(folder.path()), ["n\n0\n"]);

    let mut uncommitted = slow();
    uncommitted.checkpoint_interval(20 * SECOND);
    let mut run = TestRun::new(uncommitted).unwrap();
    run.advance(19 * SECOND).unwrap();
    assert!(collect(folder.path()).is_empty());
    run.advance(2 * SECOND).unwrap();
    assert_eq!(collect(folder.path()), ["n\n0\n"]);
}

#[test]
fn a_job_that_is_killed_publishes_all_that_it_has_read() {
    let folder = tempdir().unwrap();
    let sink = numbers_sink(folder.path());
    let mut run = TestRun::new(job(Generate::per_second(10.0), &sink, 2)).unwrap();
    run.advance(SECOND * 5 / 2).unwrap();
    run.drain().unwrap();
    assert_numbers(&collect(folder.path()), run.emitted("numbers").len());
}

#[test]
fn a_folder_that_lacks_what_was_committed_fails_the_job() {
    let (first, second) = (tempdir().unwrap(), tempdir().unwrap());
    let job = |folder| job(Generate::per_second(10.0), &numbers_sink(folder), 1);
    let mut run = TestRun::new(job(first.path())).unwrap();
    run.advance(SECOND).unwrap();
    run.update(job(second.path())).unwrap();
    let error = run.advance(SECOND).unwrap_err().to_string();
    assert!(error.contains("reachable from every node"), "{error}");
}

#[test]
fn each_format_keeps_text_as_it_is() {
    let cases = [
        (SinkFormat::JsonLines, "{\"line\":\"a;\\\"b\\\"\"}\n"),
        (SinkFormat::Lines, "a;\"b\"\n"),
        (SinkFormat::Csv { separator: b';' }, "line\n\"a;\"\"b\"\"\"\n"),
    ];
    for (format, expected) in cases {
        let folder = tempdir().unwrap();
        let sink = FileSink::new(folder.path()).format(format).fields(["line"]);
        let one = Generate::per_second(1.0).count(1).lines(["a;\"b\""]);
        TestRun::new(job(one, &sink, 1)).unwrap().finish().unwrap();
        assert_eq!(collect(folder.path()), [expected]);
    }
}
