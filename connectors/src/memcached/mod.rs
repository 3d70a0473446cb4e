//! Memcached, as the store of a [`Persistent`](crate::remote::Persistent) aggregate.
//!
//! The client crate writes and reads the meta protocol. The socket is ours, since that crate
//! pipelines only without TLS.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

use anyhow::{Context, anyhow, bail, ensure};
use memcache::exp::{MetaCommand, MetaOp, MetaResponse, ReturnCode};
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};
use squall_topology::Result;

use crate::remote::{Endpoint, Held, KeyValueStore, Server, Swap, TIMEOUT};

const DEFAULT_PORT: u16 = 11211;
const MAX_LINE_BYTES: u64 = 4096;

/// One server, of version 1.6 or later, at `memcached://HOST:PORT`.
#[derive(Clone, Debug)]
pub struct Memcached(pub Endpoint);

impl Memcached {
    pub fn new(url: impl Into<String>) -> Self {
        Self(Endpoint::new(url))
    }

    /// Refuses a URL that cannot be read.
    pub fn check(&self) -> Result<()> {
        self.address().map(drop)
    }

    fn address(&self) -> Result<(String, u16)> {
        let url = memcache::Url::parse(&self.0.url).ok().filter(|url| {
            url.scheme() == "memcached" && url.username().is_empty() && url.password().is_none()
        });
        let address = url.and_then(|url| {
            let host = url.host_str()?.trim_matches(['[', ']']).to_owned();
            Some((host, url.port().unwrap_or(DEFAULT_PORT)))
        });
        address.context("expected a URL such as memcached://host:11211, with no login in it")
    }
}

impl Server for Memcached {
    type Connection = Connection;

    fn label(&self) -> String {
        self.0
            .label("Memcached", || self.address().ok().map(|(host, port)| format!("{host}:{port}")))
    }

    fn connect(&self) -> Result<Connection> {
        let (address, login) = (self.address()?, &self.0.login);
        let mut socket = Err(io::Error::other("its name has no address"));
        for address in address.to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
        }
        let socket = socket?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        let mut connection = Connection(BufReader::new(match &login.tls {
            None => Box::new(socket),
            Some(tls) => {
                let name = ServerName::try_from(address.0)?;
                let session = ClientConnection::new(tls.client_config()?.into(), name)?;
                Box::new(StreamOwned::new(session, socket))
            }
        }));
        match (&login.user, &login.password) {
            (Some(user), Some(password)) => connection.log_in(&format!("{user} {password}"))?,
            (None, None) => {}
            _ => bail!("give both `user` and `password`, or neither"),
        }
        Self::read(&mut connection, &[])?;
        Ok(connection)
    }
}

trait Socket: Read + Write {}

impl<S: Read + Write> Socket for S {}

pub struct Connection(BufReader<Box<dyn Socket>>);

impl Connection {
    /// A server with an `--auth-file` takes the first `set` for a login.
    fn log_in(&mut self, login: &str) -> Result<()> {
        // One without would store the password.
        self.send([MetaCommand::new(MetaOp::Noop, "")])?;
        ensure!(self.line()? != b"MN", "it asks for no login: leave out `user` and `password`");
        self.write(format!("set login 0 0 {}\r\n{login}\r\n", login.len()).as_bytes())?;
        let reply = self.line()?;
        ensure!(reply == b"STORED", "the login failed: {}", String::from_utf8_lossy(&reply));
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let socket = self.0.get_mut();
        socket.write_all(bytes).and_then(|()| socket.flush()).map_err(explain)
    }

    fn send(&mut self, commands: impl IntoIterator<Item = MetaCommand>) -> Result<()> {
        let mut bytes = Vec::new();
        commands.into_iter().try_for_each(|command| command.encode_into(&mut bytes))?;
        self.write(&bytes)
    }

    fn line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        (&mut self.0).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(explain)?;
        ensure!(line.ends_with(b"\r\n"), "it closed the connection");
        line.truncate(line.len() - 2);
        Ok(line)
    }

    fn reply(&mut self) -> Result<MetaResponse> {
        Ok(MetaResponse::parse_header(&self.line()?)?)
    }

    /// The reply to a get with the flags `v`, `c` and `s`.
    fn value(&mut self) -> Result<Option<Held>> {
        let reply = self.reply()?;
        if reply.rc() == ReturnCode::En {
            return Ok(None);
        }
        let number = |flag: &[u8]| {
            let digits = reply.flags().find_map(|it| it.strip_prefix(flag));
            let number = digits.and_then(|it| str::from_utf8(it).ok()?.parse::<u64>().ok());
            number.context("its reply does not describe a value")
        };
        let (revision, length, mut bytes) = (number(b"c")?, number(b"s")?, Vec::new());
        ensure!(revision > 0, "it does not compare and swap: start it without --disable-cas");
        (&mut self.0).take(length).read_to_end(&mut bytes).map_err(explain)?;
        ensure!(self.line()?.is_empty(), "a value is longer than it said");
        Ok(Some(Held { bytes, revision }))
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::WouldBlock => anyhow!("no answer for {TIMEOUT:?}"),
        ErrorKind::UnexpectedEof => anyhow!("it closed the connection"),
        _ => error.into(),
    }
}

impl KeyValueStore for Memcached {
    fn check_key(key: &[u8]) -> Result<()> {
        let encoded = MetaCommand::new(MetaOp::Get, key).encode().ok();
        encoded.map(drop).context("Memcached takes keys of 1 to 250 bytes, or 186 with white space")
    }

    fn read(memcached: &mut Connection, keys: &[&[u8]]) -> Result<Vec<Option<Held>>> {
        let get = |&key: &&[u8]| MetaCommand::new(MetaOp::Get, key).flag("v").flag("c").flag("s");
        memcached.send(keys.iter().map(get).chain([MetaCommand::new(MetaOp::Noop, "")]))?;
        let values = keys.iter().map(|_| memcached.value()).collect::<Result<_>>()?;
        memcached.reply()?;
        Ok(values)
    }

    fn swap(memcached: &mut Connection, swaps: &[Swap]) -> Result<Vec<bool>> {
        memcached.send(swaps.iter().map(|Swap { key, old, new }| {
            let condition =
                old.as_ref().map_or("ME".to_owned(), |old| format!("C{}", old.revision));
            MetaCommand::new(MetaOp::Set, *key).flag(condition).value(new.as_bytes())
        }))?;
        let made = swaps.iter().map(|swap| {
            let key = || format!("cannot store `{}`", String::from_utf8_lossy(swap.key));
            Ok(memcached.reply().with_context(key)?.rc() == ReturnCode::Hd)
        });
        made.collect()
    }
}
