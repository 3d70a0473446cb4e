//! What the client library has to say, and waiting for its answers.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use rdkafka::client::Client;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use squall_topology::{Result, TaskContext};

use crate::remote::TIMEOUT;

const FIRST_SLICE: Duration = Duration::from_millis(500);
/// A topic that has just been made takes a moment to reach every broker.
const TOPIC_PATIENCE: Duration = Duration::from_secs(2);
const TOPIC_RETRY: Duration = Duration::from_millis(200);

pub type Consumer = BaseConsumer<Listener>;

/// A record's number, and why it was not delivered if it was not.
pub type Report = (usize, Option<RDKafkaErrorCode>);

#[derive(Default)]
pub struct Listener {
    /// Given the warnings.
    task: Option<TaskContext>,
    heard: Mutex<Heard>,
    reports: Mutex<Vec<Report>>,
}

#[derive(Default)]
struct Heard {
    cause: Option<String>,
    /// Every broker has refused, or one has turned down the login.
    hopeless: bool,
}

impl Listener {
    pub fn for_task(context: &TaskContext) -> Self {
        Self { task: Some(context.clone()), ..Self::default() }
    }

    /// The last error, which says more than the code that a call returns.
    pub fn cause(&self) -> Option<String> {
        self.heard.lock().unwrap().cause.clone()
    }

    pub fn is_hopeless(&self) -> bool {
        self.heard.lock().unwrap().hopeless
    }

    pub fn forget(&self) {
        *self.heard.lock().unwrap() = Heard::default();
    }

    pub fn swap_reports(&self, empty: &mut Vec<Report>) {
        std::mem::swap(&mut *self.reports.lock().unwrap(), empty);
    }

    /// Repeats `call`, with more time for each try, until it is answered or there is no hope.
    /// `serve` lets the client's errors reach this listener.
    pub fn ask<T>(&self, serve: impl Fn(), call: impl Fn(Duration) -> KafkaResult<T>) -> Result<T> {
        let (started, mut slice) = (Instant::now(), FIRST_SLICE);
        loop {
            let tried = Instant::now();
            let outcome = call(slice);
            serve();
            let Err(error) = outcome else {
                self.forget();
                return Ok(outcome?);
            };
            if self.is_hopeless() || started.elapsed() + slice >= TIMEOUT {
                bail!(self.cause().unwrap_or_else(|| error.to_string()));
            }
            std::thread::sleep(slice.saturating_sub(tried.elapsed()));
            slice *= 2;
        }
    }
}

impl ClientContext for Listener {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        let Some(task) = &self.task else { return };
        if facility == "OFFSET" {
            task.log(message);
        }
        // A poll that meets a log line returns nothing, though more may be queued.
        task.waker().wake_by_ref();
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, Authentication, SSL};
        let (code, mut heard) = (error.rdkafka_error_code(), self.heard.lock().unwrap());
        heard.hopeless |= matches!(code, Some(AllBrokersDown | Authentication | SSL));
        if code != Some(AllBrokersDown) || heard.cause.is_none() {
            // Without the timings that follow, one cause stays one text.
            heard.cause = reason.split(" (after ").next().map(str::to_owned);
        }
    }
}

impl ConsumerContext for Listener {}

impl ProducerContext for Listener {
    type DeliveryOpaque = usize;

    #[inline]
    fn delivery(&self, result: &DeliveryResult, number: usize) {
        let code =
            |error: &KafkaError| error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail);
        self.reports
            .lock()
            .unwrap()
            .push((number, result.as_ref().err().map(|(error, _)| code(error))));
    }
}

/// For a consumer that has no partitions, and so only errors to give.
pub fn serve(consumer: &Consumer) {
    // A poll gives nothing for a log line too, so one empty poll is not the end.
    (0..64).for_each(|_| drop(consumer.poll(Duration::ZERO)));
}

pub fn count_partitions(client: &Client<Listener>, serve: impl Fn(), topic: &str) -> Result<i32> {
    let started = Instant::now();
    loop {
        let metadata =
            client.context().ask(&serve, |time| client.fetch_metadata(Some(topic), time))?;
        let found = metadata.topics().first().ok_or_else(|| anyhow!("it ignores `{topic}`"))?;
        match found.error().map(RDKafkaErrorCode::from) {
            None => return Ok(found.partitions().len() as i32),
            Some(_) if started.elapsed() < TOPIC_PATIENCE => std::thread::sleep(TOPIC_RETRY),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {
                bail!("it has no topic `{topic}`: create it first")
            }
            Some(code) => bail!("the topic `{topic}`: {code}"),
        }
    }
}

/// Asks something about each partition of a list, and fails if any answer does.
pub fn ask_offsets(
    consumer: &Consumer,
    call: impl Fn(Duration) -> KafkaResult<TopicPartitionList>,
) -> Result<TopicPartitionList> {
    let whole = |time| {
        let list = call(time)?;
        list.elements().iter().try_for_each(|element| element.error())?;
        Ok(list)
    };
    consumer.client().context().ask(|| serve(consumer), whole)
}

pub fn offset_in(list: &TopicPartitionList, topic: &str, partition: i32) -> Option<i64> {
    match list.find_partition(topic, partition)?.offset() {
        Offset::Offset(offset) => Some(offset),
        _ => None,
    }
}
