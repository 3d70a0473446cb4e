//! Reads RabbitMQ's queues, and publishes to its exchanges.
//!
//! ```
//! use squall_connectors::rabbitmq::{RabbitMq, RabbitMqSink, RabbitMqSpout};
//! use squall_connectors::remote::Batched;
//! use squall_topology::Topology;
//!
//! let rabbit = || RabbitMq::new("amqp://rabbit:5672");
//! let mut job = Topology::new("relay");
//! job.spout("orders", move || RabbitMqSpout::new(rabbit(), "orders"));
//! job.bolt("copy", move || Batched::new(RabbitMqSink::queue(rabbit(), "copies").value("value")))
//!     .shuffle("orders");
//! assert!(job.validate().is_ok());
//! ```

mod server;
mod sink;
mod spout;
mod verdicts;

pub use server::RabbitMq;
pub use sink::RabbitMqSink;
pub use spout::RabbitMqSpout;
