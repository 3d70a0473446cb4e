//! A harness that drives Squall as its users do: through the command, on real processes.
//!
//! ```text
//! let cluster = squall!().cluster().managers(3).agents(2).start();
//! cluster.write("hello/job.yaml", "{name: hello, kind: batch, command: [echo, hi]}");
//! cluster.ok(&["submit", "hello/job.yaml", "--wait"]);
//! assert_eq!(cluster.output("hello"), "hi\n");
//! ```
//!
//! Whatever it starts ends when its value is dropped, and a failing test prints the daemons' logs.

pub mod chaos;
pub mod elastic;
mod harness;

pub use harness::certificates::Certificates;
pub use harness::cluster::{Cluster, ClusterBuilder, Daemon};
pub use harness::gateway::Gateway;
pub use harness::http::{Answer, Api};
pub use harness::kafka::KafkaServer;
pub use harness::kafka_nodes::MortalBroker;
pub use harness::network::{Host, Network};
pub use harness::process::{Output, Running, is_alive, signal, signal_if_alive};
pub use harness::rabbitmq::RabbitMqServer;
pub use harness::server::{Place, Server};
pub use harness::stores::{MemcachedServer, PASSWORD, PostgresServer, RedisServer, Security};
pub use harness::user::{Squall, containers, pids};
pub use harness::wait::{wait_for, wait_until};
pub use rustix::process::Signal;

/// A user with an empty directory and no login.
#[macro_export]
macro_rules! squall {
    () => {
        $crate::Squall::new(env!("CARGO_BIN_EXE_squall-under-test"))
    };
}
