use anyhow::{Context, ensure};
use squall_topology::{Result, Row, Streams};

use super::catalog::{Column, Table, given_rows};
use super::rows::Rows;
use super::{Connection, Postgres, sift};
use crate::columns::Columns;
use crate::remote::{Answer, Directory, Lookup};

/// Looks up the one row of a table or view that has a tuple's key. Its columns come as PostgreSQL's
/// `to_json` gives them, but for a decimal that a float would round, which is text.
///
/// ```
/// # use squall_connectors::postgres::{Postgres, PostgresLookup};
/// let server = Postgres::new("postgres://app@db/shop");
/// let bolt = PostgresLookup::new(server, "users", [("id", "user")], [("country", "country")])
///     .cached()
///     .into_bolt();
/// ```
#[derive(Clone, Debug)]
pub struct PostgresLookup {
    server: Postgres,
    table: String,
    key: Vec<(String, String)>,
    fields: Vec<(String, String)>,
    key_columns: Vec<Column>,
    wanted: Vec<Column>,
    statement: String,
}

impl PostgresLookup {
    /// Matches each `(column, field)` of `key`, and adds each `(field, column)` of `fields`.
    pub fn new<'a>(
        server: Postgres,
        table: impl Into<String>,
        key: impl IntoIterator<Item = (&'a str, &'a str)>,
        fields: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let owned = |(one, other): (&str, &str)| (one.to_owned(), other.to_owned());
        let (key, fields) =
            (key.into_iter().map(owned).collect(), fields.into_iter().map(owned).collect());
        let (table, (key_columns, wanted, statement)) = (table.into(), Default::default());
        Self { server, table, key, fields, key_columns, wanted, statement }
    }

    pub fn cached(self) -> Lookup<Self> {
        Lookup::new(self)
    }
}

impl Directory for PostgresLookup {
    type Server = Postgres;

    fn server(&self) -> Postgres {
        self.server.clone()
    }

    fn fields(&self) -> Vec<String> {
        self.fields.iter().map(|(field, _)| field.clone()).collect()
    }

    fn check(&self, streams: &Streams) -> Result<()> {
        ensure!(
            !self.key.is_empty() && !self.fields.is_empty(),
            "it needs a key, and a field to add"
        );
        Columns::new(self.key.iter().map(|(_, field)| field)).check(streams)
    }

    fn open(&mut self, postgres: &mut Connection) -> Result<()> {
        let table = Table::read(postgres, &self.table)?;
        self.key_columns =
            self.key.iter().map(|(name, _)| table.column(name)).collect::<Result<_>>()?;
        let matches = self.key_columns.iter().enumerate();
        let matches =
            matches.map(|(at, column)| format!("found.{} = {}", column.quoted(), column.given(at)));
        self.wanted =
            self.fields.iter().map(|(_, name)| table.column(name)).collect::<Result<_>>()?;
        self.statement = format!(
            "SELECT given.place, {} FROM {} JOIN {} found ON {}",
            Vec::from_iter(self.wanted.iter().map(Column::selected)).join(", "),
            given_rows(self.key.len()),
            table.name,
            Vec::from_iter(matches).join(" AND "),
        );
        Rows::try_out(postgres, &self.statement, self.key.len())
            .with_context(|| format!("cannot read the table {}", table.name))
    }

    /// Each value ends with a NUL, which none can hold.
    fn key(&self, row: Row, key: &mut Vec<u8>) -> Result<bool> {
        for (column, (_, field)) in self.key_columns.iter().zip(&self.key) {
            let Some(text) = column.spell(row.field(field)?)? else { return Ok(false) };
            key.extend_from_slice(text.as_bytes());
            key.push(0);
        }
        Ok(true)
    }

    fn fetch(&self, postgres: &mut Connection, keys: &[&[u8]]) -> Result<Vec<Answer>> {
        let (mut asked, mut answers) = (Rows::default(), vec![Ok(None); keys.len()]);
        for key in keys {
            let mut values = str::from_utf8(key)?.split('\0');
            asked.push(self.key.iter().map(|_| values.next().map(str::to_owned)));
        }
        let refused = sift(0..keys.len(), &mut |rows| {
            for row in asked.send(postgres, &self.statement, rows.clone())? {
                let answer = &mut answers[rows.start + row.try_get::<_, i64>(0)? as usize - 1];
                let values = (1..).zip(&self.wanted).map(|(index, it)| it.read(&row, index));
                *answer = match (&*answer, values.collect::<Result<Result<Vec<_>, _>>>()?) {
                    (Ok(None), Ok(values)) => Ok(Some(values)),
                    (Ok(None), Err(error)) => Err(format!("its row is {error}")),
                    _ => Err("more than one row has the tuple's key".to_owned()),
                };
            }
            Ok(())
        })?;
        refused.into_iter().for_each(|(index, cause)| answers[index] = Err(cause));
        Ok(answers)
    }
}
