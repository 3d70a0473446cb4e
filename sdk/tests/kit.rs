//! The test kit, used as a topology's author would.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use squall::connectors::Generate;
use squall::prelude::*;
use squall::testing::{BoltTest, TestRun};
use squall::{ensure, fatal};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Tuple)]
struct Number {
    n: i64,
}

/// Emits the sum of every `size` numbers, or of those that it has at a tick or the end.
struct Sums {
    size: usize,
    sum: i64,
    kept: Vec<Kept>,
}

fn sums(size: usize) -> Sums {
    Sums { size, sum: 0, kept: Vec::new() }
}

impl Bolt for Sums {
    type Input<'a> = Number;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        streams.emits::<Number>();
        Ok(())
    }

    fn execute(&mut self, input: Number, out: &mut Output) -> Result<()> {
        ensure!(input.n >= 0, "{} is negative", input.n);
        self.sum += input.n;
        self.kept.push(out.keep());
        if self.kept.len() == self.size { self.flush(out) } else { Ok(()) }
    }

    fn tick(&mut self, out: &mut Output) -> Result<()> {
        self.flush(out)
    }

    fn flush(&mut self, out: &mut Output) -> Result<()> {
        if !self.kept.is_empty() {
            out.anchored_to(&self.kept).emit(Number { n: std::mem::take(&mut self.sum) });
            self.kept.drain(..).for_each(Kept::ack);
        }
        Ok(())
    }
}

#[test]
fn a_bolt_is_tested_alone_with_ticks_on_a_fake_clock() -> Result<()> {
    let mut test = BoltTest::new(&["n"], || sums(10), |bolt| bolt.tick(MINUTE / 6))?;
    let (first, bad, _) = (test.send((1,))?, test.send((-1,))?, test.send((2,))?);
    assert_eq!(test.outcome(bad).unwrap().unwrap_err().to_string(), "bolt: -1 is negative");
    assert_eq!(test.errors()[0].sample.as_deref(), Some(r#"{"n":-1}"#));
    test.advance(MINUTE / 7)?;
    assert_eq!(test.outcome(first), None);
    test.advance(MINUTE / 7)?;
    assert_eq!(test.outcome(first), Some(Ok(())));
    assert_eq!(test.output(), [[Value::Int(3)]]);
    Ok(())
}

#[test]
fn a_tuple_that_is_never_acked_times_out_with_a_sample() -> Result<()> {
    let mut test = BoltTest::new(&["n"], || sums(10), |bolt| bolt)?;
    let message = test.send((5,))?;
    test.advance(MINUTE)?;
    assert_eq!(&*test.outcome(message).unwrap().unwrap_err().component, "bolt");
    assert_eq!(test.errors()[0].sample.as_deref(), Some(r#"{"n":5}"#));
    Ok(())
}

#[test]
fn the_window_opens_for_a_bolt_that_waits_for_a_large_batch() -> Result<()> {
    let mut job = Topology::new("sums");
    job.spout("numbers", || Generate::per_second(1e9).count(12_000));
    job.bolt("thousands", || sums(5000)).shuffle("numbers");
    job.bolt("total", || sums(100)).global("thousands");
    let mut run = TestRun::new(job)?;
    run.finish()?;
    assert_eq!(run.emitted("thousands").len(), 3);
    assert_eq!(run.emitted("total"), [[Value::Int((0..12_000).sum())]]);
    assert_eq!((run.stats("numbers").acked, run.errors()), (12_000, vec![]));
    Ok(())
}

#[test]
fn an_endless_topology_runs_by_the_fake_clock_and_drains() -> Result<()> {
    let mut job = Topology::new("sums");
    job.spout("numbers", || Generate::per_second(1.0));
    job.bolt("sums", || sums(7)).shuffle("numbers");
    let mut run = TestRun::new(job)?;
    run.advance(60 * MINUTE - MINUTE / 120)?;
    run.set_active(false);
    run.advance(MINUTE / 6)?;
    run.drain()?;
    assert_eq!((run.stats("numbers").emitted, run.stats("numbers").acked), (3600, 3600));
    Ok(())
}

struct Broken;

impl Bolt for Broken {
    type Input<'a> = Row<'a>;

    fn execute(&mut self, _: Row, _: &mut Output) -> Result<()> {
        Err(fatal("the table is gone"))
    }
}

#[test]
fn a_fatal_error_fails_the_job() -> Result<()> {
    let error = BoltTest::new(&["n"], || Broken, |bolt| bolt)?.send((1,)).unwrap_err();
    assert_eq!(error.to_string(), "`bolt`: the table is gone");
    Ok(())
}

/// Counts to 50, slowly, and replays.
#[derive(Default)]
struct SlowNumbers {
    next: Cell<u64>,
    failed: RefCell<Vec<u64>>,
}

impl AsyncSpout for SlowNumbers {
    type Output = (u64,);

    async fn next(&self) -> Result<Option<(u64, (u64,))>> {
        tokio::time::sleep(Duration::from_millis(1)).await;
        let fresh = || Some(self.next.replace(self.next.get() + 1)).filter(|&n| n < 50);
        Ok(self.failed.borrow_mut().pop().or_else(fresh).map(|n| (n, (n,))))
    }

    fn fail(&self, n: u64, _: &Failure) {
        self.failed.borrow_mut().push(n);
    }
}

/// Fails every tenth call, and notes the most calls at once.
#[derive(Default)]
struct Lookup {
    calls: Cell<usize>,
    running: Cell<usize>,
    most: Arc<AtomicUsize>,
}

impl AsyncBolt for Lookup {
    type Input = Number;

    async fn execute(&self, input: Number, out: &mut AsyncOutput) -> Result<()> {
        self.most.fetch_max(self.running.replace(self.running.get() + 1) + 1, Relaxed);
        tokio::time::sleep(Duration::from_millis(20)).await;
        self.running.set(self.running.get() - 1);
        ensure!(self.calls.replace(self.calls.get() + 1) % 10 != 9, "the service is busy");
        out.emit(input);
        Ok(())
    }
}

#[test]
fn async_components_replay_and_keep_to_their_limit() -> Result<()> {
    let most = Arc::<AtomicUsize>::default();
    let shared = Arc::clone(&most);
    let lookup =
        move || ConcurrentBolt::new(Lookup { most: Arc::clone(&shared), ..Lookup::default() }, 5);
    let mut job = Topology::new("lookups");
    job.spout("numbers", || ConcurrentSpout::new(SlowNumbers::default(), 8)).emits::<Number>();
    job.bolt("lookup", lookup).emits::<Number>().shuffle("numbers");
    let mut run = TestRun::new(job)?;
    run.finish()?;
    assert!((0..50).all(|n| run.emitted("lookup").contains(&vec![Value::Int(n)])));
    assert_eq!((run.stats("numbers").acked, run.stats("numbers").failed), (50, 5));
    assert_eq!(most.load(Relaxed), 5);
    Ok(())
}
