//! One spout or bolt of a manifest.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use squall_connectors::{DEAD_LETTER_STREAM, OnFailure};
use squall_multilang::{Shell, ShellBolt, ShellSpout};
use squall_protocol::units::parse_duration;
use squall_topology::plan::Plan;
use squall_topology::{
    Bolt, DEFAULT_STREAM, EventTime, Failure, Grouping, Guarantee, Next, Output, Problem, Result,
    Row, Source, Spout, SpoutOutput, Streams, Topology,
};

use super::builtins::builtins;
use super::common::{self, Common};
use super::reader::{Item, Section, all};
use super::text::Text;
use crate::host::python;

const KEYS: &[&str] =
    &["use", "with", "command", "fields", "streams", "config", "parallelism", "event_time"];

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Spout,
    Bolt,
}

impl Role {
    pub fn name(self) -> &'static str {
        if self == Self::Spout { "spout" } else { "bolt" }
    }
}

/// A component's place in the file, for problems that only the whole graph shows.
pub struct Placed<'a> {
    role: Role,
    item: Item<'a>,
    inputs: Vec<Item<'a>>,
    /// The inputs with the direct grouping, and the components that they come from.
    direct: Vec<(Item<'a>, &'a str)>,
    is_builtin: bool,
    on_failure: Option<Item<'a>>,
    /// Its own problems are noted already.
    broken: bool,
}

impl Placed<'_> {
    pub fn report(&self, problem: &Problem) {
        match problem.input.and_then(|input| self.inputs.get(input)) {
            Some(input) => self.item.reader.report(input.key_at, problem.to_string()),
            None if self.broken => {}
            None => self.item.reader.report(self.item.key_at, problem.to_string()),
        }
    }
}

/// The topology that a component goes into, and how it is joined up there.
pub struct Slot<'a> {
    topology: &'a mut Topology,
    name: &'a str,
    parallelism: u32,
    bounds: Option<RangeInclusive<u32>>,
    streams: Vec<(&'a str, Vec<&'a str>)>,
    emits: Option<Vec<String>>,
    inputs: Vec<(Source, Grouping)>,
    tick: Option<Duration>,
    event_time: Option<EventTime>,
    pub on_failure: OnFailure,
    pub guarantee: Guarantee,
    /// Where to check the files that it names.
    pub folder: Option<PathBuf>,
}

impl Slot<'_> {
    /// For a bolt that emits these whatever it reads, so that a wrong input hides no problem of its
    /// readers.
    pub fn emits(&mut self, fields: &[&str]) {
        self.emits = Some(fields.iter().map(|&field| field.to_owned()).collect());
    }

    pub fn spout<S: Spout>(&mut self, make: impl Fn() -> S + Send + Sync + 'static) {
        let mut spout = self.topology.spout(self.name, make);
        spout.parallelism(self.parallelism);
        self.bounds.take().map(|bounds| spout.autoscale(bounds));
        if let Some(event_time) = self.event_time.take() {
            spout.event_time(event_time);
        }
        for (stream, fields) in &self.streams {
            spout.stream_fields(stream, fields);
        }
    }

    pub fn bolt<B: Bolt>(&mut self, make: impl Fn() -> B + Send + Sync + 'static) {
        let mut bolt = self.topology.bolt(self.name, make);
        bolt.parallelism(self.parallelism);
        self.bounds.take().map(|bounds| bolt.autoscale(bounds));
        if let Some(event_time) = self.event_time.take() {
            bolt.event_time(event_time);
        }
        for (stream, fields) in &self.streams {
            bolt.stream_fields(stream, fields);
        }
        if let Some(fields) = &self.emits {
            bolt.stream_fields(DEFAULT_STREAM, fields);
        }
        for (source, grouping) in self.inputs.drain(..) {
            bolt.input(source, grouping);
        }
        if let Some(interval) = self.tick {
            bolt.tick(interval);
        }
    }
}

pub fn add<'a>(
    item: Item<'a>,
    role: Role,
    common: Option<&Common>,
    guarantee: Guarantee,
    topology: &mut Topology,
) -> Placed<'a> {
    let requirements = common.and_then(|common| common.requirements.as_deref());
    let (streams, emits, inputs, tick, event_time, on_failure) = Default::default();
    let mut slot = Slot {
        topology,
        name: item.key,
        parallelism: 1,
        bounds: None,
        streams,
        emits,
        inputs,
        tick,
        event_time,
        on_failure,
        guarantee,
        folder: common.and_then(|common| common.folder.clone()),
    };
    let (inputs, direct, is_builtin, on_failure, broken) = Default::default();
    let mut placed = Placed { role, item, inputs, direct, is_builtin, on_failure, broken };
    let own_keys: &[&str] = if role == Role::Spout { &["on_failure"] } else { &["inputs", "tick"] };
    let added = item.section(&[KEYS, own_keys].concat()).and_then(|section| {
        let parallelism = section.get("parallelism").and_then(common::scale);
        (slot.parallelism, slot.bounds) = parallelism.unwrap_or((1, None));
        slot.event_time = section.get("event_time").and_then(self::event_time);
        let wired = role == Role::Spout || wire(&section, &mut slot, &mut placed).is_some();
        match (section.get("use"), section.get("command")) {
            (Some(_), Some(command)) => command.refuse("give `use` or `command`, not both"),
            (Some(name), None) => builtin(&section, name, &mut slot, &mut placed),
            (None, Some(command)) => child(&section, command, requirements, role, &mut slot),
            (None, None) => {
                section
                    .lacks(&["use", "command"], "`use` for a built-in component, or a `command`");
                None
            }
        }?;
        placed.broken = !wired;
        Some(())
    });
    if added.is_none() {
        placed.broken = true;
        match role {
            Role::Spout => slot.spout(|| Broken),
            Role::Bolt => slot.bolt(|| Broken),
        }
    }
    placed
}

fn event_time(item: Item) -> Option<EventTime> {
    let section = item.section(&["field", "max_lag", "idle_after", "max_ahead"])?;
    let lag = section.get("max_lag").map_or(Some(Duration::ZERO), |lag| lag.parse(parse_duration));
    let idle_after = section.get("idle_after").and_then(common::duration);
    let max_ahead = section.get("max_ahead").and_then(common::duration);
    let usual = EventTime::new(section.require("field")?.word()?, lag?);
    Some(EventTime {
        idle_after: idle_after.unwrap_or(usual.idle_after),
        max_ahead: max_ahead.unwrap_or(usual.max_ahead),
        ..usual
    })
}

fn wire<'a>(section: &Section<'a>, slot: &mut Slot, placed: &mut Placed<'a>) -> Option<()> {
    slot.tick = section.get("tick").and_then(common::duration);
    let inputs = section.require("inputs")?.list("[{from: lines}]")?;
    let wired = all(inputs, |item| {
        let (source, grouping) = input(item)?;
        if let Grouping::Direct = grouping {
            placed.direct.push((item, source.0));
        }
        slot.inputs.push((source.into(), grouping));
        placed.inputs.push(item);
        Some(())
    });
    wired.map(drop)
}

/// Its component and stream, and its grouping.
fn input<'a>(item: Item<'a>) -> Option<((&'a str, &'a str), Grouping)> {
    let section = item.section(&["from", "stream", "grouping", "by"])?;
    let from = section.require("from").and_then(Item::word);
    let stream = section.get("stream").map_or(Some(DEFAULT_STREAM), Item::word);
    let by = section.get("by");
    let key = by.map_or(Some(Vec::new()), Item::names)?.into_iter().map(str::to_owned);
    let groupings = [
        Grouping::Shuffle,
        Grouping::LocalOrShuffle,
        Grouping::Fields(key.clone().collect()),
        Grouping::PartialKey(key.collect()),
        Grouping::All,
        Grouping::Global,
        Grouping::None,
        Grouping::Direct,
    ]
    .map(|grouping| (grouping.name(), grouping));
    let grouping = match section.get("grouping") {
        Some(grouping) => grouping.choice(&groupings)?,
        None if section.misspells("grouping") => return None,
        None => Grouping::Shuffle,
    };
    match by {
        Some(by) if grouping.key().is_none() => {
            by.refuse("this is for `grouping: fields` or `grouping: partial-key`")
        }
        None if grouping.key().is_some() => {
            section.lacks(&["by"], "`by`, the fields to group by");
            None
        }
        _ => Some(((from?, stream?), grouping)),
    }
}

fn builtin<'a>(
    section: &Section<'a>,
    name: Item<'a>,
    slot: &mut Slot,
    placed: &mut Placed<'a>,
) -> Option<()> {
    for key in ["fields", "streams", "config", "tick"] {
        section
            .forbid(key, "this is for a `command`: a built-in component takes settings in `with`");
    }
    let role = placed.role;
    let word = name.word()?;
    let named = || builtins().filter(|builtin| builtin.name == word);
    if let Some(other) = named().next().filter(|_| named().all(|builtin| builtin.role != role)) {
        return name.refuse(format!("`{word}` is a {0}: move this to `{0}s`", other.role.name()));
    }
    let choices: Vec<_> =
        builtins().filter(|each| each.role == role).map(|each| (each.name, each)).collect();
    let builtin = name.choice(&choices)?;
    placed.is_builtin = true;
    placed.on_failure = section.get("on_failure");
    let on_failure = placed.on_failure.map_or(Some(OnFailure::Retry), on_failure);
    let keys: Vec<_> = builtin.settings.iter().map(|setting| setting.0).collect();
    let with = section.nested("with", &keys)?;
    slot.on_failure = on_failure.unwrap_or(OnFailure::DeadLetter { attempts: 1 });
    (builtin.add)(&with, slot)
}

fn on_failure(item: Item) -> Option<OnFailure> {
    let section = item.section(&["attempts", "then"])?;
    let attempts = section.require("attempts").and_then(|item| item.integer(1..=u32::MAX));
    let dead_letter = section.require("then")?.choice(&[("dead-letter", true), ("stop", false)])?;
    let attempts = attempts?;
    Some(if dead_letter {
        OnFailure::DeadLetter { attempts }
    } else {
        OnFailure::Stop { attempts }
    })
}

/// Every tuple on such an input would fail.
pub fn check_direct_inputs(components: &BTreeMap<&str, Placed>) {
    for (input, from) in components.values().flat_map(|placed| &placed.direct) {
        if components.get(from).is_some_and(|source| source.is_builtin) {
            let message = format!(
                "`{from}` is built in, and does not choose a task for its tuples: use another \
                 grouping than `direct`"
            );
            input.reader.report(input.key_at, message);
        }
    }
}

/// Dead letters that no bolt reads would be lost.
pub fn check_dead_letters(components: &BTreeMap<&str, Placed>, plan: &Plan) {
    for (index, spout) in plan.components.iter().enumerate() {
        let stream = spout.streams.iter().position(|stream| stream.name == DEAD_LETTER_STREAM);
        let unread = stream.is_some_and(|stream| plan.readers(index, stream).next().is_none());
        let setting = components.get(&*spout.name).and_then(|placed| placed.on_failure);
        if let Some(setting) = setting.filter(|setting| unread && on_failure(*setting).is_some()) {
            setting.refuse::<()>(format!(
                "no bolt reads the dead letters: give one the input \
                 {{from: {}, stream: {DEAD_LETTER_STREAM}}}",
                spout.name
            ));
        }
    }
}

fn child<'a>(
    section: &Section<'a>,
    command: Item,
    requirements: Option<&str>,
    role: Role,
    slot: &mut Slot<'a>,
) -> Option<()> {
    section.forbid("with", "this is for a built-in component: a `command` reads `config` or `env`");
    section.forbid("on_failure", "this is for a built-in spout: a `command` replays for itself");
    let words = common::command(command);
    let default = section.get("fields").map(|fields| Some((DEFAULT_STREAM, fields.names()?)));
    let named = section.get("streams").map_or(Some(Vec::new()), |streams| {
        all(streams.entries()?, |stream| match stream.key {
            DEFAULT_STREAM if default.is_some() => {
                stream.refuse("`fields` already declares this stream")
            }
            name => Some((name, stream.names()?)),
        })
    });
    slot.streams = named?.into_iter().map(Some).chain(default).collect::<Option<_>>()?;
    if role == Role::Spout && slot.streams.is_empty() {
        section.lacks(&["fields", "streams"], "`fields` or `streams`, to name what it emits");
        return None;
    }
    if section.misspells("fields") || section.misspells("streams") {
        return None;
    }

    let mut words = words?.into_iter().map(|word| Text::reveal_os(&word));
    let mut shell = Shell::new(words.next()?, words);
    for item in section.get("config").and_then(Item::entries).unwrap_or_default() {
        shell = shell.config(item.key, item.any());
    }
    if let Some(requirements) = requirements.map(PathBuf::from) {
        shell = shell.setup(move |command| python::activate(&requirements, command));
    }
    match role {
        Role::Spout => slot.spout(move || ShellSpout::new(shell.clone())),
        Role::Bolt => slot.bolt(move || ShellBolt::new(shell.clone())),
    }
    Some(())
}

/// Stands in for a component that could not be read, so that the rest of the graph is checked.
struct Broken;

impl Spout for Broken {
    fn declare(&self, _: &mut Streams) -> Result<()> {
        bail!("its streams are unknown")
    }

    fn next(&mut self, _: &mut SpoutOutput) -> Result<Next> {
        unreachable!("a component that cannot be declared never runs")
    }

    fn fail(&mut self, _: u64, _: &Failure) {}

    fn rewinds(&self) -> bool {
        true
    }
}

impl Bolt for Broken {
    type Input<'a> = Row<'a>;

    fn declare(&self, streams: &mut Streams) -> Result<()> {
        Spout::declare(self, streams)
    }

    fn execute(&mut self, _: Row, _: &mut Output) -> Result<()> {
        unreachable!("a component that cannot be declared never runs")
    }
}
