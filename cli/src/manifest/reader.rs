//! Reads typed values from the YAML tree. A wrong value is noted and gives `None`, so that
//! reading goes on and every problem is reported at once.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde_json::{Number, Value};
use squall_protocol::Name;

use super::problem::{Position, Problem, advice, nearest};
use super::text::Text;
use super::yaml::{Entry, Kind, Node};

const ROOT: &str = "the manifest";
/// The root of a file that is no manifest.
pub const DOCUMENT: &str = "the file";
/// No file has this place. It marks the value that the schema asks about.
pub const PROBE: Position = Position { line: 0, column: 0 };

/// What the value at [`PROBE`] was read as.
pub enum Wanted {
    Integer(Option<Number>, Option<Number>),
    Flag,
    Choice(Vec<String>),
    List,
    Entries,
    Keys(Vec<String>),
    /// Something of another shape than it has.
    Other,
}

#[derive(Default)]
pub struct Reader {
    pub problems: RefCell<Vec<Problem>>,
    /// Every secret that was read.
    pub secrets: RefCell<BTreeSet<Name>>,
    pub wanted: Cell<Option<Wanted>>,
    pub wanted_secret: Cell<bool>,
}

impl Reader {
    pub fn report(&self, at: Position, message: impl Into<String>) {
        self.problems.borrow_mut().push(Problem::new(at, message));
    }

    /// What was read, unless there has been a problem.
    pub fn conclude<T>(&self, read: Result<Option<T>, Problem>) -> Result<T, Vec<Problem>> {
        let mut problems = self.problems.take();
        match read {
            Ok(Some(value)) if problems.is_empty() => return Ok(value),
            Ok(_) => {}
            Err(unreadable) => problems.push(unreadable),
        }
        Err(problems)
    }

    pub fn root<'a>(&'a self, node: &'a Node) -> Item<'a> {
        Item { reader: self, key: ROOT, key_at: node.at, node }
    }
}

/// A value, and the key that it stands under.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub reader: &'a Reader,
    pub key: &'a str,
    pub key_at: Position,
    pub node: &'a Node,
}

impl<'a> Item<'a> {
    pub fn refuse<T>(self, message: impl Display) -> Option<T> {
        match self.node.kind {
            Kind::Broken => {}
            // An empty value has no place of its own.
            Kind::Null => self.reader.report(self.key_at, format!("{}: {message}", self.key)),
            _ => self.reader.report(self.node.at, format!("{}: {message}", self.key)),
        }
        None
    }

    pub fn expected<T>(self, what: impl Display) -> Option<T> {
        let found = match &self.node.kind {
            Kind::Scalar { text, .. } => format!("`{text:.60}`"),
            Kind::List(_) => "a list".to_owned(),
            Kind::Map(_) if self.secret().is_some() => {
                "a secret, whose value is known only once the job runs".to_owned()
            }
            Kind::Map(_) => "a map".to_owned(),
            Kind::Null | Kind::Broken => "nothing".to_owned(),
        };
        self.refuse(format!("expected {what}, found {found}"))
    }

    fn wants(self, wanted: impl FnOnce() -> Wanted) {
        if self.node.at == PROBE {
            self.reader.wanted.set(Some(wanted()));
        }
    }

    fn misshapen<T>(self, what: impl Display) -> Option<T> {
        self.wants(|| Wanted::Other);
        self.expected(what)
    }

    fn scalar(self, what: impl Display) -> Option<&'a str> {
        match &self.node.kind {
            Kind::Scalar { text, .. } => Some(text),
            _ => self.misshapen(what),
        }
    }

    /// Text that is needed before the job runs, and so cannot be a secret.
    pub fn word(self) -> Option<&'a str> {
        self.scalar("text")
    }

    pub fn text(self) -> Option<Text> {
        let Some(name) = self.secret() else {
            return self.word().map(|text| Text::Plain(text.to_owned()));
        };
        let name: Name = name.parse(str::parse)?;
        self.reader.secrets.borrow_mut().insert(name.clone());
        Some(Text::Secret(name))
    }

    /// Text that must be a secret if `is_private` says so of it.
    pub fn private_text(self, what: &str, is_private: impl FnOnce(&str) -> bool) -> Option<Text> {
        match self.text()? {
            Text::Plain(text) if is_private(&text) => {
                let message = format!(
                    "{}: {what} would be stored with the job: write {{secret: NAME}}",
                    self.key
                );
                let problem = Problem { is_exposure: true, ..Problem::new(self.node.at, message) };
                self.reader.problems.borrow_mut().push(problem);
                None
            }
            text => Some(text),
        }
    }

    /// The name in `{secret: name}`.
    pub fn secret(self) -> Option<Self> {
        self.reader.wanted_secret.update(|wanted| wanted || self.node.at == PROBE);
        match &self.node.kind {
            Kind::Map(entries) if entries.len() == 1 && entries[0].key == "secret" => {
                Some(self.child(&entries[0]))
            }
            _ => None,
        }
    }

    pub fn parse<T, E: Display>(self, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        parse(self.scalar("a single value")?).map_or_else(|error| self.refuse(error), Some)
    }

    pub fn integer<T: FromStr + PartialOrd + Display>(self, range: RangeInclusive<T>) -> Option<T> {
        let what = format!("a whole number from {} to {}", range.start(), range.end());
        let bound = |bound: &T| bound.to_string().parse().ok();
        self.wants(|| Wanted::Integer(bound(range.start()), bound(range.end())));
        let number = self.scalar(&what)?.trim().parse().ok();
        number.filter(|number| range.contains(number)).or_else(|| self.expected(what))
    }

    pub fn flag(self) -> Option<bool> {
        self.wants(|| Wanted::Flag);
        match self.scalar("true or false")?.trim().to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => self.expected("true or false"),
        }
    }

    pub fn choice<T: Clone>(self, choices: &[(&str, T)]) -> Option<T> {
        self.wants(|| Wanted::Choice(choices.iter().map(|(name, _)| name.to_string()).collect()));
        let word = self.word()?;
        let chosen = choices.iter().find(|(name, _)| *name == word);
        chosen.map(|(_, value)| value.clone()).or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.refuse(format!("`{word:.60}` is not known: {}", advice(word, &names)))
        })
    }

    /// `example` shows how such a list is written.
    pub fn list(self, example: &str) -> Option<Vec<Self>> {
        self.wants(|| Wanted::List);
        match &self.node.kind {
            Kind::List(nodes) => {
                Some(nodes.iter().map(|node| Self { node, key_at: node.at, ..self }).collect())
            }
            _ => self.misshapen(format_args!("a list, such as {example}")),
        }
    }

    /// Names of fields. A single one needs no brackets.
    pub fn names(self) -> Option<Vec<&'a str>> {
        match &self.node.kind {
            Kind::Scalar { text, .. } if !text.contains(',') => Some(vec![text]),
            _ => all(self.list("[word, count]")?, Self::word),
        }
    }

    /// A value of any shape. Here alone, quotes keep text from being a number or a bool.
    pub fn any(self) -> Value {
        match &self.node.kind {
            Kind::Null | Kind::Broken => Value::Null,
            Kind::Scalar { text, quoted: false } => match text.as_str() {
                "true" | "True" | "TRUE" => true.into(),
                "false" | "False" | "FALSE" => false.into(),
                _ => {
                    // A run of digits too long for an integer would be rounded as a float.
                    let exact =
                        |number: &Number| !number.is_f64() || text.contains(['.', 'e', 'E']);
                    text.parse()
                        .ok()
                        .filter(exact)
                        .map_or_else(|| text.as_str().into(), Value::Number)
                }
            },
            Kind::List(nodes) => nodes.iter().map(|node| Self { node, ..self }.any()).collect(),
            Kind::Map(entries) if self.secret().is_none() => {
                entries.iter().map(|entry| (&*entry.key, self.child(entry).any())).collect()
            }
            _ => self.text().map(|text| text.reveal()).into(),
        }
    }

    pub fn is_map(self) -> bool {
        matches!(self.node.kind, Kind::Map(_))
    }

    /// A map whose keys the user chooses.
    pub fn entries(self) -> Option<Vec<Self>> {
        self.wants(|| Wanted::Entries);
        match &self.node.kind {
            Kind::Map(entries) => Some(entries.iter().map(|entry| self.child(entry)).collect()),
            Kind::Null => Some(Vec::new()),
            _ => self.misshapen("keys and values"),
        }
    }

    /// A map with only these keys, and any that start with `x-`, which are there to be anchors.
    pub fn section(self, keys: &[&'a str]) -> Option<Section<'a>> {
        let (items, mut misspelt) = (self.entries()?, Vec::new());
        self.wants(|| Wanted::Keys(keys.iter().map(|key| key.to_string()).collect()));
        for item in &items {
            if !keys.contains(&item.key) && !item.key.starts_with("x-") {
                let advice = advice(item.key, keys);
                let message =
                    format!("unknown key `{:.60}` in {}: {advice}", item.key, self.title());
                self.reader.report(item.key_at, message);
                misspelt.extend(nearest(item.key, keys));
            }
        }
        Some(Section { owner: self, items, misspelt })
    }

    fn title(self) -> String {
        if [ROOT, DOCUMENT].contains(&self.key) {
            self.key.to_owned()
        } else {
            format!("`{}`", self.key)
        }
    }

    fn child(self, entry: &'a Entry) -> Self {
        Self { reader: self.reader, key: &entry.key, key_at: entry.at, node: &entry.value }
    }
}

pub struct Section<'a> {
    pub owner: Item<'a>,
    items: Vec<Item<'a>>,
    /// Keys that an unknown one was probably meant to be.
    misspelt: Vec<&'a str>,
}

impl<'a> Section<'a> {
    /// A key with no value counts as absent.
    pub fn get(&self, key: &str) -> Option<Item<'a>> {
        self.get_or_null(key).filter(|item| !matches!(item.node.kind, Kind::Null))
    }

    pub fn flag(&self, key: &str, usual: bool) -> Option<bool> {
        self.get(key).map_or(Some(usual), Item::flag)
    }

    pub fn get_or_null(&self, key: &str) -> Option<Item<'a>> {
        self.items.iter().find(|item| item.key == key).copied()
    }

    /// The section under `key`, which is empty if there is none.
    pub fn nested(&self, key: &'a str, keys: &[&'a str]) -> Option<Self> {
        static NOTHING: Node = Node { at: Position::START, kind: Kind::Null };
        match self.get(key) {
            Some(item) => item.section(keys),
            None if self.misspells(key) => None,
            None => Item { key, node: &NOTHING, ..self.owner }.section(keys),
        }
    }

    pub fn forbid(&self, key: &str, why: &str) {
        if let Some(item) = self.get(key) {
            item.reader.report(item.key_at, format!("{key}: {why}"));
        }
    }

    pub fn misspells(&self, key: &str) -> bool {
        self.misspelt.contains(&key)
    }

    pub fn require(&self, key: &str) -> Option<Item<'a>> {
        let item = self.get(key);
        if item.is_none() {
            self.lacks(&[key], format_args!("`{key}`"));
        }
        item
    }

    /// Reports that none of `keys` is given, unless a slip of the pen already explains it.
    pub fn lacks(&self, keys: &[&str], what: impl Display) {
        if !keys.iter().any(|key| self.misspells(key)) {
            self.owner
                .reader
                .report(self.owner.key_at, format!("{} needs {what}", self.owner.title()));
        }
    }
}

/// Reads every item, even after a wrong one.
pub fn all<'a, T>(items: Vec<Item<'a>>, read: impl FnMut(Item<'a>) -> Option<T>) -> Option<Vec<T>> {
    items.into_iter().map(read).collect::<Vec<_>>().into_iter().collect()
}
