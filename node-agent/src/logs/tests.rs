use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use squall_protocol::job::LogChunk;

use super::retention::MIN_SEGMENT_BYTES;
use super::*;

fn writer(directory: &Path, slot: u32) -> Writer {
    let (directory, launch) = (directory.to_owned(), format!("{slot}-1-1"));
    Writer::new(Source { directory, launch, role: ContainerRole::Worker, slot })
}

fn read_new(reader: &mut Reader) -> Vec<LogChunk> {
    reader.look_at_all().unwrap();
    let batches = std::iter::repeat_with(|| reader.next_batch().unwrap());
    batches.take_while(|batch| !batch.is_empty()).flatten().collect()
}

fn read_all(directory: &Path) -> Vec<LogChunk> {
    read_new(&mut Reader::new(directory.to_owned(), None))
}

fn slots(directory: &Path) -> Vec<u32> {
    read_all(directory).iter().map(|chunk| chunk.slot).collect()
}

proptest! {
    #[test]
    fn a_reader_gets_each_line_once_and_in_order_whenever_it_looks(
        writes in prop::collection::vec((0..3_u32, any::<bool>(), "[a-z]{0,9}\n", any::<bool>()), 0..40)
    ) {
        let job = tempfile::tempdir().unwrap();
        let mut writers = [0, 1, 2].map(|slot| writer(job.path(), slot));
        let (mut reader, mut chunks) = (Reader::new(job.path().into(), None), Vec::new());
        for (slot, stderr, line, look) in &writes {
            writers[*slot as usize].write(*stderr, line.as_bytes()).unwrap();
            if *look {
                chunks.extend(read_new(&mut reader));
            }
        }
        chunks.extend(read_new(&mut reader));
        prop_assert!(read_all(job.path()).is_sorted_by_key(|chunk| chunk.at));
        for slot in 0..3 {
            let read = chunks.iter().filter(|it| it.slot == slot).map(|it| (it.stderr, &it.bytes[..]));
            let written = writes.iter().filter(|it| it.0 == slot).map(|it| (it.1, it.2.as_bytes()));
            prop_assert!(read.eq(written));
        }
    }
}

#[test]
fn a_segment_cut_anywhere_yields_only_its_whole_records() {
    let job = tempfile::tempdir().unwrap();
    let mut writer = writer(job.path(), 0);
    writer.write(false, b"one\n").and(writer.write(false, b"two\n")).unwrap();
    let path = job.path().join("0-1-1.00000000");
    let whole = fs::read(&path).unwrap();
    for length in 0..=whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        let records = length.saturating_sub(SegmentHeader::BYTES) / (RecordHeader::BYTES + 4);
        assert_eq!(read_all(job.path()).len(), records);
    }
}

#[test]
fn the_stored_format_is_read_and_filtered_by_time() {
    let job = tempfile::tempdir().unwrap();
    let segment = b"SQL\x01\x02\x07\0\0\0\xb8\x0b\0\0\0\0\0\0\x03\0\0\0\x01hi\n";
    fs::write(job.path().join("1-1-1.00000000"), segment).unwrap();
    let (role, bytes) = (ContainerRole::Task, b"hi\n".to_vec());
    let since = |millis| read_new(&mut Reader::new(job.path().into(), Some(millis)));
    assert_eq!(since(3), [LogChunk { at: 3, role, slot: 7, stderr: true, bytes }]);
    assert_eq!(since(4), []);
}

#[test]
fn a_flood_keeps_only_its_newest_lines_however_long() {
    let job = tempfile::tempdir().unwrap();
    let mut writer = writer(job.path(), 0);
    for fill in 0..7 {
        writer.write(false, &vec![fill; MAX_LINE_BYTES]).unwrap();
    }
    let kept: Vec<_> =
        read_all(job.path()).iter().map(|it| (it.bytes[0], it.bytes.len())).collect();
    assert_eq!(kept, [3, 4, 5, 6].map(|fill| (fill, MAX_LINE_BYTES)));
}

#[tokio::test]
async fn a_follower_is_told_which_segment_grew() {
    let root = tempfile::tempdir().unwrap();
    let (followers, job) = (Followers::new().unwrap(), root.path().join("1"));
    let mut follower = followers.follow(&job).unwrap();
    drop(followers.follow(&job).unwrap());
    writer(&job, 4).write(false, b"x\n").unwrap();
    tokio::select! {
        grown = follower.grown() => assert_eq!(grown, Some(["4-1-1.00000000".to_owned()].into())),
        error = followers.dispatch() => panic!("{error}"),
    }
    drop(follower);
    assert!(followers.directories().is_empty());
}

#[test]
fn the_largest_job_loses_its_oldest_logs_but_not_those_being_written() {
    let root = tempfile::tempdir().unwrap();
    let (quiet, noisy) = (root.path().join("1"), root.path().join("2"));
    writer(&quiet, 0).write(false, b"x\n").unwrap();
    (1..=6).for_each(|slot| writer(&noisy, slot).write(false, b"x\n").unwrap());
    let sweep = |job_segments: u64, node_segments: u64| {
        let [job_bytes, node_bytes] =
            [job_segments, node_segments].map(|it| it * MIN_SEGMENT_BYTES);
        let retention = Retention { job_bytes, node_bytes, ..Retention::default() };
        let live = ["1-1-1".to_owned()].into();
        retention.sweep(root.path(), &BTreeSet::new(), &live, SystemTime::now()).unwrap();
        (slots(&quiet), BTreeSet::from_iter(slots(&noisy)))
    };
    assert_eq!(sweep(4, 100), (vec![0], [1, 4, 5, 6].into()));
    assert_eq!(sweep(4, 3), (vec![0], [1, 6].into()));
}

#[test]
fn logs_outlive_their_job_for_a_while() {
    let root = tempfile::tempdir().unwrap();
    let (ended, running) = (root.path().join("1"), root.path().join("2"));
    for job in [&ended, &running] {
        writer(job, 0).write(false, b"x\n").unwrap();
    }
    let retention = Retention::default();
    let sweep_after = |time| {
        let (in_use, now) = ([running.clone()].into(), SystemTime::now() + time);
        retention.sweep(root.path(), &in_use, &BTreeSet::new(), now).unwrap();
        (ended.exists(), slots(&running))
    };
    assert_eq!(sweep_after(Duration::from_secs(3600)), (true, vec![0]));
    assert_eq!(sweep_after(retention.keep * 2), (false, vec![0]));
}
