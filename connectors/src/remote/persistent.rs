//! Aggregates that live in an outside store, and take in each transaction once.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use squall_topology::{Bolt, Key, Output, OwnedKey, Result, Row, State, States, Streams};
use squall_topology::{TaskContext, Value};

use super::stamped::{Stamp, Stamped};
use super::{Link, Server, Template};
use crate::keyed::Keyed;

/// A Redis script can unpack 8,000 values, and needs two for each key.
const KEYS_AT_ONCE: usize = 256;
/// How often an idle task looks whether its store is still the same.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_CONFLICTS: usize = 100;

/// A server of keys and values that can compare and swap.
pub trait KeyValueStore: Server + 'static {
    /// Refuses a key that the server cannot hold.
    fn check_key(_key: &[u8]) -> Result<()> {
        Ok(())
    }

    /// It asks the server even for no keys.
    fn read(connection: &mut Self::Connection, keys: &[&[u8]]) -> Result<Vec<Option<Held>>>;

    /// Says of each whether it was made, as it is unless the key has changed since it was read.
    fn swap(connection: &mut Self::Connection, swaps: &[Swap]) -> Result<Vec<bool>>;
}

pub struct Held {
    pub bytes: Vec<u8>,
    /// For a server that compares by a number of its own.
    pub revision: u64,
}

pub struct Swap<'a> {
    pub key: &'a [u8],
    pub old: Option<Held>,
    pub new: String,
}

/// How tuples add up to a [`Persistent`] aggregate.
#[allow(unused_variables)]
pub trait Fold: 'static {
    /// What one key's tuples come to in one transaction.
    type Partial: Default + Serialize + DeserializeOwned + 'static;

    fn check(&self, streams: &Streams) -> Result<()>;

    /// Part of the name of the state. Change it when a partial would come to mean something else.
    fn describe(&self) -> String {
        String::new()
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        Ok(())
    }

    /// `from` is the tuple's place among the inputs. An error must leave `partial` as it was.
    fn add(&mut self, partial: &mut Self::Partial, row: Row, from: usize) -> Result<()>;

    /// The aggregate that follows `stored`.
    fn merge(&mut self, stored: Option<Value>, partial: &Self::Partial) -> Result<Value>;
}

/// The bolt that keeps an aggregate in the store for each value of its key's fields. Each
/// checkpoint's tuples go in once it has committed.
pub struct Persistent<S: KeyValueStore, F: Fold> {
    link: Link<S>,
    keyed: Keyed,
    ledger: Ledger<F>,
    writer: i64,
    open: State<F::Partial>,
    /// Whether the store has been compared with the copies since it last failed.
    restored: bool,
}

/// All that decides what the store should hold.
struct Ledger<F: Fold> {
    key: Template,
    fold: F,
    sealed: State<(Stamp, F::Partial)>,
    keeps_copies: bool,
    /// What the store last held, for when it forgets.
    copies: State<String>,
}

impl<S: KeyValueStore, F: Fold> Persistent<S, F> {
    pub fn new(store: S, key: impl Into<Template>, fold: F) -> Self {
        let (key, (sealed, copies, open)) = (key.into(), Default::default());
        let (link, keyed) = (Link::new(store), Keyed::by(key.fields()));
        let ledger = Ledger { key, fold, sealed, keeps_copies: true, copies };
        Self { link, keyed, ledger, writer: 0, open, restored: false }
    }

    /// Whether managed state has a copy of each aggregate, from which a store that has lost it is
    /// filled again. Turn it off if they do not fit the workers' memory.
    pub fn backup(mut self, backup: bool) -> Self {
        self.ledger.keeps_copies = backup;
        self
    }

    /// Brings these keys up to date, and after an outage, all the others.
    fn sync(&mut self, keys: &[OwnedKey], applies: bool) -> Result<()> {
        let Self { link, ledger, restored, .. } = self;
        let was_restored = std::mem::take(restored);
        link.attempt(Instant::now(), |connection| {
            if !was_restored {
                let copied = Vec::from_iter(ledger.copies.iter().map(|(key, _)| key.clone()));
                ledger.store::<S>(connection, &copied, false)?;
            }
            match keys {
                [] => S::read(connection, &[]).map(drop),
                _ => ledger.store::<S>(connection, keys, applies),
            }
        })?;
        *restored = true;
        Ok(())
    }
}

impl<F: Fold> Ledger<F> {
    fn name(&self, key: Key) -> Result<Vec<u8>> {
        let mut name = Vec::with_capacity(64);
        self.key.render_values(|| key.values(), &mut name)?;
        Ok(name)
    }

    /// What the store should hold for a key. A sealed change goes in only if it `applies`.
    fn wanted(&mut self, key: Key, held: Option<&[u8]>, applies: bool) -> Result<Option<String>> {
        let copy = self.copies.get(key).map(String::as_bytes).filter(|&copy| Some(copy) != held);
        let [copy, held] = [copy, held].map(|bytes| bytes.map(Stamped::decode).transpose());
        let latest = copy?.into_iter().chain(held?).max_by_key(Stamped::age);
        let wanted = match self.sealed.get(key).filter(|_| applies) {
            Some((stamp, partial)) if !latest.as_ref().is_some_and(|it| it.includes(*stamp)) => {
                Some(Stamped::after(latest, *stamp, |stored| self.fold.merge(stored, partial))?)
            }
            _ => latest,
        };
        Ok(wanted.map(Stamped::encode))
    }

    fn note_stored(&mut self, key: Key, stored: String, applied: bool) {
        if applied {
            self.sealed.remove(key);
        }
        if self.keeps_copies && self.copies.get(key) != Some(&stored) {
            self.copies.set(key, stored);
        }
    }

    fn store<S: KeyValueStore>(
        &mut self,
        connection: &mut S::Connection,
        keys: &[OwnedKey],
        applies: bool,
    ) -> Result<()> {
        for chunk in keys.chunks(KEYS_AT_ONCE) {
            let mut left = Vec::from_iter(chunk);
            for conflicts in 0.. {
                left = self.try_store::<S>(connection, &left, applies)?;
                match left.first() {
                    None => break,
                    Some(key) if conflicts == MAX_CONFLICTS => {
                        bail!(
                            "something else keeps changing the key {}",
                            key.with(|it| it.to_string())
                        )
                    }
                    Some(_) => {}
                }
            }
        }
        Ok(())
    }

    /// Returns the keys that changed between the read and the swap.
    fn try_store<'k, S: KeyValueStore>(
        &mut self,
        connection: &mut S::Connection,
        keys: &[&'k OwnedKey],
        applies: bool,
    ) -> Result<Vec<&'k OwnedKey>> {
        let names = keys.iter().map(|key| key.with(|key| self.name(key)));
        let names = names.collect::<Result<Vec<_>>>()?;
        let held = S::read(connection, &Vec::from_iter(names.iter().map(Vec::as_slice)))?;
        ensure!(held.len() == keys.len(), "it did not answer for every key");
        let (mut swaps, mut swapped) = (Vec::new(), Vec::new());
        for ((&key, name), old) in keys.iter().zip(&names).zip(held) {
            let bytes = old.as_ref().map(|old| &old.bytes[..]);
            let wanted = key.with(|key| self.wanted(key, bytes, applies)).with_context(|| {
                let name = String::from_utf8_lossy(name);
                format!("cannot add to what `{name}` holds; delete it, or choose another key")
            })?;
            match wanted {
                Some(new) if Some(new.as_bytes()) != bytes => {
                    swaps.push(Swap { key: name, old, new });
                    swapped.push(key);
                }
                Some(stored) => key.with(|key| self.note_stored(key, stored, applies)),
                None => {}
            }
        }
        let made = if swaps.is_empty() { Vec::new() } else { S::swap(connection, &swaps)? };
        ensure!(made.len() == swaps.len(), "it did not answer for every key");
        let mut conflicts = Vec::new();
        for ((key, swap), made) in swapped.into_iter().zip(swaps).zip(made) {
            match made {
                true => key.with(|key| self.note_stored(key, swap.new, applies)),
                false => conflicts.push(key),
            }
        }
        Ok(conflicts)
    }
}

impl<S: KeyValueStore, F: Fold> Bolt for Persistent<S, F> {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        ensure!(!self.ledger.key.has_whole_tuple(), "its key must name its fields, and not {{*}}");
        self.keyed.check(streams)?;
        self.ledger.fold.check(streams)
    }

    fn state(&mut self, states: &mut States) {
        let (by, of) = (self.keyed.by.names().join(", "), self.ledger.fold.describe());
        states.add("$open", &mut self.open);
        states.add(format!("changes by {by} {of}").trim_end(), &mut self.ledger.sealed);
        states.add(&format!("copies by {by}"), &mut self.ledger.copies);
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        self.writer = context.index() as i64;
        self.keyed.prepare(context);
        self.ledger.fold.prepare(context)?;
        if self.ledger.keeps_copies {
            context.waker().wake_by_ref();
        } else {
            self.ledger.copies.drain().for_each(drop);
        }
        self.link.open(context)
    }

    #[inline]
    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        let from = out.origin().input;
        let (_, key) = self.keyed.of(row, out)?;
        if let Some(partial) = self.open.get_mut(key) {
            return self.ledger.fold.add(partial, row, from);
        }
        // Now, while the tuple can still fail.
        S::check_key(&self.ledger.name(key)?)?;
        let mut partial = F::Partial::default();
        self.ledger.fold.add(&mut partial, row, from)?;
        self.open.set(key, partial);
        Ok(())
    }

    /// A store that restarts breaks its connections, which is how its loss is noticed.
    fn wake(&mut self, out: &mut Output) -> Result<()> {
        if let Err(error) = self.sync(&[], false) {
            out.report(format_args!("{error:#}"), None);
        }
        out.wake_after(self.link.wait(Instant::now()).unwrap_or(PROBE_INTERVAL));
        Ok(())
    }

    fn checkpoint(&mut self, number: u64, _: &mut Output) -> Result<()> {
        for (place, (key, partial)) in self.open.drain().enumerate() {
            let stamp =
                Stamp { transaction: number as i64, part: self.writer << 32 | place as i64 };
            key.with(|key| self.ledger.sealed.set(key, (stamp, partial)));
        }
        Ok(())
    }

    /// A task passes no checkpoint until it has applied the last, so all that is sealed is due.
    fn committed(&mut self) -> Result<()> {
        let due = Vec::from_iter(self.ledger.sealed.iter().map(|(key, _)| key.clone()));
        if due.is_empty() { Ok(()) } else { self.sync(&due, true) }
    }
}
