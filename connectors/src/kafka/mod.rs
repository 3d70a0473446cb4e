//! Reads and writes Kafka's topics.
//!
//! ```
//! use squall_connectors::kafka::{Kafka, KafkaSink, KafkaSpout};
//! use squall_connectors::source::{Decoding, Format};
//! use squall_topology::Topology;
//!
//! let kafka = || Kafka::new("kafka-1:9092,kafka-2:9092");
//! let mut job = Topology::new("pages");
//! job.spout("clicks", move || {
//!     KafkaSpout::new(kafka(), ["clicks"], "pages").decoding(Decoding::new(Format::json(["page"])))
//! });
//! job.bolt("pages", move || KafkaSink::new(kafka(), "pages").key("page").acking()).shuffle("clicks");
//! assert!(job.validate().is_ok());
//! ```

mod feed;
mod listener;
mod settings;
mod sink;
mod spout;
mod steward;
mod transactions;

pub use settings::{Kafka, Sasl};
pub use sink::{AckingSink, Compression, KafkaSink};
pub use spout::KafkaSpout;
pub use steward::Start;
pub use transactions::TransactionalSink;
