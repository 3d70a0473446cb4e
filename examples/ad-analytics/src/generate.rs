//! Puts each ad's campaign in Redis, and events in a new topic. The ids are the same in each run.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use crate::{PATIENCE, TOPIC};

const CAMPAIGNS: usize = 100;
const ADS: usize = 1000;
const PARTITIONS: i32 = 4;
const EVENTS_PER_MILLISECOND: i64 = 10;
/// An event reaches Kafka up to this long after it happened.
const MAX_DELAY_MILLISECONDS: i64 = 500;
const AD_TYPES: [&str; 5] = ["banner", "mail", "mobile", "modal", "sponsored-search"];
const EVENT_TYPES: [&str; 3] = ["click", "purchase", "view"];

pub fn run(kafka: &ClientConfig, redis: &mut redis::Connection, events: i64) -> Result<()> {
    create_topic(kafka)?;
    let mut random = SmallRng::seed_from_u64(0);
    let [campaigns, ads, users, pages] = [CAMPAIGNS, ADS, 10_000, 10_000]
        .map(|count| Vec::from_iter((0..count).map(|_| uuid(random.random()))));
    let mut pipeline = redis::pipe();
    for (ad, campaign) in ads.iter().zip(campaigns.iter().cycle()) {
        pipeline.set(format!("ad:{ad}"), campaign).del(format!("views:{campaign}"));
    }
    pipeline.exec(redis)?;

    let producer: BaseProducer = kafka.clone().set("enable.idempotence", "true").create()?;
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64;
    for number in 0..events {
        let sent = now - (events - number) / EVENTS_PER_MILLISECOND;
        let event = json!({
            "user_id": users.choose(&mut random),
            "page_id": pages.choose(&mut random),
            "ad_id": ads.choose(&mut random),
            "ad_type": AD_TYPES.choose(&mut random),
            "event_type": EVENT_TYPES.choose(&mut random),
            "event_time": sent - random.random_range(0..MAX_DELAY_MILLISECONDS),
            "ip_address": format!("192.0.2.{}", random.random::<u8>()),
        });
        let (event, partition) = (event.to_string(), (number % i64::from(PARTITIONS)) as i32);
        let mut record =
            BaseRecord::<(), _>::to(TOPIC).partition(partition).timestamp(sent).payload(&event);
        while let Err((error, again)) = producer.send(record) {
            ensure!(producer.in_flight_count() > 0, "cannot write to Kafka: {error}");
            producer.poll(Duration::from_millis(10));
            record = again;
        }
    }
    producer.flush(PATIENCE)?;
    let end = |partition| Ok(producer.client().fetch_watermarks(TOPIC, partition, PATIENCE)?.1);
    let written = (0..PARTITIONS).map(end).sum::<Result<i64>>()?;
    ensure!(written == events, "Kafka took only {written} of the events");
    println!("wrote {events} events to {TOPIC}");
    Ok(())
}

/// One that exists is left alone, since new events would be older than its last ones.
fn create_topic(kafka: &ClientConfig) -> Result<()> {
    let admin: AdminClient<_> = kafka.create()?;
    let topic = NewTopic::new(TOPIC, PARTITIONS, TopicReplication::Fixed(-1));
    let options = AdminOptions::new().operation_timeout(Some(PATIENCE));
    let outcomes = futures::executor::block_on(admin.create_topics([&topic], &options));
    let outcome = outcomes.context("cannot reach Kafka")?.remove(0);
    outcome.map(drop).map_err(|(_, code)| anyhow!("cannot create the topic {TOPIC}: {code}"))
}

fn uuid(bits: u128) -> String {
    let hex = format!("{bits:032x}");
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
