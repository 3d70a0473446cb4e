//! The components that `use` names, and `squall components`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use serde_json::json;
use squall_connectors::{
    Count, FileSpout, Filter, Generate, ParseJson, Print, Project, Split, Test,
};
use squall_topology::Value;

use super::component::{Role, Slot};
use super::reader::{Item, Section, all};
use super::text::Text;
use super::windows::{self, GAP, LENGTH, SLIDE, TIME};

pub struct Builtin {
    pub name: &'static str,
    pub role: Role,
    about: &'static str,
    emits: &'static str,
    /// The keys of `with`, and what each means.
    pub settings: &'static [(&'static str, &'static str)],
    /// Leaves the slot empty if a setting is wrong.
    pub add: fn(&Section, &mut Slot) -> Option<()>,
}

const TEXT_FIELD: (&str, &str) = ("field", "The text field to read. Default: line");

pub const BUILTINS: &[Builtin] = &[
    Builtin {
        name: "file",
        role: Role::Spout,
        about: "Reads a UTF-8 file, shared among its tasks, and ends with it",
        emits: "line",
        settings: &[("path", "The file, from the manifest's folder. Required")],
        add: file,
    },
    Builtin {
        name: "generate",
        role: Role::Spout,
        about: "Emits numbered tuples at a steady rate",
        emits: "n, due (microseconds since 1970), and line if `lines` is given",
        settings: &[
            ("rate", "Tuples a second, over all tasks. Default: 10"),
            ("count", "End after this many. Default: never"),
            ("lines", "Texts to emit in turn"),
        ],
        add: generate,
    },
    Builtin {
        name: "split",
        role: Role::Bolt,
        about: "Cuts text into pieces",
        emits: "word",
        settings: &[TEXT_FIELD, ("separator", "Where to cut. Default: at runs of white space")],
        add: split,
    },
    Builtin {
        name: "count",
        role: Role::Bolt,
        about: "Keeps a running count for each key, in managed state",
        emits: "the fields in `by`, and count",
        settings: &[("by", "The fields that make the key. Required")],
        add: count,
    },
    Builtin {
        name: "json",
        role: Role::Bolt,
        about: "Reads text as a JSON object",
        emits: "the members in `fields`, null where missing",
        settings: &[
            TEXT_FIELD,
            ("fields", "The members to emit, such as [id, user.name]. Required"),
        ],
        add: parse_json,
    },
    Builtin {
        name: "filter",
        role: Role::Bolt,
        about: "Passes on the tuples that meet every test given",
        emits: "its input's fields",
        settings: &[
            ("field", "The field to test. Required"),
            ("equals", "A value that it must have"),
            ("not_equals", "A value that it must not have"),
            ("one_of", "Values of which it must have one"),
            ("none_of", "Values that it must not have"),
            ("contains", "Text that it must contain"),
            ("at_least", "Its lowest value: a number or text"),
            ("at_most", "Its highest value: a number or text"),
        ],
        add: filter,
    },
    Builtin {
        name: "project",
        role: Role::Bolt,
        about: "Keeps some fields and drops the rest",
        emits: "the fields in `fields`",
        settings: &[("fields", "The fields to keep, in order. Required")],
        add: project,
    },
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
        add: windows::window,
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
        add: windows::join,
    },
    Builtin {
        name: "print",
        role: Role::Bolt,
        about: "Writes one JSON object per tuple to the job's output",
        emits: "nothing",
        settings: &[],
        add: print,
    },
];

/// Prints the built-in components and their settings.
pub fn components(json: bool) -> Result<()> {
    let mut out = io::stdout().lock();
    if json {
        let describe = |Builtin { name, role, about, emits, settings, .. }: &Builtin| {
            let settings: BTreeMap<_, _> = settings.iter().copied().collect();
            json!({"name": name, "kind": role.name(), "about": about, "emits": emits, "settings": settings})
        };
        return Ok(writeln!(
            out,
            "{:#}",
            json!(BUILTINS.iter().map(describe).collect::<Vec<_>>())
        )?);
    }
    for Builtin { name, role, about, emits, settings, .. } in BUILTINS {
        writeln!(out, "{name} ({}): {about}\n  Emits {emits}", role.name())?;
        for (key, meaning) in *settings {
            writeln!(out, "    {key:<12}{meaning}")?;
        }
        writeln!(out)?;
    }
    Ok(writeln!(out, "Name one with `use: NAME`, and give its settings in `with: {{...}}`.")?)
}

fn file(with: &Section, slot: &mut Slot) -> Option<()> {
    let path = with.require("path")?.text()?;
    let mut spout = FileSpout::new(path.reveal_os()).on_failure(slot.on_failure);
    if let Text::Secret(name) = path {
        spout = spout.label(format!("the file that secret `{name}` names"));
    }
    slot.spout(move || spout.clone());
    Some(())
}

fn generate(with: &Section, slot: &mut Slot) -> Option<()> {
    let rate = with.get("rate").map_or(Some(10.0), |item| {
        let rate = item.word()?.trim().parse().ok().filter(|rate| (1e-6..=1e12).contains(rate));
        rate.or_else(|| item.expected("a number of tuples a second, such as 0.5 or 1000"))
    });
    let count = with.get("count").map_or(Some(u64::MAX), |item| item.integer(0..=i64::MAX as u64));
    let lines =
        with.get("lines").map_or(Some(Vec::new()), |item| all(item.list("[a, b]")?, Item::text));
    let spout = Generate::per_second(rate?).count(count?).lines(lines?.iter().map(Text::reveal));
    let spout = spout.on_failure(slot.on_failure);
    slot.spout(move || spout.clone());
    Some(())
}

fn text_field<'a>(with: &Section<'a>) -> Option<&'a str> {
    with.get("field").map_or((!with.misspells("field")).then_some("line"), Item::word)
}

fn split(with: &Section, slot: &mut Slot) -> Option<()> {
    let separator = with.get("separator").map(Item::text);
    let mut bolt = Split::new(text_field(with)?);
    if let Some(separator) = separator {
        bolt = bolt.separator(separator?.reveal());
    }
    slot.bolt(move || bolt.clone());
    Some(())
}

fn count(with: &Section, slot: &mut Slot) -> Option<()> {
    let bolt = Count::by(with.require("by")?.names()?);
    slot.bolt(move || bolt.clone());
    Some(())
}

fn parse_json(with: &Section, slot: &mut Slot) -> Option<()> {
    let field = text_field(with);
    let members = with.require("fields")?.names()?;
    let bolt = ParseJson::new(field?, members);
    slot.bolt(move || bolt.clone());
    Some(())
}

fn filter(with: &Section, slot: &mut Slot) -> Option<()> {
    let value = |json: serde_json::Value| Value::from_json(&json.to_string()).ok();
    let values = |item: Item| all(item.list("[a, b]")?, |item| value(item.any()));
    // Quotes do not make a bound text, since few would order numbers by their spelling.
    let bound = |item: Item| {
        let text = item.text()?.reveal();
        let number = text.trim().parse::<serde_json::Number>().ok();
        number.map_or(Some(Value::Text(text)), |number| value(number.into()))
    };
    let keys = ["equals", "not_equals", "one_of", "none_of", "contains", "at_least", "at_most"];
    let given: Vec<_> = keys.iter().filter_map(|key| with.get_or_null(key)).collect();
    let field = with.require("field").and_then(Item::word);
    if given.is_empty() {
        with.lacks(&keys, format!("a test: {}", keys.join(", ")));
        return None;
    }
    let tests = all(given, |item| {
        Some(match item.key {
            "equals" => Test::OneOf(vec![value(item.any())?]),
            "not_equals" => Test::NoneOf(vec![value(item.any())?]),
            "one_of" => Test::OneOf(values(item)?),
            "none_of" => Test::NoneOf(values(item)?),
            "contains" => Test::Contains(item.text()?.reveal()),
            "at_least" => Test::AtLeast(bound(item)?),
            _ => Test::AtMost(bound(item)?),
        })
    });
    let bolt = Filter::new(field?, tests?);
    slot.bolt(move || bolt.clone());
    Some(())
}

fn project(with: &Section, slot: &mut Slot) -> Option<()> {
    let bolt = Project::new(with.require("fields")?.names()?);
    slot.bolt(move || bolt.clone());
    Some(())
}

fn print(_: &Section, slot: &mut Slot) -> Option<()> {
    slot.bolt(Print::default);
    Some(())
}
