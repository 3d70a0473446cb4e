use anyhow::{Context, bail};
use squall_topology::{Output, Result, Row, Streams, TaskContext, Transactional};

use super::catalog::{Column, Table, given_rows};
use super::rows::{Cell, Rows};
use super::{Connection, Postgres, PostgresStore, sift};
use crate::columns::Columns;
use crate::remote::{Batched, Refused, Sink};

/// What an upsert does to a row that has its key already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnConflict {
    /// Its other columns are replaced.
    #[default]
    Update,
    /// It stays as it is.
    Ignore,
}

/// Writes a row for each tuple, a statement for each batch.
///
/// ```
/// # use squall_connectors::postgres::{OnConflict, Postgres, PostgresSink};
/// let bolt = PostgresSink::new(Postgres::new("postgres://app@db/words"), "counts")
///     .upsert(["word"], OnConflict::Update)
///     .exactly_once();
/// ```
#[derive(Clone, Debug)]
pub struct PostgresSink {
    pub(super) server: Postgres,
    table: String,
    /// Each column's name, and its field's. Empty until `open`, if they are the input's.
    mapping: Vec<(String, String)>,
    key: Vec<String>,
    on_conflict: OnConflict,
    pub(super) rejects: Option<String>,
    columns: Vec<Column>,
    /// The places of the key's columns.
    key_places: Vec<usize>,
    pub(super) statement: String,
    /// Of the tuple at hand.
    pub(super) cells: Vec<Cell>,
}

impl PostgresSink {
    /// Inserts each field into the column of its name.
    pub fn new(server: Postgres, table: impl Into<String>) -> Self {
        let (mapping, key, on_conflict, rejects) = Default::default();
        let (table, (columns, key_places, statement, cells)) = (table.into(), Default::default());
        Self {
            server,
            table,
            mapping,
            key,
            on_conflict,
            rejects,
            columns,
            key_places,
            statement,
            cells,
        }
    }

    /// Writes only these, each a `(column, field)`.
    pub fn columns<'a>(self, columns: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mapping = columns.into_iter().map(|(column, field)| (column.into(), field.into()));
        Self { mapping: mapping.collect(), ..self }
    }

    /// The table needs a unique index on these columns.
    pub fn upsert(
        self,
        key: impl IntoIterator<Item = impl Into<String>>,
        on_conflict: OnConflict,
    ) -> Self {
        Self { key: key.into_iter().map(Into::into).collect(), on_conflict, ..self }
    }

    /// For [`Self::exactly_once`]: a table with the columns `tuple` and `cause`, for the rows that
    /// are refused. Without one, such a row holds the job up until it is taken.
    pub fn rejects(self, table: impl Into<String>) -> Self {
        Self { rejects: Some(table.into()), ..self }
    }

    /// Acks each tuple once its row has committed. A replay writes it again.
    pub fn into_bolt(self) -> Batched<Self> {
        Batched::new(self)
    }

    /// Writes each checkpoint's rows once, after it has committed.
    pub fn exactly_once(self) -> Transactional<PostgresStore> {
        Transactional::new(PostgresStore::new(self))
    }

    pub(super) fn column_names(&self) -> impl Iterator<Item = &str> {
        self.mapping.iter().map(|(column, _)| column.as_str())
    }

    pub(super) fn field_names(&self) -> impl Iterator<Item = &str> {
        self.mapping.iter().map(|(_, field)| field.as_str())
    }

    /// Fills `cells`.
    #[inline]
    pub(super) fn spell(&mut self, row: Row) -> Result<()> {
        self.cells.clear();
        for (column, (_, field)) in self.columns.iter().zip(&self.mapping) {
            self.cells.push(column.spell(row.field(field)?)?);
        }
        match self.key_places.iter().find(|&&place| self.cells[place].is_none()) {
            Some(&place) => bail!("column `{}` is in the key, and is null", self.mapping[place].0),
            None => Ok(()),
        }
    }

    fn statement(&self, table: &str) -> String {
        let all = Vec::from_iter(0..self.columns.len());
        let list = |places: &[usize], sql: fn(&Column, usize) -> String| {
            Vec::from_iter(places.iter().map(|&at| sql(&self.columns[at], at))).join(", ")
        };
        let names = |places: &[usize]| list(places, |column, _| column.quoted());
        let insert = format!("INSERT INTO {table} ({}) SELECT", names(&all));
        let rows = format!("{} FROM {}", list(&all, Column::given), given_rows(all.len()));
        let (key, conflict) =
            (&self.key_places, format!("ON CONFLICT ({})", names(&self.key_places)));
        let others = Vec::from_iter(all.iter().copied().filter(|place| !key.contains(place)));
        if key.is_empty() {
            format!("{insert} {rows}")
        } else if others.is_empty() || self.on_conflict == OnConflict::Ignore {
            format!("{insert} {rows} {conflict} DO NOTHING")
        } else {
            // A statement may update a row only once, so the last of each key wins.
            let key = list(key, Column::given);
            let set = list(&others, |column, _| format!("{0} = EXCLUDED.{0}", column.quoted()));
            format!(
                "{insert} DISTINCT ON ({key}) {rows} ORDER BY {key}, given.place DESC \
                 {conflict} DO UPDATE SET {set}"
            )
        }
    }
}

impl Sink for PostgresSink {
    type Server = Postgres;
    type Batch = Rows;

    fn server(&self) -> Postgres {
        self.server.clone()
    }

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        let mut names = Vec::from_iter(self.column_names());
        if names.is_empty() {
            let fields = streams.common_fields();
            let fields =
                fields.context("its inputs have different fields: name the `columns` to write")?;
            names.extend(fields.iter().map(String::as_str));
        }
        if let Some(stray) = self.key.iter().find(|column| !names.contains(&column.as_str())) {
            bail!("`{stray}` is in its key, and not among its columns: {}", names.join(", "));
        }
        Columns::new(self.field_names()).check(streams)
    }

    fn open(&mut self, context: &TaskContext, postgres: &mut Connection) -> Result<()> {
        if self.mapping.is_empty() {
            let fields = &context.plan().source(&context.component().inputs[0]).1.fields;
            self.mapping = fields.iter().map(|field| (field.clone(), field.clone())).collect();
        }
        let table = Table::read(postgres, &self.table)?;
        self.columns = self.column_names().map(|name| table.column(name)).collect::<Result<_>>()?;
        let place = |key: &String| self.column_names().position(|name| name == key);
        self.key_places = self.key.iter().filter_map(place).collect();
        self.statement = self.statement(&table.name);
        // With no rows, so that a missing index or privilege fails the job as it starts.
        Rows::try_out(postgres, &self.statement, self.columns.len())
            .with_context(|| format!("cannot write to the table {}", table.name))
    }

    fn add(&mut self, row: Row, batch: &mut Rows, _: &mut Output) -> Result<usize> {
        self.spell(row)?;
        let bytes = self.cells.iter().flatten().map(String::len).sum();
        batch.push(self.cells.drain(..));
        Ok(bytes)
    }

    fn write(&self, postgres: &mut Connection, batch: &mut Rows) -> Result<Refused> {
        sift(0..batch.len(), &mut |rows| batch.send(postgres, &self.statement, rows).map(drop))
    }
}
