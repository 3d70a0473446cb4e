//! Windows, joins and the fluent API, against naive references on seeded input.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use squall::flow::{count, fold};
use squall::prelude::*;
use squall::testing::TestRun;
use squall::{Join, Measure, Measures, Transaction, Transactional, TransactionalStore};

const LAG: i64 = 40;

#[derive(Clone, Copy, Debug, Tuple)]
struct Event {
    key: i64,
    at: i64,
    id: i64,
}

/// Out of order, by no more than the lag.
fn events(seed: u64) -> Vec<Event> {
    let (mut random, mut now) = (SmallRng::seed_from_u64(seed), -300);
    let event = |id| {
        now += random.random_range(0..12);
        Event { key: random.random_range(0..4), at: now - random.random_range(0..=LAG), id }
    };
    (0..200).map(event).collect()
}

/// Emits each event after 10 ms, and then ends or stays silent. Only its first task has any.
#[derive(Clone)]
struct Replay {
    events: Vec<Event>,
    next: usize,
    ends: bool,
}

impl Spout for Replay {
    fn open(&mut self, context: &TaskContext) -> Result<()> {
        self.events.retain(|_| context.index() == 0);
        self.next = context.position("next")?.unwrap_or(0);
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        let Some(event) = self.events.get(self.next) else {
            return Ok(if self.ends { Next::Done } else { Next::After(Duration::from_secs(3600)) });
        };
        out.emit(self.next as u64, event);
        self.next += 1;
        Ok(Next::After(Duration::from_millis(10)))
    }

    fn fail(&mut self, _: u64, failure: &Failure) {
        panic!("{failure}");
    }

    fn save(&mut self, positions: &mut Positions) {
        if !self.events.is_empty() {
            positions.set("next", self.next);
        }
    }

    fn rewinds(&self) -> bool {
        true
    }
}

/// Has each tuple that was committed, once, as JSON.
#[derive(Clone, Default)]
struct Sink(Arc<Mutex<BTreeMap<Transaction, Vec<String>>>>);

impl TransactionalStore for Sink {
    type Input<'a> = Row<'a>;
    type Writes = Vec<String>;

    fn stage(&mut self, row: Row, writes: &mut Vec<String>) -> Result<()> {
        writes.push(Vec::from_iter(row.values().map(|it| it.to_string())).join(" "));
        Ok(())
    }

    fn apply(&mut self, transaction: Transaction, writes: &Vec<String>) -> Result<()> {
        self.0.lock().unwrap().insert(transaction, writes.clone());
        Ok(())
    }
}

impl Sink {
    fn bolt(&self) -> impl Fn() -> Transactional<Self> + use<> {
        let sink = self.clone();
        move || Transactional::new(sink.clone())
    }

    #[track_caller]
    fn assert_has(&self, mut wanted: Vec<String>) {
        let mut lines = Vec::from_iter(self.0.lock().unwrap().values().flatten().cloned());
        lines.sort();
        wanted.sort();
        assert!(!wanted.is_empty());
        assert_eq!(lines, wanted);
    }
}

fn job(sources: &[(&str, &[Event])], ends: bool) -> Topology {
    let mut job = Topology::new("windows");
    job.guarantee(Guarantee::ExactlyOnce).checkpoint_interval(Duration::from_millis(200));
    for (name, events) in sources {
        let replay = Replay { events: events.to_vec(), next: 0, ends };
        let mut spout = job.spout(name, move || replay.clone());
        spout.emits::<Event>().event_time(EventTime::new("at", millis(LAG)));
    }
    job
}

fn millis(millis: i64) -> Duration {
    Duration::from_millis(millis as u64)
}

/// With a crash and a change of parallelism on the way.
fn disturb(build: impl Fn(u32) -> Topology, seed: u64) {
    let mut run = TestRun::with_seed(build(2), seed).unwrap();
    run.advance(millis(550)).unwrap();
    run.crash();
    run.advance(millis(450)).unwrap();
    run.update(build(3)).unwrap();
    run.finish().unwrap();
}

/// Each key's windows that hold anything: the bounds as text, and the events.
fn naive(events: &[Event], kind: usize, length: i64, slide: i64) -> Vec<(i64, String, Vec<Event>)> {
    let mut windows = Vec::new();
    for key in 0..4 {
        let mut own = Vec::from_iter(events.iter().copied().filter(|it| it.key == key));
        if kind == 0 {
            for end in (-1000..3000).filter(|end| end % slide == 0) {
                let held = own.iter().copied().filter(|it| (end - length..end).contains(&it.at));
                windows.push((key, format!("{} {end} ", end - length), held.collect()));
            }
        } else if kind == 1 {
            own.sort_by_key(|it| it.at);
            for session in own.chunk_by(|one, next| next.at - one.at < length) {
                let bounds =
                    format!("{} {} ", session[0].at, session[session.len() - 1].at + length);
                windows.push((key, bounds, session.to_vec()));
            }
        } else {
            for end in (slide..own.len() as i64 + slide).step_by(slide as usize) {
                let held = &own[(end - length).max(0) as usize..own.len().min(end as usize)];
                windows.push((key, String::new(), held.to_vec()));
            }
        }
    }
    windows.retain(|(_, _, held): &(_, _, Vec<_>)| !held.is_empty());
    windows
}

#[test]
fn windows_of_every_shape_equal_a_naive_reference() {
    for seed in 0..24 {
        let (events, sink, kind) = (events(seed), Sink::default(), seed as usize % 3);
        let (length, slide) = [(30, 30), (60, 20), (25, 10), (7, 3)][seed as usize % 4];
        let windows = match kind {
            0 => Windows::sliding(millis(length), millis(slide)).by_event_time("at"),
            1 => Windows::sessions(millis(length)).by_event_time("at"),
            _ => Windows::counted(length as u32, slide as u32),
        };
        let build = |tasks| {
            let (mut job, windows) = (job(&[("events", &events)], true), windows.clone());
            let measures = [
                ("n", Measure::Count),
                ("sum", Measure::Sum("id".into())),
                ("max", Measure::Max("id".into())),
            ];
            let mut bolt = job.bolt("window", move || {
                Windowed::new(windows.clone(), Measures::new(measures.clone()))
            });
            bolt.parallelism(tasks).fields("events", &["key"]);
            job.bolt("sink", sink.bolt()).global("window");
            job
        };
        disturb(build, seed);
        let line = |(key, bounds, held): (i64, String, Vec<Event>)| {
            let ids = held.iter().map(|it| it.id);
            format!(
                "{key} {bounds}{} {} {}",
                held.len(),
                ids.clone().sum::<i64>(),
                ids.max().unwrap()
            )
        };
        sink.assert_has(naive(&events, kind, length, slide).into_iter().map(line).collect());
    }
}

#[test]
fn inner_and_left_joins_equal_a_naive_reference() {
    for seed in 0..8 {
        let (left, right, sink, keeps) =
            (events(seed), events(seed + 99), Sink::default(), seed % 2 == 0);
        let build = |tasks| {
            let mut job = job(&[("left", &left), ("right", &right)], true);
            let join = Join::renaming(
                [("a", "left.id"), ("b", "right.id")].map(|(to, from)| (to.into(), from.into())),
            );
            let join = if keeps { join.left() } else { join };
            let windows = Windows::tumbling(millis(25)).by_event_time("at");
            let mut bolt = job.bolt("join", move || Windowed::new(windows.clone(), join.clone()));
            bolt.parallelism(tasks).fields("left", &["key"]).fields("right", &["key"]);
            job.bolt("sink", sink.bolt()).global("join");
            job
        };
        disturb(build, seed);
        let mut wanted = Vec::new();
        for one in &left {
            let place = |it: &Event| (it.key, it.at.div_euclid(25));
            let matches = Vec::from_iter(right.iter().filter(|other| place(other) == place(one)));
            wanted.extend(matches.iter().map(|other| format!("{} {}", one.id, other.id)));
            wanted.extend((keeps && matches.is_empty()).then(|| format!("{} null", one.id)));
        }
        sink.assert_has(wanted);
    }
}

fn counting(mut job: Topology, windows: Windows) -> Topology {
    let counts = move || Windowed::new(windows.clone(), Measures::new([("n", Measure::Count)]));
    job.bolt("window", counts).fields("events", &["key"]);
    job
}

fn at(key: i64, at: i64) -> Event {
    Event { key, at, id: 0 }
}

#[test]
fn windows_close_though_a_reader_is_silent() {
    let mut job = Topology::new("silent");
    let replay = Replay { events: vec![at(1, 5), at(1, 500)], next: 0, ends: false };
    let mut spout = job.spout("events", move || replay.clone());
    spout.emits::<Event>().parallelism(3).event_time(EventTime::new("at", Duration::ZERO));
    let mut run =
        TestRun::new(counting(job, Windows::tumbling(millis(100)).by_event_time("at"))).unwrap();
    run.advance(Duration::from_secs(9)).unwrap();
    assert!(run.emitted("window").is_empty());
    run.advance(Duration::from_secs(2)).unwrap();
    assert_eq!(run.emitted("window"), [[1, 0, 100, 1].map(Value::Int)]);
}

#[test]
fn a_late_event_leaves_on_the_late_stream_and_is_acked_with_one_message_pending() {
    let events = [at(1, 5), at(1, 500), at(1, 501), at(1, 502), at(1, 503), at(2, 7)];
    let mut job = counting(
        job(&[("events", &events)], true),
        Windows::tumbling(millis(100)).by_event_time("at"),
    );
    let sink = Sink::default();
    job.max_pending(1).bolt("late", sink.bolt()).global(("window", "late"));
    let mut run = TestRun::new(job).unwrap();
    run.finish().unwrap();
    sink.assert_has(vec!["2 7 0".into()]);
    assert_eq!(run.stats("events").acked, 6);
}

#[test]
fn a_window_that_was_open_at_a_crash_fires_though_its_key_never_comes_again() {
    let job = counting(
        job(&[("events", &[at(1, 5)])], false),
        Windows::sessions(Duration::from_secs(60)),
    );
    let mut run = TestRun::new(job).unwrap();
    run.advance(Duration::from_secs(5)).unwrap();
    run.crash();
    assert!(run.emitted("window").is_empty());
    run.advance(Duration::from_secs(61)).unwrap();
    assert_eq!((run.emitted("window").len(), run.stats("events").emitted), (1, 0));
}

#[derive(Tuple)]
struct Parity<'a> {
    parity: &'a str,
    id: i64,
}

#[derive(Tuple)]
struct Total<'a> {
    parity: &'a str,
    total: i64,
}

#[derive(Tuple)]
struct Id {
    id: i64,
}

#[test]
fn local_steps_are_fused_and_aggregates_are_exact_with_or_without_a_combiner() {
    for seed in 0..6 {
        let (sink, first, second) = (Sink::default(), events(seed), events(seed + 1));
        let build = |tasks| {
            let flow = Flow::new(job(&[("first", &first), ("second", &second)], true));
            let grouped = (flow.read::<Id>("first").merge(flow.read("second")))
                .parallelism(tasks)
                .filter(|it| it.id < 100)
                .flat_map::<Id>(|it, out| (0..2).for_each(|_| out.forward(it)))
                .map::<Parity>(|it| Parity {
                    parity: ["even", "odd"][it.id as usize % 2],
                    id: it.id,
                })
                .group_by(&["parity"]);
            let sum = fold::<Parity, i64>(|sum, it| *sum += it.id, |sum, other| *sum += other);
            let table = if seed % 2 == 0 {
                grouped.aggregate("sums", sum)
            } else {
                grouped.combine("sums", sum)
            };
            let totals = table.totals::<Total>(|group, out| {
                group.key_at(0).map(|parity| out.emit(Total { parity, total: *group.value }))
            });
            totals.repartition(Grouping::Global).into_bolt("sink", sink.bolt());
            flow.into_topology()
        };
        assert_eq!(build(1).validate().unwrap().plan.components.len(), 5 + seed as usize % 2);
        disturb(build, seed);
        sink.assert_has(vec![r#""even" 9800"#.into(), r#""odd" 10000"#.into()]);
    }
}

#[test]
fn a_stream_can_be_forked_windowed_joined_and_used_to_query_state() {
    let (sinks, early) = ([(); 3].map(|()| Sink::default()), [at(1, 5), at(1, 6), at(2, 7)]);
    let mut later = vec![at(3, 8); 20];
    later.push(Event { id: 9, ..at(1, 9) });
    let flow = Flow::new(job(&[("early", &early), ("later", &later)], true));
    let windows = Windows::tumbling(millis(100)).by_event_time("at");
    let (counted, windowed) = flow.read::<Event>("early").fork();
    let counts = counted.group_by(&["key"]).parallelism(2).aggregate("counts", count());
    let found =
        flow.read::<Event>("later").group_by(&["key"]).query::<Id, _>(&counts, |_, count, out| {
            count.into_iter().for_each(|&count| out.emit(Id { id: count as i64 }));
            Ok(())
        });
    found.into_bolt("found", sinks[0].bolt());
    let sizes = windowed.group_by(&[]).window::<Event, _>(
        "sizes",
        windows.clone(),
        count(),
        |group, out| {
            out.emit(Event { key: 0, at: group.window.unwrap().end, id: *group.value as i64 });
            Ok(())
        },
    );
    sizes.project::<Id>().into_bolt("size", sinks[1].bolt());
    let [left, right] = ["later", "early"].map(|name| flow.read::<Event>(name).group_by(&["key"]));
    left.join::<Id>(right, "join", windows).into_bolt("joined", sinks[2].bolt());
    TestRun::new(flow.into_topology()).unwrap().finish().unwrap();
    for (sink, wanted) in sinks.iter().zip([&["2"][..], &["3"], &["9", "9"]]) {
        sink.assert_has(wanted.iter().map(|&line| line.into()).collect());
    }
}

/// The causes in `squall errors`, and the windows that close, with these times and no end.
fn errors_and_windows(times: &[i64]) -> (String, usize) {
    let events = Vec::from_iter(times.iter().map(|&time| at(1, time)));
    let windows = Windows::tumbling(millis(100)).by_event_time("at");
    let mut run = TestRun::new(counting(job(&[("events", &events)], false), windows)).unwrap();
    run.advance(Duration::from_secs(2)).unwrap();
    (run.errors().into_iter().map(|error| error.cause).collect(), run.emitted("window").len())
}

#[test]
fn a_time_in_the_far_future_is_reported_and_makes_nothing_late() {
    let micros = 1_700_000_000_000_000;
    let times = [&[5, micros][..], &[6; 100], &[150, 250, 500]].concat();
    let (errors, closed) = errors_and_windows(&times);
    assert!(errors.contains(&format!("{micros} in `at` is too far")), "{errors}");
    assert!(!errors.contains("late"), "{errors}");
    assert_eq!(closed, 3);
}

#[test]
fn times_in_seconds_are_reported_and_a_late_tuple_shows_the_watermark() {
    let (errors, _) = errors_and_windows(&[&[1_700_000_040; 100][..], &[5]].concat());
    assert!(errors.contains("1700000040 in `at` looks like seconds"), "{errors}");
    assert!(errors.contains("The watermark is 1700000000"), "{errors}");
}

#[test]
fn a_window_by_another_time_than_its_source_is_refused_and_its_readers_are_still_checked() {
    let mut job = job(&[("events", &[])], true);
    let windows = Windows::tumbling(millis(100)).by_event_time("id");
    let counts = move || Windowed::new(windows.clone(), Measures::new([("n", Measure::Count)]));
    job.bolt("window", counts).stream_fields("default", &["n"]).fields("events", &["key"]);
    job.bolt("sink", Sink::default().bolt()).fields("window", &["absent"]);
    let problems = job.validate().map(drop).unwrap_err().to_string();
    assert!(problems.contains("go by `id`, and the watermark of `events` by `at`"), "{problems}");
    assert!(problems.contains("no field `absent`"), "{problems}");
}

#[test]
fn a_join_fixes_the_order_of_its_inputs() {
    let flow = Flow::new(job(&[("a", &[]), ("b", &[])], true));
    let [a, b] = ["a", "b"].map(|name| flow.read::<Event>(name).group_by(&["key"]));
    a.join::<Id>(b, "join", Windows::tumbling(millis(100))).end();
    let plan = flow.into_topology().validate().unwrap().plan;
    assert!(plan.component("join").unwrap().has_ordered_inputs);
}
