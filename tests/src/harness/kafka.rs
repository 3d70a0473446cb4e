//! What a test does at a Kafka broker, as a user's other programs would.

use std::path::PathBuf;
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::{wait_for, wait_until};

const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

/// Where a broker listens.
#[derive(Clone)]
pub struct KafkaServer {
    /// No TLS and no login.
    pub address: String,
    /// TLS, and the user [`Self::USER`] by any mechanism.
    pub sasl_address: String,
    /// TLS, for clients with a certificate.
    pub mutual_address: String,
    /// It has the certificates, and the logs under `data`.
    pub folder: PathBuf,
}

impl KafkaServer {
    pub const USER: &str = "ada";
    pub const PASSWORD: &str = "analytical-engine";

    pub(super) fn answers(&self) -> bool {
        self.consumer("probe").fetch_metadata(None, 20 * POLL).is_ok()
    }

    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address).set("allow.auto.create.topics", "false");
        config
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    pub fn create_topic(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(1));
        new.config = settings.to_vec();
        let options = AdminOptions::new().operation_timeout(Some(PATIENCE));
        block_on(self.admin().create_topics([&new], &options)).unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, partitions);
    }

    pub fn grow_topic(&self, topic: &str, partitions: i32) {
        let more = NewPartitions::new(topic, partitions as usize);
        let options = AdminOptions::new().operation_timeout(Some(PATIENCE));
        block_on(self.admin().create_partitions([&more], &options)).unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, partitions);
    }

    pub fn delete_topic(&self, topic: &str) {
        let deleted = block_on(self.admin().delete_topics(&[topic], &AdminOptions::new()));
        deleted.unwrap().remove(0).unwrap();
    }

    /// As retention does to the first partition.
    pub fn delete_before(&self, topic: &str, offset: i64) {
        let list = partitions(topic, 1, Offset::Offset(offset));
        block_on(self.admin().delete_records(&list, &AdminOptions::new())).unwrap();
    }

    fn wait_for_partitions(&self, topic: &str, count: i32) {
        let consumer = self.consumer("probe");
        wait_until("the topic's partitions", || {
            self.partitions(&consumer, topic) == count
                && (0..count).all(|it| consumer.fetch_watermarks(topic, it, PATIENCE).is_ok())
        });
    }

    fn partitions(&self, consumer: &BaseConsumer, topic: &str) -> i32 {
        let metadata = wait_for("metadata", || consumer.fetch_metadata(Some(topic), PATIENCE).ok());
        metadata.topics()[0].partitions().len() as i32
    }

    /// Writes each value to its partition, and returns once the broker has them all.
    pub fn produce(&self, topic: &str, records: impl IntoIterator<Item = (i32, String)>) {
        self.produce_with(|send| {
            for (partition, value) in records {
                send(BaseRecord::to(topic).partition(partition).payload(&value));
            }
        });
    }

    pub fn produce_with(&self, write: impl FnOnce(&dyn Fn(BaseRecord<str, str>))) {
        let producer: BaseProducer =
            self.config().set("enable.idempotence", "true").create().unwrap();
        write(&|mut record| {
            while let Err((error, again)) = producer.send(record) {
                assert!(producer.in_flight_count() > 0, "{error}");
                producer.poll(Duration::from_millis(1));
                record = again;
            }
        });
        producer.flush(PATIENCE).unwrap();
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        let mut config = self.config();
        config.set("group.id", group).set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        config.set("fetch.queue.backoff.ms", "5").create().unwrap()
    }

    /// Kafka confirms a commit before it has marked it in the partitions, where readers look.
    fn wait_for_markers(&self, reader: &BaseConsumer, topic: &str, partitions: i32) {
        let eager = self.config().set("isolation.level", "read_uncommitted").create().unwrap();
        for partition in 0..partitions {
            let end = |of: &BaseConsumer| {
                wait_for("an end", || of.fetch_watermarks(topic, partition, PATIENCE).ok()).1
            };
            let written = end(&eager);
            wait_until("the topic's transactions to end", || end(reader) >= written);
        }
    }

    /// Shows `each` the topic's committed records.
    pub fn scan(&self, topic: &str, mut each: impl FnMut(OwnedMessage)) {
        let consumer = self.consumer("reader");
        let count = self.partitions(&consumer, topic);
        self.wait_for_markers(&consumer, topic, count);
        consumer.assign(&partitions(topic, count, Offset::Beginning)).unwrap();
        let mut open = Vec::from_iter(0..count);
        while !open.is_empty() {
            match consumer.poll(PATIENCE).expect("a record or an end") {
                Ok(message) => each(message.detach()),
                Err(KafkaError::PartitionEOF(ended)) => open.retain(|&it| it != ended),
                Err(error) => panic!("cannot read {topic}: {error}"),
            }
        }
    }

    /// The values of the topic's committed records.
    pub fn values(&self, topic: &str) -> Vec<String> {
        let mut values = Vec::new();
        self.scan(topic, |it| values.push(it.payload_view::<str>().unwrap().unwrap().to_owned()));
        values
    }

    /// By partition.
    pub fn committed(&self, group: &str, topic: &str) -> Vec<Option<i64>> {
        let consumer = self.consumer(group);
        let all = partitions(topic, self.partitions(&consumer, topic), Offset::Invalid);
        let list = wait_for("offsets", || consumer.committed_offsets(all.clone(), PATIENCE).ok());
        list.elements().iter().map(|it| it.offset().to_raw().filter(|&raw| raw >= 0)).collect()
    }
}

fn partitions(topic: &str, count: i32, offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_range(topic, 0, count - 1);
    list.set_all_offsets(offset).unwrap();
    list
}
