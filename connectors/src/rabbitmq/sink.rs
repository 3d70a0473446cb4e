use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Context;
use futures::future::try_join_all;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions, ExchangeDeclareOptions};
use lapin::types::{FieldTable, ShortString};
use lapin::{BasicProperties, Channel, ExchangeKind};
use squall_topology::{Output, Result, Row, Streams};

use super::RabbitMq;
use super::server::{depth, name, plain, wait_for};
use crate::payload::Encoder;
use crate::remote::{Refused, Server, Sink};

/// The delivery mode of a message that a durable queue writes to disk.
const PERSISTENT: u8 = 2;

/// Publishes a persistent message for each tuple, and acks it once the server has confirmed that.
/// A message that reaches no queue fails. Add it with [`Batched`](crate::remote::Batched).
///
/// The body is the tuple as a JSON object, unless [`Self::value`] names a field. A field's text and
/// bytes are sent as they are, a null as nothing, and other values as JSON.
#[derive(Clone)]
pub struct RabbitMqSink {
    server: RabbitMq,
    /// Empty for the default exchange, whose routing keys name queues.
    exchange: String,
    routing_key: String,
    encoder: Encoder,
}

impl RabbitMqSink {
    pub fn queue(server: RabbitMq, queue: impl Into<String>) -> Self {
        Self::exchange(server, "", queue)
    }

    pub fn exchange(
        server: RabbitMq,
        exchange: impl Into<String>,
        routing_key: impl Into<String>,
    ) -> Self {
        let (exchange, routing_key) = (exchange.into(), routing_key.into());
        Self { server, exchange, routing_key, encoder: Encoder::default() }
    }

    /// The field that gives a message its routing key, where it is not null.
    pub fn key(mut self, field: &str) -> Self {
        self.encoder.key = Some(field.into());
        self
    }

    pub fn value(mut self, field: &str) -> Self {
        self.encoder.value = Some(field.into());
        self
    }

    fn names(&self) -> Result<[ShortString; 2]> {
        Ok([
            name("the exchange's name", &self.exchange)?,
            name("the routing key", &self.routing_key)?,
        ])
    }
}

impl Server for RabbitMqSink {
    type Connection = Channel;

    fn label(&self) -> String {
        self.server.label()
    }

    fn connect(&self) -> Result<Channel> {
        let ([exchange, routing_key], channel) = (self.names()?, self.server.connect()?);
        wait_for(async {
            if !self.exchange.is_empty() {
                let only_look = ExchangeDeclareOptions { passive: true, ..Default::default() };
                let (kind, arguments) = (ExchangeKind::Direct, FieldTable::default());
                channel
                    .exchange_declare(exchange, kind, only_look, arguments)
                    .await
                    .map_err(plain)?;
            } else if !self.routing_key.is_empty() {
                depth(&channel, routing_key).await?;
            }
            channel.confirm_select(ConfirmSelectOptions::default()).await.map_err(plain)
        })?;
        Ok(channel)
    }
}

#[derive(Default)]
pub struct Messages {
    buffer: Vec<u8>,
    /// Each one's routing key, and its body in the buffer.
    each: Vec<(ShortString, Range<usize>)>,
}

impl Sink for RabbitMqSink {
    type Server = Self;
    type Batch = Messages;

    fn server(&self) -> Self {
        self.clone()
    }

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.names()?;
        self.encoder.check(streams)
    }

    fn add(&mut self, row: Row, messages: &mut Messages, _: &mut Output) -> Result<usize> {
        let [key, body] = self.encoder.encode(row, &mut messages.buffer)?;
        let key = key.map(|key| str::from_utf8(&messages.buffer[key])).transpose();
        let key = key.ok().context("the routing key is not UTF-8")?.unwrap_or(&self.routing_key);
        let body = body.unwrap_or_default();
        messages.each.push((name("the routing key", key)?, body.clone()));
        Ok(key.len() + body.len())
    }

    fn write(&self, channel: &mut Channel, messages: &mut Messages) -> Result<Refused> {
        let [exchange, _] = self.names()?;
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let mut properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
        if self.encoder.value.is_none() {
            properties = properties.with_content_type("application/json".into());
        }
        // Each is queued when it is first polled, which is in order.
        let published = messages.each.iter().map(|(key, body)| {
            let body = &messages.buffer[body.clone()];
            channel.basic_publish(exchange.clone(), key.clone(), options, body, properties.clone())
        });
        let confirmations = wait_for(async {
            try_join_all(try_join_all(published).await.map_err(plain)?).await.map_err(plain)
        })?;
        // The client may pair a returned message with another's confirmation, so go by its key.
        let (mut unrouted, mut refused) = (BTreeSet::new(), Refused::new());
        for (index, confirmation) in confirmations.into_iter().enumerate() {
            if !confirmation.is_ack() {
                refused.push((index, "it refuses the message, as a full queue does".into()));
            }
            unrouted.extend(confirmation.take_message().map(|it| it.routing_key.clone()));
        }
        for (index, (key, _)) in messages.each.iter().enumerate() {
            if unrouted.contains(key) {
                refused.push((index, format!("no queue is bound for the routing key `{key}`")));
            }
        }
        Ok(refused)
    }
}
