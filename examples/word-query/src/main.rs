//! Counts the words of a file exactly once, and says how often any of them have come so far.
//!
//! ```sh
//! squall submit examples/word-query --wait-ready 1m -- "$PWD/README.md"
//! squall drpc count "the a an"
//! ```

use squall::flow::{count, fold};
use squall::prelude::*;

#[derive(Tuple)]
struct Line<'a> {
    line: &'a str,
}

#[derive(Tuple)]
struct Word<'a> {
    word: &'a str,
}

#[derive(Tuple)]
struct Wanted<'a> {
    request: i64,
    word: &'a str,
}

#[derive(Tuple)]
struct Found {
    request: i64,
    count: u64,
}

fn main() -> ExitCode {
    let Some(file) = std::env::args().nth(1) else {
        eprintln!("usage: word-query FILE");
        return ExitCode::from(2);
    };
    let flow = Flow::new(Topology::new("word-query"));
    flow.topology().guarantee(Guarantee::ExactlyOnce);
    let counts = flow
        .spout::<Line, _>("lines", move || FileSpout::new(&file))
        .flat_map::<Word>(|it, out| words(it.line).for_each(|word| out.emit(Word { word })))
        .named("split")
        .group_by(&["word"])
        .parallelism(4)
        .aggregate("counts", count());

    let function = flow.function("count");
    let sum = fold::<Found, u64>(|sum, it| *sum += it.count, |sum, other| *sum += other);
    function
        .requests()
        .flat_map::<Wanted>(|it, out| {
            words(it.args).for_each(|word| out.emit(Wanted { request: it.request, word }));
        })
        .named("parse")
        .group_by(&["word"])
        .query::<Found, _>(&counts, |it, count, out| {
            out.emit(Found { request: it.request, count: count.copied().unwrap_or(0) });
            Ok(())
        })
        .group_by(&["request"])
        .gather::<Found, _>(&function, "sum", sum, |it, out| {
            out.answer(it.value);
            Ok(())
        })
        .end();
    squall::run(flow.into_topology())
}
