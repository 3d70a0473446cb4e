//! Counts words. Try it with `squall run .`, or on a file with `squall run . -- FILE`.

use squall::connectors::Generate;
use squall::prelude::*;

const SAMPLE: [&str; 3] = ["the wind rose", "the rain fell", "the rain stopped"];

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

    /// Returning `Ok` acks the line. After an error it is tried again.
    fn execute(&mut self, input: Line, out: &mut Output) -> Result<()> {
        for word in words(input.line) {
            out.emit(Word { word });
        }
        Ok(())
    }
}

/// Its counts are managed state, so they outlive crashes, updates and rebalances.
#[derive(Default)]
struct Count(State<u64>);

impl Bolt for Count {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        streams.fields(squall::DEFAULT_STREAM, &["word", "count"]);
        Ok(())
    }

    fn state(&mut self, states: &mut States) {
        states.add("counts", &mut self.0);
    }

    fn execute(&mut self, _: Row, out: &mut Output) -> Result<()> {
        *self.0.entry(out.key()) += 1;
        Ok(())
    }

    /// Called when the input has ended.
    fn finish(&mut self, out: &mut Output) -> Result<()> {
        self.0.iter().for_each(|(word, count)| out.emit((&word.values()[0], count)));
        Ok(())
    }
}

fn main() -> ExitCode {
    let mut job = Topology::new(env!("CARGO_PKG_NAME"));
    job.guarantee(Guarantee::ExactlyOnce);
    match std::env::args().nth(1) {
        Some(file) => job.spout("lines", move || FileSpout::new(&file)),
        None => job.spout("lines", || Generate::per_second(100.0).lines(SAMPLE).count(3)),
    };
    job.bolt("split", || Split).emits::<Word>().parallelism(2).shuffle("lines");
    job.bolt("count", Count::default).parallelism(2).fields("split", &["word"]);
    job.bolt("print", Print::default).global("count");
    squall::run(job)
}
