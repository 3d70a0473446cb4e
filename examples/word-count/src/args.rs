//! The command line.

use std::str::FromStr;

use squall::Guarantee;

const USAGE: &str = "usage: word-count FILE [--workers N] [--top N] [--splitters N] [--counters N] \
                     [--gibibytes N] \
                     [--guarantee exactly-once|at-least-once|at-most-once]";

pub struct Args {
    pub file: String,
    pub workers: u32,
    pub top: usize,
    pub splitters: u32,
    pub counters: u32,
    /// Of memory, for each worker.
    pub gibibytes: Option<u64>,
    pub guarantee: Guarantee,
}

pub fn parse() -> Args {
    let (mut file, mut workers, mut top, mut gibibytes) = (None, 1u32, 10, None);
    let (mut splitters, mut counters, mut guarantee) = (None, None, Guarantee::ExactlyOnce);
    let mut args = std::env::args().skip(1);
    while let Some(arg) = args.next() {
        match &*arg {
            "--workers" => workers = number(&arg, args.next()),
            "--top" => top = number(&arg, args.next()),
            "--splitters" => splitters = Some(number(&arg, args.next())),
            "--counters" => counters = Some(number(&arg, args.next())),
            "--gibibytes" => gibibytes = Some(number(&arg, args.next())),
            "--guarantee" => match args.next().as_deref() {
                Some("exactly-once") => guarantee = Guarantee::ExactlyOnce,
                Some("at-least-once") => guarantee = Guarantee::AtLeastOnce,
                Some("at-most-once") => guarantee = Guarantee::AtMostOnce,
                _ => refuse("--guarantee is exactly-once, at-least-once or at-most-once"),
            },
            _ if file.is_none() && !arg.starts_with("--") => file = Some(arg),
            _ => refuse(&format!("unexpected argument {arg:?}")),
        }
    }
    let file = file.unwrap_or_else(|| refuse("FILE is missing"));
    let [splitters, counters] = [splitters, counters].map(|tasks| tasks.unwrap_or(workers.max(2)));
    Args { file, workers, top, splitters, counters, gibibytes, guarantee }
}

fn number<N: FromStr>(flag: &str, value: Option<String>) -> N {
    let number = value.and_then(|value| value.parse().ok());
    number.unwrap_or_else(|| refuse(&format!("{flag} needs a whole number")))
}

fn refuse(problem: &str) -> ! {
    eprintln!("error: {problem}\n{USAGE}");
    std::process::exit(2)
}
