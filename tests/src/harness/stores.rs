//! Debian's Redis, PostgreSQL and Memcached. They are asked through their own tools, so that no
//! check rests on the connectors' clients.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use rustix::process::geteuid;

use crate::{Cluster, Place, Server, Signal};

/// Of a server that is [`Security::Strict`]. A URL could not hold it as it is.
pub const PASSWORD: &str = "hunter2/@%\"#";
/// Debian's `nobody`, since PostgreSQL will not run as root.
const NOBODY: u32 = 65534;

#[derive(Clone, Copy, PartialEq)]
pub enum Security {
    Open,
    /// It takes only TLS, a client's certificate, and the user `app` with [`PASSWORD`].
    Strict,
}

fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

#[track_caller]
fn output_of(mut command: Command, input: &[u8]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, input).unwrap();
    command.stdin(Stdio::from(file.reopen().unwrap())).output().expect("its package is installed")
}

#[track_caller]
fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

/// It writes each change to its log before it answers.
pub struct RedisServer(pub Server, Security);

impl RedisServer {
    pub fn start(security: Security) -> Self {
        let start = move |place: &Place| {
            let (ip, port) = (place.address.ip(), place.address.port());
            let mut redis = command(&format!("redis-server --bind {ip} --unixsocket socket"));
            redis.args(["--appendonly", "yes", "--appendfsync", "no", "--save", ""]);
            let ports = match security {
                Security::Open => format!("--port {port} --protected-mode no"),
                Security::Strict => format!(
                    "--port 0 --tls-port {port} --tls-cert-file cert.pem --tls-key-file key.pem \
                     --tls-ca-cert-file ca.pem --requirepass own --user app on >{PASSWORD} ~* +@all"
                ),
            };
            redis.args(ports.split_whitespace());
            redis
        };
        let ready =
            move |place: &Place| Self::client(place, security, &["PING"], b"").stdout == b"PONG\n";
        Self(Server::start(Place::unused(), start, ready), security)
    }

    fn client(place: &Place, security: Security, args: &[&str], input: &[u8]) -> Output {
        let mut client = command("redis-cli --raw -s");
        client.arg(place.path("socket")).args(args);
        client.envs((security == Security::Strict).then_some(("REDISCLI_AUTH", "own")));
        output_of(client, input)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.0.place.address)
    }

    /// The reply, with a line for each item.
    #[track_caller]
    pub fn ask(&self, command: &[&str]) -> String {
        stdout(Self::client(&self.0.place, self.1, command, b""))
    }

    /// Runs a command from each line.
    #[track_caller]
    pub fn load(&self, commands: impl IntoIterator<Item = String>) {
        let lines = String::from_iter(commands.into_iter().map(|line| line + "\r\n"));
        stdout(Self::client(&self.0.place, self.1, &["--pipe"], lines.as_bytes()));
    }
}

/// It has the database `postgres`, whose owner is `app`.
pub struct PostgresServer(pub Server);

impl PostgresServer {
    pub fn start(security: Security) -> Self {
        let place = Place::unused();
        let remote = match security {
            Security::Open => "host all app 127.0.0.0/8 trust",
            Security::Strict => "hostssl all app 127.0.0.0/8 scram-sha-256 clientcert=verify-ca",
        };
        fs::write(place.path("hba.conf"), format!("local all all trust\n{remote}\n")).unwrap();
        for path in [place.path(""), place.path("key.pem")].iter().filter(|_| geteuid().is_root()) {
            std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let mut init = Self::tool("initdb --no-sync --no-locale -E UTF8 -A trust -U app -D data");
        init.current_dir(place.folder());
        stdout(output_of(init, b""));

        let start = |place: &Place| {
            let (ip, port, at) =
                (place.address.ip(), place.address.port(), place.folder().display());
            Self::tool(&format!(
                "postgres -D data -h {ip} -p {port} -k {at} --hba_file={at}/hba.conf --fsync=off \
                 --ssl=on --ssl_cert_file={at}/cert.pem --ssl_key_file={at}/key.pem \
                 --ssl_ca_file={at}/ca.pem --dynamic_shared_memory_type=mmap"
            ))
        };
        let ready = |place: &Place| Self::client(place, "SELECT 1").status.success();
        let postgres = Self(Server::start(place, start, ready));
        postgres.ask(&format!("ALTER USER app PASSWORD '{PASSWORD}'"));
        postgres
    }

    fn tool(line: &str) -> Command {
        let versions =
            fs::read_dir("/usr/lib/postgresql").expect("Debian's postgresql is installed");
        let latest: PathBuf = versions.map(|it| it.unwrap().path()).max().unwrap();
        let mut tool = command(&format!("{}/bin/{line}", latest.display()));
        if geteuid().is_root() {
            tool.uid(NOBODY).gid(NOBODY);
        }
        tool
    }

    fn client(place: &Place, sql: &str) -> Output {
        let mut client = Self::tool("psql -XAtq -v ON_ERROR_STOP=1 -U app -d postgres -h");
        client.arg(place.folder()).arg(format!("--port={}", place.address.port()));
        client.current_dir(place.folder()).env("PGTZ", "UTC").env("PGCLIENTENCODING", "UTF8");
        output_of(client, sql.as_bytes())
    }

    pub fn url(&self) -> String {
        format!("postgres://app@{}/postgres", self.0.place.address)
    }

    /// A line for each row, with `|` between its columns.
    #[track_caller]
    pub fn ask(&self, sql: &str) -> String {
        stdout(Self::client(&self.0.place, sql))
    }
}

/// Killed, it would leave its shared memory behind.
impl Drop for PostgresServer {
    fn drop(&mut self) {
        self.0.stop(Signal::QUIT);
    }
}

/// It forgets everything when it is restarted.
pub struct MemcachedServer {
    pub server: Server,
    /// Where it never speaks TLS.
    plain: SocketAddr,
    security: Security,
}

impl MemcachedServer {
    pub fn start(security: Security) -> Self {
        let place = Place::unused();
        let plain: SocketAddr = Cluster::unused_address().parse().unwrap();
        fs::write(place.path("users"), format!("app:{PASSWORD}\n")).unwrap();
        let start = move |place: &Place| {
            let listeners = match security {
                Security::Open => plain.to_string(),
                Security::Strict => format!(
                    "notls:{plain} -Y users -Z -o \
                     ssl_chain_cert=cert.pem,ssl_key=key.pem,ssl_ca_cert=ca.pem,ssl_verify_mode=2"
                ),
            };
            command(&format!("memcached -u root -m 1024 -t 1 -l {} -l {listeners}", place.address))
        };
        let ready = move |place: &Place| place.accepts() && TcpStream::connect(plain).is_ok();
        Self { server: Server::start(place, start, ready), plain, security }
    }

    pub fn url(&self) -> String {
        format!("memcached://{}", self.server.place.address)
    }

    /// The lines of the reply to a command of the text protocol, such as `get` or `stats`.
    #[track_caller]
    pub fn ask(&self, command: &str) -> Vec<String> {
        let mut socket = TcpStream::connect(self.plain).unwrap();
        let mut lines = BufReader::new(socket.try_clone().unwrap()).lines().map(Result::unwrap);
        if self.security == Security::Strict {
            let login = format!("app {PASSWORD}");
            socket
                .write_all(format!("set login 0 0 {}\r\n{login}\r\n", login.len()).as_bytes())
                .unwrap();
            assert_eq!(lines.next().unwrap(), "STORED");
        }
        socket.write_all(format!("{command}\r\nmn\r\n").as_bytes()).unwrap();
        lines.take_while(|line| line != "MN").collect()
    }

    /// A value of one line.
    #[track_caller]
    pub fn get(&self, key: &str) -> Option<String> {
        self.ask(&format!("get {key}")).into_iter().nth(1)
    }
}
