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

    /// Sends the commands, and shows `each` the replies that are not the usual one, with the
    /// command's place. Memcached would otherwise write to the socket for every few commands.
    fn ask_quietly(
        &mut self,
        commands: impl ExactSizeIterator<Item = MetaCommand>,
        mut each: impl FnMut(&mut Self, usize, MetaResponse) -> Result<()>,
    ) -> Result<()> {
        let count = commands.len();
        let quiet = commands.enumerate().map(|(place, it)| it.flag("q").flag(format!("O{place}")));
        self.send(quiet.chain([MetaCommand::new(MetaOp::Noop, "")]))?;
        loop {
            let reply = MetaResponse::parse_header(&self.line()?)?;
            if reply.rc() == ReturnCode::Mn {
                return Ok(());
            }
            let place = number(&reply, b"O")? as usize;
            ensure!(place < count, "it answers a command that it was not sent");
            each(self, place, reply)?;
        }
    }

    /// What follows the reply to a get with the flags `v`, `c` and `s`.
    fn value(&mut self, reply: &MetaResponse) -> Result<Held> {
        let (revision, length, mut bytes) =
            (number(reply, b"c")?, number(reply, b"s")?, Vec::new());
        ensure!(revision > 0, "it does not compare and swap: start it without --disable-cas");
        (&mut self.0).take(length).read_to_end(&mut bytes).map_err(explain)?;
        ensure!(self.line()?.is_empty(), "a value is longer than it said");
        Ok(Held { bytes, revision })
    }
}

fn number(reply: &MetaResponse, flag: &[u8]) -> Result<u64> {
    let digits = reply.flags().find_map(|it| it.strip_prefix(flag));
    let number = digits.and_then(|it| str::from_utf8(it).ok()?.parse().ok());
    number.context("its reply lacks what was asked for")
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
        let mut values = Vec::from_iter(keys.iter().map(|_| None));
        memcached.ask_quietly(keys.iter().map(get), |memcached, place, reply| {
            values[place] = Some(memcached.value(&reply)?);
            Ok(())
        })?;
        Ok(values)
    }

    fn swap(memcached: &mut Connection, swaps: &[Swap]) -> Result<Vec<bool>> {
        let sets = swaps.iter().map(|Swap { key, old, new }| {
            let condition =
                old.as_ref().map_or("ME".to_owned(), |old| format!("C{}", old.revision));
            MetaCommand::new(MetaOp::Set, *key).flag(condition).value(new.as_bytes())
        });
        let mut made = vec![true; swaps.len()];
        let asked = memcached.ask_quietly(sets, |_, place, reply| {
            made[place] = reply.rc() == ReturnCode::Hd;
            Ok(())
        });
        // An error does not say which command it is for.
        asked.map(|()| made).with_context(|| {
            let largest = swaps.iter().max_by_key(|swap| swap.new.len());
            let key = String::from_utf8_lossy(largest.map_or(&[], |swap| swap.key));
            format!("cannot store some aggregates, of which `{key}` is the largest")
        })
    }
}
