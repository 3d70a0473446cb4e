//! Spout, relay, sink: plain, and with each grouping, style of API and shape of tuple.

use squall::TaskId;
use squall::prelude::*;
use squall::value::List;

use crate::ends::{Numbers, Sink, Source};

const PAYLOAD: &str = "0123456789";

#[derive(Tuple)]
struct Borrowed<'a> {
    n: u64,
    payload: &'a str,
}

#[derive(Tuple)]
struct Owned {
    n: u64,
    payload: String,
}

#[derive(Tuple)]
struct Optional<'a> {
    n: u64,
    payload: Option<&'a str>,
}

#[derive(Tuple)]
struct Nested<'a> {
    n: u64,
    payload: List<'a>,
}

#[derive(Tuple)]
struct Wide<'a> {
    n: u64,
    a: u64,
    b: u64,
    c: f64,
    d: f64,
    e: bool,
    f: &'a str,
    g: &'a str,
}

macro_rules! relays {
    ($($name:ident: $type:ty, |$input:ident, $out:ident| $body:expr;)*) => {$(
        struct $name;

        impl Bolt for $name {
            type Input<'a> = $type;

            fn execute(&mut self, $input: Self::Input<'_>, $out: &mut Output) -> Result<()> {
                $body;
                Ok(())
            }
        }
    )*};
}

relays! {
    Plain: Borrowed<'a>, |input, out| out.emit(input);
    Named: Borrowed<'a>, |input, out| out.stream("named").emit(input);
    ByRow: Row<'a>, |input, out| out.emit(input);
    Owning: Owned, |input, out| out.emit(input);
    ByValues: Row<'a>, |input, out| out.emit([input.field::<Value>("n")?, input.field("payload")?]);
    OfOptional: Optional<'a>, |input, out| out.emit(input);
    OfNested: Nested<'a>, |input, out| out.emit(input);
    OfWide: Wide<'a>, |input, out| out.emit(input);
    Keeping: Borrowed<'a>, |input, out| {
        let kept = out.keep();
        out.anchored_to([&kept]).emit(input);
        kept.ack();
    };
}

struct Awaiting;

impl AsyncBolt for Awaiting {
    type Input = Owned;

    async fn execute(&self, input: Owned, out: &mut AsyncOutput) -> Result<()> {
        out.emit(input);
        Ok(())
    }
}

impl AsyncSpout for Numbers {
    type Output = (u64, &'static str);

    async fn next(&self) -> Result<Option<(u64, Self::Output)>> {
        Ok(self.take().map(|n| (n, (n, PAYLOAD))))
    }

    fn ack(&self, _: u64) {
        self.ack();
    }

    fn fail(&self, _: u64, _: &Failure) {}
}

pub fn pass_through(bytes: usize, workers: u32, tuples: u64) -> Topology {
    let mut job = Topology::new("pass-through");
    job.workers(workers);
    let make = move || {
        let payload = "x".repeat(bytes);
        Source(Numbers::new(tuples), move |n, out: &mut SpoutOutput| out.emit(n, (n, &payload)))
    };
    // Tasks are dealt to workers in order of name, so with two, both hops cross between them.
    job.spout("1-source", make).emits::<Borrowed>();
    job.bolt("2-relay", || Plain).emits::<Borrowed>().shuffle("1-source");
    job.bolt("3-sink", Sink::default).shuffle("2-relay");
    job
}

pub fn styled(style: &str, tuples: u64) -> Topology {
    let mut job = Topology::new("style");
    let fields = source(&mut job, style, tuples);
    let mut relay = match style {
        "named-stream" => job.bolt("relay", || Named),
        "row" => job.bolt("relay", || ByRow),
        "owned" => job.bolt("relay", || Owning),
        "values" => job.bolt("relay", || ByValues),
        "kept" => job.bolt("relay", || Keeping),
        "async" => job.bolt("relay", || ConcurrentBolt::new(Awaiting, 100)),
        "optional" => job.bolt("relay", || OfOptional),
        "nested" => job.bolt("relay", || OfNested),
        "wide" => job.bolt("relay", || OfWide),
        _ => job.bolt("relay", || Plain),
    };
    let key = vec!["n".to_owned()];
    let grouping = match style {
        "local-or-shuffle" => Grouping::LocalOrShuffle,
        "fields" => Grouping::Fields(key),
        "partial-key" => Grouping::PartialKey(key),
        "all" => Grouping::All,
        "global" => Grouping::Global,
        "none" => Grouping::None,
        "direct" => Grouping::Direct,
        "custom" => Grouping::custom(|row, tasks, chosen| {
            chosen.extend(row.field_at::<usize>(0).map(|n| tasks[n % 2]));
        }),
        _ => Grouping::Shuffle,
    };
    let stream = if style == "named-stream" { "named" } else { "default" };
    relay.parallelism(2).stream_fields(stream, fields).input("source", grouping);
    job.bolt("sink", Sink::default).shuffle(("relay", stream));
    job
}

/// As `pass_through` in one worker, with this many bolts in a row.
pub fn chain(bolts: u32, tuples: u64) -> Topology {
    let mut job = Topology::new("chain");
    source(&mut job, "plain", tuples);
    let mut last = "source".to_owned();
    for relay in (1..bolts).map(|place| format!("relay-{place}")) {
        job.bolt(&relay, || Plain).emits::<Borrowed>().shuffle(&*last);
        last = relay;
    }
    job.bolt("sink", Sink::default).shuffle(&*last);
    job
}

/// Adds the spout, and returns its fields.
fn source(job: &mut Topology, style: &str, tuples: u64) -> &'static [&'static str] {
    fn add<F>(job: &mut Topology, tuples: u64, emit: F) -> squall::SpoutSettings<'_>
    where
        F: Fn(u64, &mut SpoutOutput) + Clone + Send + Sync + 'static,
    {
        job.spout("source", move || Source(Numbers::new(tuples), emit.clone()))
    }
    let list = vec![1, 2, 3];
    let mut source = match style {
        "async-spout" => job.spout("source", move || ConcurrentSpout::new(Numbers::new(tuples), 1)),
        // The relay comes first by name, so its tasks are 1 and 2.
        "direct" => {
            add(job, tuples, |n, out| out.message(n).direct(1 + n as TaskId % 2).emit((n, PAYLOAD)))
        }
        "optional" => add(job, tuples, |n, out| out.emit(n, (n, (n % 3 > 0).then_some(PAYLOAD)))),
        "nested" => add(job, tuples, move |n, out| out.emit(n, (n, &list))),
        "wide" => add(job, tuples, |n, out| {
            out.emit(
                n,
                Wide { n, a: n, b: n, c: 0.5, d: 1.5, e: n % 2 == 0, f: PAYLOAD, g: PAYLOAD },
            );
        }),
        _ => add(job, tuples, |n, out| out.emit(n, (n, PAYLOAD))),
    };
    let fields = if style == "wide" { <Wide as squall::FromRow>::READS } else { &["n", "payload"] };
    source.stream_fields("default", fields);
    fields
}
