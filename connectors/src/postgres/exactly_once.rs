//! Each task's rows of a checkpoint go in one transaction, along with that checkpoint's number.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use squall_topology::{Counter, Result, Row, Streams, TaskContext, Transaction};
use squall_topology::{TransactionalStore, Value, ValueRef};

use super::catalog::Table;
use super::rows::{Cell, Rows};
use super::{Connection, Postgres, PostgresSink, Refusal, sift};
use crate::remote::{Limits, Link, Sink};
use crate::source::identity;

/// The lock is there because two sessions that both find no table would both try to make it.
const CREATE_LEDGER: &str = "
    BEGIN;
    SELECT pg_advisory_xact_lock(hashtext('squall_transactions'));
    CREATE TABLE IF NOT EXISTS squall_transactions (writer text PRIMARY KEY, number bigint NOT NULL);
    COMMIT";

/// Returns a row only if the number is new. Its lock makes a second copy of the task wait.
const CLAIM: &str = "
    INSERT INTO squall_transactions AS seen VALUES ($1, $2)
    ON CONFLICT (writer) DO UPDATE SET number = $2 WHERE seen.number < $2 RETURNING 1";

/// What [`PostgresSink::exactly_once`] runs.
pub struct PostgresStore {
    sink: PostgresSink,
    link: Link<Postgres>,
    identity: String,
    /// The statement that keeps a refused row.
    reject: Option<String>,
    rejected: Counter,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Staged {
    columns: Vec<String>,
    rows: Rows,
    /// The rows that could not be spelt, and why.
    unfit: Vec<(Vec<Cell>, String)>,
}

impl PostgresStore {
    pub(super) fn new(sink: PostgresSink) -> Self {
        let (link, (identity, reject, rejected)) = (Link::new(sink.server()), Default::default());
        Self { sink, link, identity, reject, rejected }
    }
}

impl TransactionalStore for PostgresStore {
    type Input<'a> = Row<'a>;
    type Writes = Staged;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.sink.declare(streams)
    }

    fn open(&mut self, context: &TaskContext) -> Result<()> {
        (self.identity, self.rejected) = (identity(context), context.counter("rejected"));
        self.link.open(context)?;
        self.link.attempt(Instant::now(), |postgres| {
            self.sink.open(context, postgres)?;
            if let Some(name) = &self.sink.rejects {
                let table = Table::read(postgres, name)?.name;
                let sql = format!("INSERT INTO {table} (tuple, cause) VALUES (json_object($1::text[], $2::text[]), $3)");
                postgres.prepare(self.reject.insert(sql)).context("the table in `rejects`")?;
            }
            // Even `IF NOT EXISTS` needs the privilege to create.
            if postgres.query("SELECT to_regclass('squall_transactions') IS NULL", &[])?[0].get(0) {
                postgres.script(CREATE_LEDGER).context("cannot create squall_transactions")?;
            }
            Ok(())
        })
    }

    /// Keeps every row of a key, since the server may refuse any of them.
    fn stage(&mut self, row: Row, staged: &mut Staged) -> Result<()> {
        if staged.columns.is_empty() {
            staged.columns = self.sink.column_names().map(str::to_owned).collect();
        }
        match self.sink.spell(row) {
            Ok(()) => staged.rows.push(self.sink.cells.drain(..)),
            Err(cause) if self.sink.rejects.is_some() => {
                let cells = self.sink.field_names().map(|field| Ok(as_text(row.field(field)?)));
                staged.unfit.push((cells.collect::<Result<_>>()?, format!("{cause:#}")));
            }
            Err(cause) => return Err(cause),
        }
        Ok(())
    }

    fn apply(
        &mut self,
        Transaction { number, writer }: Transaction,
        staged: &Staged,
    ) -> Result<()> {
        let (writer, number) = (format!("{}.{writer}", self.identity), i64::try_from(number)?);
        let rejected = self.link.attempt(Instant::now(), |postgres| {
            postgres.script("BEGIN; SET CONSTRAINTS ALL IMMEDIATE")?;
            let mut rejected = 0;
            if !postgres.query(CLAIM, &[&writer, &number])?.is_empty() {
                ensure!(
                    staged.columns.is_empty() || self.sink.column_names().eq(&staged.columns),
                    "rows with the columns {} are yet to be written: run the job with those first",
                    staged.columns.join(", ")
                );
                let (insert, reject) = (&self.sink.statement, self.reject.as_deref());
                for chunk in chunks(&staged.rows) {
                    rejected += staged.write(postgres, chunk, insert, reject)?;
                }
                for (cells, cause) in &staged.unfit {
                    staged.set_aside(postgres, cells, cause, reject)?;
                    rejected += 1;
                }
            }
            postgres.script("COMMIT").map(|()| rejected)
        })?;
        self.rejected.add(rejected);
        Ok(())
    }
}

impl Staged {
    /// Returns how many rows were refused.
    fn write(
        &self,
        postgres: &mut Connection,
        chunk: Range<usize>,
        insert: &str,
        reject: Option<&str>,
    ) -> Result<u64> {
        let refused = sift(chunk, &mut |rows| {
            postgres.script("SAVEPOINT attempt")?;
            let sent = self.rows.send(postgres, insert, rows);
            match &sent {
                Ok(_) => postgres.script("RELEASE attempt")?,
                Err(error) if error.is::<Refusal>() => {
                    postgres.script("ROLLBACK TO attempt; RELEASE attempt")?
                }
                Err(_) => {}
            }
            sent.map(drop)
        })?;
        for (row, cause) in &refused {
            let cells = Vec::from_iter(self.rows.cells(*row).map(|cell| cell.map(str::to_owned)));
            self.set_aside(postgres, &cells, cause, reject)?;
        }
        Ok(refused.len() as u64)
    }

    fn set_aside(
        &self,
        postgres: &mut Connection,
        cells: &[Cell],
        cause: &str,
        reject: Option<&str>,
    ) -> Result<()> {
        let Some(reject) = reject else {
            let values = cells.iter().map(|cell| cell.as_deref().map_or(Value::Null, Value::from));
            let tuple = Value::Map(self.columns.iter().cloned().zip(values).collect()).to_string();
            bail!(
                "{cause}, for the row {tuple:.200}: have the table take it, or name a table for \
                 such rows in `rejects`"
            );
        };
        postgres.query(reject, &[&self.columns, &cells, &cause]).map(drop)
    }
}

/// Any value in a form that the server can hold.
fn as_text(value: ValueRef) -> Cell {
    match value {
        ValueRef::Null => None,
        ValueRef::Text(text) => Some(text.replace('\0', "\\u0000")),
        other => Some(other.to_string()),
    }
}

/// Ranges of rows that are each no larger than a usual batch.
fn chunks(rows: &Rows) -> impl Iterator<Item = Range<usize>> {
    let (limits, mut end) = (Limits::default(), 0);
    std::iter::from_fn(move || {
        let (start, mut bytes) = (end, 0);
        while end < rows.len() && end - start < limits.tuples && bytes < limits.bytes {
            bytes += rows.cells(end).flatten().map(str::len).sum::<usize>();
            end += 1;
        }
        (end > start).then_some(start..end)
    })
}
