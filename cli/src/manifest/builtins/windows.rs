//! The built-in components `window` and `join`.

use squall_operators::{Join, Measure, Measures, Windowed, Windows};

use super::{Builtin, Setting};
use crate::manifest::common::duration;
use crate::manifest::component::{Role, Slot};
use crate::manifest::reader::{Item, Section, all};

type OfField = fn(String) -> Measure;

const LENGTH: Setting = ("length", "A time such as 10s, or a number of tuples. Or give `gap`");
const SLIDE: Setting = ("slide", "How often a window ends. Default: its length");
const GAP: Setting = ("gap", "Makes sessions, each of which ends after this much silence");
const TIME: Setting = ("time", "The field with the event time. Default: the host's clock");

pub const BUILTINS: &[Builtin] = &[
    Builtin {
        name: "window",
        role: Role::Bolt,
        about: "Aggregates the windows of each key that it is grouped by",
        emits: "the key's fields, start and end (for time), and the names in `aggregate`",
        settings: &[
            LENGTH,
            SLIDE,
            GAP,
            TIME,
            (
                "aggregate",
                "Such as {n: count, total: {sum: price}}; also mean, min, max and list. Default: {count: count}",
            ),
        ],
        add: window,
    },
    Builtin {
        name: "join",
        role: Role::Bolt,
        about: "Joins its first input with the others, by their `by` fields, within windows",
        emits: "the fields in `select`",
        settings: &[
            LENGTH,
            SLIDE,
            GAP,
            TIME,
            ("select", "Such as [user, orders.price], or {name: orders.price}. Required"),
            ("kind", "inner or left. Default: inner"),
        ],
        add: join,
    },
];

/// Reads `aggregate`.
pub fn measures<'a>(with: &Section<'a>) -> Option<Vec<(&'a str, Measure)>> {
    match with.get("aggregate") {
        Some(item) => all(item.entries()?, |it| Some((it.key, measure(it)?))),
        None => Some(vec![("count", Measure::Count)]),
    }
}

fn window(with: &Section, slot: &mut Slot) -> Option<()> {
    let named = measures(with);
    let (windows, measures) = (windows(with)?, Measures::new(named?));
    slot.bolt(move || Windowed::new(windows.clone(), measures.clone()));
    Some(())
}

fn join(with: &Section, slot: &mut Slot) -> Option<()> {
    let windows = windows(with);
    let left =
        with.get("kind").map_or(Some(false), |it| it.choice(&[("inner", false), ("left", true)]));
    let select = with.require("select")?;
    let join = match select.any().is_object() {
        true => {
            Join::renaming(all(select.entries()?, |it| Some((it.key.into(), it.word()?.into())))?)
        }
        false => Join::inner(&select.names()?),
    };
    let (windows, join) = (windows?, if left? { join.left() } else { join });
    slot.bolt(move || Windowed::new(windows.clone(), join.clone()));
    Some(())
}

fn windows(with: &Section) -> Option<Windows> {
    let slide = with.get("slide");
    let windows = match (with.get("length"), with.get("gap")) {
        (Some(_), Some(gap)) => gap.refuse("give `length` or `gap`, not both")?,
        (None, Some(gap)) => {
            with.forbid("slide", "sessions do not slide");
            Windows::sessions(duration(gap)?)
        }
        (Some(length), None) if length.word()?.trim().parse::<i64>().is_ok() => {
            let number = |item: Item| item.integer(1..=u32::MAX);
            let (length, slide) = (number(length)?, slide.map(number));
            if let Some(time) = with.get("time") {
                return time
                    .refuse("a bare `length` counts tuples: for a time, give a unit, as in 10s");
            }
            Windows::counted(length, slide.unwrap_or(Some(length))?)
        }
        (Some(length), None) => {
            let (length, slide) = (duration(length)?, slide.map(duration));
            Windows::sliding(length, slide.unwrap_or(Some(length))?)
        }
        (None, None) => {
            with.lacks(&["length", "gap"], "a `length`, or a `gap` for sessions");
            return None;
        }
    };
    match with.get("time") {
        Some(field) => Some(windows.by_event_time(field.word()?)),
        None => Some(windows),
    }
}

fn measure(item: Item) -> Option<Measure> {
    if !item.any().is_object() {
        return item.choice(&[("count", Measure::Count)]);
    }
    let kinds: [(_, OfField); 5] = [
        ("sum", Measure::Sum),
        ("mean", Measure::Mean),
        ("min", Measure::Min),
        ("max", Measure::Max),
        ("list", Measure::List),
    ];
    let section = item.section(&kinds.map(|(key, _)| key))?;
    match Vec::from_iter(kinds.iter().filter_map(|(key, make)| Some((section.get(key)?, make))))[..]
    {
        [(field, make)] => Some(make(field.word()?.to_owned())),
        _ => item.expected("one of sum, mean, min, max and list, as in {sum: price}"),
    }
}
