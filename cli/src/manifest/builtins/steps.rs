//! The built-in bolts that work on one tuple at a time.

use squall_connectors::{Count, Filter, ParseJson, Print, Project, Split, Test};
use squall_topology::Value;

use super::{Builtin, Setting};
use crate::manifest::component::{Role, Slot};
use crate::manifest::reader::{Item, Section, all};

const TEXT_FIELD: Setting = ("field", "The text field to read. Default: line");

pub const BUILTINS: &[Builtin] = &[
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
        name: "print",
        role: Role::Bolt,
        about: "Writes one JSON object per tuple to the job's output",
        emits: "nothing",
        settings: &[],
        add: print,
    },
];

fn text_field<'a>(with: &Section<'a>) -> Option<&'a str> {
    with.get("field").map_or((!with.misspells("field")).then_some("line"), Item::word)
}

fn split(with: &Section, slot: &mut Slot) -> Option<()> {
    let separator = with.get("separator").map(Item::text);
    let mut bolt = Split::new(text_field(with)?);
    if let Some(separator) = separator {
        bolt = bolt.separator(separator?.reveal());
    }
    slot.emits(&["word"]);
    slot.bolt(move || bolt.clone());
    Some(())
}

fn count(with: &Section, slot: &mut Slot) -> Option<()> {
    let key = with.require("by")?.names()?;
    slot.emits(&[&key[..], &["count"]].concat());
    let bolt = Count::by(key);
    slot.bolt(move || bolt.clone());
    Some(())
}

fn parse_json(with: &Section, slot: &mut Slot) -> Option<()> {
    let field = text_field(with);
    let members = with.require("fields")?.names()?;
    slot.emits(&members);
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
    let fields = with.require("fields")?.names()?;
    slot.emits(&fields);
    let bolt = Project::new(fields);
    slot.bolt(move || bolt.clone());
    Some(())
}

fn print(_: &Section, slot: &mut Slot) -> Option<()> {
    slot.bolt(Print::default);
    Some(())
}
