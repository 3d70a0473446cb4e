//! What the server says of a table, and how a value is spelt for each of its columns.

use std::fmt::Write;
use std::ops::Range;

use anyhow::{Context, bail, ensure};
use squall_topology::value::InvalidJson;
use squall_topology::{Result, Value, ValueRef};
use tokio_postgres::Row;

use super::Connection;
use crate::numbers::quote_long_decimals;

/// A type's modifier is left out, and a domain gives way to its base, since a cast to `varchar(5)`
/// cuts text short where an insert refuses it.
const COLUMNS: &str = "
    WITH RECURSIVE typed (place, name, type) AS (
        SELECT attnum, attname::text, atttypid FROM pg_attribute
        WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT place, name, typbasetype FROM typed JOIN pg_type ON oid = type WHERE typtype = 'd'
    )
    SELECT name, format_type(type, -1), typcategory = 'A' FROM typed JOIN pg_type ON oid = type
    WHERE typtype <> 'd' ORDER BY place";

/// As milliseconds these end in 1973. They are far more often seconds, or a date's digits.
const UNLIKELY_MILLIS: Range<i64> = 10_000_000..100_000_000_000;

pub struct Table {
    /// As SQL.
    pub name: String,
    columns: Vec<Column>,
}

#[derive(Clone, Debug)]
pub struct Column {
    name: String,
    sql_type: String,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Array,
    Bytes,
    Integer,
    Json,
    Text,
    Time,
    Other,
}

impl Table {
    /// `name` is read as SQL reads it, so it may have a schema or quotes.
    pub fn read(postgres: &mut Connection, name: &str) -> Result<Self> {
        let found = postgres.query("SELECT to_regclass($1::text)::text", &[&name]);
        let found: Option<String> = found.with_context(|| format!("the table `{name}`"))?[0].get(0);
        let name = found.with_context(|| format!("there is no table `{name}`: create it first"))?;
        let rows = postgres.query(COLUMNS, &[&name])?;
        let columns = rows.iter().map(|row| Column::new(row.get(0), row.get(1), row.get(2)));
        Ok(Self { name, columns: columns.collect() })
    }

    pub fn column(&self, name: &str) -> Result<Column> {
        self.columns.iter().find(|column| column.name == name).cloned().with_context(|| {
            let names = Vec::from_iter(self.columns.iter().map(|column| column.name.as_str()));
            format!("the table {} has no column `{name}`, only {}", self.name, names.join(", "))
        })
    }
}

/// SQL for the rows in the parameters, which are an array of text for each column. It gives a
/// table `given` with the column `place`, and [`Column::given`] for the others.
pub fn given_rows(columns: usize) -> String {
    // In `FROM`, `unnest` would first copy each array into a table.
    let array = |index| format!("unnest(${}::text[]) c{index}", index + 1);
    let arrays = Vec::from_iter((0..columns).map(array)).join(", ");
    format!("(SELECT {arrays}, generate_series(1, cardinality($1::text[])::int8) place) given")
}

impl Column {
    fn new(name: String, sql_type: String, is_array: bool) -> Self {
        let kind = match sql_type.as_str() {
            _ if is_array => Kind::Array,
            "bytea" => Kind::Bytes,
            "smallint" | "integer" | "bigint" => Kind::Integer,
            "text" | "character varying" => Kind::Text,
            "json" | "jsonb" => Kind::Json,
            time if time == "date" || time.starts_with("timestamp ") => Kind::Time,
            _ => Kind::Other,
        };
        Self { name, sql_type, kind }
    }

    pub fn quoted(&self) -> String {
        format!("\"{}\"", self.name.replace('"', "\"\""))
    }

    /// SQL for its value in [`given_rows`], where it has this place.
    pub fn given(&self, index: usize) -> String {
        format!("given.c{index}::{}", self.sql_type)
    }

    /// SQL for its value in the table `found`, in the form that [`Self::read`] takes.
    pub fn selected(&self) -> String {
        match self.kind {
            Kind::Integer => format!("found.{}::int8", self.quoted()),
            Kind::Text => format!("found.{}::text", self.quoted()),
            _ => format!("to_json(found.{})::text", self.quoted()),
        }
    }

    /// The inner error is of this value alone.
    pub fn read(&self, row: &Row, index: usize) -> Result<Result<Value, InvalidJson>> {
        let json = |json| Value::from_json(quote_long_decimals(json).as_deref().unwrap_or(json));
        let value = match self.kind {
            Kind::Integer => row.try_get::<_, Option<i64>>(index)?.map(|int| Ok(int.into())),
            Kind::Text => row.try_get::<_, Option<&str>>(index)?.map(|text| Ok(text.into())),
            Kind::Json => row.try_get::<_, Option<&str>>(index)?.map(document),
            _ => row.try_get::<_, Option<&str>>(index)?.map(json),
        };
        Ok(value.unwrap_or(Ok(Value::Null)))
    }

    /// The text from which the server reads the value, or `None` for null.
    #[inline]
    pub fn spell(&self, value: ValueRef) -> Result<Option<String>> {
        let text = match (self.kind, value) {
            (_, ValueRef::Null) => return Ok(None),
            (Kind::Bytes, ValueRef::Bytes(bytes)) => hexadecimal(bytes),
            (Kind::Bytes, ValueRef::Text(text)) => hexadecimal(text.as_bytes()),
            (_, ValueRef::Text(text)) => text.to_owned(),
            (Kind::Array, ValueRef::List(_)) => array(value),
            (Kind::Time, ValueRef::Int(_) | ValueRef::Float(_)) => {
                let millis = value.unix_millis();
                ensure!(
                    !millis.is_some_and(|millis| UNLIKELY_MILLIS.contains(&millis)),
                    "column `{}` reads a number as milliseconds since 1970, and {value} looks like \
                     seconds or a date: send milliseconds, or text such as 2027-01-04",
                    self.name
                );
                let time = millis.and_then(|it| jiff::Timestamp::from_millisecond(it).ok());
                time.with_context(|| format!("column `{}`: {value} is no time", self.name))?
                    .to_string()
            }
            (Kind::Bytes | Kind::Array | Kind::Time, _)
            | (Kind::Integer | Kind::Text | Kind::Other, ValueRef::Bytes(_)) => {
                bail!(
                    "column `{}` is of type {}, and cannot take {}",
                    self.name,
                    self.sql_type,
                    value.kind()
                )
            }
            (_, ValueRef::Int(int)) => int.to_string(),
            // With no fraction, so that an integer column takes it.
            (Kind::Integer | Kind::Other, ValueRef::Float(float)) if float.fract() == 0.0 => {
                float.to_string()
            }
            _ => value.to_string(),
        };
        ensure!(!text.contains('\0'), "column `{}` cannot take text with a NUL in it", self.name);
        Ok(Some(text))
    }
}

/// As its text, where [`Column::spell`] would make another document of its value.
fn document(json: &str) -> Result<Value, InvalidJson> {
    let value = Value::from_json(json)?;
    let would_change =
        matches!(value, Value::Text(_) | Value::Null) || quote_long_decimals(json).is_some();
    Ok(if would_change { json.into() } else { value })
}

fn hexadecimal(bytes: &[u8]) -> String {
    let mut text = String::from("\\x");
    bytes.iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
    text
}

fn array(value: ValueRef) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    match value {
        ValueRef::Null => "NULL".to_owned(),
        ValueRef::List(items) => format!("{{{}}}", Vec::from_iter(items.map(array)).join(",")),
        ValueRef::Text(text) => quoted(text),
        ValueRef::Bytes(bytes) => quoted(&hexadecimal(bytes)),
        other => quoted(&other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_that_is_read_is_written_back_as_it_was() {
        let column = Column::new("doc".into(), "jsonb".into(), false);
        for json in [r#""7""#, "null", "7", "[1.0]", r#"{"d":1234567890123456.78}"#] {
            let value = document(json).unwrap();
            let written = match &value {
                Value::Text(text) => column.spell(ValueRef::Text(text)).unwrap().unwrap(),
                other => other.to_string(),
            };
            assert_eq!(written, json);
        }
    }

    #[test]
    fn a_whole_float_keeps_its_point_only_in_text() {
        let spelt = |sql_type: &str| {
            Column::new("n".into(), sql_type.into(), false).spell(ValueRef::Float(1.0)).unwrap()
        };
        assert_eq!([spelt("text").unwrap(), spelt("integer").unwrap()], ["1.0", "1"]);
    }
}
