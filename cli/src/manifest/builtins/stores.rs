//! The settings of lookups and persistent aggregates, whatever their server.

use squall::persistent::Measured;
use squall_connectors::remote::{Caching, Directory, KeyValueStore, Lookup, Missing, Persistent};

use super::remote::{self, BATCH, LINGER, PASSWORD, TLS, USER};
use super::{Setting, windows};
use crate::manifest::common::duration;
use crate::manifest::component::Slot;
use crate::manifest::reader::{Item, Section, all};

const MISSING: Setting = (
    "missing",
    "For a tuple whose key is not found: keep (with nulls), drop or fail. Default: keep",
);
const CACHE: Setting = ("cache", "false, or {keys, ttl}. Default: {keys: 100000, ttl: 1m}");

pub const fn lookup_settings(url: Setting, own: [Setting; 3]) -> [Setting; 11] {
    [url, own[0], own[1], own[2], MISSING, CACHE, BATCH, LINGER, USER, PASSWORD, TLS]
}

pub const fn state_settings(url: Setting) -> [Setting; 7] {
    [
        url,
        ("key", "Where each aggregate is kept, such as \"count:{word}\". Required"),
        (
            "aggregate",
            "Such as {n: count, total: {sum: price}}; also min, max and list. Default: {count: count}",
        ),
        ("backup", "Keep a copy in managed state, to refill a server that forgets. Default: true"),
        USER,
        PASSWORD,
        TLS,
    ]
}

/// Names, each of which stands for itself, or a map from one name to another.
pub fn pairs<'a>(item: Item<'a>) -> Option<Vec<(&'a str, &'a str)>> {
    let pairs = match item.any().is_object() {
        true => all(item.entries()?, |it| Some((it.key, it.word()?)))?,
        false => item.names()?.into_iter().map(|name| (name, name)).collect(),
    };
    if pairs.is_empty() { item.refuse("give at least one name") } else { Some(pairs) }
}

/// Text with `{field}` in it, which YAML takes for a map unless it is quoted.
pub fn template<'a>(item: Item<'a>) -> Option<&'a str> {
    match item.any().is_object() && item.secret().is_none() {
        true => item.refuse("put a field in quotes, as in \"{word}\""),
        false => item.word(),
    }
}

pub fn lookup<D>(with: &Section, slot: &mut Slot, directory: Option<D>) -> Option<()>
where
    D: Directory + Clone + Send + Sync,
{
    let choices = [("keep", Missing::Keep), ("drop", Missing::Drop), ("fail", Missing::Fail)];
    let missing = with.get("missing").map_or(Some(Missing::Keep), |item| item.choice(&choices));
    let caching = with.get("cache").map_or(Some(Caching::default()), caching);
    let (limits, missing, caching, directory) =
        (remote::limits(with)?, missing?, caching?, directory?);
    slot.bolt(move || {
        Lookup::new(directory.clone()).missing(missing).caching(caching).into_bolt().limits(limits)
    });
    Some(())
}

fn caching(item: Item) -> Option<Caching> {
    let usual = Caching::default();
    if !item.any().is_object() {
        return Some(if item.flag()? { usual } else { Caching { keys: 0, ..usual } });
    }
    let section = item.section(&["keys", "ttl"])?;
    let keys = section.get("keys").map_or(Some(usual.keys), |item| item.integer(0..=1_000_000_000));
    let ttl = section.get("ttl").map_or(Some(usual.ttl), duration);
    Some(Caching { keys: keys?, ttl: ttl? })
}

pub fn state<S>(with: &Section, slot: &mut Slot, store: Option<S>) -> Option<()>
where
    S: KeyValueStore + Clone + Send + Sync,
{
    let (key, measures) = (with.require("key").and_then(template), windows::measures(with));
    let backup = with.flag("backup", true)?;
    let (store, key, fold) = (store?, key?.to_owned(), Measured::new(measures?));
    slot.bolt(move || Persistent::new(store.clone(), key.as_str(), fold.clone()).backup(backup));
    Some(())
}
