//! Adds to each tuple what a server holds under its key.

use std::rc::Rc;

use anyhow::{bail, ensure};
use foldhash::HashMap;
use squall_topology::value::Cell;
use squall_topology::{Counter, DEFAULT_STREAM, Output, Result, Row, Streams, TaskContext};
use squall_topology::{Tuple, Value, ValueRef};

use super::cache::Cache;
use super::{Batched, Caching, Outcome, Server, Sink};

type Connection<D> = <<D as Directory>::Server as Server>::Connection;
type Found = Option<Rc<[Value]>>;

/// A key's values if the server has it, or why it cannot be looked up.
pub type Answer = Result<Option<Vec<Value>>, String>;

/// Where a [`Lookup`] finds its values.
#[allow(unused_variables)]
pub trait Directory: 'static {
    type Server: Server;

    fn server(&self) -> Self::Server;

    /// The names of a key's values.
    fn fields(&self) -> Vec<String>;

    /// Checks that the inputs have what `key` needs.
    fn check(&self, streams: &Streams) -> Result<()>;

    fn open(&mut self, connection: &mut Connection<Self>) -> Result<()> {
        Ok(())
    }

    /// Appends the tuple's key. Returns false if it has none, as when a field is null.
    fn key(&self, row: Row, key: &mut Vec<u8>) -> Result<bool>;

    /// An answer for each key, in order. An error is an outage.
    fn fetch(&self, connection: &mut Connection<Self>, keys: &[&[u8]]) -> Result<Vec<Answer>>;
}

/// What becomes of a tuple whose key the server does not have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Missing {
    /// It goes on with nulls.
    #[default]
    Keep,
    /// It is acked and goes no further.
    Drop,
    /// It fails, and its retry asks the server again.
    Fail,
}

/// Emits each tuple's fields and then the directory's, in the order that the tuples came.
pub struct Lookup<D> {
    directory: D,
    missing: Missing,
    cache: Cache<Found>,
    width: usize,
    key: Vec<u8>,
    fetched: Counter,
    not_found: Counter,
}

/// The tuples behind a key that the cache did not have.
#[derive(Default)]
pub struct Waiting {
    tuples: Vec<(Vec<Value>, Wanted)>,
    /// The place of each key among the answers.
    keys: HashMap<Vec<u8>, usize>,
}

enum Wanted {
    Known(Found),
    Asked(usize),
}

impl<D: Directory> Lookup<D> {
    pub fn new(directory: D) -> Self {
        let (width, cache) = (directory.fields().len(), Cache::new(Caching::default()));
        let (missing, key, fetched, not_found) = Default::default();
        Self { directory, missing, cache, width, key, fetched, not_found }
    }

    pub fn missing(self, missing: Missing) -> Self {
        Self { missing, ..self }
    }

    pub fn caching(self, caching: Caching) -> Self {
        Self { cache: Cache::new(caching), ..self }
    }

    pub fn into_bolt(self) -> Batched<Self> {
        Batched::new(self)
    }

    /// Leaves the tuple's key in `self.key`.
    #[inline]
    fn known(&mut self, row: Row, out: &Output) -> Result<Option<Found>> {
        self.key.clear();
        let has_key = self.directory.key(row, &mut self.key)?;
        Ok(if has_key { self.cache.get(&self.key, out.now()) } else { Some(None) })
    }

    /// What to emit, if anything.
    #[inline]
    fn joined<'a, T>(&self, tuple: T, found: &'a Found) -> Result<Option<Joined<'a, T>>> {
        if found.is_none() {
            self.not_found.add(1);
        }
        Ok(match (found, self.missing) {
            (None, Missing::Drop) => None,
            (None, Missing::Fail) => bail!("nothing is stored under the tuple's key"),
            _ => Some(Joined { tuple, found: found.as_deref(), width: self.width }),
        })
    }
}

impl<D: Directory> Sink for Lookup<D> {
    type Server = D::Server;
    type Batch = Waiting;

    fn server(&self) -> D::Server {
        self.directory.server()
    }

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        let fields = streams.inputs().first().cloned().unwrap_or_default();
        let alike = streams.inputs().iter().all(|other| *other == fields);
        ensure!(alike, "a lookup's inputs must have the same fields, in the same order");
        let added = self.directory.fields();
        if let Some(taken) = added.iter().find(|name| fields.contains(name)) {
            bail!("its input already has a field `{taken}`: give what it looks up another name");
        }
        streams.fields(DEFAULT_STREAM, &[fields, added].concat());
        self.directory.check(streams)
    }

    fn open(&mut self, context: &TaskContext, connection: &mut Connection<D>) -> Result<()> {
        (self.fetched, self.not_found) = (context.counter("fetched"), context.counter("missing"));
        self.directory.open(connection)
    }

    #[inline]
    fn answer(&mut self, row: Row, out: &mut Output) -> Result<bool> {
        let Some(found) = self.known(row, out)? else { return Ok(false) };
        if let Some(tuple) = self.joined(row, &found)? {
            out.emit(tuple);
        }
        Ok(true)
    }

    fn add(&mut self, row: Row, batch: &mut Waiting, out: &mut Output) -> Result<usize> {
        let wanted = self.known(row, out)?.map(Wanted::Known).unwrap_or_else(|| {
            let next = batch.keys.len();
            Wanted::Asked(*batch.keys.entry(self.key.clone()).or_insert(next))
        });
        batch.tuples.push((row.to_values(), wanted));
        let size = |value: ValueRef| match value {
            ValueRef::Text(text) => text.len(),
            ValueRef::Bytes(bytes) => bytes.len(),
            ValueRef::List(_) | ValueRef::Map(_) => value.to_string().len(),
            _ => size_of::<Value>(),
        };
        Ok(row.values().map(size).sum())
    }

    fn write(
        &mut self,
        connection: &mut Connection<D>,
        batch: &Waiting,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let mut keys = vec![&[][..]; batch.keys.len()];
        batch.keys.iter().for_each(|(key, &place)| keys[place] = key);
        let answers = self.directory.fetch(connection, &keys)?.into_iter();
        let answers = Vec::from_iter(answers.map(|it| it.map(|found| found.map(Rc::from))));
        ensure!(answers.len() == keys.len(), "it did not answer for every key");
        self.fetched.add(keys.len() as u64);
        for (key, answer) in keys.iter().zip(&answers) {
            match answer {
                Ok(None) if self.missing == Missing::Fail => {}
                Ok(found) => self.cache.put(key, found.clone(), outcome.now()),
                Err(_) => {}
            }
        }
        for (index, (values, wanted)) in batch.tuples.iter().enumerate() {
            let found = match wanted {
                Wanted::Known(found) => Ok(found),
                Wanted::Asked(place) => answers[*place].as_ref(),
            };
            match found.map(|found| self.joined(values, found)) {
                Ok(Ok(Some(tuple))) => outcome.emit(index, DEFAULT_STREAM, tuple),
                Ok(Ok(None)) => {}
                Ok(Err(cause)) => outcome.refuse(index, cause),
                Err(cause) => outcome.refuse(index, cause),
            }
        }
        Ok(())
    }
}

struct Joined<'a, T> {
    tuple: T,
    found: Option<&'a [Value]>,
    width: usize,
}

impl<T: Tuple> Tuple for Joined<'_, T> {
    #[inline]
    fn width(&self) -> usize {
        self.tuple.width() + self.width
    }

    #[inline]
    fn cell(&self, index: usize) -> Cell<'_> {
        match (index.checked_sub(self.tuple.width()), self.found) {
            (None, _) => self.tuple.cell(index),
            (Some(index), Some(found)) => Tuple::cell(found, index),
            (Some(_), None) => Cell::Plain(ValueRef::Null),
        }
    }
}
