//! YAML as a tree whose nodes know their place in the file, with aliases, merge keys and
//! variables resolved.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle, StrInput};

use super::problem::{Position, Problem};
use super::variables;

const MAX_DEPTH: usize = 64;
/// Of the tree in memory, which aliases and variables can make far larger than the file.
const MAX_TREE_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct Node {
    pub at: Position,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Null,
    /// As written: whoever reads it knows whether `1.10` is a number. Only an unquoted scalar
    /// can be other than text where any value may stand.
    Scalar {
        text: String,
        quoted: bool,
    },
    List(Vec<Node>),
    Map(Vec<Entry>),
    /// Its problem is already reported.
    Broken,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub at: Position,
    pub value: Node,
}

/// Problems that leave the rest readable go to `problems`.
pub fn parse(
    text: &str,
    vars: &BTreeMap<String, String>,
    problems: &mut Vec<Problem>,
) -> Result<Node, Problem> {
    let masked = variables::mask(text);
    let parser = Parser::new_from_str(&masked);
    let mut builder =
        Builder { parser, vars, problems, anchors: HashMap::new(), bytes: 0, deepest: 0 };
    let mut documents = Vec::new();
    while let Some(document) = builder.next_node(0).map_err(|error| root_cause(text, error))? {
        if !matches!(document.kind, Kind::Null) {
            documents.push(document);
        }
    }
    if let Some(second) = documents.get(1) {
        return Err(Problem::new(
            second.at,
            "a second document starts here: a file holds only one",
        ));
    }
    documents.pop().ok_or_else(|| Problem::new(Position::START, "the file is empty"))
}

/// A no-break space, as pasted from a web page, looks right and trips the parser further on.
fn root_cause(text: &str, error: Problem) -> Problem {
    let found = [":\u{a0}", "\n\u{a0}"].iter().filter_map(|lookalike| text.find(lookalike)).min();
    match found.map(|start| Position::after(&text[..=start])) {
        Some(at) if at <= error.at => {
            Problem::new(at, "this is a no-break space: type a plain one")
        }
        _ => error,
    }
}

struct Anchored {
    node: Node,
    bytes: usize,
    height: usize,
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    vars: &'a BTreeMap<String, String>,
    problems: &'a mut Vec<Problem>,
    anchors: HashMap<usize, Anchored>,
    bytes: usize,
    /// The greatest depth reached within the node being built.
    deepest: usize,
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line().max(1), column: marker.col() + 1 }
}

impl<'a> Builder<'a> {
    /// `None` at the end of the enclosing list, map or file.
    fn next_node(&mut self, depth: usize) -> Result<Option<Node>, Problem> {
        while let Some(next) = self.parser.next_event() {
            let (event, span) = next.map_err(|error| {
                Problem::new(position(error.marker()), format!("not valid YAML: {}", error.info()))
            })?;
            let at = position(&span.start);
            match event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                Event::Alias { anchor_id, .. } => {
                    return self.alias(anchor_id, at, depth).map(Some);
                }
                _ if event.is_node() => return self.node(&event, at, depth).map(Some),
                _ => {}
            }
        }
        Ok(None)
    }

    fn alias(&mut self, anchor: usize, at: Position, depth: usize) -> Result<Node, Problem> {
        let Some(&Anchored { bytes, height, .. }) = self.anchors.get(&anchor) else {
            return Err(Problem::new(at, "this alias stands inside its own anchor"));
        };
        self.grow(bytes, depth + height, at)?;
        Ok(self.anchors[&anchor].node.clone())
    }

    fn node(&mut self, event: &Event<'a>, at: Position, depth: usize) -> Result<Node, Problem> {
        let (bytes_before, deepest_before) = (self.bytes, std::mem::take(&mut self.deepest));
        self.grow(size_of::<Entry>(), depth, at)?;
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
            let message = format!("the tag {} means nothing here: remove it", tag.original());
            self.problems.push(Problem::new(at, message));
        }
        let kind = match event {
            Event::Scalar { value, style, tag, .. } => {
                let as_text = tag.as_ref().is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                self.scalar(value, as_text || !matches!(style, ScalarStyle::Plain { .. }), at)?
            }
            Event::SequenceStart { .. } => {
                let items = std::iter::from_fn(|| self.next_node(depth + 1).transpose());
                Kind::List(items.collect::<Result<_, _>>()?)
            }
            _ => Kind::Map(self.entries(depth + 1)?),
        };
        let node = Node { at, kind };
        if let Some(anchor) = event.anchor_id() {
            let (bytes, height) = (self.bytes - bytes_before, self.deepest - depth);
            self.grow(bytes, depth, at)?;
            self.anchors.insert(anchor, Anchored { node: node.clone(), bytes, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(node)
    }

    fn scalar(&mut self, masked: &str, quoted: bool, at: Position) -> Result<Kind, Problem> {
        if !quoted && ["", "~", "null", "Null", "NULL"].contains(&masked) {
            return Ok(Kind::Null);
        }
        match variables::fill(masked, self.vars, MAX_TREE_BYTES) {
            Ok(text) => {
                self.grow(text.len(), 0, at)?;
                Ok(Kind::Scalar { text, quoted })
            }
            Err(missing) => {
                self.problems.extend(missing.into_iter().map(|message| Problem::new(at, message)));
                Ok(Kind::Broken)
            }
        }
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, Problem> {
        let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        while let Some(Node { at, kind }) = self.next_node(depth)? {
            let Some(value) = self.next_node(depth)? else { break };
            match kind {
                Kind::Scalar { text, quoted: false } if text == "<<" => match value.kind {
                    Kind::List(maps) => merged.extend(maps),
                    _ => merged.push(value),
                },
                Kind::Scalar { text: key, .. } if seen.insert(key.clone()) => {
                    entries.push(Entry { key, at, value });
                }
                Kind::Scalar { text, .. } => {
                    self.problems.push(Problem::new(at, format!("`{text}` is given twice")));
                }
                Kind::Broken => {}
                _ => self.problems.push(Problem::new(at, "a key must be text: put it in quotes")),
            }
        }
        for map in merged {
            match map.kind {
                Kind::Map(more) => {
                    entries.extend(more.into_iter().filter(|entry| seen.insert(entry.key.clone())));
                }
                _ => self.problems.push(Problem::new(map.at, "`<<` merges maps only")),
            }
        }
        Ok(entries)
    }

    fn grow(&mut self, bytes: usize, depth: usize, at: Position) -> Result<(), Problem> {
        self.bytes += bytes;
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            return Err(Problem::new(at, format!("values nest more than {MAX_DEPTH} deep")));
        }
        if self.bytes > MAX_TREE_BYTES {
            let limit = MAX_TREE_BYTES >> 20;
            let message = format!("with its aliases and variables, the manifest passes {limit}MiB");
            return Err(Problem::new(at, message));
        }
        Ok(())
    }
}
