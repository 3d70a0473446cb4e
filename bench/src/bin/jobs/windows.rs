//! Counts in windows of event time, over a thousand keys.

use std::time::Duration;

use serde_json::json;
use squall::flow::count;
use squall::prelude::*;

use crate::ends::{Numbers, Source};

const KEYS: u64 = 1000;
const TUPLES_PER_MILLISECOND: u64 = 100;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Tuple)]
struct Event {
    key: u64,
    at: u64,
}

#[derive(Tuple)]
struct Tally {
    count: u64,
}

#[derive(Default)]
struct Total(u64);

impl Bolt for Total {
    type Input<'a> = Tally;

    fn execute(&mut self, tally: Tally, _: &mut Output) -> Result<()> {
        self.0 += tally.count;
        Ok(())
    }

    fn cleanup(&mut self) {
        println!("{}", json!({"counted": self.0}));
    }
}

pub fn job(shape: &str, tuples: u64) -> Topology {
    let windows = match shape {
        "tumbling" => Windows::tumbling(10 * SECOND),
        "sliding" => Windows::sliding(10 * SECOND, SECOND),
        _ => Windows::sessions(SECOND),
    };
    let flow = Flow::new(Topology::new("windows"));
    // Each key is silent for one part in four, and each tuple is up to 63 ms behind.
    let emit = |n: u64, out: &mut SpoutOutput| {
        let time = n / TUPLES_PER_MILLISECOND;
        out.emit(n, Event { key: n % KEYS, at: 1000 + time + time / 6000 * 2000 - n % 64 });
    };
    (flow.topology().spout("events", move || Source(Numbers::new(tuples), emit)))
        .emits::<Event>()
        .event_time(EventTime::new("at", SECOND / 10));
    flow.read::<Event>("events")
        .group_by(&["key"])
        .parallelism(2)
        .window::<Tally, _>("count", windows.by_event_time("at"), count(), |it, out| {
            out.emit(Tally { count: *it.value });
            Ok(())
        })
        .parallelism(2)
        .repartition(Grouping::Global)
        .parallelism(1)
        .into_bolt("total", Total::default);
    flow.into_topology()
}
