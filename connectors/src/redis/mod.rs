//! Redis: a spout for streams, a sink, lookups, and a store for persistent aggregates.

mod group;
mod lookup;
mod sink;
mod spout;
mod state;

use anyhow::{Context, anyhow, bail};
pub use lookup::RedisLookup;
use redis::io::tcp::TcpSettings;
use redis::{Client, ClientTlsConfig, Cmd, ConnectionAddr, ConnectionInfo, FromRedisValue};
use redis::{IntoConnectionInfo, RedisError, ServerError, TlsCertificates, Value};
pub use sink::RedisSink;
pub use spout::{RedisSpout, RedisStream, Start};
use squall_topology::Result;

use crate::remote::{Endpoint, Server, TIMEOUT, Tls};

/// Errors that are about the server or the login, and that another tuple would meet too.
const OUTAGES: [&str; 12] = [
    "ASK",
    "BUSY",
    "CLUSTERDOWN",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "MOVED",
    "NOAUTH",
    "NOPERM",
    "NOREPLICAS",
    "OOM",
    "READONLY",
];

/// A server at `redis://HOST:PORT/DATABASE`, or with `rediss:` for TLS.
#[derive(Clone, Debug)]
pub struct Redis(pub Endpoint);

impl Redis {
    pub fn new(url: impl Into<String>) -> Self {
        Self(Endpoint::new(url))
    }

    /// Refuses a URL that cannot be read.
    pub fn check(&self) -> Result<()> {
        self.info().map(drop)
    }

    fn info(&self) -> Result<ConnectionInfo> {
        let info = self.0.url.as_str().into_connection_info().map_err(plain);
        info.context("expected a URL such as redis://host:6379/0")
    }

    fn client(&self) -> Result<Client> {
        let (info, login) = (self.info()?, &self.0.login);
        let mut settings = info.redis_settings().clone();
        if let Some(user) = &login.user {
            settings = settings.set_username(user);
        }
        if let Some(password) = &login.password {
            settings = settings.set_password(password);
        }
        let tcp = TcpSettings::default().set_nodelay(true);
        let info = info.set_redis_settings(settings).set_tcp_settings(tcp);
        let (host, port, tls) = match (info.addr().clone(), &login.tls) {
            (ConnectionAddr::TcpTls { host, port, .. }, tls)
            | (ConnectionAddr::Tcp(host, port), tls @ Some(_)) => {
                (host, port, tls.clone().unwrap_or_default())
            }
            (_, Some(_)) => bail!("`tls` needs a host, and not a socket's path"),
            (_, None) => return Client::open(info).map_err(plain),
        };
        // The client takes the process's provider, and panics if the build has two to choose from.
        Tls::provider().install_default().ok();
        let client_tls = tls.identity_pem()?.map(|(cert, key)| ClientTlsConfig {
            client_cert: cert.into_bytes(),
            client_key: key.into_bytes(),
        });
        let root_cert = tls.ca_pem()?.map(String::into_bytes);
        let address = ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None };
        Client::build_with_tls(info.set_addr(address), TlsCertificates { client_tls, root_cert })
            .map_err(plain)
    }
}

impl Server for Redis {
    type Connection = Connection;

    fn label(&self) -> String {
        self.0.label("Redis", || Some(self.info().ok()?.addr().to_string()))
    }

    fn connect(&self) -> Result<Connection> {
        let inner = self.client()?.get_connection_with_timeout(TIMEOUT).map_err(plain)?;
        inner.set_read_timeout(Some(TIMEOUT)).map_err(plain)?;
        inner.set_write_timeout(Some(TIMEOUT)).map_err(plain)?;
        let mut connection = Connection(inner);
        connection.ask::<()>(&redis::cmd("PING"))?;
        Ok(connection)
    }
}

/// Replies are read one at a time, since the client's pipelines wait out a timeout for each.
pub struct Connection(redis::Connection);

impl Connection {
    fn send(&mut self, packed: &[u8]) -> Result<()> {
        if packed.is_empty() { Ok(()) } else { self.0.send_packed_command(packed).map_err(plain) }
    }

    /// The outer error is an outage, and the inner one is of this command alone.
    fn reply(&mut self) -> Result<Result<Value, String>> {
        let told =
            |error: &ServerError| format!("{} {}", error.code(), error.details().unwrap_or(""));
        match self.0.recv_response().map_err(plain)? {
            Value::ServerError(error) if OUTAGES.contains(&error.code()) => bail!(told(&error)),
            Value::ServerError(error) => Ok(Err(told(&error))),
            value => Ok(Ok(value)),
        }
    }

    fn receive<T: FromRedisValue>(&mut self) -> Result<T> {
        let value = self.reply()?.map_err(|cause| anyhow!(cause))?;
        Ok(T::from_redis_value(value)?)
    }

    fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        self.send(&command.get_packed_command())?;
        self.receive()
    }
}

/// The client's errors repeat their source in their own text.
fn plain(error: RedisError) -> anyhow::Error {
    if error.is_timeout() { anyhow!("no answer for {TIMEOUT:?}") } else { anyhow!("{error}") }
}
