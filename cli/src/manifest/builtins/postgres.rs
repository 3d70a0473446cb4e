//! The built-in components for PostgreSQL.

use squall_connectors::postgres::{OnConflict, Postgres, PostgresLookup, PostgresSink};
use squall_topology::Guarantee;

use super::remote::{self, BATCH, LINGER, PASSWORD, TLS, USER};
use super::stores::{self, pairs};
use super::{Builtin, Setting};
use crate::manifest::component::{Role, Slot};
use crate::manifest::reader::{Item, Section};

const URL: Setting = ("url", "Such as postgres://user@host:5432/database. Required");
const TABLE: Setting = ("table", "Its name, with a schema if need be. Required");

pub const BUILTINS: &[Builtin] = &[
    Builtin {
        name: "postgres",
        role: Role::Bolt,
        about: "Inserts or upserts a row for each tuple; exactly once if that is the job's guarantee",
        emits: "nothing",
        settings: &[
            URL,
            TABLE,
            ("columns", "Such as [word], or {column: field}. Default: every field"),
            ("key", "The columns of a unique index, to upsert by. Default: it inserts"),
            ("on_conflict", "With `key`: update or ignore. Default: update"),
            ("rejects", "Under exactly-once: a table (tuple, cause) for the rows that are refused"),
            BATCH,
            LINGER,
            USER,
            PASSWORD,
            TLS,
        ],
        add: sink,
    },
    Builtin {
        name: "postgres-lookup",
        role: Role::Bolt,
        about: "Adds columns of the row that has each tuple's key, through a cache",
        emits: "its input's fields, then those in `fields`",
        settings: &stores::lookup_settings(
            URL,
            [
                TABLE,
                ("key", "The columns to match, such as [id], or {column: field}. Required"),
                ("fields", "The columns to add, such as [name], or {field: column}. Required"),
            ],
        ),
        add: |with, slot| stores::lookup(with, slot, directory(with)),
    },
];

fn table<'a>(with: &Section<'a>) -> Option<(Postgres, &'a str)> {
    let server = remote::server(with, Postgres, Postgres::check);
    let table = with.require("table")?.word()?;
    Some((server?, table))
}

fn sink(with: &Section, slot: &mut Slot) -> Option<()> {
    let (table, limits) = (table(with), remote::limits(with));
    let columns = with.get("columns").map_or(Some(Vec::new()), pairs);
    let key = with.get("key").map_or(Some(Vec::new()), Item::names);
    let choices = [("update", OnConflict::Update), ("ignore", OnConflict::Ignore)];
    let on_conflict =
        with.get("on_conflict").map_or(Some(OnConflict::Update), |it| it.choice(&choices));
    if with.get("key").is_none() && !with.misspells("key") {
        with.forbid("on_conflict", "this needs a `key`");
    }
    let is_exact = slot.guarantee == Guarantee::ExactlyOnce;
    if !is_exact {
        with.forbid(
            "rejects",
            "this is for exactly-once: otherwise a refused row follows `on_failure`",
        );
    }
    let ((server, table), limits) = (table?, limits?);
    let mut sink = PostgresSink::new(server, table).columns(columns?).upsert(key?, on_conflict?);
    if let Some(rejects) = with.get("rejects") {
        sink = sink.rejects(rejects.word()?);
    }
    if is_exact {
        for key in ["batch", "linger"] {
            with.forbid(
                key,
                "under exactly-once, `checkpoint_interval` decides when rows are written",
            );
        }
        slot.bolt(move || sink.clone().exactly_once());
    } else {
        slot.bolt(move || sink.clone().into_bolt().limits(limits));
    }
    Some(())
}

fn directory(with: &Section) -> Option<PostgresLookup> {
    let [key, fields] = ["key", "fields"].map(|key| with.require(key).and_then(pairs));
    let (server, table) = table(with)?;
    Some(PostgresLookup::new(server, table, key?, fields?))
}
