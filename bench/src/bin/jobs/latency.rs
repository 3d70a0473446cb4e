//! Open loop: the time from when a tuple was due until a bolt in another worker has it.

use std::time::SystemTime;

use hdrhistogram::Histogram;
use serde_json::json;
use squall::connectors::Generate;
use squall::prelude::*;

use crate::ends::Sink;

#[derive(Tuple)]
struct Event {
    n: u64,
    due: u64,
}

struct Relay;

impl Bolt for Relay {
    type Input<'a> = Event;

    fn execute(&mut self, event: Event, out: &mut Output) -> Result<()> {
        out.emit(event);
        Ok(())
    }
}

struct Clock {
    /// The first second is warm-up.
    skipped: u64,
    micros: Histogram<u64>,
    sink: Sink,
}

impl Bolt for Clock {
    type Input<'a> = Event;

    fn execute(&mut self, event: Event, _: &mut Output) -> Result<()> {
        self.sink.add(event.n);
        if event.n >= self.skipped {
            let now = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as u64;
            self.micros.record(now.saturating_sub(event.due))?;
        }
        Ok(())
    }

    fn cleanup(&mut self) {
        self.sink.print();
        let [p50, p99] = [0.5, 0.99].map(|quantile| self.micros.value_at_quantile(quantile));
        println!("{}", json!({"p50": p50, "p99": p99}));
    }
}

pub fn job(per_second: f64, tuples: u64) -> Topology {
    let clock = move || {
        let micros = Histogram::new(3).expect("three digits are within its range");
        Clock { skipped: per_second as u64, micros, sink: Sink::default() }
    };
    let mut job = Topology::new("latency");
    // Tasks are dealt to workers in order of name, so both hops cross between them.
    job.workers(2);
    job.spout("1-source", move || Generate::per_second(per_second).count(tuples));
    job.bolt("2-relay", || Relay).emits::<Event>().shuffle("1-source");
    job.bolt("3-clock", clock).shuffle("2-relay");
    job
}
