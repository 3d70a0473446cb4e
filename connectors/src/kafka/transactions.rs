//! Writes each checkpoint's records as one Kafka transaction.
//!
//! The records wait in the checkpoint, so a crash never leaves a transaction that must be resumed.
//! Each transaction also commits its own number, as the offset of a consumer group that is named
//! for its writer. That tells the next producer whether it went through.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use rdkafka::consumer::{Consumer as _, ConsumerGroupMetadata};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize, Serializer};
use squall_topology::{Result, Row, Streams, TaskContext, Transaction, TransactionalStore};

use super::KafkaSink;
use super::listener::{Consumer, Listener, ask_offsets, count_partitions, offset_in, serve};
use super::settings::create;
use crate::payload::Span;
use crate::remote::{Link, Server, TIMEOUT};
use crate::source::identity;

/// The most that the client library adds to a record, and some room.
const RECORD_OVERHEAD_BYTES: usize = 128;
const POLL: Duration = Duration::from_millis(1);
const OUTAGE_CHECK: Duration = Duration::from_millis(100);

/// The store of [`KafkaSink::transactional`].
pub struct TransactionalSink {
    sink: KafkaSink,
    id: Option<String>,
    max_record_bytes: usize,
    running: Option<(Link<Writer>, TaskContext)>,
}

/// One task's records of one checkpoint.
#[derive(Default, Serialize, Deserialize)]
pub struct Records {
    #[serde(serialize_with = "as_bytes")]
    buffer: Vec<u8>,
    /// Of each record's key and payload, which follow each other in the buffer.
    lengths: Vec<[Option<u32>; 2]>,
}

/// As one value, and not a number for each byte.
fn as_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl Records {
    fn spans(&self) -> impl Iterator<Item = [Span; 2]> {
        let mut end = 0;
        let mut span = move |length: u32| {
            end += length as usize;
            end - length as usize..end
        };
        self.lengths.iter().map(move |lengths| lengths.map(|length| length.map(&mut span)))
    }
}

impl TransactionalSink {
    pub(super) fn new(sink: KafkaSink, id: Option<String>) -> Self {
        Self { sink, id, max_record_bytes: 0, running: None }
    }

    fn become_writer(&mut self, number: u32, context: TaskContext) -> Result<()> {
        let id = format!("{}.{number}", self.id.clone().unwrap_or_else(|| identity(&context)));
        let link = Link::new(Writer { sink: self.sink.clone(), number, id });
        let (link, context) = self.running.insert((link, context));
        link.open(context)
    }
}

impl TransactionalStore for TransactionalSink {
    type Input<'a> = Row<'a>;
    type Writes = Records;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.sink.check(streams)
    }

    fn open(&mut self, context: &TaskContext) -> Result<()> {
        self.become_writer(context.index() as u32, context.clone())?;
        let limit = self.sink.config(&[])?.create_native_config()?.get("message.max.bytes")?;
        self.max_record_bytes = limit.parse::<usize>()? - RECORD_OVERHEAD_BYTES;
        Ok(())
    }

    fn stage(&mut self, row: Row, records: &mut Records) -> Result<()> {
        let start = records.buffer.len();
        let spans = self.sink.encoder.encode(row, &mut records.buffer).and_then(|spans| {
            // Once it is in a checkpoint, a record that Kafka refuses holds up the job.
            ensure!(
                records.buffer.len() - start <= self.max_record_bytes,
                "the record is longer than the limit of {} bytes: raise the property \
                 `message.max.bytes`, and the topic's `max.message.bytes`",
                self.max_record_bytes
            );
            Ok(spans)
        });
        let spans = spans.inspect_err(|_| records.buffer.truncate(start))?;
        records.lengths.push(spans.map(|span| span.map(|span| span.len() as u32)));
        Ok(())
    }

    fn apply(&mut self, transaction: Transaction, records: &Records) -> Result<()> {
        let (link, context) = self.running.as_ref().expect("it is open");
        // After a rebalance, a task can have the last transaction of another.
        if link.server().number != transaction.writer {
            self.become_writer(transaction.writer, context.clone())?;
        }
        let (link, _) = self.running.as_mut().expect("it is open");
        link.attempt(Instant::now(), |it| it.write(&self.sink, transaction.number as i64, records))
    }
}

struct Writer {
    sink: KafkaSink,
    number: u32,
    /// Of its transactions, and of the group that has their numbers.
    id: String,
}

impl Server for Writer {
    type Connection = Session;

    fn label(&self) -> String {
        self.sink.kafka.label()
    }

    fn connect(&self) -> Result<Session> {
        let Self { sink: KafkaSink { kafka, topic, .. }, id, .. } = self;
        let config = self.sink.config(&[("transactional.id", id)])?;
        let producer: BaseProducer<_> = create(&config, Listener::default())?;
        count_partitions(producer.client(), || producer.poll(POLL), topic)?;
        // This settles what an earlier producer left open, and shuts that producer out. So the
        // number that is read next is the last.
        producer.init_transactions(TIMEOUT).context("cannot begin its transactions")?;
        let own = [("group.id", &**id), ("enable.auto.commit", "false")];
        let mut config = kafka.config(&own)?;
        config.set("isolation.level", "read_committed");
        let consumer: Consumer = create(&config, Listener::default())?;
        count_partitions(consumer.client(), || serve(&consumer), topic)?;
        let slot = numbered(topic, 0)?;
        let last = ask_offsets(&consumer, |time| consumer.committed_offsets(slot.clone(), time))
            .with_context(|| {
                format!(
                    "cannot read the number of its last transaction from the group `{id}`. If this \
                     lasts, look for a hanging transaction with `kafka-transactions.sh`"
                )
            })?;
        let group = consumer.group_metadata().context("the client knows no group")?;
        Ok(Session {
            producer: Arc::new(producer),
            group: Arc::new(group),
            last: offset_in(&last, topic, 0),
        })
    }
}

struct Session {
    producer: Arc<BaseProducer<Listener>>,
    group: Arc<ConsumerGroupMetadata>,
    last: Option<i64>,
}

impl Session {
    fn write(&mut self, sink: &KafkaSink, number: i64, records: &Records) -> Result<()> {
        if self.last >= Some(number) || records.lengths.is_empty() {
            return Ok(());
        }
        // A connection that closed while it was idle is no outage.
        self.producer.poll(POLL);
        self.producer.client().context().forget();
        self.producer.begin_transaction()?;
        for spans in records.spans() {
            let mut record = sink.record(0, spans, &records.buffer);
            while let Err((error, again)) = self.producer.send(record) {
                ensure!(error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull), "{error}");
                self.await_deliveries(self.producer.in_flight_count() / 2)?;
                record = again;
            }
        }
        self.await_deliveries(0)?;
        self.send_number(numbered(&sink.topic, number)?)?;
        self.producer.commit_transaction(TIMEOUT)?;
        self.last = Some(number);
        Ok(())
    }

    /// The client library ignores this call's timeout, and after a broker's restart it can wait
    /// until some connection next closes (librdkafka's issues 5456 and 5511). So the call has a
    /// thread, which an outage leaves behind until then. It commits nothing, so it does no harm.
    fn send_number(&self, number: TopicPartitionList) -> Result<()> {
        let (producer, group) = (Arc::clone(&self.producer), Arc::clone(&self.group));
        let ((reply, replies), sent_at) = (sync_channel(1), Instant::now());
        thread::Builder::new().name("kafka number".into()).spawn(move || {
            _ = reply.send(producer.send_offsets_to_transaction(&number, &group, TIMEOUT));
        })?;
        loop {
            match replies.recv_timeout(OUTAGE_CHECK) {
                Err(RecvTimeoutError::Timeout) => self.producer.poll(POLL),
                reply => return Ok(reply??),
            }
            self.ensure_hope(sent_at, "it does not confirm the transaction's number")?;
        }
    }

    /// Waits until no more than `left` records are on their way.
    fn await_deliveries(&self, left: i32) -> Result<()> {
        let (listener, mut reports) = (self.producer.client().context(), Vec::new());
        let mut moved_at = Instant::now();
        while self.producer.in_flight_count() > left {
            self.producer.poll(POLL);
            listener.swap_reports(&mut reports);
            if !reports.is_empty() {
                moved_at = Instant::now();
                listener.forget();
            }
            if let Some(code) = reports.drain(..).find_map(|(_, refusal)| refusal) {
                bail!("it refuses a record: {code}");
            }
            self.ensure_hope(moved_at, "it confirms no record")?;
        }
        Ok(())
    }

    /// `silence` is the cause if the client has heard of no other.
    fn ensure_hope(&self, waiting_since: Instant, silence: &str) -> Result<()> {
        let listener = self.producer.client().context();
        if listener.is_hopeless() || waiting_since.elapsed() >= TIMEOUT {
            bail!(listener.cause().unwrap_or_else(|| silence.into()));
        }
        Ok(())
    }
}

fn numbered(topic: &str, number: i64) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, Offset::Offset(number))?;
    Ok(list)
}
