//! Writes tuples to a topic, and acks each on delivery.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use squall_topology::{
    Bolt, Kept, Output, Readiness, Result, Row, Streams, TaskContext, Transactional,
};

use super::listener::{Listener, Report, count_partitions};
use super::settings::create;
use super::{Kafka, TransactionalSink};
use crate::payload::{Encoder, Span};

/// The most that a task has on its way to the brokers.
const MAX_RECORDS: usize = 1 << 16;
const MAX_BYTES: usize = 16 << 20;
/// With no delivery for this long, the task is held up.
const STALL: Duration = Duration::from_secs(2);
const SHORTEST_POLL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

/// What to write to a topic. [`Self::acking`] or [`Self::transactional`] makes the bolt.
///
/// A record's value is the tuple as a JSON object, unless [`Self::value`] names a field. A field's
/// text and bytes are written as they are, a null as nothing, and other values as JSON.
#[derive(Clone)]
pub struct KafkaSink {
    pub(super) kafka: Kafka,
    pub(super) topic: String,
    pub(super) encoder: Encoder,
    compression: Compression,
}

impl KafkaSink {
    pub fn new(kafka: Kafka, topic: impl Into<String>) -> Self {
        Self {
            kafka,
            topic: topic.into(),
            encoder: Encoder::default(),
            compression: Compression::None,
        }
    }

    /// The field that gives a record its key, and so its partition, as in Kafka's Java client.
    pub fn key(mut self, field: &str) -> Self {
        self.encoder.key = Some(field.into());
        self
    }

    pub fn value(mut self, field: &str) -> Self {
        self.encoder.value = Some(field.into());
        self
    }

    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// At least once: a tuple is acked when every in-sync replica has its record.
    pub fn acking(self) -> AckingSink {
        let (running, flights, first, bytes, buffer, reports, moved_at) = Default::default();
        AckingSink { sink: self, running, flights, first, bytes, buffer, reports, moved_at }
    }

    /// Exactly once, in an exactly-once job: each checkpoint's records are one Kafka transaction.
    /// `id` must be this bolt's alone in the Kafka cluster, and the same each time that it runs.
    /// The default is its [identity](crate::source::identity).
    pub fn transactional(self, id: Option<String>) -> Transactional<TransactionalSink> {
        Transactional::new(TransactionalSink::new(self, id))
    }

    pub(super) fn check(&self, streams: &Streams) -> Result<()> {
        self.kafka.check(std::slice::from_ref(&self.topic))?;
        self.encoder.check(streams)
    }

    pub(super) fn config(&self, own: &[(&str, &str)]) -> Result<ClientConfig> {
        let compression = format!("{:?}", self.compression).to_lowercase();
        let common = [
            ("enable.idempotence", "true"),
            ("partitioner", "murmur2_random"),
            ("compression.type", &compression),
        ];
        self.kafka.config(&[&common, own].concat())
    }

    #[inline]
    pub(super) fn record<'a>(
        &'a self,
        number: usize,
        [key, payload]: [Span; 2],
        buffer: &'a [u8],
    ) -> BaseRecord<'a, [u8], [u8], usize> {
        let (key, payload) = (key.map(|span| &buffer[span]), payload.map(|span| &buffer[span]));
        BaseRecord { key, payload, ..BaseRecord::with_opaque_to(&self.topic, number) }
    }
}

/// The bolt of [`KafkaSink::acking`]. The client library batches, and retries through an outage.
pub struct AckingSink {
    sink: KafkaSink,
    running: Option<(BaseProducer<Listener>, TaskContext)>,
    /// Each tuple from the oldest that is undelivered on, with its bytes.
    flights: VecDeque<(Option<Kept>, usize)>,
    /// The number of the first of them.
    first: usize,
    bytes: usize,
    buffer: Vec<u8>,
    reports: Vec<Report>,
    /// When a record was last delivered, or the first of the present ones sent.
    moved_at: Option<Instant>,
}

/// Takes the client's news on this thread, which so frees the records that it allocated.
fn serve(producer: &BaseProducer<Listener>) {
    // A poll takes one event, and does not say whether there was any.
    (0..16).for_each(|_| producer.poll(Duration::ZERO));
}

impl Bolt for AckingSink {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.sink.check(streams)
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        let connect = || {
            let config = self.sink.config(&[("message.timeout.ms", "0")])?;
            let producer: BaseProducer<_> = create(&config, Listener::default())?;
            count_partitions(producer.client(), || serve(&producer), &self.sink.topic)?;
            anyhow::Ok(producer)
        };
        let producer = connect().with_context(|| self.sink.kafka.label());
        self.running =
            Some((producer.inspect_err(|why| context.set_trouble(why))?, context.clone()));
        context.clear_trouble();
        context.waker().wake_by_ref();
        Ok(())
    }

    #[inline]
    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        let (producer, _) = self.running.as_ref().expect("it is prepared");
        self.buffer.clear();
        let spans = self.sink.encoder.encode(row, &mut self.buffer)?;
        let record = self.sink.record(self.first + self.flights.len(), spans, &self.buffer);
        if let Err((error, _)) = producer.send(record) {
            // It may be the client that has failed, which `wake` finds out.
            out.wake_after(Duration::ZERO);
            bail!("{} refuses the record: {error}", self.sink.kafka.label());
        }
        if self.flights.is_empty() {
            self.moved_at = Some(out.now());
            out.wake_after(SHORTEST_POLL);
        }
        self.flights.push_back((Some(out.keep()), self.buffer.len()));
        self.bytes += self.buffer.len();
        Ok(())
    }

    fn wake(&mut self, out: &mut Output) -> Result<()> {
        let Some((producer, context)) = &self.running else { return Ok(()) };
        let (listener, label) = (producer.client().context(), || self.sink.kafka.label());
        serve(producer);
        listener.swap_reports(&mut self.reports);
        if !self.reports.is_empty() {
            self.moved_at = Some(out.now());
            listener.forget();
            context.clear_trouble();
        }
        for (number, refusal) in self.reports.drain(..) {
            let kept = self.flights[number - self.first].0.take().expect("one report a record");
            match refusal {
                None => kept.ack(),
                Some(code) => kept.fail(format!("{} refuses the record: {code}", label())),
            }
        }
        while let Some((_, bytes)) = self.flights.pop_front_if(|(kept, _)| kept.is_none()) {
            (self.first, self.bytes) = (self.first + 1, self.bytes - bytes);
        }
        if let Some((_, cause)) = producer.client().fatal_error() {
            bail!("{}: {cause}", label());
        }
        let Some(moved_at) = self.moved_at.filter(|_| !self.flights.is_empty()) else {
            out.wake_after(STALL);
            return Ok(());
        };
        let waited = out.now() - moved_at;
        if waited >= STALL {
            let cause = listener.cause().unwrap_or_else(|| "it confirms no record".into());
            context.set_trouble(format_args!("{}: {cause}", label()));
            self.flights.iter().flat_map(|(kept, _)| kept).for_each(Kept::extend_timeout);
        }
        out.wake_after((waited / 8).clamp(SHORTEST_POLL, STALL));
        Ok(())
    }

    #[inline]
    fn readiness(&self) -> Readiness {
        match self.flights.len() {
            0 => Readiness::Ready,
            1..MAX_RECORDS if self.bytes < MAX_BYTES => Readiness::Working,
            _ => Readiness::Full,
        }
    }
}
