//! Rows on their way to the server.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use squall_topology::Result;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::Connection;

pub type Cell = Option<String>;

/// Held by column, as the statements take them.
#[derive(Default, Serialize, Deserialize)]
pub struct Rows {
    columns: Vec<Vec<Cell>>,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.columns.first().map_or(0, Vec::len)
    }

    #[inline]
    pub fn push(&mut self, cells: impl ExactSizeIterator<Item = Cell>) {
        self.columns.resize_with(cells.len(), Vec::new);
        self.columns.iter_mut().zip(cells).for_each(|(column, cell)| column.push(cell));
    }

    pub fn cells(&self, row: usize) -> impl Iterator<Item = Option<&str>> {
        self.columns.iter().map(move |column| column[row].as_deref())
    }

    /// Runs a statement on no rows of this width, to find what it lacks.
    pub fn try_out(postgres: &mut Connection, sql: &str, width: usize) -> Result<()> {
        Self { columns: vec![Vec::new(); width] }.send(postgres, sql, 0..0).map(drop)
    }

    /// Runs a statement that reads [`given_rows`](super::catalog::given_rows).
    pub fn send(
        &self,
        postgres: &mut Connection,
        sql: &str,
        rows: Range<usize>,
    ) -> Result<Vec<Row>> {
        let arrays = Vec::from_iter(self.columns.iter().map(|column| &column[rows.clone()]));
        postgres.query(sql, &Vec::from_iter(arrays.iter().map(|it| it as &(dyn ToSql + Sync))))
    }
}
