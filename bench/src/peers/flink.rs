//! Flink's side of each workload. Its jobs are in `bench/peers/flink`.

use std::rc::Rc;

use anyhow::Result;
use serde_json::Value;

use super::jvm::{Jvm, Link, Tuning};
use super::{Peer, Rivals, number, paced, warm_up};
use crate::Bench;
use crate::control::Offline;
use crate::data::corpus::Repeated;
use crate::report::Sample;

pub const FLINK: &str = "Flink";
pub const CHECKPOINTING: &str = "Flink, 1 s checkpoints";
pub const UNBUFFERED: &str = "Flink, flushing each record";
pub const BUFFERED: &str = "Flink, flushing each ms";

/// Each has a thread, and reads the text so many times.
const READERS: u64 = 2;

pub struct Flink {
    jvm: Jvm,
    main: Link,
}

impl Flink {
    pub fn start(
        bench: &Bench,
        tuning: Tuning,
        shared: Option<&Offline>,
    ) -> Result<Option<Rc<Self>>> {
        let buffers = if tuning == Tuning::Memory { "16m" } else { "64m" };
        let options = format!("{} -Dnetwork.buffers={buffers}", tuning.options());
        let start = || Jvm::start(bench, Peer::Flink, &options, shared);
        let started = bench.wants(Peer::Flink).then(start).transpose()?;
        Ok(started.map(|(jvm, main)| Rc::new(Self { jvm, main })))
    }

    /// Runs a job to its end.
    pub fn run(&self, job: &str) -> Result<(Sample, Value)> {
        self.jvm.measure(&[self.main.pid], || self.main.ask(job))
    }

    fn count(&self, text: &Repeated, passes: u64, checkpoints: bool) -> Result<Sample> {
        let job = format!("word-count\t{}\t{passes}\t{checkpoints}", text.path.display());
        let (usage, answer) = self.run(&job)?;
        let value = number(&answer, "seconds")?;
        text.check(READERS * passes, &[answer]).map(|()| Sample { value, ..usage })
    }
}

pub fn word_count<'a>(
    bench: &Bench,
    rivals: &mut Rivals<'a>,
    text: &'a Repeated,
    tuning: Tuning,
) -> Result<()> {
    let Some(flink) = Flink::start(bench, tuning, None)? else { return Ok(()) };
    let (passes, variants) = match tuning {
        Tuning::Speed => {
            let passes = warm_up(bench, 1, |passes| Ok(flink.count(text, passes, true)?.value))?;
            (passes, &[(FLINK, false), (CHECKPOINTING, true)][..])
        }
        _ => (5, &[(CHECKPOINTING, true)][..]),
    };
    for &(name, checkpoints) in variants {
        let flink = flink.clone();
        rivals.add(name, move || {
            Ok(text.figures(READERS * passes, flink.count(text, passes, checkpoints)?))
        });
    }
    Ok(())
}

pub fn latency(bench: &Bench, rivals: &mut Rivals) -> Result<()> {
    let Some(flink) = Flink::start(bench, Tuning::Speed, None)? else { return Ok(()) };
    for (name, milliseconds, warm_ups) in [(UNBUFFERED, 0, 2), (BUFFERED, 1, 1)] {
        let flink = flink.clone();
        let run = move |tuples| flink.run(&format!("latency\t{tuples}\t{milliseconds}"));
        rivals.add(name, paced(bench, warm_ups, run)?);
    }
    Ok(())
}
