use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use crate::{Tally, simulate};

const DEFAULT_SEEDS: Range<u64> = 0..200;
/// A seed takes a fraction of a second.
const HUNG_AFTER: Duration = Duration::from_secs(60);
const MAX_FAILURES: usize = 10;

/// `SQUALL_SEEDS` is one seed, or a range such as `0..10000`.
fn chosen_seeds() -> Option<Range<u64>> {
    let text = env::var("SQUALL_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("SQUALL_SEEDS is like 7 or 0..10000");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

#[test]
fn the_cluster_keeps_its_invariants_and_recovers() {
    let seeds = chosen_seeds().unwrap_or(DEFAULT_SEEDS);
    let traced = seeds.end == seeds.start + 1;
    let (mut total, mut failed) = (Tally::new(), Vec::new());
    for seed in seeds.clone() {
        let (sender, outcome) = mpsc::channel();
        thread::spawn(move || match traced {
            true => sender.send(simulate(seed, Some(&mut |line| println!("{line}")))),
            false => sender.send(simulate(seed, None)),
        });
        match outcome.recv_timeout(HUNG_AFTER) {
            Ok(tally) => tally.into_iter().for_each(|(it, n)| *total.entry(it).or_default() += n),
            Err(RecvTimeoutError::Timeout) => panic!("seed {seed} hangs: a decision never returns"),
            Err(RecvTimeoutError::Disconnected) => {
                println!("seed {seed} failed: SQUALL_SEEDS={seed} replays it, with a trace");
                failed.push(seed);
            }
        }
        if failed.len() == MAX_FAILURES {
            break;
        }
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    println!("seeds {seeds:?} passed: {total:#?}");
}

#[test]
fn a_seed_replays_exactly() {
    let trace_of = |seed| {
        let mut lines = Vec::new();
        simulate(seed, Some(&mut |line| lines.push(line)));
        lines
    };
    for seed in 0..8 {
        let (first, second) = (trace_of(seed), trace_of(seed));
        first.iter().zip(&second).for_each(|(first, second)| assert_eq!(first, second));
        assert_eq!(first.len(), second.len());
    }
    assert_ne!(trace_of(0), trace_of(1));
}
