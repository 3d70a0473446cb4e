//! Keeps the most frequent words, and prints them at the end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{BufWriter, Write, stdout};

use squall::prelude::*;

#[derive(Tuple)]
pub struct Total {
    pub word: String,
    pub count: u64,
}

pub struct Top {
    size: usize,
    /// The rarest is on top, to be dropped first.
    best: BinaryHeap<(Reverse<u64>, String)>,
}

impl Top {
    pub fn new(size: usize) -> Self {
        Self { size, best: BinaryHeap::new() }
    }
}

impl Bolt for Top {
    type Input<'a> = Total;

    fn execute(&mut self, total: Total, _: &mut Output) -> Result<()> {
        let total = (Reverse(total.count), total.word);
        if self.best.len() < self.size {
            self.best.push(total);
        } else if let Some(mut rarest) = self.best.peek_mut().filter(|rarest| total < **rarest) {
            *rarest = total;
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Output) -> Result<()> {
        let mut stdout = BufWriter::new(stdout());
        for (Reverse(count), word) in std::mem::take(&mut self.best).into_sorted_vec() {
            writeln!(stdout, "{count}\t{word}")?;
        }
        Ok(stdout.flush()?)
    }
}
