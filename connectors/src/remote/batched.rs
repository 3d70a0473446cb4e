//! Sends tuples to a server in batches, and acks each once the server has it.

use std::fmt::Display;
use std::time::{Duration, Instant};

use squall_topology::{Bolt, Kept, Output, Readiness, Result, Row, Streams, TaskContext, Tuple};

use super::{Link, Server};

type Connection<S> = <<S as Sink>::Server as Server>::Connection;

/// What a server is sent for each tuple. Add it with [`Batched`].
#[allow(unused_variables)]
pub trait Sink: 'static {
    type Server: Server;
    type Batch: Default;

    fn server(&self) -> Self::Server;

    /// Checks the inputs' fields, and declares what it emits.
    fn declare(&self, streams: &mut Streams) -> Result<()> {
        Ok(())
    }

    /// Runs before the first tuple.
    fn open(&mut self, context: &TaskContext, connection: &mut Connection<Self>) -> Result<()> {
        Ok(())
    }

    /// Deals with a tuple that needs no server, as on a hit in a cache, and says whether it has.
    /// It is asked only while no tuple waits, so that their order is kept.
    #[inline(always)]
    fn answer(&mut self, row: Row, out: &mut Output) -> Result<bool> {
        Ok(false)
    }

    /// Returns about how many bytes it added. An error fails the tuple, and must leave the batch
    /// as it was.
    fn add(&mut self, row: Row, batch: &mut Self::Batch, out: &mut Output) -> Result<usize>;

    /// Returns once the server has every tuple that `outcome` was not told to refuse. An error is
    /// an outage: no tuple fails, and the batch is written again on a new connection.
    fn write(
        &mut self,
        connection: &mut Connection<Self>,
        batch: &Self::Batch,
        outcome: &mut Outcome,
    ) -> Result<()>;
}

/// What became of a batch's tuples, each known by its place in the batch.
pub struct Outcome<'a> {
    kept: &'a [Kept],
    refused: Vec<(usize, String)>,
    out: &'a mut Output,
}

impl Outcome<'_> {
    /// Fails a tuple that the server will not take, so that its spout's `on_failure` decides.
    pub fn refuse(&mut self, index: usize, cause: impl Display) {
        self.refused.push((index, format!("{cause:#}")));
    }

    /// Emits, anchored to that tuple. Do so only once `write` can no longer fail.
    pub fn emit(&mut self, index: usize, stream: &str, tuple: impl Tuple) {
        self.out.anchored_to([&self.kept[index]]).stream(stream).emit(tuple);
    }

    pub fn now(&self) -> Instant {
        self.out.now()
    }
}

/// When a batch is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub tuples: usize,
    pub bytes: usize,
    /// How long its first tuple waits for others. At zero, a batch is what queued during the last.
    pub linger: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { tuples: 4096, bytes: 4 << 20, linger: Duration::ZERO }
    }
}

/// The bolt that runs a [`Sink`]. During an outage it holds one batch, and takes no more input.
pub struct Batched<S: Sink> {
    sink: S,
    link: Link<S::Server>,
    limits: Limits,
    batch: S::Batch,
    kept: Vec<Kept>,
    bytes: usize,
    /// When to write, if there is a batch.
    due: Option<Instant>,
    /// The last write failed.
    stalled: bool,
}

impl<S: Sink> Batched<S> {
    pub fn new(sink: S) -> Self {
        let (link, (limits, batch, kept)) = (Link::new(sink.server()), Default::default());
        Self { sink, link, limits, batch, kept, bytes: 0, due: None, stalled: false }
    }

    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    fn is_full(&self) -> bool {
        self.kept.len() >= self.limits.tuples.max(1) || self.bytes >= self.limits.bytes.max(1)
    }

    fn write_after(&mut self, delay: Duration, out: &mut Output) {
        self.due = Some(out.now() + delay);
        out.wake_after(delay);
    }

    fn write(&mut self, out: &mut Output) {
        let now = out.now();
        let mut outcome = Outcome { kept: &self.kept, refused: Vec::new(), out };
        let written = self.link.attempt(now, |it| self.sink.write(it, &self.batch, &mut outcome));
        let mut refused = outcome.refused;
        self.stalled = written.is_err();
        if let Err(error) = written {
            out.report(format_args!("{error:#}"), None);
            self.kept.iter().for_each(Kept::extend_timeout);
            return self.write_after(self.link.wait(now).unwrap_or_default(), out);
        }
        refused.sort_by_key(|(index, _)| *index);
        refused.dedup_by_key(|(index, _)| *index);
        let mut refused = refused.into_iter().peekable();
        for (index, kept) in self.kept.drain(..).enumerate() {
            match refused.next_if(|(at, _)| *at == index) {
                Some((_, cause)) => kept.fail(format!("{}: {cause}", self.link.server().label())),
                None => kept.ack(),
            }
        }
        (self.batch, self.bytes, self.due) = Default::default();
    }
}

impl<S: Sink> Bolt for Batched<S> {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.sink.declare(streams)
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        self.link.open(context)?;
        self.link.attempt(Instant::now(), |connection| self.sink.open(context, connection))
    }

    #[inline]
    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        if self.kept.is_empty() && self.sink.answer(row, out)? {
            return Ok(());
        }
        self.bytes += self.sink.add(row, &mut self.batch, out)?;
        self.kept.push(out.keep());
        if self.is_full() {
            self.write_after(Duration::ZERO, out);
        } else if self.due.is_none() {
            self.write_after(self.limits.linger, out);
        }
        Ok(())
    }

    fn wake(&mut self, out: &mut Output) -> Result<()> {
        match self.due.map(|due| due.saturating_duration_since(out.now())) {
            Some(Duration::ZERO) => self.write(out),
            Some(left) => out.wake_after(left),
            None => {}
        }
        Ok(())
    }

    fn flush(&mut self, out: &mut Output) -> Result<()> {
        if self.due.is_some() && !self.stalled {
            self.write(out);
        }
        Ok(())
    }

    #[inline]
    fn readiness(&self) -> Readiness {
        match self.due {
            None => Readiness::Ready,
            Some(_) if self.stalled || self.is_full() => Readiness::Full,
            Some(_) => Readiness::Working,
        }
    }
}
