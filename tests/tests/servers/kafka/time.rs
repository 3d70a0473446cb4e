use std::time::Duration;

use rdkafka::producer::BaseRecord;
use squall::connectors::kafka::KafkaSpout;
use squall::connectors::source::{Decoding, Format};
use squall::prelude::*;
use squall::testing::TestRun;
use squall::{Measure, Measures};

use super::{broker, spout};
use crate::gate::drive;

/// Counts the records of each second, by their timestamps.
fn counter(spout: impl Fn() -> KafkaSpout + Send + Sync + 'static, tasks: u32) -> Result<TestRun> {
    let mut job = Topology::new("windows");
    job.spout("in", move || spout().decoding(Decoding::new(Format::Bytes).details(["timestamp"])))
        .parallelism(tasks)
        .event_time(EventTime::new("timestamp", Duration::ZERO));
    let seconds = || Windows::tumbling(Duration::from_secs(1)).by_event_time("timestamp");
    job.bolt("count", move || Windowed::new(seconds(), Measures::new([("n", Measure::Count)])))
        .global("in");
    TestRun::new(job)
}

fn window(second: i64, count: i64) -> Vec<Value> {
    [1000 * second, 1000 * (second + 1), count].map(Value::Int).into()
}

#[test]
fn windows_close_with_three_readers_of_two_partitions_of_which_one_is_silent() -> Result<()> {
    let kafka = broker();
    kafka.create_topic("half-silent", 2, &[]);
    kafka.produce_with(|send| {
        for at in [1100, 1900, 2500, 3000] {
            send(BaseRecord::to("half-silent").partition(1).payload("").timestamp(at));
        }
    });
    let mut run = counter(spout(&kafka, "half-silent"), 3)?;
    drive(&mut run, "two windows", |run| run.emitted("count").len() == 2);
    assert_eq!(run.emitted("count"), [window(1, 2), window(2, 1)]);
    Ok(())
}

#[test]
fn no_record_is_late_when_one_task_reads_the_backlogs_of_several_partitions() -> Result<()> {
    let kafka = broker();
    kafka.create_topic("backlog", 4, &[]);
    // Several fetches for each, and the last partition stays empty.
    let padding = "x".repeat(2000);
    kafka.produce_with(|send| {
        for at in 1000..7000 {
            let record = BaseRecord::to("backlog").payload(&*padding);
            send(record.partition(at % 3).timestamp(at.into()));
        }
    });
    let spout = spout(&kafka, "backlog");
    let mut run = counter(move || spout().follow(false), 1)?;
    run.finish()?;
    assert_eq!(run.emitted("count"), Vec::from_iter((1..7).map(|second| window(second, 1000))));
    Ok(())
}
