//! A JSON Schema for manifests, which is found by trying the reader.
//!
//! At each place a single value, a list and a map are put in turn, and the reader says what it
//! wanted there. A place that it does not get to allows anything, so the schema may pass a wrong
//! manifest but refuses no right one.

use serde_json::{Map, Value, json};

use super::Definition;
use super::builtins::builtins;
use super::component::Role;
use super::problem::Position;
use super::reader::{PROBE, Reader, Wanted};
use super::yaml::{Entry, Kind, Node};

/// Makes a whole manifest around a value.
type Place<'a> = &'a dyn Fn(Node) -> Node;

pub fn schema() -> Value {
    let root = |node| node;
    let spouts = [("spouts", map([("a", map([]))]))];
    let mut topology = section(&root, &spouts);
    for (key, role) in [("spouts", Role::Spout), ("bolts", Role::Bolt)] {
        let place = |node| with(&spouts, key, map([("a", node)]));
        topology["properties"][key] =
            json!({"type": ["object", "null"], "additionalProperties": component(&place, role)});
    }
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Squall job",
        "type": "object",
        "if": {"required": ["command"]},
        "then": section(&root, &[("kind", word("batch"))]),
        "else": topology,
        "definitions": {
            "variable": {"type": "string", "pattern": "\\$\\{"},
            "secret": {"type": "object", "required": ["secret"], "maxProperties": 1},
        },
    })
}

/// Some keys are read only beside `command`, and others only beside `use`.
fn component(place: Place, role: Role) -> Value {
    let of_role = || builtins().filter(|builtin| builtin.role == role);
    let mut schema = section(place, &[("command", node(Kind::List(vec![word("a")])))]);
    let first = [("use", word(of_role().next().expect("each role has one").name))];
    for key in ["use", "on_failure"] {
        if let Some(property) = schema["properties"].get_mut(key) {
            *property = value(&|node| place(with(&first, key, node)));
        }
    }
    let settings = of_role().map(|builtin| {
        let named = [("use", word(builtin.name))];
        let mut settings = section(&|node| place(with(&named, "with", node)), &[]);
        for (key, meaning) in builtin.settings {
            settings["properties"][key]["description"] = json!(meaning);
        }
        json!({
            "if": {"required": ["use"], "properties": {"use": {"const": builtin.name}}},
            "then": {"properties": {"with": settings}},
        })
    });
    schema["allOf"] = settings.collect();
    schema
}

/// A map with fixed keys. Each is tried `beside` those that lead the reader to it.
fn section(place: Place, beside: &[(&str, Node)]) -> Value {
    let keys = match try_at(place, map(beside.to_vec()).kind).0 {
        Some(Wanted::Keys(keys)) => keys,
        _ => return json!({}),
    };
    let properties: Map<_, _> =
        keys.iter().map(|key| (key.clone(), value(&|it| place(with(beside, key, it))))).collect();
    json!({
        "type": ["object", "null"],
        "properties": properties,
        "patternProperties": {"^(x-|<<$)": {}},
        "additionalProperties": false,
    })
}

fn value(place: Place) -> Value {
    let variable = json!({"$ref": "#/definitions/variable"});
    let written_as = |pattern: &str| json!({"type": "string", "pattern": pattern});
    let (wanted, takes_secret) = try_at(place, word("a").kind);
    let mut forms = match wanted {
        Some(Wanted::Other) => vec![],
        Some(Wanted::Integer(least, most)) => vec![
            json!({"type": "integer", "minimum": least, "maximum": most}),
            written_as("^\\s*[-+]?\\d+\\s*$"),
            variable,
        ],
        Some(Wanted::Flag) => {
            vec![json!({"type": "boolean"}), written_as("^\\s*[tTfFyYnNoO]\\w+\\s*$"), variable]
        }
        Some(Wanted::Choice(names)) => vec![json!({"enum": names}), variable],
        _ => vec![json!({"type": ["string", "number", "boolean"]})],
    };
    forms.extend(takes_secret.then(|| json!({"$ref": "#/definitions/secret"})));
    forms.extend(match try_at(place, Kind::List(Vec::new())).0 {
        Some(Wanted::Other) => None,
        Some(Wanted::List) => {
            Some(json!({"type": "array", "items": value(&|it| place(node(Kind::List(vec![it]))))}))
        }
        _ => Some(json!({"type": "array"})),
    });
    forms.extend(match try_at(place, map([]).kind).0 {
        Some(Wanted::Other) => None,
        Some(Wanted::Keys(_)) => Some(section(place, &[])),
        Some(Wanted::Entries) => {
            let each = value(&|it| place(map([("a", it)])));
            Some(json!({"type": "object", "additionalProperties": each}))
        }
        _ => Some(json!({"type": "object"})),
    });
    // A key with no value counts as absent.
    forms.push(json!({"type": "null"}));
    json!({"anyOf": forms})
}

/// What the reader last wanted of such a value, and whether it looked for a secret there.
fn try_at(place: Place, kind: Kind) -> (Option<Wanted>, bool) {
    let (reader, tree) = (Reader::default(), place(Node { at: PROBE, kind }));
    Definition::default().read_root(reader.root(&tree), None);
    (reader.wanted.take(), reader.wanted_secret.take())
}

fn node(kind: Kind) -> Node {
    Node { at: Position::START, kind }
}

fn word(text: &str) -> Node {
    node(Kind::Scalar { text: text.to_owned(), quoted: false })
}

fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Node)>) -> Node {
    let entry = |(key, value): (&str, _)| Entry { key: key.to_owned(), at: Position::START, value };
    node(Kind::Map(entries.into_iter().map(entry).collect()))
}

fn with(others: &[(&str, Node)], key: &str, value: Node) -> Node {
    map(others.iter().filter(|(other, _)| *other != key).cloned().chain([(key, value)]))
}
