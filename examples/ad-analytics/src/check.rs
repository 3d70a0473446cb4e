//! Counts the topic's views afresh, and compares each count with the one in Redis.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use redis::Commands;
use serde_json::Value;

use crate::{PATIENCE, TOPIC};

const WINDOW_MILLISECONDS: i64 = 10_000;

/// By an ad or a campaign, and then by the start of a window.
type Views = BTreeMap<String, BTreeMap<i64, u64>>;

pub fn run(kafka: &ClientConfig, redis: &mut redis::Connection) -> Result<()> {
    let mut wanted = Views::new();
    for (ad, windows) in views_by_ad(kafka)? {
        let campaign: Option<String> = redis.get(format!("ad:{ad}"))?;
        let campaign = campaign.with_context(|| format!("the ad {ad} has no campaign"))?;
        let totals = wanted.entry(format!("views:{campaign}")).or_default();
        windows.into_iter().for_each(|(start, views)| *totals.entry(start).or_default() += views);
    }
    ensure!(!wanted.is_empty(), "{TOPIC} has no views");

    let mut keys: BTreeSet<String> = redis.keys("views:*")?;
    keys.extend(wanted.keys().cloned());
    for key in &keys {
        let found: BTreeMap<i64, u64> = redis.hgetall(key)?;
        let counted = wanted.get(key).cloned().unwrap_or_default();
        for start in found.keys().chain(counted.keys()) {
            let [found, counted] = [&found, &counted].map(|it| it.get(start).unwrap_or(&0));
            ensure!(
                found == counted,
                "{key} has {found} views at {start}, and should have {counted}"
            );
        }
    }
    let counts = Vec::from_iter(wanted.values().flat_map(BTreeMap::values).copied());
    let (campaigns, views) = (wanted.len(), counts.iter().sum::<u64>());
    println!("right: {views} views of {campaigns} campaigns, in {} counts", counts.len());
    Ok(())
}

fn views_by_ad(kafka: &ClientConfig) -> Result<Views> {
    let mut config = kafka.clone();
    config.set("group.id", "ad-analytics-check").set("enable.auto.commit", "false");
    config.set("enable.partition.eof", "true").set("fetch.queue.backoff.ms", "5");
    let consumer: BaseConsumer = config.create()?;
    let metadata = consumer.fetch_metadata(Some(TOPIC), PATIENCE).context("cannot reach Kafka")?;
    let mut open = BTreeSet::from_iter(metadata.topics()[0].partitions().iter().map(|it| it.id()));
    let mut partitions = TopicPartitionList::new();
    open.iter()
        .try_for_each(|&it| partitions.add_partition_offset(TOPIC, it, Offset::Beginning))?;
    consumer.assign(&partitions)?;

    let mut views = Views::new();
    while !open.is_empty() {
        let message = match consumer.poll(PATIENCE).context("Kafka does not answer")? {
            Err(KafkaError::PartitionEOF(partition)) => {
                open.remove(&partition);
                continue;
            }
            other => other?,
        };
        let event: Value = serde_json::from_slice(message.payload().unwrap_or_default())?;
        if event["event_type"] == "view" {
            let ad = event["ad_id"].as_str().context("an event has no ad_id")?;
            let time = event["event_time"].as_i64().context("an event has no event_time")?;
            let start = time - time.rem_euclid(WINDOW_MILLISECONDS);
            *views.entry(ad.to_owned()).or_default().entry(start).or_default() += 1;
        }
    }
    Ok(views)
}
