mod crashes;
mod example;
mod reading;
mod time;
mod writing;

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use squall::connectors::kafka::{Kafka, KafkaSpout};
use squall_tests::KafkaServer;

use crate::shared::{Shared, Slot};

fn broker() -> Arc<Shared<KafkaServer>> {
    static BROKER: Slot<KafkaServer> = Mutex::new(Weak::new());
    Shared::get(&BROKER, || KafkaServer::start(KafkaServer::LIGHT))
}

/// Its group has the topic's name.
fn spout(kafka: &KafkaServer, topic: &str) -> impl Fn() -> KafkaSpout + use<> {
    let (address, topic) = (kafka.address.clone(), topic.to_owned());
    move || KafkaSpout::new(Kafka::new(&address), [&topic], &topic)
}

/// Numbers as text, dealt round the partitions.
fn numbers(range: Range<i32>, partitions: i32) -> impl Iterator<Item = (i32, String)> {
    range.map(move |number| (number % partitions, number.to_string()))
}

fn sorted(numbers: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<i32> {
    let mut numbers = Vec::from_iter(numbers.into_iter().map(|it| it.as_ref().parse().unwrap()));
    numbers.sort_unstable();
    numbers
}
