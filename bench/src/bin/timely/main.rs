//! Word count on timely: `timely-word-count FILE [timely's flags]`.
//!
//! Each worker reads its part of the file, splits it with the function that Squall's example uses,
//! and sends every word to the worker that counts it. Nothing is acked. It prints its own time, since
//! timely sleeps for a second while its processes connect.

use std::cell::RefCell;
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::rc::Rc;
use std::time::Instant;

use hashbrown::HashMap;
use squall::connectors::words;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Input, Operator, Probe};
use timely::dataflow::{InputHandle, ProbeHandle};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Lines between steps, and steps that a worker may be ahead of the slowest.
const EPOCH_LINES: u64 = 1024;
const EPOCHS_AHEAD: u64 = 16;

type Words = CapacityContainerBuilder<Vec<String>>;

fn main() {
    let path = std::env::args().nth(1).expect("the first argument is the file");
    let run = move |worker: &mut timely::worker::Worker| {
        let started = Instant::now();
        let counts = Rc::new(RefCell::new(HashMap::<String, u64>::new()));
        let (mut input, probe) = (InputHandle::<u64, Words>::new(), ProbeHandle::new());
        worker.dataflow(|scope| {
            let (counts, hasher) = (Rc::clone(&counts), foldhash::fast::FixedState::with_seed(1));
            let by_word = Exchange::new(move |word: &String| hasher.hash_one(word));
            let count =
                scope.input_from(&mut input).unary::<Words, _, _, _>(by_word, "count", |_, _| {
                    move |input, _| {
                        let mut counts = counts.borrow_mut();
                        input.for_each(|_, words| {
                            words.drain(..).for_each(|word| *counts.entry(word).or_default() += 1);
                        });
                    }
                });
            count.probe_with(&probe);
        });

        let mut lines = 0;
        read_part(&path, worker.index() as u64, worker.peers() as u64, |line| {
            words(line).for_each(|word| input.send(word.to_owned()));
            lines += 1;
            if lines % EPOCH_LINES == 0 {
                let epoch = lines / EPOCH_LINES;
                input.advance_to(epoch);
                worker.step();
                while probe.less_than(&epoch.saturating_sub(EPOCHS_AHEAD)) {
                    worker.step_or_park(None);
                }
            }
        })
        .expect("the file can be read");
        drop(input);
        while !probe.done() {
            worker.step_or_park(None);
        }
        let counts = counts.borrow();
        print!(
            "{}",
            String::from_iter(counts.iter().map(|(word, count)| format!("{count}\t{word}\n")))
        );
        println!("seconds {}", started.elapsed().as_secs_f64());
    };
    timely::execute_from_args(std::env::args().skip(2), run).expect("timely starts");
}

/// A line belongs to the part in which it starts.
fn read_part(path: &str, part: u64, parts: u64, mut each: impl FnMut(&str)) -> std::io::Result<()> {
    let mut file = BufReader::with_capacity(128 << 10, File::open(path)?);
    let length = file.get_ref().metadata()?.len();
    let (mut offset, end) = (length * part / parts, length * (part + 1) / parts);
    if offset > 0 {
        offset = file.seek(SeekFrom::Start(offset - 1))? + file.skip_until(b'\n')? as u64;
    }
    let mut line = String::new();
    while offset < end {
        line.clear();
        offset += file.read_line(&mut line)? as u64;
        each(&line);
    }
    Ok(())
}
