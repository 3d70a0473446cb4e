//! Sends tuples to a server in batches, and acks each once the server has it.

use std::fmt::Display;
use std::mem::take;
use std::time::{Duration, Instant};

use squall_topology::{Bolt, Error, Kept, Output, Readiness, Result, Row, Streams};
use squall_topology::{TaskContext, Tuple};

use super::courier::Courier;
use super::{Link, Server};

type Connection<S> = <<S as Sink>::Server as Server>::Connection;

/// The tuples that a server will not take, each by its place in the batch, and why. They fail, so
/// that their spout's `on_failure` decides.
pub type Refused = Vec<(usize, String)>;

/// What a server is sent for each tuple. Add it with [`Batched`].
#[allow(unused_variables)]
pub trait Sink: Clone + Send + 'static {
    type Server: Server<Connection: Send> + Send;
    type Batch: Default + Send;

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

    /// Whether a batch has anything for the server. If not, it counts as written.
    fn needs_server(&self, batch: &Self::Batch) -> bool {
        true
    }

    /// Returns once the server has every tuple that is not refused. An error is an outage: no tuple
    /// fails, and the batch is written again on a new connection.
    ///
    /// It runs on another thread while the next batch fills, on a copy made after `open`.
    fn write(&self, connection: &mut Connection<Self>, batch: &mut Self::Batch) -> Result<Refused>;

    /// Follows `write`, back on the task's thread.
    fn written(&mut self, batch: Self::Batch, outcome: &mut Outcome) {}
}

/// What became of a batch's tuples, each known by its place in the batch.
pub struct Outcome<'a> {
    kept: &'a [Kept],
    refused: Refused,
    out: &'a mut Output,
}

impl Outcome<'_> {
    /// Adds to what is [`Refused`].
    pub fn refuse(&mut self, index: usize, cause: impl Display) {
        self.refused.push((index, format!("{cause:#}")));
    }

    /// Emits, anchored to that tuple.
    pub fn emit(&mut self, index: usize, tuple: impl Tuple) {
        self.out.anchored_to([&self.kept[index]]).emit(tuple);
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

/// The bolt that runs a [`Sink`]. It fills one batch while the server has another, and during an
/// outage it takes no more input.
pub struct Batched<S: Sink> {
    sink: S,
    limits: Limits,
    /// With the server's label.
    courier: Option<(BatchCourier<S>, String)>,
    filling: S::Batch,
    kept: Vec<Kept>,
    bytes: usize,
    /// When the batch that is filling may go, if it has a tuple.
    due: Option<Instant>,
    /// The tuples of the batch that has gone.
    under_way: Vec<Kept>,
    /// That batch after a failure, and when to try it again.
    retry: Option<(S::Batch, Instant)>,
    /// The last write failed.
    stalled: bool,
}

/// It takes a batch, with the time at which that is sent.
type BatchCourier<S> = Courier<(<S as Sink>::Batch, Instant), Attempt<S>>;
/// A batch is back. An outage comes with the time to wait.
type Attempt<S> = (<S as Sink>::Batch, Result<Refused, (Error, Duration)>);

impl<S: Sink> Batched<S> {
    pub fn new(sink: S) -> Self {
        let (limits, courier, filling, kept, bytes, due, under_way, retry) = Default::default();
        Self { sink, limits, courier, filling, kept, bytes, due, under_way, retry, stalled: false }
    }

    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    fn is_full(&self) -> bool {
        self.kept.len() >= self.limits.tuples.max(1) || self.bytes >= self.limits.bytes.max(1)
    }

    fn send(&self, batch: S::Batch, out: &Output) {
        self.courier.as_ref().expect("it is prepared").0.send((batch, out.now()));
    }

    /// Takes back the last batch if it is through, and sends the next if that is due.
    fn advance(&mut self, out: &mut Output) -> Result<()> {
        let mut through = None;
        match self.courier.as_ref().expect("it is prepared").0.reply()? {
            Some((batch, Ok(refused))) => {
                through = Some((batch, take(&mut self.under_way), refused));
                self.stalled = false;
            }
            Some((batch, Err((error, wait)))) => {
                out.report(format_args!("{error:#}"), None);
                self.under_way.iter().chain(&self.kept).for_each(Kept::extend_timeout);
                (self.retry, self.stalled) = (Some((batch, out.now() + wait)), true);
            }
            None => {}
        }
        if let Some((batch, _)) = self.retry.take_if(|(_, at)| *at <= out.now()) {
            self.send(batch, out);
        }
        let mut answered = None;
        if self.under_way.is_empty() && self.due.take_if(|due| *due <= out.now()).is_some() {
            let (batch, kept) = (take(&mut self.filling), take(&mut self.kept));
            self.bytes = 0;
            if self.sink.needs_server(&batch) {
                self.under_way = kept;
                self.send(batch, out);
            } else {
                answered = Some((batch, kept, Refused::new()));
            }
        }
        // Only now, so that the server works meanwhile.
        for (batch, kept, refused) in through.into_iter().chain(answered) {
            self.settle(batch, kept, refused, out);
        }
        let due = self.due.filter(|_| self.under_way.is_empty());
        if let Some(next) = self.retry.as_ref().map(|(_, at)| *at).or(due) {
            out.wake_after(next - out.now());
        }
        Ok(())
    }

    fn settle(&mut self, batch: S::Batch, kept: Vec<Kept>, refused: Refused, out: &mut Output) {
        let mut outcome = Outcome { kept: &kept, refused, out };
        self.sink.written(batch, &mut outcome);
        let (mut refused, (_, label)) =
            (outcome.refused, self.courier.as_ref().expect("it is prepared"));
        refused.sort_by_key(|(index, _)| *index);
        refused.dedup_by_key(|(index, _)| *index);
        let mut refused = refused.into_iter().peekable();
        for (index, kept) in kept.into_iter().enumerate() {
            match refused.next_if(|(at, _)| *at == index) {
                Some((_, cause)) => kept.fail(format!("{label}: {cause}")),
                None => kept.ack(),
            }
        }
    }

    fn due_after(&mut self, delay: Duration, out: &mut Output) {
        self.due = Some(out.now() + delay);
        out.wake_after(delay);
    }
}

impl<S: Sink> Bolt for Batched<S> {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.sink.declare(streams)
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        let mut link = Link::new(self.sink.server());
        link.open(context)?;
        link.attempt(Instant::now(), |connection| self.sink.open(context, connection))?;
        let (sink, label) = (self.sink.clone(), link.server().label());
        let write = move |(mut batch, now)| {
            let written = link.attempt(now, |connection| sink.write(connection, &mut batch));
            (batch, written.map_err(|error| (error, link.wait(now).unwrap_or_default())))
        };
        self.courier = Some((Courier::start(context, write)?, label));
        Ok(())
    }

    #[inline]
    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        if self.kept.is_empty() && self.under_way.is_empty() && self.sink.answer(row, out)? {
            return Ok(());
        }
        self.bytes += self.sink.add(row, &mut self.filling, out)?;
        self.kept.push(out.keep());
        if self.is_full() {
            self.due_after(Duration::ZERO, out);
        } else if self.due.is_none() {
            self.due_after(self.limits.linger, out);
        }
        Ok(())
    }

    fn wake(&mut self, out: &mut Output) -> Result<()> {
        self.advance(out)
    }

    fn flush(&mut self, out: &mut Output) -> Result<()> {
        self.due = self.due.and(Some(out.now()));
        self.advance(out)
    }

    #[inline]
    fn readiness(&self) -> Readiness {
        match (self.due, self.under_way.is_empty()) {
            (None, true) => Readiness::Ready,
            _ if self.stalled || self.is_full() => Readiness::Full,
            (Some(_), true) => Readiness::Working,
            (_, false) => Readiness::Occupied,
        }
    }
}
