//! The spout that times a run, and the bolts that check it.

use std::cell::Cell;
use std::time::Instant;

use serde_json::json;
use squall::prelude::*;

/// The numbers from 0, and the time until the last is acked.
pub struct Numbers {
    count: u64,
    next: Cell<u64>,
    acked: Cell<u64>,
    started: Instant,
}

impl Numbers {
    pub fn new(count: u64) -> Self {
        Self { count, next: Cell::new(0), acked: Cell::new(0), started: Instant::now() }
    }

    #[inline]
    pub fn take(&self) -> Option<u64> {
        (self.next.get() < self.count).then(|| self.next.replace(self.next.get() + 1))
    }

    #[inline]
    pub fn ack(&self) {
        if self.acked.replace(self.acked.get() + 1) + 1 == self.count {
            println!("{}", json!({"seconds": self.started.elapsed().as_secs_f64()}));
        }
    }
}

/// Has a function emit each number.
pub struct Source<F>(pub Numbers, pub F);

impl<F: FnMut(u64, &mut SpoutOutput) + 'static> Spout for Source<F> {
    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        let Some(n) = self.0.take() else { return Ok(Next::Done) };
        (self.1)(n, out);
        Ok(Next::More)
    }

    fn ack(&mut self, _: u64) {
        self.0.ack();
    }

    /// Nothing should fail, and the answer will show it.
    fn fail(&mut self, _: u64, _: &Failure) {}
}

#[derive(Tuple)]
pub struct Number {
    pub n: u64,
}

#[derive(Default)]
pub struct Sink {
    tuples: u64,
    sum: u64,
}

impl Sink {
    #[inline]
    pub fn add(&mut self, n: u64) {
        (self.tuples, self.sum) = (self.tuples + 1, self.sum + n);
    }

    pub fn print(&self) {
        println!("{}", json!({"tuples": self.tuples, "sum": self.sum}));
    }
}

impl Bolt for Sink {
    type Input<'a> = Number;

    fn execute(&mut self, input: Number, _: &mut Output) -> Result<()> {
        self.add(input.n);
        Ok(())
    }

    fn cleanup(&mut self) {
        self.print();
    }
}
