//! Debian's RabbitMQ, with no port mapper and no port for Erlang's distribution.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use futures::future::try_join_all;
use lapin::options::{
    BasicGetOptions, BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions,
};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties};
use tokio::runtime::Runtime;

use crate::{Cluster, Place, Server};

const ERLANG_FLAGS: &str = "-start_epmd false -erl_epmd_port 1 -dist_listen false \
                            -kernel inet_dist_use_interface {127,0,0,1}";

/// Where a server listens, and what a test does there as a user's other programs would.
#[derive(Clone)]
pub struct RabbitMqServer {
    /// Without the login.
    pub url: String,
    /// For clients with a certificate.
    pub tls_url: String,
    /// It has the certificates.
    pub folder: PathBuf,
}

impl RabbitMqServer {
    pub const USER: &str = "ada";
    pub const PASSWORD: &str = "analytical-engine";

    pub fn start() -> (Server, Self) {
        let (place, tls_address) = (Place::unused(), Cluster::unused_address());
        let (address, folder) = (place.address, place.folder().display());
        let settings = format!(
            "listeners.tcp.1 = {address}\n\
             listeners.ssl.1 = {tls_address}\n\
             ssl_options.cacertfile = {folder}/ca.pem\n\
             ssl_options.certfile = {folder}/cert.pem\n\
             ssl_options.keyfile = {folder}/key.pem\n\
             ssl_options.verify = verify_peer\n\
             ssl_options.fail_if_no_peer_cert = true\n\
             default_user = {}\n\
             default_pass = {}\n",
            Self::USER,
            Self::PASSWORD
        );
        fs::write(place.path("rabbitmq.conf"), settings).unwrap();
        let (url, tls_url) = (format!("amqp://{address}"), format!("amqps://{tls_address}"));
        let rabbit = Self { url, tls_url, folder: place.folder().to_owned() };
        let ready = move |place: &Place| {
            place.accepts() && std::net::TcpStream::connect(&tls_address).is_ok()
        };
        (Server::start(place, command, ready), rabbit)
    }

    pub fn url_with_login(&self) -> String {
        self.url.replace("//", &format!("//{}:{}@", Self::USER, Self::PASSWORD))
    }

    /// Runs `work` on a new connection.
    pub fn with_channel<T>(&self, work: impl AsyncFnOnce(&Channel) -> lapin::Result<T>) -> T {
        let session = async {
            let (url, properties) = (self.url_with_login(), ConnectionProperties::default());
            let connection = Connection::connect(&url, properties).await?;
            let outcome = work(&connection.create_channel().await?).await?;
            connection.close(200, "done".into()).await.map(|()| outcome)
        };
        Runtime::new().unwrap().block_on(session).unwrap()
    }

    pub fn declare(&self, queue: &str, arguments: FieldTable) {
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        self.with_channel(async |it| it.queue_declare(queue.into(), durable, arguments).await);
    }

    /// How many messages are ready.
    pub fn depth(&self, queue: &str) -> u32 {
        let only_look = QueueDeclareOptions { passive: true, ..Default::default() };
        let look = async |it: &Channel| {
            it.queue_declare(queue.into(), only_look, Default::default()).await
        };
        self.with_channel(look).message_count()
    }

    /// Publishes persistent messages, and returns once the server has confirmed them all.
    pub fn publish(&self, queue: &str, mut bodies: impl Iterator<Item = String>) {
        self.with_channel(async |channel| {
            channel.confirm_select(ConfirmSelectOptions::default()).await?;
            let properties = BasicProperties::default().with_delivery_mode(2);
            let options = BasicPublishOptions { mandatory: true, ..Default::default() };
            loop {
                let batch = Vec::from_iter(bodies.by_ref().take(4096));
                if batch.is_empty() {
                    return Ok(());
                }
                let published = batch.iter().map(|body| {
                    let (exchange, properties) = ("".into(), properties.clone());
                    channel.basic_publish(
                        exchange,
                        queue.into(),
                        options,
                        body.as_bytes(),
                        properties,
                    )
                });
                let confirmations = try_join_all(try_join_all(published).await?).await?;
                assert!(confirmations.iter().all(lapin::Confirmation::is_ack));
            }
        });
    }

    /// Takes the messages that are ready.
    pub fn take(&self, queue: &str) -> Vec<String> {
        self.with_channel(async |channel| {
            let (mut bodies, options) = (Vec::new(), BasicGetOptions { no_ack: true });
            while let Some(message) = channel.basic_get(queue.into(), options).await? {
                bodies.push(String::from_utf8(message.delivery.data).unwrap());
            }
            Ok(bodies)
        })
    }
}

fn command(place: &Place) -> Command {
    // The one on the path would change to a user of its own.
    let mut command = Command::new("/usr/lib/rabbitmq/bin/rabbitmq-server");
    let files = [
        ("HOME", ""),
        ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
        ("RABBITMQ_CONF_ENV_FILE", "none"),
        ("RABBITMQ_ENABLED_PLUGINS_FILE", "plugins"),
        ("RABBITMQ_LOG_BASE", "log"),
        ("RABBITMQ_MNESIA_BASE", "data"),
    ];
    command.envs(files.map(|(variable, name)| (variable, place.path(name)))).envs([
        ("ERL_AFLAGS", ERLANG_FLAGS),
        ("ERL_EPMD_ADDRESS", "127.0.0.1"),
        ("RABBITMQ_LOGS", "-"),
        ("RABBITMQ_NODENAME", "rabbit@localhost"),
        // A node that has its name already sets up no distribution. The rest stops busy waiting.
        (
            "RABBITMQ_SERVER_START_ARGS",
            "-sname rabbit@localhost +sbwt none +sbwtdcpu none +sbwtdio none",
        ),
        // The script then becomes the server, which so ends with the test.
        ("RUNNING_UNDER_SYSTEMD", "true"),
    ]);
    command
}
