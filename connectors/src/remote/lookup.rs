//! Adds to each tuple what a server holds under its key.

use std::time::Instant;

use anyhow::{Context, bail, ensure};
use squall_topology::value::Cell;
use squall_topology::{Counter, DEFAULT_STREAM, Output, Result, Row, Streams, TaskContext};
use squall_topology::{Tuple, Value, ValueRef};

use super::cache::Cache;
use super::waiting::{Waiting, Wanted};
use super::{Batched, Caching, Outcome, Refused, Server, Sink};

type Connection<D> = <<D as Directory>::Server as Server>::Connection;
type Found = Option<Vec<Value>>;

/// A key's values if the server has it, or why it cannot be looked up.
pub type Answer = Result<Option<Vec<Value>>, String>;

/// Where a [`Lookup`] finds its values.
#[allow(unused_variables)]
pub trait Directory: Clone + Send + 'static {
    type Server: Server<Connection: Send> + Send;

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

    /// An answer for each key, in order. An error is an outage. It runs as [`Sink::write`] does.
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
#[derive(Clone)]
pub struct Lookup<D> {
    directory: D,
    join: Join,
    cache: Cache<Found>,
    key: Vec<u8>,
    fetched: Counter,
}

#[derive(Clone)]
struct Join {
    missing: Missing,
    width: usize,
    not_found: Counter,
}

impl<D: Directory> Lookup<D> {
    pub fn new(directory: D) -> Self {
        let (width, cache) = (directory.fields().len(), Cache::new(Caching::default()));
        let (missing, key, fetched, not_found) = Default::default();
        Self { directory, join: Join { missing, width, not_found }, cache, key, fetched }
    }

    pub fn missing(mut self, missing: Missing) -> Self {
        self.join.missing = missing;
        self
    }

    pub fn caching(self, caching: Caching) -> Self {
        Self { cache: Cache::new(caching), ..self }
    }

    pub fn into_bolt(self) -> Batched<Self> {
        Batched::new(self)
    }

    /// Lends what is known of the tuple's key, if anything is. Leaves the key in `self.key`.
    #[inline]
    fn known<T>(
        &mut self,
        row: Row,
        now: Instant,
        found: impl FnOnce(&Join, &Found) -> T,
    ) -> Result<Option<T>> {
        self.key.clear();
        Ok(match self.directory.key(row, &mut self.key)? {
            true => self.cache.with(&self.key, now, |it| found(&self.join, it)),
            false => Some(found(&self.join, &None)),
        })
    }
}

impl Join {
    /// What to emit, if anything.
    #[inline]
    fn of<'a, T>(&self, tuple: T, found: &'a Found) -> Result<Option<Joined<'a, T>>> {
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
        let fields = streams.common_fields();
        let fields =
            fields.context("a lookup's inputs must have the same fields, in the same order")?;
        let added = self.directory.fields();
        if let Some(taken) = added.iter().find(|name| fields.contains(name)) {
            bail!("its input already has a field `{taken}`: give what it looks up another name");
        }
        streams.fields(DEFAULT_STREAM, &[fields, &added].concat());
        self.directory.check(streams)
    }

    fn open(&mut self, context: &TaskContext, connection: &mut Connection<D>) -> Result<()> {
        (self.fetched, self.join.not_found) =
            (context.counter("fetched"), context.counter("missing"));
        self.directory.open(connection)
    }

    #[inline]
    fn answer(&mut self, row: Row, out: &mut Output) -> Result<bool> {
        let answered = self.known(row, out.now(), |join, found| {
            join.of(row, found).map(|tuple| tuple.into_iter().for_each(|it| out.emit(it)))
        })?;
        Ok(answered.transpose()?.is_some())
    }

    fn add(&mut self, row: Row, batch: &mut Waiting, out: &mut Output) -> Result<usize> {
        let known = self.known(row, out.now(), |_, found| Wanted::Known(found.clone()))?;
        let wanted = known.unwrap_or_else(|| batch.ask(&self.key));
        batch.wanted.push(wanted);
        Ok(row.values().map(|value| batch.stow(value)).sum())
    }

    fn needs_server(&self, batch: &Waiting) -> bool {
        batch.keys().len() > 0
    }

    fn write(&self, connection: &mut Connection<D>, batch: &mut Waiting) -> Result<Refused> {
        batch.answers = self.directory.fetch(connection, &Vec::from_iter(batch.keys()))?;
        ensure!(batch.answers.len() == batch.keys().len(), "it did not answer for every key");
        Ok(Refused::new())
    }

    fn written(&mut self, batch: Waiting, outcome: &mut Outcome) {
        self.fetched.add(batch.keys().len() as u64);
        for (key, answer) in batch.keys().zip(&batch.answers) {
            match answer {
                Ok(None) if self.join.missing == Missing::Fail => {}
                Ok(found) => self.cache.put(key, found, outcome.now()),
                Err(_) => {}
            }
        }
        for (index, wanted) in batch.wanted.iter().enumerate() {
            let found = match wanted {
                Wanted::Known(found) => Ok(found),
                Wanted::Asked(place) => batch.answers[*place].as_ref(),
            };
            match found.map(|found| self.join.of(batch.tuple(index), found)) {
                Ok(Ok(Some(tuple))) => outcome.emit(index, tuple),
                Ok(Ok(None)) => {}
                Ok(Err(cause)) => outcome.refuse(index, cause),
                Err(cause) => outcome.refuse(index, cause),
            }
        }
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
