//! The keys that every kind of manifest has.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use squall_protocol::container::EnvValue;
use squall_protocol::master::Placement;
use squall_protocol::units::{parse_cpu, parse_duration, parse_size};
use squall_protocol::{Name, Resources};
use squall_topology::plan::MAX_TASKS;

use super::reader::{Item, Section, all};
use super::text::Text;

const FORMAT_VERSION: u32 = 1;
pub const KEYS: &[&str] = &[
    "version",
    "name",
    "kind",
    "priority",
    "singleton",
    "resources",
    "placement",
    "env",
    "python",
];

pub struct Common {
    pub name: Name,
    pub priority: i32,
    pub singleton: bool,
    /// Of each container.
    pub resources: Resources,
    pub placement: Placement,
    pub env: BTreeMap<String, EnvValue>,
    /// A pip requirements file in the job's folder.
    pub requirements: Option<String>,
    /// The manifest's, where that is at hand: in a container it is not.
    pub folder: Option<PathBuf>,
}

/// Comes first, since a newer format's keys would only look like mistakes.
pub fn check_version(root: Item) -> Option<()> {
    let Some(item) = root.entries()?.into_iter().find(|item| item.key == "version") else {
        return Some(());
    };
    if item.integer(1..=u32::MAX)? > FORMAT_VERSION {
        return item.refuse(format!("this release reads version {FORMAT_VERSION}: upgrade squall"));
    }
    Some(())
}

pub fn read(root: &Section, name: Option<&Name>, folder: Option<&Path>) -> Option<Common> {
    let name = name.cloned().or_else(|| root.require("name")?.parse(str::parse));
    let priority = root.get("priority").and_then(|item| item.integer(i32::MIN..=i32::MAX));
    let singleton = root.get("singleton").and_then(Item::flag);
    let resources = root.get("resources").and_then(resources);
    let placement = root.get("placement").and_then(placement);
    let env = root.get("env").and_then(|env| all(env.entries()?, variable));
    let requirements = root.get("python").and_then(|python| requirements(python, folder));
    Some(Common {
        name: name?,
        priority: priority.unwrap_or_default(),
        singleton: singleton.unwrap_or(false),
        resources: resources.unwrap_or(Resources::DEFAULT_CONTAINER),
        placement: placement.unwrap_or_default(),
        env: env.into_iter().flatten().collect(),
        requirements,
        folder: folder.map(Path::to_owned),
    })
}

fn resources(item: Item) -> Option<Resources> {
    let section = item.section(&["cpu", "memory"])?;
    let amount = |key, parse: fn(&str) -> _| {
        let item = section.get(key)?;
        match item.parse(parse)? {
            0 => item.expected("more than none"),
            amount => Some(amount),
        }
    };
    let default = Resources::DEFAULT_CONTAINER;
    Some(Resources::new(
        amount("cpu", parse_cpu).unwrap_or(default.millicores),
        amount("memory", parse_size).unwrap_or(default.memory_bytes),
    ))
}

fn placement(item: Item) -> Option<Placement> {
    let section = item.section(&["labels", "spread"])?;
    let label = |item: Item| Some((item.key.to_owned(), item.word()?.to_owned()));
    let labels = section.get("labels").and_then(|labels| all(labels.entries()?, label));
    let spread = section.get("spread").and_then(Item::word).map(str::to_owned);
    Some(Placement { labels: labels.into_iter().flatten().collect(), spread })
}

fn variable(item: Item) -> Option<(String, EnvValue)> {
    if item.key.is_empty() || item.key.contains(['=', '\0']) {
        item.reader.report(item.key_at, "a variable's name cannot be empty, or hold `=` or NUL");
    } else if item.key.starts_with("SQUALL_") {
        item.reader.report(item.key_at, "Squall sets the SQUALL_ variables: choose another name");
    }
    Some((item.key.to_owned(), process_text(item)?.into()))
}

fn process_text(item: Item) -> Option<Text> {
    match item.text()? {
        Text::Plain(text) if text.contains('\0') => item.refuse("a process cannot be given a NUL"),
        text => Some(text),
    }
}

/// A program and its arguments.
pub fn command(item: Item) -> Option<Vec<Text>> {
    let words = all(item.list("[python3, main.py] or [sh, -c, \"a | b\"]")?, process_text)?;
    match words.first() {
        Some(Text::Plain(program)) if !program.is_empty() => Some(words),
        Some(Text::Secret(_)) => {
            item.refuse("the program's arguments may be secrets, but not its name")
        }
        _ => item.refuse("name a program to run"),
    }
}

/// A number of tasks or workers, or bounds on it: the number to start with, and any bounds.
pub fn scale(item: Item) -> Option<(u32, Option<RangeInclusive<u32>>)> {
    let count = |item: Item| item.integer(1..=MAX_TASKS);
    if !item.is_map() {
        return Some((count(item)?, None));
    }
    let section = item.section(&["min", "max"])?;
    let (min, max) = (section.get("min").map_or(Some(1), count), section.require("max"));
    let (min, max) = (min?, max?.integer(min?..=MAX_TASKS)?);
    Some((min, Some(min..=max)))
}

pub fn duration(item: Item) -> Option<Duration> {
    let duration = item.parse(parse_duration)?;
    if duration < Duration::from_millis(1) { item.expected("1ms or more") } else { Some(duration) }
}

fn requirements(python: Item, folder: Option<&Path>) -> Option<String> {
    let item = python.section(&["requirements"])?.require("requirements")?;
    let file = item.word()?;
    let inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if !Path::new(file).components().all(inside) {
        return item.expected("a file inside the manifest's folder");
    }
    if folder.is_some_and(|folder| !folder.join(file).is_file()) {
        return item.refuse(format!("the manifest's folder has no file `{file}`"));
    }
    Some(file.to_owned())
}
