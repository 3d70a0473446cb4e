//! The records of a task's partitions, as the client library fetches them.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;
use std::time::Duration;

use anyhow::Context;
use rdkafka::consumer::Consumer as _;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use squall_topology::{Result, TaskContext, ValueRef};

use super::listener::{Consumer, Listener, offset_in};
use super::settings::create;
use super::steward::Subscription;
use crate::source::{Record, text_or_bytes};

const BURST_RECORDS: usize = 128;
const BURST_BYTES: usize = 64 << 10;

/// A partition, and its place among the feed's.
pub struct Origin {
    pub place: usize,
    topic: String,
    partition: i32,
}

pub struct KafkaRecord {
    pub origin: Rc<Origin>,
    pub offset: i64,
    timestamp: Option<i64>,
    key: Option<Box<[u8]>>,
    payload: Option<Box<[u8]>>,
}

impl KafkaRecord {
    #[inline]
    fn new(origin: &Rc<Origin>, message: &BorrowedMessage) -> Self {
        Self {
            origin: Rc::clone(origin),
            offset: message.offset(),
            timestamp: message.timestamp().to_millis(),
            key: message.key().map(Box::from),
            payload: message.payload().map(Box::from),
        }
    }
}

impl Record for KafkaRecord {
    const DETAILS: &[&str] = &["key", "topic", "partition", "offset", "timestamp"];

    #[inline]
    fn payload(&self) -> Option<&[u8]> {
        self.payload.as_deref()
    }

    #[inline]
    fn detail(&self, index: usize) -> ValueRef<'_> {
        match index {
            0 => text_or_bytes(self.key.as_deref()),
            1 => ValueRef::Text(&self.origin.topic),
            2 => ValueRef::Int(self.origin.partition.into()),
            3 => ValueRef::Int(self.offset),
            _ => self.timestamp.map_or(ValueRef::Null, ValueRef::Int),
        }
    }

    fn origin(&self) -> String {
        let Origin { topic, partition, .. } = &*self.origin;
        format!("offset {} of partition {partition} of `{topic}`", self.offset)
    }
}

/// One partition's own queue, in a feed that merges.
struct Strand {
    queue: PartitionQueue<Listener>,
    /// Set whenever the queue may hold something.
    stirred: Arc<AtomicBool>,
    /// Polled, and not yet merged.
    taken: VecDeque<KafkaRecord>,
    /// The broker had no more when it last answered.
    at_end: bool,
}

impl Strand {
    fn take_more(&mut self, origin: &Rc<Origin>) -> KafkaResult<()> {
        let Self { queue, stirred, taken, at_end } = self;
        // Freed together, or this thread and the client's would take turns at the allocator's lock.
        let (mut messages, mut bytes) = (Vec::new(), 0);
        while messages.len() < BURST_RECORDS && bytes < BURST_BYTES && stirred.load(SeqCst) {
            let Some(polled) = queue.poll(Duration::ZERO).or_else(|| {
                // Something may have come between that poll and this.
                stirred.store(false, SeqCst);
                queue.poll(Duration::ZERO).inspect(|_| stirred.store(true, SeqCst))
            }) else {
                break;
            };
            *at_end = matches!(polled, Err(KafkaError::PartitionEOF(_)));
            if !*at_end {
                let message = messages.push_mut(polled?);
                bytes += message.payload_len() + message.key_len();
                taken.push_back(KafkaRecord::new(origin, message));
            }
        }
        Ok(())
    }
}

pub struct Feed {
    /// If the job goes by event time, partitions are merged by their records' timestamps.
    /// Otherwise one with a backlog would fall behind the watermark of the rest, and be late.
    strands: Option<Vec<Strand>>,
    consumer: Arc<Consumer>,
    origins: Vec<Rc<Origin>>,
    /// The place of the last record's partition, which the next is likely to share.
    last: usize,
    waker: Waker,
}

impl Feed {
    pub fn open(subscription: &Subscription, skips: bool, context: &TaskContext) -> Result<Self> {
        let merges = context.plan().components.iter().any(|it| it.event_time.is_some());
        let common = [
            ("group.id", &*subscription.group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", if skips { "earliest" } else { "error" }),
            // The default of a second would starve a task that empties its queue sooner.
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.max.bytes", "8388608"),
        ];
        let queues: &[_] = match merges {
            // These limits are then for each partition. An end is reported by an empty fetch.
            true => &[
                ("queued.max.messages.kbytes", "4096"),
                ("queued.min.messages", "20000"),
                ("enable.partition.eof", "true"),
                ("fetch.wait.max.ms", "50"),
            ],
            false => &[("queued.max.messages.kbytes", "16384")],
        };
        let config = subscription.kafka.config(&[&common, queues].concat())?;
        let mut consumer: Consumer = create(&config, Listener::for_task(context))?;
        let (waker, copy) = (context.waker().clone(), context.waker().clone());
        consumer.set_nonempty_callback(move || copy.wake_by_ref());
        let (strands, consumer) = (merges.then(Vec::new), Arc::new(consumer));
        Ok(Self { strands, consumer, origins: Vec::new(), last: 0, waker })
    }

    /// The partition takes the next place.
    pub fn add(&mut self, topic: &str, partition: i32, offset: i64) -> Result<()> {
        // Before the assignment, so that no record goes to the common queue.
        if let Some(strands) = &mut self.strands {
            let queue = self.consumer.split_partition_queue(topic, partition);
            let mut queue = queue.context("the client has no queue for a partition")?;
            let (stirred, waker) = (Arc::<AtomicBool>::default(), self.waker.clone());
            let flag = Arc::clone(&stirred);
            queue.set_nonempty_callback(move || {
                flag.store(true, SeqCst);
                waker.wake_by_ref();
            });
            strands.push(Strand { queue, stirred, taken: VecDeque::new(), at_end: false });
        }
        let place = self.origins.len();
        self.origins.push(Rc::new(Origin { place, topic: topic.to_owned(), partition }));
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(offset))?;
        Ok(self.consumer.incremental_assign(&list)?)
    }

    /// After `None`, the task is woken when there is more.
    #[inline]
    pub fn poll(&mut self) -> KafkaResult<Option<KafkaRecord>> {
        if let Some(strands) = &mut self.strands
            && let Some(record) = merge(strands, &self.origins)?
        {
            return Ok(Some(record));
        }
        let Some(message) = self.consumer.poll(Duration::ZERO).transpose()? else {
            return Ok(None);
        };
        let (topic, partition) = (message.topic(), message.partition());
        let is_its = |origin: &Rc<Origin>| origin.partition == partition && origin.topic == topic;
        if !is_its(&self.origins[self.last]) {
            self.last = self.origins.iter().position(is_its).expect("its partition was assigned");
        }
        Ok(Some(KafkaRecord::new(&self.origins[self.last], &message)))
    }

    /// By place: an offset before which there is no more to poll. It passes what is not a record,
    /// such as the marker that ends a transaction.
    pub fn reached(&self) -> Vec<Option<i64>> {
        let positions = self.consumer.position().unwrap_or_default();
        let reached = self.origins.iter().map(|origin| {
            let head =
                self.strands.as_ref().and_then(|strands| strands[origin.place].taken.front());
            head.map(|head| head.offset).or(offset_in(&positions, &origin.topic, origin.partition))
        });
        reached.collect()
    }

    pub fn last_error(&self) -> Option<String> {
        self.consumer.client().context().cause()
    }
}

/// The earliest record of all, unless a partition that is not at its end has yet to show its own.
#[inline]
fn merge(strands: &mut [Strand], origins: &[Rc<Origin>]) -> KafkaResult<Option<KafkaRecord>> {
    let mut is_known = true;
    let mut earliest: Option<(Option<i64>, &mut Strand)> = None;
    for (strand, origin) in strands.iter_mut().zip(origins) {
        if strand.taken.is_empty() {
            strand.take_more(origin)?;
        }
        match strand.taken.front().map(|record| record.timestamp) {
            Some(time) if earliest.as_ref().is_some_and(|(least, _)| *least <= time) => {}
            Some(time) => earliest = Some((time, strand)),
            None => is_known &= strand.at_end,
        }
    }
    Ok(earliest.filter(|_| is_known).and_then(|(_, strand)| strand.taken.pop_front()))
}
