//! The built-in components `kafka` and `rabbitmq`.

use squall_connectors::kafka::{Compression, Kafka, KafkaSink, KafkaSpout, Sasl, Start};
use squall_connectors::rabbitmq::{RabbitMq, RabbitMqSink, RabbitMqSpout};
use squall_connectors::remote::Batched;
use squall_topology::{Guarantee, ValueRef};

use super::decoding::{DECODED, FIELDS, FORMAT, decoding};
use super::remote::{BATCH, LINGER, PASSWORD, TLS, USER, limits, login, pem, secret, server};
use super::{Builtin, Setting};
use crate::manifest::component::{Role, Slot};
use crate::manifest::reader::{Item, Section, all};

const BROKERS: Setting = ("brokers", "Such as [kafka-1:9092, kafka-2:9092]. Required");
const SASL: Setting = ("sasl", "plain, scram-sha-256 or scram-sha-512. Default: plain");
const PROPERTIES: Setting = ("properties", "Further properties of librdkafka");
const URL: Setting = ("url", "amqp://HOST:PORT/VHOST, or amqps:// for TLS. Required");
const VALUE: Setting = ("value", "The field to send. Default: the whole tuple, as a JSON object");
/// How the names of librdkafka's properties end, if they hold a credential.
const PRIVATE_PROPERTIES: [&str; 6] =
    ["password", "passphrase", "secret", "key.pem", "jaas.config", "oauthbearer.config"];

pub const BUILTINS: &[Builtin] = &[
    Builtin {
        name: "kafka",
        role: Role::Spout,
        about: "Reads topics, whose partitions its tasks share",
        emits: DECODED,
        settings: &[
            BROKERS,
            ("topic", "A topic, or a list of them. Required"),
            ("group", "The consumer group that keeps its offsets. Required"),
            ("start", "Where a new group begins: earliest, latest or a time. Default: earliest"),
            FORMAT,
            FIELDS,
            ("metadata", "Any of key, topic, partition, offset and timestamp"),
            ("follow", "false ends it where the partitions ended at its start. Default: true"),
            ("skip_gaps", "Go on if Kafka has deleted unread records. Default: fail the job"),
            USER,
            PASSWORD,
            SASL,
            TLS,
            PROPERTIES,
        ],
        add: kafka_spout,
    },
    Builtin {
        name: "kafka",
        role: Role::Bolt,
        about: "Writes a record for each tuple; under exactly-once, in transactions",
        emits: "nothing",
        settings: &[
            BROKERS,
            ("topic", "Required"),
            ("key", "The field that is the record's key. Default: none"),
            VALUE,
            ("compression", "none, gzip, snappy, lz4 or zstd. Default: none"),
            ("transaction_id", "Its own in the Kafka cluster. Default: squall.TENANT.JOB.BOLT"),
            USER,
            PASSWORD,
            SASL,
            TLS,
            PROPERTIES,
        ],
        add: kafka_sink,
    },
    Builtin {
        name: "rabbitmq",
        role: Role::Spout,
        about: "Reads a queue, and acks each message once its tuples are acked",
        emits: DECODED,
        settings: &[
            URL,
            ("queue", "Required"),
            FORMAT,
            FIELDS,
            ("metadata", "Any of routing_key, exchange, redelivered, message_id and timestamp"),
            ("prefetch", "The most messages that each task has unacked. Default: 4096"),
            ("requeue", "Send a failed message back to its queue. Default: retry it here"),
            ("follow", "false ends it once the queue is empty. Default: true"),
            USER,
            PASSWORD,
            TLS,
        ],
        add: rabbitmq_spout,
    },
    Builtin {
        name: "rabbitmq",
        role: Role::Bolt,
        about: "Publishes a persistent message for each tuple, and waits for its confirmation",
        emits: "nothing",
        settings: &[
            URL,
            ("queue", "The queue to publish to. This or `exchange` is required"),
            ("exchange", "The exchange to publish to"),
            ("routing_key", "For `exchange`. Default: empty"),
            ("key", "For `exchange`: the field that is the routing key, where it is not null"),
            VALUE,
            USER,
            PASSWORD,
            TLS,
            BATCH,
            LINGER,
        ],
        add: rabbitmq_sink,
    },
];

/// The inner `None` is a setting that is not given.
fn optional_word<'a>(with: &Section<'a>, key: &str) -> Option<Option<&'a str>> {
    with.get(key).map_or(Some(None), |item| item.word().map(Some))
}

fn cluster(with: &Section) -> Option<Kafka> {
    let brokers = with.require("brokers").and_then(|item| match item.any().is_array() {
        true => Some(item.names()?.join(",")),
        false => item.word().map(str::to_owned),
    });
    let mechanisms = [
        ("plain", Sasl::Plain),
        ("scram-sha-256", Sasl::ScramSha256),
        ("scram-sha-512", Sasl::ScramSha512),
    ];
    let sasl = with.get("sasl").map_or(Some(Sasl::Plain), |item| match with.get("user") {
        Some(_) => item.choice(&mechanisms),
        None => item.refuse("this needs `user` and `password`"),
    });
    let properties = with.get("properties").map_or(Some(Vec::new()), |item| {
        all(item.entries()?, |entry| {
            let is_private = PRIVATE_PROPERTIES.iter().any(|end| entry.key.ends_with(end));
            let value = if is_private { secret(entry) } else { pem(entry).map(|text| text.0) };
            Some((entry.key, value?))
        })
    });
    let login = login(with);
    let kafka = Kafka::new(brokers?).login(login?).sasl(sasl?);
    Some(properties?.into_iter().fold(kafka, |kafka, (key, value)| kafka.property(key, value)))
}

fn start(item: Item) -> Option<Start> {
    match item.word()? {
        "earliest" => Some(Start::Earliest),
        "latest" => Some(Start::Latest),
        time => (ValueRef::Text(time).unix_millis().map(Start::Time))
            .or_else(|| item.expected("earliest, latest, or a time such as 2027-01-31T12:00:00Z")),
    }
}

fn kafka_spout(with: &Section, slot: &mut Slot) -> Option<()> {
    let (kafka, decoding) = (cluster(with), decoding(with, slot));
    let topics = with.require("topic").and_then(Item::names);
    let group = with.require("group").and_then(Item::word);
    let start = with.get("start").map_or(Some(Start::Earliest), start);
    let (follows, skips) = (with.flag("follow", true), with.flag("skip_gaps", false));
    let (topics, group) =
        (Vec::from_iter(topics?.into_iter().map(str::to_owned)), group?.to_owned());
    let (kafka, decoding, start, follows, skips) = (kafka?, decoding?, start?, follows?, skips?);
    slot.spout(move || {
        let spout = KafkaSpout::new(kafka.clone(), &topics, &group).decoding(decoding.clone());
        spout.start(start).follow(follows).skip_gaps(skips)
    });
    Some(())
}

fn kafka_sink(with: &Section, slot: &mut Slot) -> Option<()> {
    let (kafka, topic) = (cluster(with), with.require("topic").and_then(Item::word));
    let [key, value, id] = ["key", "value", "transaction_id"].map(|key| optional_word(with, key));
    let codecs = [
        ("none", Compression::None),
        ("gzip", Compression::Gzip),
        ("snappy", Compression::Snappy),
        ("lz4", Compression::Lz4),
        ("zstd", Compression::Zstd),
    ];
    let codec = with.get("compression").map_or(Some(Compression::None), |it| it.choice(&codecs));
    let sink = KafkaSink::new(kafka?, topic?).compression(codec?);
    let sink = key?.into_iter().fold(sink, KafkaSink::key);
    let (sink, id) = (value?.into_iter().fold(sink, KafkaSink::value), id?.map(str::to_owned));
    match slot.guarantee {
        Guarantee::ExactlyOnce => slot.bolt(move || sink.clone().transactional(id.clone())),
        _ => {
            with.forbid("transaction_id", "this is for a job with `guarantee: exactly-once`");
            slot.bolt(move || sink.clone().acking());
        }
    }
    Some(())
}

fn rabbitmq_spout(with: &Section, slot: &mut Slot) -> Option<()> {
    let (rabbit, decoding) = (server(with, RabbitMq, RabbitMq::check), decoding(with, slot));
    let queue = with.require("queue").and_then(Item::word).map(str::to_owned);
    let usual = Some(RabbitMqSpout::DEFAULT_PREFETCH);
    let prefetch = with.get("prefetch").map_or(usual, |item| item.integer(1..=u16::MAX));
    let (requeues, follows) = (with.flag("requeue", false), with.flag("follow", true));
    let (rabbit, decoding, queue, prefetch) = (rabbit?, decoding?, queue?, prefetch?);
    let (requeues, follows) = (requeues?, follows?);
    slot.spout(move || {
        let spout = RabbitMqSpout::new(rabbit.clone(), &queue).decoding(decoding.clone());
        spout.prefetch(prefetch).requeue(requeues).follow(follows)
    });
    Some(())
}

fn rabbitmq_sink(with: &Section, slot: &mut Slot) -> Option<()> {
    let (rabbit, limits) = (server(with, RabbitMq, RabbitMq::check), limits(with));
    let [routing_key, key, value] =
        ["routing_key", "key", "value"].map(|it| optional_word(with, it));
    let sink = match (with.get("queue"), with.get("exchange")) {
        (Some(_), Some(exchange)) => exchange.refuse("give `queue` or `exchange`, not both"),
        (Some(queue), None) => {
            ["routing_key", "key"]
                .iter()
                .for_each(|key| with.forbid(key, "this is for `exchange`"));
            Some(RabbitMqSink::queue(rabbit?, queue.word()?))
        }
        (None, Some(exchange)) => Some(RabbitMqSink::exchange(
            rabbit?,
            exchange.word()?,
            routing_key?.unwrap_or_default(),
        )),
        (None, None) => {
            with.lacks(&["queue", "exchange"], "`queue` or `exchange`");
            None
        }
    };
    let sink = key?.into_iter().fold(sink?, RabbitMqSink::key);
    let (sink, limits) = (value?.into_iter().fold(sink, RabbitMqSink::value), limits?);
    slot.bolt(move || Batched::new(sink.clone()).limits(limits));
    Some(())
}
