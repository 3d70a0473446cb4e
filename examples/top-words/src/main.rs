//! Prints the three most frequent words of each ten seconds, every five, by the time in each line.
//!
//! `squall run examples/top-words -- examples/top-words/chat.txt`

use std::cmp::Reverse;
use std::time::Duration;

use squall::Context;
use squall::flow::{count, fold};
use squall::prelude::*;

const SECOND: Duration = Duration::from_secs(1);
const TOP: usize = 3;

#[derive(Tuple)]
struct Line<'a> {
    line: &'a str,
}

#[derive(Tuple)]
struct Word<'a> {
    at: &'a str,
    word: &'a str,
}

#[derive(Tuple)]
struct Tally<'a> {
    /// The last millisecond of its window.
    at: i64,
    word: &'a str,
    count: u64,
}

#[derive(Tuple)]
struct Ranking {
    end: i64,
    words: Vec<String>,
}

type Best = Vec<(Reverse<u64>, String)>;

fn keep_best(best: &mut Best, more: &[(Reverse<u64>, String)]) {
    best.extend_from_slice(more);
    best.sort();
    best.truncate(TOP);
}

fn main() -> ExitCode {
    let Some(file) = std::env::args().nth(1) else {
        eprintln!("usage: top-words FILE, in which each line is an RFC 3339 time and then words");
        return ExitCode::from(2);
    };
    let flow = Flow::new(Topology::new("top-words"));
    flow.topology().guarantee(Guarantee::ExactlyOnce);
    let rolling = Windows::sliding(10 * SECOND, 5 * SECOND).by_event_time("at");
    let best = fold::<Tally, Best>(
        |best, it| keep_best(best, &[(Reverse(it.count), it.word.to_owned())]),
        |best, other| keep_best(best, other),
    );
    flow.spout::<Line, _>("lines", move || FileSpout::new(&file))
        .flat_map::<Word>(|it, out| {
            let mut words = words(it.line);
            let at = words.next().unwrap_or_default();
            words.for_each(|word| out.emit(Word { at, word }));
        })
        .named("split")
        .event_time(EventTime::new("at", 2 * SECOND))
        .group_by(&["word"])
        .parallelism(4)
        .window::<Tally, _>("count", rolling, count(), |it, out| {
            let at = it.window.as_ref().context("a window of time")?.end - 1;
            it.key_at(0).map(|word| out.emit(Tally { at, word, count: *it.value }))
        })
        .group_by(&[])
        .window::<Ranking, _>(
            "rank",
            Windows::tumbling(5 * SECOND).by_event_time("at"),
            best,
            |it, out| {
                let words = it.value.iter().map(|(Reverse(count), word)| format!("{word} {count}"));
                out.emit(Ranking {
                    end: it.window.context("a window of time")?.end,
                    words: words.collect(),
                });
                Ok(())
            },
        )
        .into_bolt("print", Print::default);
    squall::run(flow.into_topology())
}
