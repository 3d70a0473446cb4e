//! Makes the input of `job.yaml`, and checks its answer. It uses nothing of Squall.

mod check;
mod generate;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use rdkafka::ClientConfig;

const TOPIC: &str = "ad-events";
const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    let args = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(args.iter().map(String::as_str))[..] {
        ["generate", brokers, url, events] => {
            let events = events.parse().context("EVENTS is a whole number")?;
            generate::run(&kafka(brokers), &mut redis(url)?, events)
        }
        ["check", brokers, url] => check::run(&kafka(brokers), &mut redis(url)?),
        _ => bail!(
            "usage: ad-analytics generate BROKERS REDIS-URL EVENTS, or check BROKERS REDIS-URL"
        ),
    }
}

fn kafka(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers);
    config
}

fn redis(url: &str) -> Result<redis::Connection> {
    redis::Client::open(url)?.get_connection().context("cannot connect to Redis")
}
