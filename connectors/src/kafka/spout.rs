use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::ensure;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use squall_topology::{
    Failure, Next, Positions, Result, Spout, SpoutOutput, Streams, TaskContext, fatal,
};
use xxhash_rust::xxh3::xxh3_64;

use super::feed::{Feed, KafkaRecord};
use super::steward::{Share, Steward, Subscription, position_key};
use super::{Kafka, Start};
use crate::source::{Decoding, Intake};

/// Emits the records of some topics, whose partitions its tasks share.
///
/// It resumes at the job's positions, or else at its group's offsets. It commits to the group only
/// what is acked and, in a job with state, checkpointed. A record's details are `key`, `topic`,
/// `partition`, `offset` and `timestamp`.
pub struct KafkaSpout {
    subscription: Subscription,
    stops_at_end: bool,
    skips_gaps: bool,
    intake: Intake<KafkaRecord>,
    /// In the order of the feed's.
    partitions: Vec<Partition>,
    running: Option<(Feed, Steward)>,
}

struct Partition {
    share: Arc<Share>,
    key: String,
    /// Added to an offset, it gives an id that is the same in every run.
    id_base: u64,
    /// The lowest offset that has yet to be emitted.
    next: i64,
    /// Where to stop.
    end: i64,
    saved: i64,
}

impl KafkaSpout {
    /// No other program may be using the consumer group.
    pub fn new(
        kafka: Kafka,
        topics: impl IntoIterator<Item = impl Into<String>>,
        group: impl Into<String>,
    ) -> Self {
        let mut topics = Vec::from_iter(topics.into_iter().map(Into::into));
        topics.sort();
        topics.dedup();
        Self {
            subscription: Subscription {
                kafka,
                topics,
                group: group.into(),
                start: Start::Earliest,
            },
            stops_at_end: false,
            skips_gaps: false,
            intake: Intake::new(Decoding::default()),
            partitions: Vec::new(),
            running: None,
        }
    }

    pub fn decoding(self, decoding: Decoding) -> Self {
        Self { intake: Intake::new(decoding), ..self }
    }

    pub fn start(mut self, start: Start) -> Self {
        self.subscription.start = start;
        self
    }

    /// With `false`, it ends where its partitions ended when its task began.
    pub fn follow(self, follows: bool) -> Self {
        Self { stops_at_end: !follows, ..self }
    }

    /// Whether it goes on when unread records have been deleted, or are unreadable. Otherwise that
    /// fails the job.
    pub fn skip_gaps(self, skips_gaps: bool) -> Self {
        Self { skips_gaps, ..self }
    }

    fn take_news(&mut self) -> Result<()> {
        let Some((feed, steward)) = &mut self.running else { return Ok(()) };
        let Some(found) = steward.news() else { return Ok(()) };
        for share in found {
            let (key, next) =
                (position_key(&share.topic, share.partition), share.done.load(Relaxed));
            feed.add(&share.topic, share.partition, next)
                .map_err(|error| fatal(format_args!("cannot read {key}: {error}")))?;
            let end = if self.stops_at_end { share.first_end.max(next) } else { i64::MAX };
            let id_base = xxh3_64(key.as_bytes());
            self.partitions.push(Partition { share, key, id_base, next, end, saved: next });
        }
        self.pass_markers();
        Ok(())
    }

    /// Moves each partition past the offsets that turned out to hold no record.
    fn pass_markers(&mut self) {
        let Some((feed, _)) = &self.running else { return };
        for (partition, reached) in self.partitions.iter_mut().zip(feed.reached()) {
            let reached = reached.unwrap_or_default().min(partition.end);
            if reached > partition.next {
                // If all before them is done, so are they, though no save may follow.
                if partition.share.done.load(Relaxed) == partition.next {
                    partition.share.done.store(reached, Relaxed);
                    partition.saved = reached;
                }
                partition.next = reached;
            }
        }
    }

    fn is_at_end(&self) -> bool {
        self.stops_at_end && self.partitions.iter().all(|it| it.next >= it.end)
    }

    #[inline]
    fn offer(&mut self, record: KafkaRecord, out: &mut SpoutOutput) -> Result<()> {
        let partition = &mut self.partitions[record.origin.place];
        if record.offset >= partition.end {
            partition.next = partition.end;
            return Ok(());
        }
        if record.offset < partition.next {
            // The log has been cut back, and records that are still held may have these offsets.
            partition.id_base = partition.id_base.wrapping_add(partition.next as u64);
        }
        partition.next = record.offset + 1;
        self.intake.offer(partition.id_base.wrapping_add(record.offset as u64), record, out)
    }

    #[cold]
    fn heed(&self, error: KafkaError, cause: Option<String>, out: &mut SpoutOutput) -> Result<()> {
        use RDKafkaErrorCode::{AllBrokersDown, AutoOffsetReset, BrokerTransportFailure, Resolve};
        use RDKafkaErrorCode::{BadCompression, BadMessage, NotImplemented};
        let label = self.subscription.kafka.label();
        let cause = cause.unwrap_or_else(|| error.to_string());
        match error.rdkafka_error_code() {
            // The client reconnects, and the steward shows the cause.
            Some(AllBrokersDown | BrokerTransportFailure | Resolve) => {}
            // After each of these, the client would pass over records.
            Some(AutoOffsetReset | BadCompression | BadMessage | NotImplemented)
                if !self.skips_gaps =>
            {
                let positions =
                    self.partitions.iter().map(|it| format!("{} of {}", it.next, it.key));
                return Err(fatal(format_args!(
                    "{label} cannot give the records that come next (at offset {}): {cause}. \
                     Set `skip_gaps` to go on without them",
                    Vec::from_iter(positions).join(" or ")
                )));
            }
            _ => out.report(format_args!("{label}: {cause}"), None),
        }
        Ok(())
    }
}

impl Spout for KafkaSpout {
    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.intake.declare(streams)?;
        ensure!(!self.subscription.group.is_empty(), "its group needs a name");
        self.subscription.kafka.check(&self.subscription.topics)
    }

    fn open(&mut self, context: &TaskContext) -> Result<()> {
        self.intake.open(context);
        let steward = Steward::start(self.subscription.clone(), context)?;
        self.running = Some((Feed::open(&self.subscription, self.skips_gaps, context)?, steward));
        self.take_news()
    }

    #[inline]
    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        if self.intake.replay(out)? {
            return Ok(Next::More);
        }
        self.take_news()?;
        if self.intake.is_full() || self.is_at_end() {
            return Ok(self.intake.pause(Next::Done, out.now()));
        }
        let (feed, _) = self.running.as_mut().expect("it is open");
        match feed.poll() {
            Ok(Some(record)) => self.offer(record, out)?,
            Ok(None) => {
                if self.stops_at_end {
                    self.pass_markers();
                }
                let wanted = if self.is_at_end() { Next::Done } else { Next::Waiting };
                return Ok(self.intake.pause(wanted, out.now()));
            }
            Err(error) => {
                let cause = feed.last_error();
                self.heed(error, cause, out)?;
            }
        }
        Ok(Next::More)
    }

    fn save(&mut self, positions: &mut Positions) {
        self.pass_markers();
        self.partitions.iter_mut().for_each(|partition| partition.saved = partition.next);
        for record in self.intake.unsettled(positions) {
            let saved = &mut self.partitions[record.origin.place].saved;
            *saved = record.offset.min(*saved);
        }
        self.partitions.iter().for_each(|partition| positions.set(&partition.key, partition.saved));
    }

    fn committed(&mut self) {
        self.partitions.iter().for_each(|it| it.share.done.store(it.saved, Relaxed));
    }

    fn rewinds(&self) -> bool {
        true
    }

    fn failed_earlier(&mut self, id: u64, failure: &Failure, times: u32) {
        self.intake.failed_earlier(id, failure, times);
    }

    #[inline]
    fn ack(&mut self, id: u64) {
        self.intake.ack(id);
    }

    fn fail(&mut self, id: u64, failure: &Failure) {
        self.intake.fail(id, failure);
    }

    fn close(&mut self) {
        if let Some((_, steward)) = self.running.take() {
            steward.finish();
        }
    }
}
