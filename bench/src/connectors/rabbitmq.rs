use anyhow::{Result, ensure};
use futures::StreamExt;
use lapin::Channel;
use lapin::options::BasicAckOptions;
use squall_tests::RabbitMqServer;

use super::{BATCH, LINE, beside_client, run_bolt, run_spout, timed};
use crate::Bench;
use crate::report::Row;

const MESSAGES: u64 = 200_000;
const QUEUE: &str = "lines";
const ACK_EVERY: u64 = 256;

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let (_server, rabbit) = RabbitMqServer::start();
    let with = format!(
        "url: '{}', user: {}, password: {{secret: rabbitmq}}, queue: {QUEUE}",
        rabbit.url,
        RabbitMqServer::USER
    );
    let publish = |count| rabbit.publish(QUEUE, (0..count).map(|_| LINE.to_owned()));
    // Times `work` on a new queue, which has so many messages before it and after.
    let changing = |before: u64, after: u64, work: &dyn Fn() -> Result<f64>| {
        rabbit.declare(QUEUE, Default::default());
        publish(before);
        let seconds = work()?;
        let delete = async |it: &Channel| it.queue_delete(QUEUE.into(), Default::default()).await;
        let left = u64::from(rabbit.with_channel(delete));
        ensure!(left == after, "the queue has {left} messages, and should have {after}");
        Ok(seconds)
    };
    let seconds_of = |work: &dyn Fn()| {
        let done = timed(|| {
            work();
            Ok(())
        });
        Ok(done?.1)
    };

    let bolt = format!("{with}, value: line");
    let ours = |n| changing(0, n, &|| run_bolt(bench, "at-least-once", n, ("rabbitmq", &bolt)));
    let theirs = |n| changing(0, n, &|| seconds_of(&|| publish(n)));
    let sink = beside_client(bench, ("rabbitmq sink", "lapin"), MESSAGES, ours, theirs)?;

    let ours = |n| changing(n, 0, &|| run_spout(bench, ("rabbitmq", &with)));
    let read = |n| rabbit.with_channel(async |channel| consume(channel, n).await);
    let theirs = |n| changing(n, 0, &|| seconds_of(&|| read(n)));
    Ok(vec![sink, beside_client(bench, ("rabbitmq spout", "lapin"), MESSAGES, ours, theirs)?])
}

async fn consume(channel: &Channel, count: u64) -> lapin::Result<()> {
    channel.basic_qos(BATCH as u16, Default::default()).await?;
    let consumer =
        channel.basic_consume(QUEUE.into(), "".into(), Default::default(), Default::default());
    let mut consumer = consumer.await?;
    for number in 1..=count {
        let delivery = consumer.next().await.expect("a message")?;
        assert_eq!(delivery.data, LINE.as_bytes());
        if number % ACK_EVERY == 0 || number == count {
            channel.basic_ack(delivery.delivery_tag, BasicAckOptions { multiple: true }).await?;
        }
    }
    channel.close(200, "done".into()).await
}
