//! A spout task's dealings with the cluster, other than fetching: it finds the task's partitions,
//! commits their offsets and measures the lag. It has a thread, since each of these blocks.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use squall_topology::{Result, TaskContext};

use super::Kafka;
use super::listener::{Consumer, Listener, ask_offsets, count_partitions, offset_in, serve};
use super::settings::create;
use crate::remote::{Link, Server, TIMEOUT};

const ROUND_INTERVAL: Duration = Duration::from_secs(1);
/// After this, a commit with no answer is the task's trouble.
const COMMIT_PATIENCE: Duration = Duration::from_secs(2);
/// How long a task that ends waits for its last commit.
const LAST_COMMIT_PATIENCE: Duration = Duration::from_secs(5);

/// Where to begin in a partition for which neither the job nor its group has an offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    #[default]
    Earliest,
    Latest,
    /// At the first record from this millisecond since 1970 on.
    Time(i64),
}

/// What a spout reads, and in whose name.
#[derive(Clone)]
pub struct Subscription {
    pub kafka: Kafka,
    pub topics: Vec<String>,
    pub group: String,
    pub start: Start,
}

impl Server for Subscription {
    type Connection = Consumer;

    fn label(&self) -> String {
        self.kafka.label()
    }

    fn connect(&self) -> Result<Consumer> {
        // The session's timeout is also how long a commit waits for the group's coordinator.
        let patience = TIMEOUT.as_millis().to_string();
        let own = [
            ("group.id", &*self.group),
            ("enable.auto.commit", "false"),
            ("session.timeout.ms", &patience),
        ];
        create(&self.kafka.config(&own)?, Listener::default())
    }
}

/// One of the task's partitions.
pub struct Share {
    pub topic: String,
    pub partition: i32,
    /// Where it ended when the task found it.
    pub first_end: i64,
    /// The offset to commit: the job is done with everything before it.
    pub done: AtomicI64,
}

pub fn position_key(topic: &str, partition: i32) -> String {
    format!("{topic}/{partition}")
}

#[derive(Default)]
struct News {
    /// A round has ended since the task last looked.
    fresh: AtomicBool,
    found: Mutex<Vec<Arc<Share>>>,
}

/// The thread commits once more and ends when this is dropped.
pub struct Steward {
    news: Arc<News>,
    stop: SyncSender<()>,
    stopped: Receiver<()>,
}

impl Steward {
    /// Returns once the task has its first partitions.
    pub fn start(subscription: Subscription, context: &TaskContext) -> Result<Self> {
        let (news, mut link) = (Arc::<News>::default(), Link::new(subscription.clone()));
        let topics = subscription.topics.iter().map(|_| Topic::default()).collect();
        let (context, held) = (context.clone(), Vec::new());
        let mut rounds = Rounds { subscription, context, topics, held, news: Arc::clone(&news) };
        link.open(&rounds.context)?;
        link.attempt(Instant::now(), |consumer| rounds.round(consumer))?;
        let ((stop, stopping), (alive, stopped)) = (mpsc::sync_channel(0), mpsc::sync_channel(0));
        std::thread::Builder::new().name("kafka steward".into()).spawn(move || {
            let _alive: SyncSender<()> = alive;
            let pause = |link: &Link<_>| link.wait(Instant::now()).unwrap_or(ROUND_INTERVAL);
            while stopping.recv_timeout(pause(&link)) == Err(RecvTimeoutError::Timeout) {
                // The link shows an error as the task's trouble.
                link.attempt(Instant::now(), |consumer| rounds.round(consumer)).ok();
            }
            link.attempt(Instant::now(), |consumer| rounds.commit(consumer)).ok();
        })?;
        Ok(Self { news, stop, stopped })
    }

    /// After each round: the partitions that it found, if any.
    #[inline]
    pub fn news(&self) -> Option<Vec<Arc<Share>>> {
        let News { fresh, found } = &*self.news;
        (fresh.load(Relaxed) && fresh.swap(false, Relaxed))
            .then(|| std::mem::take(&mut *found.lock().unwrap()))
    }

    pub fn finish(self) {
        drop(self.stop);
        self.stopped.recv_timeout(LAST_COMMIT_PATIENCE).ok();
    }
}

#[derive(Default)]
struct Topic {
    partitions: i32,
    /// How many it had when the group began. Later ones are read from their beginning, whatever
    /// the start. Each commit carries this number, for a job that was down while they were added.
    original: i32,
}

struct Held {
    share: Arc<Share>,
    /// Its place among the subscription's.
    topic: usize,
    committed: Option<i64>,
}

struct Rounds {
    subscription: Subscription,
    context: TaskContext,
    topics: Vec<Topic>,
    held: Vec<Held>,
    news: Arc<News>,
}

impl Rounds {
    fn round(&mut self, consumer: &Consumer) -> Result<()> {
        (0..self.topics.len()).try_for_each(|topic| self.discover(consumer, topic))?;
        // A partition is handed over only once its start is committed. Otherwise a crash before
        // the first checkpoint would find a later `latest`.
        let new = self.held.iter().filter(|held| held.committed.is_none());
        let new = Vec::from_iter(new.map(|held| Arc::clone(&held.share)));
        self.commit(consumer)?;
        self.news.found.lock().unwrap().extend(new);
        self.news.fresh.store(true, Relaxed);
        self.context.waker().wake_by_ref();

        let shares = || self.held.iter().map(|held| &*held.share);
        let ends =
            offsets_at(consumer, shares().map(|it| (&*it.topic, it.partition)), Offset::End)?;
        let behind = |share: &Share| {
            let end = offset_in(&ends, &share.topic, share.partition).unwrap_or_default();
            (end - share.done.load(Relaxed)).max(0)
        };
        self.context.gauge("lag").set(shares().map(behind).sum::<i64>() as f64);
        Ok(())
    }

    fn discover(&mut self, consumer: &Consumer, index: usize) -> Result<()> {
        let (name, known) = (&*self.subscription.topics[index], &mut self.topics[index]);
        let partitions = count_partitions(consumer.client(), || serve(consumer), name)?;
        if partitions <= known.partitions {
            return Ok(());
        }
        let mut all = TopicPartitionList::new();
        all.add_partition_range(name, 0, partitions - 1);
        let committed = ask_offsets(consumer, |time| consumer.committed_offsets(all.clone(), time))
            .with_context(|| format!("cannot read the offsets of `{}`", self.subscription.group))?;
        let noted = committed.elements().iter().filter_map(|it| it.metadata().parse().ok()).min();
        let original =
            if known.partitions > 0 { known.original } else { noted.unwrap_or(partitions) };

        let (task, tasks) = (self.context.index(), self.context.parallelism());
        let own =
            (known.partitions..partitions).filter(|&it| (index + it as usize) % tasks == task);
        let at = |offset| offsets_at(consumer, own.clone().map(|it| (name, it)), offset);
        let (beginnings, ends) = (at(Offset::Beginning)?, at(Offset::End)?);
        let starts = match self.subscription.start {
            Start::Earliest => beginnings.clone(),
            Start::Latest => ends.clone(),
            Start::Time(millis) => at(Offset::Offset(millis.max(0)))?,
        };
        let found = own.clone().map(|partition| {
            let within = |list| offset_in(list, name, partition);
            let first_end = within(&ends).with_context(|| format!("`{name}` has no end offset"))?;
            let unread = within(if partition < original { &starts } else { &beginnings });
            let saved = self.context.position(&position_key(name, partition))?;
            let done = saved.or(within(&committed)).or(unread).unwrap_or(first_end).into();
            let share = Arc::new(Share { topic: name.to_owned(), partition, first_end, done });
            Ok(Held { share, topic: index, committed: None })
        });
        self.held.extend(found.collect::<Result<Vec<_>>>()?);
        *known = Topic { partitions, original };
        Ok(())
    }

    fn commit(&mut self, consumer: &Consumer) -> Result<()> {
        let offsets = Vec::from_iter(self.held.iter().map(|held| held.share.done.load(Relaxed)));
        let mut moved = TopicPartitionList::new();
        for (Held { share, topic, committed }, &offset) in self.held.iter().zip(&offsets) {
            if *committed != Some(offset) {
                let mut element = moved.add_partition(&share.topic, share.partition);
                element.set_metadata(self.topics[*topic].original.to_string());
                element.set_offset(Offset::Offset(offset))?;
            }
        }
        if moved.count() > 0 {
            let commit = |_| self.send_commit(consumer, &moved);
            consumer.client().context().ask(|| serve(consumer), commit).with_context(|| {
                let group = &self.subscription.group;
                format!("cannot commit to the group `{group}`, which no other program may be using")
            })?;
        }
        self.held.iter_mut().zip(offsets).for_each(|(held, offset)| held.committed = Some(offset));
        Ok(())
    }

    /// A commit that an outage finds under way waits for the outage's end, whatever the timeouts.
    /// If it were abandoned it could undo a later one, so this shows the cause and waits too.
    fn send_commit(&self, consumer: &Consumer, offsets: &TopicPartitionList) -> KafkaResult<()> {
        let (reply, replies) = mpsc::sync_channel(1);
        std::thread::scope(|scope| {
            let commit = move || reply.send(consumer.commit(offsets, CommitMode::Sync));
            let thread = std::thread::Builder::new().name("kafka commit".into());
            thread
                .spawn_scoped(scope, commit)
                .or(Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::CriticalSystemResource)))?;
            let mut is_late = false;
            loop {
                match replies.recv_timeout(COMMIT_PATIENCE) {
                    Err(RecvTimeoutError::Timeout) => is_late = true,
                    reply => {
                        if is_late {
                            self.context.clear_trouble();
                        }
                        return reply.expect("a commit does not panic");
                    }
                }
                serve(consumer);
                let cause = consumer.client().context().cause();
                let cause = cause.as_deref().unwrap_or("it does not confirm a commit");
                self.context.set_trouble(format_args!("{}: {cause}", self.subscription.label()));
            }
        })
    }
}

/// `when` is the beginning, the end, or a time in place of an offset.
fn offsets_at<'a>(
    consumer: &Consumer,
    partitions: impl Iterator<Item = (&'a str, i32)>,
    when: Offset,
) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (topic, partition) in partitions {
        list.add_partition_offset(topic, partition, when)?;
    }
    if list.count() == 0 {
        return Ok(list);
    }
    ask_offsets(consumer, |time| consumer.offsets_for_times(list.clone(), time))
        .context("cannot find where its partitions end")
}
