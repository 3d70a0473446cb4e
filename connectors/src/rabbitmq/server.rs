//! How to reach a server.

use std::sync::LazyLock;

use anyhow::{Context, anyhow};
use lapin::options::QueueDeclareOptions;
use lapin::tcp::RustlsConnector;
use lapin::types::{FieldTable, ShortString};
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{AsyncTcpStream, Channel, Connection, ConnectionProperties};
use squall_topology::Result;
use tokio::runtime::{Builder, Runtime};

use crate::remote::{Endpoint, Server, TIMEOUT, Tls};

/// Keeps the connections of every task in the process alive, while their tasks are busy or asleep.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("rabbitmq").enable_all().build().expect("a thread starts")
});

/// Waits for the server, but not for ever.
pub fn wait_for<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let timed = RUNTIME.block_on(async { tokio::time::timeout(TIMEOUT, work).await });
    timed.map_err(|_| anyhow!("it has not answered for {TIMEOUT:?}"))?
}

/// The client's errors repeat their source in their own text.
pub fn plain(error: lapin::Error) -> anyhow::Error {
    anyhow!("{error}")
}

pub fn name(what: &str, text: &str) -> Result<ShortString> {
    ShortString::try_new(text).ok().with_context(|| format!("{what} is longer than 255 bytes"))
}

/// How many messages are ready in a queue, which must exist.
pub async fn depth(channel: &Channel, queue: ShortString) -> Result<u32> {
    let only_look = QueueDeclareOptions { passive: true, ..Default::default() };
    let queue = channel.queue_declare(queue, only_look, FieldTable::default()).await;
    Ok(queue.map_err(plain)?.message_count())
}

/// A virtual host of a RabbitMQ server: `amqp://HOST:PORT/VHOST`, or `amqps://` for TLS.
#[derive(Clone, Debug)]
pub struct RabbitMq(pub Endpoint);

impl RabbitMq {
    pub fn new(url: impl Into<String>) -> Self {
        Self(Endpoint::new(url))
    }

    /// Whether its URL can be read.
    pub fn check(&self) -> Result<()> {
        self.uri().map(drop)
    }

    fn uri(&self) -> Result<AMQPUri> {
        let uri = self.0.url.parse::<AMQPUri>().ok();
        let mut uri = uri.context("expected a URL such as amqp://HOST:PORT/VHOST")?;
        let known = &mut uri.authority.userinfo;
        self.0.login.user.iter().for_each(|user| known.username.clone_from(user));
        self.0.login.password.iter().for_each(|password| known.password.clone_from(password));
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        // Two missed heartbeats end a connection.
        uri.query.heartbeat.get_or_insert(TIMEOUT.as_secs() as u16 / 2);
        Ok(uri)
    }
}

impl Server for RabbitMq {
    /// Its connection closes with the last copy of it.
    type Connection = Channel;

    fn label(&self) -> String {
        let address = |AMQPUri { authority, .. }| format!("{}:{}", authority.host, authority.port);
        self.0.label("RabbitMQ", || self.uri().ok().map(address))
    }

    fn connect(&self) -> Result<Channel> {
        let uri = self.uri()?;
        let tls = self.0.login.tls.clone().or((uri.scheme == AMQPScheme::AMQPS).then(Tls::default));
        let tls = tls.map(|tls| tls.client_config()).transpose()?.map(RustlsConnector::from);
        wait_for(async {
            let connection = Connection::connector(
                uri,
                lapin::runtime::default_runtime()?,
                async move |AMQPUri { authority, .. }, runtime| {
                    let address = runtime.to_socket_addrs((authority.host.clone(), authority.port));
                    let stream = AsyncTcpStream::connect(&runtime, address).await?;
                    let Some(tls) = &tls else { return Ok(stream) };
                    Ok(stream.into_rustls(tls, &authority.host).await?)
                },
                ConnectionProperties::default().with_connection_name("squall".into()),
            );
            connection.await.map_err(plain)?.create_channel().await.map_err(plain)
        })
    }
}
