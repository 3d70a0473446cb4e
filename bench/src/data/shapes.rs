//! Word count on inputs and layouts that nothing was tuned to, each beside the usual one.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::word_count::{Input, RATE, squall};
use crate::Bench;
use crate::report::Row;

const WORDS: u64 = 20_000_000;
const PROSE: [&str; 3] = [
    include_str!("../../../LICENSE-APACHE"),
    include_str!("../../../docs/architecture.md"),
    include_str!("../../../docs/state.md"),
];

pub fn shapes(bench: &Bench) -> Result<Vec<Row>> {
    let words = bench.shrunk(WORDS);
    let cycling = |name, keys| {
        let keys = bench.shrunk(keys);
        let word =
            move |n: u64| format!("k{:x}{}", n * 7919 % keys, if n % 10 == 9 { '\n' } else { ' ' });
        written(bench, name, || (0..words).map(word).collect())
    };
    let prose = || {
        let once = PROSE.concat();
        once.repeat(words as usize / once.split_whitespace().count())
    };
    let usual = Input::load(bench, WORDS)?;
    let [prose, hot, many, most] = [
        written(bench, "prose", prose)?,
        cycling("one-key", 1)?,
        cycling("million-keys", 1_000_000)?,
        cycling("ten-million-keys", 10_000_000)?,
    ]
    .map(Input::read);
    let (prose, hot, many, most) = (prose?, hot?, many?, most?);
    let shapes: [(_, _, &[_]); 8] = [
        ("the usual", &usual, &[]),
        ("a tenth of the words", &Input::load(bench, WORDS / 10)?, &[]),
        ("prose", &prose, &[]),
        ("one hot key", &hot, &[]),
        ("a million distinct keys", &many, &[]),
        ("ten million distinct keys", &most, &["--gibibytes", "4"]),
        ("200 tasks", &usual, &["--splitters", "100", "--counters", "100"]),
        ("eight workers", &usual, &["--workers", "8"]),
    ];
    let samples = bench.interleave(&shapes, |(_, input, args)| {
        let run = squall(bench, input, args)?;
        Ok(run.sample(input.words() as f64 / 1e6 / run.seconds))
    })?;
    let rows = shapes.iter().zip(&samples).skip(1).map(|((name, ..), ours)| {
        Row::new(format!("word-count, {name}"), RATE, ours).beside(shapes[0].0, &samples[0], None)
    });
    let growth = |name, [large, small]: [usize; 2], target| {
        let row = Row::new(format!("word-count, ten times the {name}"), RATE, &samples[large]);
        row.beside(shapes[small].0, &samples[small], target)
    };
    Ok(rows.chain([growth("words", [0, 1], 1.0), growth("keys", [5, 4], 0.1)]).collect())
}

fn written(bench: &Bench, name: &str, text: impl FnOnce() -> String) -> Result<PathBuf> {
    let (path, partial) =
        (bench.cache()?.join(format!("{name}-{}", bench.shrink)), bench.cache()?.join("partial"));
    if !path.exists() {
        fs::write(&partial, text())?;
        fs::File::open(&partial)?.sync_all()?;
        fs::rename(partial, &path)?;
    }
    Ok(path)
}
