//! PostgreSQL: batched inserts and upserts, at least once or exactly once, and lookups.

mod catalog;
mod exactly_once;
mod lookup;
mod rows;
mod sink;

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, anyhow};
pub use exactly_once::PostgresStore;
pub use lookup::PostgresLookup;
pub use sink::{OnConflict, PostgresSink};
use squall_topology::Result;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, NoTls, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::remote::{Endpoint, Server, TIMEOUT};

/// The classes of SQLSTATE that blame the values, which another tuple might not meet.
const REFUSALS: [&str; 6] = ["21", "22", "23", "44", "54", "P0"];

/// A server at `postgres://USER@HOST:PORT/DATABASE`.
#[derive(Clone, Debug)]
pub struct Postgres(pub Endpoint);

impl Postgres {
    pub fn new(url: impl Into<String>) -> Self {
        Self(Endpoint::new(url))
    }

    /// Refuses a URL that cannot be read.
    pub fn check(&self) -> Result<()> {
        self.config().map(drop)
    }

    fn config(&self) -> Result<Config> {
        // The parser's error can quote the URL.
        let config = self.0.url.parse::<Config>().ok().filter(|it| !it.get_hosts().is_empty());
        config.context(
            "expected a URL such as postgres://user@host:5432/database, with `tls` in place of \
             any sslmode but disable, prefer and require",
        )
    }
}

impl Server for Postgres {
    type Connection = Connection;

    fn label(&self) -> String {
        self.0.label("PostgreSQL", || {
            let config = self.config().ok()?;
            Some(match &config.get_hosts()[0] {
                Host::Tcp(host) => {
                    format!("{host}:{}", config.get_ports().first().unwrap_or(&5432))
                }
                Host::Unix(path) => path.display().to_string(),
            })
        })
    }

    fn connect(&self) -> Result<Connection> {
        let (mut config, login) = (self.config()?, &self.0.login);
        if let Some(user) = &login.user {
            config.user(user);
        }
        if let Some(password) = &login.password {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("squall");
        }
        let required = config.get_ssl_mode() == SslMode::Require;
        let tls = login.tls.clone().or_else(|| required.then(Default::default));
        let runtime = Builder::new_current_thread().enable_all().build()?;
        // The task that drives the socket runs within each call, and ends with the runtime.
        let client = match tls {
            Some(tls) => {
                let tls = MakeRustlsConnect::new(tls.client_config()?);
                let (client, driver) =
                    run(&runtime, config.ssl_mode(SslMode::Require).connect(tls))?;
                runtime.spawn(driver);
                client
            }
            None => {
                let (client, driver) = run(&runtime, config.connect(NoTls))?;
                runtime.spawn(driver);
                client
            }
        };
        let connection = Connection { client, statements: HashMap::new(), runtime };
        // The server gives up before we do, so that what we abandon holds no locks.
        let limit = TIMEOUT.as_millis() * 3 / 4;
        connection.script(&format!(
            "SET statement_timeout = {limit}; SET idle_in_transaction_session_timeout = {limit}"
        ))?;
        Ok(connection)
    }
}

pub struct Connection {
    client: Client,
    statements: HashMap<String, Statement>,
    runtime: Runtime,
}

impl Connection {
    fn script(&self, sql: &str) -> Result<()> {
        run(&self.runtime, self.client.batch_execute(sql))
    }

    fn prepare(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let statement = run(&self.runtime, self.client.prepare(sql))?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    fn query(&mut self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        let statement = self.prepare(sql)?;
        run(&self.runtime, self.client.query(&statement, parameters))
    }
}

/// The server will not take some value.
#[derive(Debug)]
struct Refusal(String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

fn run<T>(
    runtime: &Runtime,
    call: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    let outcome = runtime.block_on(async { tokio::time::timeout(TIMEOUT, call).await });
    outcome.map_err(|_| anyhow!("no answer for {TIMEOUT:?}"))?.map_err(|error| {
        let Some(told) = error.as_db_error() else { return error.into() };
        let detail = told.detail().map(|detail| format!(" ({detail:.200})")).unwrap_or_default();
        let cause = format!("{}{detail}", told.message());
        match REFUSALS.iter().any(|class| told.code().code().starts_with(class)) {
            true => Refusal(cause).into(),
            false => anyhow!(cause),
        }
    })
}

/// Has `send` take the rows in order, halving what is refused until the rows to blame are found.
/// Returns those, and why.
fn sift(
    rows: Range<usize>,
    send: &mut impl FnMut(Range<usize>) -> Result<()>,
) -> Result<Vec<(usize, String)>> {
    let Err(error) = send(rows.clone()) else { return Ok(Vec::new()) };
    let Refusal(cause) = error.downcast()?;
    if rows.len() <= 1 {
        return Ok(vec![(rows.start, cause)]);
    }
    let middle = rows.start + rows.len() / 2;
    Ok([sift(rows.start..middle, send)?, sift(middle..rows.end, send)?].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sifting_sends_each_good_row_once_and_in_order() {
        let (bad, mut sent) = ([0, 41, 42], Vec::new());
        let refused = sift(0..100, &mut |rows| {
            anyhow::ensure!(!bad.iter().any(|row| rows.contains(row)), Refusal("no".into()));
            sent.extend(rows);
            Ok(())
        });
        assert_eq!(refused.unwrap(), bad.map(|row| (row, "no".to_owned())));
        assert_eq!(sent, Vec::from_iter((0..100).filter(|row| !bad.contains(row))));
        assert!(sift(0..100, &mut |_| Err(anyhow!("the server is down"))).is_err());
    }
}
