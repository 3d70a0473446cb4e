//! Managed state, exactly-once, timers and watermarks, on the real tasks under seeded crashes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use squall::connectors::{Generate, OnFailure};
use squall::prelude::*;
use squall::testing::TestRun;
use squall::{Transaction, Transactional, TransactionalStore, ensure};

const MESSAGES: u64 = 600;
const KEYS: i64 = 17;

#[derive(Tuple)]
struct Number {
    n: i64,
}

#[derive(Tuple)]
struct Keyed {
    key: i64,
    n: i64,
}

/// Gives each number a key, and fails those that it is told to.
struct Label(Arc<dyn Fn(i64) -> bool + Send + Sync>);

impl Bolt for Label {
    type Input<'a> = Number;

    fn execute(&mut self, Number { n }: Number, out: &mut Output) -> Result<()> {
        out.emit(Keyed { key: n % KEYS, n });
        ensure!(!self.0(n), "refused {n}");
        Ok(())
    }
}

#[derive(Default)]
struct Sum(State<i64>);

impl Bolt for Sum {
    type Input<'a> = Keyed;

    fn state(&mut self, states: &mut States) {
        states.add("sums", &mut self.0);
    }

    fn execute(&mut self, input: Keyed, out: &mut Output) -> Result<()> {
        *self.0.entry(out.key()) += input.n;
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        self.0.iter().for_each(|(key, sum)| out.emit((&key.values()[0], sum)));
        Ok(())
    }
}

/// Adds up values outside the job, by Trident's rule. Every third write is lost or unanswered.
#[derive(Clone, Default)]
struct Ledger(Arc<Mutex<Book>>);

#[derive(Default)]
struct Book {
    calls: u64,
    sums: BTreeMap<i64, (u64, i64)>,
}

impl TransactionalStore for Ledger {
    type Input<'a> = Keyed;
    type Writes = BTreeMap<i64, i64>;

    fn stage(&mut self, input: Keyed, writes: &mut Self::Writes) -> Result<()> {
        *writes.entry(input.key).or_default() += input.n;
        Ok(())
    }

    fn apply(&mut self, transaction: Transaction, writes: &Self::Writes) -> Result<()> {
        let mut book = self.0.lock().unwrap();
        book.calls += 1;
        ensure!(!book.calls.is_multiple_of(6), "the store is down");
        for (&key, amount) in writes {
            let (number, sum) = book.sums.entry(key).or_default();
            if *number < transaction.number {
                (*number, *sum) = (transaction.number, *sum + amount);
            }
        }
        ensure!(book.calls % 6 != 3, "the answer was lost");
        Ok(())
    }
}

impl Ledger {
    fn sums(&self) -> BTreeMap<i64, i64> {
        self.0.lock().unwrap().sums.iter().map(|(&key, &(_, sum))| (key, sum)).collect()
    }
}

#[derive(Clone)]
struct Job {
    guarantee: Guarantee,
    refuses: Arc<dyn Fn(i64) -> bool + Send + Sync>,
    on_failure: OnFailure,
    running: Ledger,
    last: Ledger,
}

impl Job {
    fn new(guarantee: Guarantee) -> Self {
        let (on_failure, running, last) = Default::default();
        Self { guarantee, refuses: Arc::new(|_| false), on_failure, running, last }
    }

    fn with_tasks(&self, tasks: u32) -> Topology {
        let Self { guarantee, refuses, on_failure, running, last } = self.clone();
        let mut job = Topology::new("sums");
        job.guarantee(guarantee).checkpoint_interval(Duration::from_millis(300));
        let numbers = Generate::per_second(100.0).count(MESSAGES).on_failure(on_failure);
        job.spout("numbers", move || numbers.clone()).parallelism(tasks);
        let mut label = job.bolt("label", move || Label(refuses.clone()));
        label.emits::<Keyed>().parallelism(2).shuffle("numbers");
        job.bolt("sum", Sum::default).emits::<Keyed>().parallelism(tasks).fields("label", &["key"]);
        for (name, ledger, from) in [("running", running, "label"), ("last", last, "sum")] {
            let mut sink = job.bolt(name, move || Transactional::new(ledger.clone()));
            sink.parallelism(tasks).fields(from, &["key"]);
        }
        job
    }

    #[track_caller]
    fn assert_sums_without(&self, left_out: &[i64]) {
        let mut sums = BTreeMap::new();
        for n in (0..MESSAGES as i64).filter(|n| !left_out.contains(n)) {
            *sums.entry(n % KEYS).or_default() += n;
        }
        assert_eq!((self.running.sums(), self.last.sums()), (sums.clone(), sums));
    }
}

#[test]
fn sums_are_exact_through_crashes_and_rescaling_while_no_tuple_fails() {
    for seed in 0..30 {
        let job = Job::new([Guarantee::ExactlyOnce, Guarantee::AtLeastOnce][seed as usize % 2]);
        let mut run = TestRun::with_seed(job.with_tasks(2), seed).unwrap();
        for step in 0..5 {
            // Stopping after some number of turns crashes it in the middle of a checkpoint too.
            let mut turns = 0..(seed * 37 + step * 101) % 300;
            run.run_until(|_| turns.next().is_none()).unwrap();
            match (seed + step) % 3 {
                0 => run.update(job.with_tasks(1 + (seed + step) as u32 % 5)).unwrap(),
                _ => run.crash(),
            }
        }
        run.finish().unwrap();
        job.assert_sums_without(&[]);
    }
}

#[test]
fn exactly_once_undoes_what_a_failed_message_had_done() {
    let calls = Mutex::new(0);
    let now_and_then = move |_| {
        let mut calls = calls.lock().unwrap();
        *calls += 1;
        *calls % 23 == 0
    };
    let job = Job { refuses: Arc::new(now_and_then), ..Job::new(Guarantee::ExactlyOnce) };
    TestRun::new(job.with_tasks(2)).unwrap().finish().unwrap();
    job.assert_sums_without(&[]);
}

#[test]
fn under_exactly_once_a_message_that_always_fails_follows_on_failure() {
    let mut job = Job { refuses: Arc::new(|n| n == 40), ..Job::new(Guarantee::ExactlyOnce) };
    job.on_failure = OnFailure::DeadLetter { attempts: 3 };
    let mut run = TestRun::new(job.with_tasks(2)).unwrap();
    run.finish().unwrap();
    job.assert_sums_without(&[40]);
    assert_eq!(run.emitted_on("numbers", "dead-letter")[0][0], 40.into());

    job.on_failure = OnFailure::Stop { attempts: 3 };
    let error = TestRun::new(job.with_tasks(1)).unwrap().finish().unwrap_err();
    assert!(error.to_string().contains("refused 40"), "{error}");
}

/// Emits one message, and notes when it is acked.
struct Queue(Arc<Mutex<Vec<u64>>>, bool);

impl Spout for Queue {
    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        if !std::mem::replace(&mut self.1, true) {
            out.emit(7, Keyed { key: 1, n: 1 });
        }
        Ok(Next::Idle)
    }

    fn ack(&mut self, id: u64) {
        self.0.lock().unwrap().push(id);
    }

    fn fail(&mut self, _: u64, _: &Failure) {}
}

#[test]
fn a_spout_that_cannot_rewind_is_acked_only_by_a_checkpoint_and_cannot_be_exactly_once() {
    let acked = Arc::new(Mutex::new(Vec::new()));
    let (mut job, noted) = (Topology::new("queue"), acked.clone());
    job.spout("queue", move || Queue(noted.clone(), false)).emits::<Keyed>();
    job.bolt("sum", Sum::default).emits::<Keyed>().fields("queue", &["key"]);
    let mut run = TestRun::new(job.clone()).unwrap();
    run.settle().unwrap();
    assert_eq!((run.stats("sum").acked, acked.lock().unwrap().len()), (1, 0));
    run.advance(Duration::from_secs(2)).unwrap();
    assert_eq!(*acked.lock().unwrap(), [7]);

    job.guarantee(Guarantee::ExactlyOnce);
    assert!(job.validate().err().unwrap().to_string().contains("`queue`: exactly-once needs"));
}

/// Counts the numbers in each hundred, and emits the count once the watermark has passed them.
#[derive(Default)]
struct Hundreds(State<BTreeMap<i64, i64>>);

impl Bolt for Hundreds {
    type Input<'a> = Number;

    fn state(&mut self, states: &mut States) {
        states.add("counts", &mut self.0);
    }

    fn execute(&mut self, Number { n }: Number, out: &mut Output) -> Result<()> {
        let end = n / 100 * 100 + 100;
        if end > out.watermark() {
            *self.0.entry(out.key()).entry(end).or_default() += 1;
            out.set_timer(Clock::Event, end);
        }
        Ok(())
    }

    fn timer(&mut self, timer: &Timer, out: &mut Output) -> Result<()> {
        let count = self.0.entry(out.key()).remove(&timer.at);
        out.emit((timer.at, count));
        Ok(())
    }
}

#[test]
fn timers_fire_once_after_all_their_tuples_whether_a_spout_or_a_bolt_tells_the_time() {
    for seed in 0..10 {
        let (mut job, ledger) = (Topology::new("hundreds"), Ledger::default());
        let (time, store) = (EventTime::new("n", Duration::ZERO), ledger.clone());
        job.guarantee(Guarantee::ExactlyOnce);
        let mut numbers = job.spout("numbers", || Generate::per_second(100.0).count(MESSAGES));
        numbers.parallelism(3);
        if seed % 2 == 0 {
            numbers.event_time(time.clone());
        }
        let mut label = job.bolt("label", || Label(Arc::new(|_| false)));
        label.emits::<Keyed>().parallelism(2).shuffle("numbers");
        if seed % 2 == 1 {
            label.event_time(time);
        }
        job.bolt("count", Hundreds::default).emits::<Keyed>().global("label");
        job.bolt("sink", move || Transactional::new(store.clone())).global("count");
        let mut run = TestRun::with_seed(job, seed).unwrap();
        run.advance(Duration::from_millis(2500)).unwrap();
        assert_eq!(run.emitted("count").len(), 2);
        run.crash();
        run.finish().unwrap();
        assert_eq!(ledger.sums(), (1..=6).map(|hundreds| (hundreds * 100, 100)).collect());
    }
}

#[test]
fn a_job_without_state_resumes_at_its_oldest_unacked_message() {
    let job = |refuses: fn(i64) -> bool| {
        let mut job = Topology::new("plain");
        job.spout("numbers", || Generate::per_second(100.0).count(300));
        job.bolt("label", move || Label(Arc::new(refuses))).emits::<Keyed>().shuffle("numbers");
        job
    };
    let mut run = TestRun::new(job(|n| n == 120)).unwrap();
    run.advance(Duration::from_secs(2)).unwrap();
    run.update(job(|_| false)).unwrap();
    let before = run.emitted("numbers").len();
    run.finish().unwrap();
    let resumed = run.emitted("numbers")[before..].iter().map(|tuple| tuple[0].clone());
    assert!(resumed.eq((120..300).map(Value::Int)));
}

#[test]
fn a_file_is_read_exactly_once_through_rescaling_and_another_file_is_refused() {
    let path = std::env::temp_dir().join(format!("squall-state-test-{}", std::process::id()));
    let lines = (0..6000).map(|n| format!("{:0>1000}\r\n", n % 3));
    std::fs::write(&path, lines.collect::<String>()).unwrap();
    let job = |tasks| {
        let (mut job, file) = (Topology::new("lines"), FileSpout::new(&path));
        job.guarantee(Guarantee::ExactlyOnce).max_pending(100);
        job.spout("lines", move || file.clone()).parallelism(tasks);
        job.bolt("count", || squall::connectors::Count::by(["line"])).fields("lines", &["line"]);
        job
    };
    let mut run = TestRun::new(job(1)).unwrap();
    for tasks in [3, 2, 70, 1] {
        run.run_until(|run| run.stats("lines").acked >= 700).unwrap();
        run.update(job(tasks)).unwrap();
    }
    run.finish().unwrap();
    let counts = run.emitted("count").iter().map(|tuple| tuple[1].clone());
    assert_eq!(counts.clone().filter(|count| *count == 2000.into()).count(), 3);
    assert!(counts.into_iter().all(|count| count != 2001.into()));

    std::fs::write(&path, "another").unwrap();
    run.crash();
    assert!(run.finish().unwrap_err().to_string().contains("--fresh"));
    std::fs::remove_file(path).unwrap();
}
