use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Message, Offset, TopicPartitionList};
use squall_tests::{KafkaServer, Server};

use super::{LINE, beside_client, run_bolt, run_spout, timed};
use crate::Bench;
use crate::report::Row;

const RECORDS: u64 = 10_000_000;
const PATIENCE: Duration = Duration::from_secs(60);
/// That of a job's checkpoints.
const TRANSACTION_INTERVAL: Duration = Duration::from_secs(1);

struct Rig<'a> {
    bench: &'a Bench,
    kafka: KafkaServer,
    topics: Cell<u32>,
}

pub fn start() -> (Server, KafkaServer) {
    KafkaServer::start(&["-Xmx1g", "-XX:+UseParallelGC"])
}

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let (_broker, kafka) = start();
    let rig = Rig { bench, kafka, topics: Cell::new(0) };
    Ok(vec![rig.sink("at-least-once")?, rig.sink("exactly-once")?, rig.spout()?])
}

impl Rig<'_> {
    /// Its groups and transactions take the topic's name.
    fn on_new_topic(&self, work: impl FnOnce(&str) -> Result<f64>) -> Result<f64> {
        let topic = format!("topic-{}", self.topics.replace(self.topics.get() + 1));
        self.kafka.create_topic(&topic, 1, &[("file.delete.delay.ms", "0")]);
        let seconds = work(&topic)?;
        self.kafka.delete_topic(&topic);
        Ok(seconds)
    }

    fn sink(&self, guarantee: &str) -> Result<Row> {
        let filling = |count: u64, write: &dyn Fn(&str) -> Result<f64>| {
            self.on_new_topic(|topic| {
                let (seconds, mut found) = (write(topic)?, 0);
                self.kafka
                    .scan(topic, |it| found += u64::from(it.payload() == Some(LINE.as_bytes())));
                ensure!(found == count, "{found} of {count} records were written");
                Ok(seconds)
            })
        };
        let ours = |count| {
            filling(count, &|topic| {
                let with =
                    format!("brokers: '{}', topic: {topic}, value: line", self.kafka.address);
                run_bolt(self.bench, guarantee, count, ("kafka", &with))
            })
        };
        let in_transactions = guarantee == "exactly-once";
        let theirs = |count| {
            filling(count, &|topic| Ok(timed(|| self.write(topic, count, in_transactions))?.1))
        };
        let name = format!("kafka sink, {guarantee}");
        beside_client(self.bench, (&name, "rdkafka"), RECORDS, ours, theirs)
    }

    fn write(&self, topic: &str, count: u64, in_transactions: bool) -> Result<()> {
        let mut config = self.kafka.config();
        config.set("enable.idempotence", "true");
        config.extend(in_transactions.then(|| ("transactional.id".into(), topic.into())));
        let (producer, mut left): (BaseProducer, _) = (config.create()?, count);
        if in_transactions {
            producer.init_transactions(PATIENCE)?;
        }
        while left > 0 {
            let began = Instant::now();
            in_transactions.then(|| producer.begin_transaction()).transpose()?;
            while left > 0 && !(in_transactions && began.elapsed() >= TRANSACTION_INTERVAL) {
                let record = || BaseRecord::<(), _>::to(topic).payload(LINE);
                let sent =
                    (0..left.min(1000)).take_while(|_| producer.send(record()).is_ok()).count();
                producer.poll(Duration::from_millis((sent == 0).into()));
                left -= sent as u64;
            }
            // `flush` would wait in steps of a tenth of a second.
            while producer.in_flight_count() > 0 {
                producer.poll(Duration::from_millis(1));
            }
            in_transactions.then(|| producer.commit_transaction(PATIENCE)).transpose()?;
        }
        Ok(())
    }

    fn spout(&self) -> Result<Row> {
        let reading = |count: u64, read: &dyn Fn(&str) -> Result<f64>| {
            self.on_new_topic(|topic| {
                self.write(topic, count, false)?;
                let (seconds, committed) = (read(topic)?, self.kafka.committed(topic, topic));
                ensure!(committed == [Some(count as i64)], "{committed:?} of {count} were read");
                Ok(seconds)
            })
        };
        let ours = |count| {
            reading(count, &|topic| {
                let with =
                    format!("brokers: '{}', topic: {topic}, group: {topic}", self.kafka.address);
                run_spout(self.bench, ("kafka", &with))
            })
        };
        let theirs = |count| reading(count, &|topic| Ok(timed(|| self.read(topic, count))?.1));
        beside_client(self.bench, ("kafka spout", "rdkafka"), RECORDS, ours, theirs)
    }

    fn read(&self, topic: &str, count: u64) -> Result<()> {
        let mut config = self.kafka.config();
        config.set("group.id", topic).set("enable.auto.commit", "false");
        config.set("enable.auto.offset.store", "false").set("fetch.queue.backoff.ms", "5");
        let (consumer, mut partition): (BaseConsumer, _) =
            (config.create()?, TopicPartitionList::new());
        partition.add_partition_offset(topic, 0, Offset::Offset(0))?;
        consumer.assign(&partition)?;
        for _ in 0..count {
            let record = consumer.poll(PATIENCE).context("a record is missing")??;
            ensure!(record.payload_view() == Some(Ok(LINE)), "a record is wrong");
        }
        partition.set_all_offsets(Offset::Offset(count as i64))?;
        Ok(consumer.commit(&partition, CommitMode::Sync)?)
    }
}
