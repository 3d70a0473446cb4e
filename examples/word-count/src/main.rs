//! Counts the words of a file, and prints the most frequent.

mod args;
mod top;

use squall::prelude::*;
use top::{Top, Total};

#[derive(Tuple)]
struct Line<'a> {
    line: &'a str,
}

#[derive(Tuple)]
struct Word<'a> {
    word: &'a str,
}

struct Split;

impl Bolt for Split {
    type Input<'a> = Line<'a>;

    fn execute(&mut self, input: Line, out: &mut Output) -> Result<()> {
        for word in words(input.line) {
            out.emit(Word { word });
        }
        Ok(())
    }
}

#[derive(Default)]
struct Count(State<u64>);

impl Bolt for Count {
    type Input<'a> = Row<'a>;

    fn state(&mut self, states: &mut States) {
        states.add("counts", &mut self.0);
    }

    fn execute(&mut self, _: Row, out: &mut Output) -> Result<()> {
        *self.0.entry(out.key()) += 1;
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        self.0.iter().for_each(|(word, count)| out.emit((&word.values()[0], count)));
        Ok(())
    }
}

fn main() -> ExitCode {
    let args::Args { file, workers, top, splitters, counters, gibibytes, guarantee } =
        args::parse();
    let mut job = Topology::new("word-count");
    job.workers(workers).guarantee(guarantee);
    if let Some(gibibytes) = gibibytes {
        job.resources(1.0, gibibytes << 30);
    }
    job.spout("lines", move || FileSpout::new(&file)).parallelism(workers);
    job.bolt("split", || Split).emits::<Word>().parallelism(splitters).shuffle("lines");
    let mut count = job.bolt("count", Count::default);
    count.emits::<Total>().parallelism(counters).fields("split", &["word"]);
    job.bolt("top", move || Top::new(top)).global("count");
    squall::run(job)
}
