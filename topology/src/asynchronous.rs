//! Components that wait on I/O. Their futures are polled on the task's own thread, so they need
//! not be `Send`; tokio's timers and sockets are driven by one more thread in each worker.

use std::rc::Rc;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::runtime::{Builder, Runtime};

use crate::{Bolt, DEFAULT_STREAM, Emit, Failure, FromRow, Kept, Next, Output, Readiness};
use crate::{Positions, Result, Spout, SpoutOutput, Streams, TaskContext, Tuple};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
    runtime.expect("a thread for tokio")
});

/// A bolt that works on several tuples at once. Add it with [`ConcurrentBolt`].
#[allow(async_fn_in_trait, unused_variables)]
pub trait AsyncBolt: 'static {
    /// A struct with `#[derive(Tuple)]` that owns its fields.
    type Input: for<'a> FromRow<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        Ok(())
    }

    async fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        Ok(())
    }

    /// `Ok` sends what it emitted, anchored to the input, and acks that. An error fails it.
    async fn execute(&self, input: Self::Input, out: &mut AsyncOutput) -> Result<()>;
}

/// A spout that waits for its messages. Add it with [`ConcurrentSpout`].
#[allow(async_fn_in_trait, unused_variables)]
pub trait AsyncSpout: 'static {
    type Output: Tuple;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        Ok(())
    }

    async fn open(&mut self, context: &TaskContext) -> Result<()> {
        Ok(())
    }

    /// The next message and its id, or `None` if the input is exhausted. It is asked again after
    /// a failure, so that it can replay.
    async fn next(&self) -> Result<Option<(u64, Self::Output)>>;

    fn ack(&self, id: u64) {}

    fn fail(&self, id: u64, failure: &Failure);

    /// As [`Spout::save`]. A message that `next` has fetched and not yet returned is not among
    /// [`Positions::unacked`].
    fn save(&self, positions: &mut Positions) {}
}

type Deferred = Box<dyn FnOnce(Emit)>;

/// Where an [`AsyncBolt`] emits.
#[derive(Default)]
pub struct AsyncOutput(Vec<Deferred>);

impl AsyncOutput {
    pub fn emit(&mut self, tuple: impl Tuple + 'static) {
        self.emit_on(DEFAULT_STREAM, tuple);
    }

    pub fn emit_on(&mut self, stream: &'static str, tuple: impl Tuple + 'static) {
        self.0.push(Box::new(move |emit| emit.stream(stream).emit(tuple)));
    }
}

/// A component and its futures.
struct Running<C, T> {
    component: Rc<C>,
    limit: usize,
    futures: FuturesUnordered<LocalBoxFuture<'static, T>>,
    waker: Waker,
}

impl<C, T> Running<C, T> {
    fn new(component: C, limit: usize) -> Self {
        let (futures, waker) = (FuturesUnordered::new(), Waker::noop().clone());
        Self { component: Rc::new(component), limit: limit.max(1), futures, waker }
    }

    fn start(&mut self, context: &TaskContext) -> &mut C {
        self.waker = context.waker().clone();
        Rc::get_mut(&mut self.component).expect("nothing runs before the task starts")
    }

    fn is_full(&self) -> bool {
        self.futures.len() >= self.limit
    }

    fn finished(&mut self) -> Option<T> {
        let _tokio = RUNTIME.enter();
        match self.futures.poll_next_unpin(&mut Context::from_waker(&self.waker)) {
            Poll::Ready(finished) => finished,
            Poll::Pending => None,
        }
    }
}

/// A future that is ready at once needs no place among the others.
fn ready_now<T>(future: &mut LocalBoxFuture<T>) -> Option<T> {
    let _tokio = RUNTIME.enter();
    future.now_or_never()
}

/// Runs an [`AsyncBolt`] on up to `limit` tuples at once. They finish in any order.
pub struct ConcurrentBolt<B> {
    running: Running<B, (Kept, Result<AsyncOutput>)>,
    /// An emptied buffer, for the next tuple.
    spare: AsyncOutput,
}

impl<B: AsyncBolt> ConcurrentBolt<B> {
    pub fn new(bolt: B, limit: usize) -> Self {
        Self { running: Running::new(bolt, limit), spare: AsyncOutput::default() }
    }
}

impl<B: AsyncBolt> Bolt for ConcurrentBolt<B> {
    type Input<'a> = B::Input;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.running.component.declare(streams)
    }

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        RUNTIME.block_on(self.running.start(context).prepare(context))
    }

    fn execute(&mut self, input: B::Input, out: &mut Output) -> Result<()> {
        let (bolt, mut emits) =
            (Rc::clone(&self.running.component), std::mem::take(&mut self.spare));
        let mut future =
            async move { bolt.execute(input, &mut emits).await.map(|()| emits) }.boxed_local();
        if let Some(emits) = ready_now(&mut future) {
            self.spare = emits?;
            self.spare.0.drain(..).for_each(|emit| emit(out.anchored()));
            return Ok(());
        }
        let kept = out.keep();
        self.running.futures.push(future.map(|emits| (kept, emits)).boxed_local());
        self.wake(out)
    }

    fn wake(&mut self, out: &mut Output) -> Result<()> {
        while let Some((kept, emits)) = self.running.finished() {
            match emits {
                Ok(emits) => {
                    self.spare = emits;
                    self.spare.0.drain(..).for_each(|emit| emit(out.anchored_to([&kept])));
                    kept.ack();
                }
                Err(error) => kept.fail_with_error(&error),
            }
        }
        Ok(())
    }

    fn readiness(&self) -> Readiness {
        match self.running.futures.len() {
            0 => Readiness::Ready,
            _ if self.running.is_full() => Readiness::Full,
            _ => Readiness::Working,
        }
    }
}

type Fetched<S> = Result<Option<(u64, <S as AsyncSpout>::Output)>>;

/// Runs an [`AsyncSpout`] with up to `limit` calls of `next` at once.
pub struct ConcurrentSpout<S: AsyncSpout> {
    /// Each result comes with the number of failures that there were when it was asked for.
    running: Running<S, (u64, Fetched<S>)>,
    failures: u64,
    exhausted: bool,
}

impl<S: AsyncSpout> ConcurrentSpout<S> {
    pub fn new(spout: S, limit: usize) -> Self {
        Self { running: Running::new(spout, limit), failures: 0, exhausted: false }
    }

    fn fetched(&mut self) -> Option<(u64, Fetched<S>)> {
        loop {
            let finished = (!self.running.futures.is_empty()).then(|| self.running.finished());
            if matches!(finished, Some(Some(_))) || self.exhausted || self.running.is_full() {
                return finished.flatten();
            }
            let (spout, failures) = (Rc::clone(&self.running.component), self.failures);
            let mut future = async move { (failures, spout.next().await) }.boxed_local();
            match ready_now(&mut future) {
                Some(fetched) => return Some(fetched),
                None => self.running.futures.push(future),
            }
        }
    }
}

impl<S: AsyncSpout> Spout for ConcurrentSpout<S> {
    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.running.component.declare(streams)
    }

    fn open(&mut self, context: &TaskContext) -> Result<()> {
        RUNTIME.block_on(self.running.start(context).open(context))
    }

    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        let Some((failures, fetched)) = self.fetched() else {
            return Ok(if self.running.futures.is_empty() { Next::Done } else { Next::Waiting });
        };
        match fetched? {
            Some((id, tuple)) => out.emit(id, tuple),
            // An answer from before the last failure says nothing of its replay.
            None => self.exhausted |= failures == self.failures,
        }
        Ok(Next::More)
    }

    fn ack(&mut self, id: u64) {
        self.running.component.ack(id);
    }

    fn fail(&mut self, id: u64, failure: &Failure) {
        (self.failures, self.exhausted) = (self.failures + 1, false);
        self.running.component.fail(id, failure);
    }

    fn save(&mut self, positions: &mut Positions) {
        self.running.component.save(positions);
    }
}
