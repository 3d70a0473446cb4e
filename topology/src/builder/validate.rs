//! From a topology as written to its plan, or to all that is wrong with it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use squall_protocol::Name;

use super::{Draft, Source, Topology};
use crate::engine::{Factory, Program};
use crate::plan::{self, Component, Input, Plan, Settings, Stream};
use crate::{DEFAULT_STREAM, Feed, Grouping, Guarantee, States, Streams};

/// One thing wrong with a topology.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub component: Option<String>,
    /// An index into that component's inputs.
    pub input: Option<usize>,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(component) = &self.component {
            write!(f, "`{component}`: ")?;
        }
        f.write_str(&self.message)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    fn of_job(&mut self, message: impl fmt::Display) {
        self.0.push(Problem { component: None, input: None, message: message.to_string() });
    }

    fn of(&mut self, draft: &Draft, input: Option<usize>, message: impl fmt::Display) {
        let component = Some(draft.name.clone());
        self.0.push(Problem { component, input, message: format!("{message:#}") });
    }
}

pub(super) fn validate(topology: Topology) -> Result<Program, Problems> {
    let Topology { name, mut settings, secrets, mut drafts } = topology;
    let mut problems = Problems::default();
    let name = name.parse::<Name>().map_err(|error| problems.of_job(error));
    for (variable, secret) in secrets {
        match secret.parse() {
            Ok(secret) => drop(settings.secrets.insert(variable, secret)),
            Err(error) => problems.of_job(error),
        }
    }

    drafts.sort_by(|left, right| left.name.cmp(&right.name));
    check_components(&drafts, &mut problems);
    let mut components = resolve(&drafts, &mut problems);
    check_state(&settings, &drafts, &mut components, &mut problems);
    check_settings(&settings, &drafts, &mut problems);
    check_bounds(&settings, &drafts, &mut problems);
    check_readers(&drafts, &components, &mut problems);
    match name {
        Ok(name) if problems.0.is_empty() => Ok(Program {
            plan: Arc::new(Plan { name, settings, components }),
            factories: drafts.into_iter().map(|draft| draft.factory).collect(),
        }),
        _ => Err(problems),
    }
}

fn check_settings(settings: &Settings, drafts: &[Draft], problems: &mut Problems) {
    let tasks: u64 = drafts.iter().map(|draft| u64::from(draft.parallelism)).sum();
    let workers = settings.workers;
    let mut require = |holds: bool, message: &dyn fmt::Display| {
        if !holds {
            problems.of_job(message);
        }
    };
    let has_spout = drafts.iter().any(|draft| matches!(draft.factory, Factory::Spout(_)));
    require(has_spout, &"a topology needs a spout");
    require(
        tasks <= plan::MAX_TASKS.into(),
        &format_args!("{tasks} tasks are more than the limit of {}", plan::MAX_TASKS),
    );
    require(workers > 0, &"a topology needs at least one worker");
    require(
        u64::from(workers) <= tasks.max(1),
        &format_args!("{workers} workers are more than its {tasks} tasks: raise a parallelism"),
    );
    require(
        settings.resources.millicores > 0 && settings.resources.memory_bytes >= 16 << 20,
        &"a worker needs some CPU and at least 16MiB of memory",
    );
    require(!settings.checkpoint_interval.is_zero(), &"the checkpoint interval must not be 0");
    let names_bucket = |url: &String| {
        url.strip_prefix("s3://").is_some_and(|it| it.starts_with(char::is_alphanumeric))
    };
    require(settings.state_store.iter().all(names_bucket), &"a state store is s3://BUCKET/PREFIX");
    require(settings.max_pending != Some(0), &"the cap on pending messages must be at least 1");
    require(settings.message_timeout != Some(Duration::ZERO), &"the message timeout must not be 0");
    require(
        settings.max_tuple_bytes <= plan::TUPLE_BYTES_CEILING,
        &"the limit on a tuple's size may be 1GiB at most",
    );
}

fn check_bounds(settings: &Settings, drafts: &[Draft], problems: &mut Problems) {
    const WRONG: &str = "must be at least 1, with the least first";
    let is_wrong = |bounds: &RangeInclusive<u32>| bounds.is_empty() || *bounds.start() == 0;
    for draft in drafts.iter().filter(|draft| draft.bounds.iter().any(is_wrong)) {
        problems.of(draft, None, format!("the bounds on its tasks {WRONG}"));
    }
    let bounded = || drafts.iter().filter_map(|draft| draft.bounds.as_ref());
    let utmost = drafts.iter().map(|it| it.bounds.as_ref().map_or(it.parallelism, |it| *it.end()));
    let utmost: u64 = utmost.map(u64::from).sum();
    if bounded().next().is_some() && utmost > plan::MAX_TASKS.into() {
        problems
            .of_job(format!("it could grow to {utmost} tasks; the limit is {}", plan::MAX_TASKS));
    }
    match &settings.worker_bounds {
        Some(bounds) if is_wrong(bounds) => {
            problems.of_job(format!("the bounds on workers {WRONG}"))
        }
        Some(_) if bounded().next().is_none() => {
            problems.of_job("workers follow the number of tasks: give a component bounds too")
        }
        Some(bounds) if u64::from(*bounds.end()) > utmost => problems.of_job(format!(
            "{} workers are more than the {utmost} tasks that it can grow to",
            bounds.end()
        )),
        _ => {}
    }
}

fn check_components(drafts: &[Draft], problems: &mut Problems) {
    for (index, draft) in drafts.iter().enumerate() {
        let name = &draft.name;
        if name.is_empty() || name.len() > 255 || name.contains(char::is_control) {
            problems.of(draft, None, "a component's name is 1 to 255 bytes of printable text");
        }
        if index > 0 && drafts[index - 1].name == *name {
            problems.of(draft, None, "two components have this name");
        }
        if draft.parallelism == 0 {
            problems.of(draft, None, "parallelism must be at least 1");
        }
        if draft.tick == Some(Duration::ZERO) {
            problems.of(draft, None, "the tick interval must not be 0");
        }
        if matches!(draft.factory, Factory::Bolt(_)) && draft.inputs.is_empty() {
            problems.of(draft, None, "a bolt needs an input");
        }
    }
}

fn check_state(
    settings: &Settings,
    drafts: &[Draft],
    components: &mut [Component],
    problems: &mut Problems,
) {
    for (draft, Component { states, function, .. }) in drafts.iter().zip(components) {
        match &draft.factory {
            Factory::Spout(make) => {
                let spout = make();
                *function = spout.function().map(str::to_owned);
                if settings.guarantee == Guarantee::ExactlyOnce && !spout.rewinds() {
                    let message = "exactly-once needs spouts that can rewind, and this one cannot: \
                                   use at-least-once, or another spout";
                    problems.of(draft, None, message);
                }
            }
            Factory::Bolt(make) => make().state(&mut States(&mut |name, _| {
                if states.iter().any(|earlier| earlier == name) {
                    problems.of(draft, None, format!("it has two states named `{name}`"));
                }
                states.push(name.to_owned());
            })),
        }
        if settings.discarded_state.contains(&draft.name) {
            problems.of(draft, None, "to discard a component's state, give it another name");
        }
    }
}

/// Works downstream, since what a bolt emits may depend on what it reads.
fn resolve(drafts: &[Draft], problems: &mut Problems) -> Vec<Component> {
    let indexes: BTreeMap<&str, usize> = drafts.iter().map(|draft| &*draft.name).zip(0..).collect();
    let mut next_task = 1u32;
    let mut components = Vec::new();
    for draft in drafts {
        let tasks = next_task..next_task.saturating_add(draft.parallelism);
        next_task = tasks.end;
        let (name, tick) = (draft.name.clone(), draft.tick);
        let (event_time, bounds) = (draft.event_time.clone(), draft.bounds.clone());
        components.push(Component {
            name,
            tasks,
            bounds,
            tick,
            event_time,
            ..Component::default()
        });
    }

    // A component whose streams are unknown is not blamed again on each of its readers.
    let mut known = vec![false; drafts.len()];
    for index in downstream_order(drafts, &indexes, problems) {
        let draft = &drafts[index];
        let mut inputs = Vec::new();
        for (place, (source, grouping)) in draft.inputs.iter().enumerate() {
            let mut complain = |message| problems.of(draft, Some(place), message);
            let Some(&component) = indexes.get(&*source.component) else {
                complain(unknown("component", &source.component, "", indexes.keys()));
                continue;
            };
            if draft.inputs[..place].iter().any(|(earlier, _)| earlier == source) {
                complain(format!("it reads {} twice", describe(source)));
            }
            let streams = &components[component].streams;
            let Some(stream) = streams.iter().position(|stream| stream.name == source.stream)
            else {
                if known[component] {
                    let names = streams.iter().map(|stream| &stream.name);
                    let place = format!(" in `{}`", source.component);
                    complain(unknown("stream", &source.stream, &place, names));
                }
                continue;
            };
            let key = grouping.key();
            if key.is_some_and(<[_]>::is_empty) {
                complain(format!("the {} grouping needs a field to group by", grouping.name()));
            }
            let fields = &streams[stream].fields;
            let keyed = key.into_iter().flatten().map(String::as_str);
            let needed: BTreeSet<_> = keyed.chain(draft.reads.iter().copied()).collect();
            for field in needed.into_iter().filter(|name| !fields.iter().any(|has| has == name)) {
                complain(unknown("field", field, &format!(" in {}", describe(source)), fields));
            }
            inputs.push(Input { component, stream, grouping: grouping.clone() });
        }
        if inputs.len() == draft.inputs.len() {
            let fields =
                |input: &Input| components[input.component].streams[input.stream].fields.clone();
            let feed = |input: &Input| {
                let source = &components[input.component];
                let is_default = source.streams[input.stream].name == DEFAULT_STREAM;
                let time = source.event_time.as_ref().filter(|_| is_default);
                Feed {
                    component: source.name.clone(),
                    grouping: input.grouping.clone(),
                    timed: source.timed,
                    time_field: time.map(|time| time.field.clone()),
                }
            };
            let (fields, feeds) = inputs.iter().map(|it| (fields(it), feed(it))).unzip();
            let streams = declare(
                draft,
                Streams {
                    inputs: fields,
                    feeds,
                    parallelism: draft.parallelism,
                    ..Streams::default()
                },
                problems,
            );
            known[index] = streams.is_some();
            let streams = streams.unwrap_or_else(|| draft.streams.clone());
            components[index].has_ordered_inputs = streams.has_ordered_inputs;
            components[index].streams = streams.declared;
            components[index].timed = draft.event_time.is_some()
                || inputs.iter().any(|it| components[it.component].timed);
            components[index].inputs = inputs;
            if let Some(time) = draft.event_time.as_ref().filter(|_| known[index]) {
                let streams = components[index].streams.iter();
                let default = streams.filter(|stream| stream.name == DEFAULT_STREAM);
                let fields: Vec<_> = default.flat_map(|stream| &stream.fields).collect();
                if !fields.contains(&&time.field) {
                    let problem = unknown("field", &time.field, " for its event time", fields);
                    problems.of(draft, None, problem);
                }
            }
        } else {
            // What the topology declares for it holds whatever it reads, so its readers are checked.
            components[index].streams = draft.streams.declared.clone();
            components[index].timed = true;
        }
    }
    components
}

fn declare(draft: &Draft, mut streams: Streams, problems: &mut Problems) -> Option<Streams> {
    let declared = match &draft.factory {
        Factory::Spout(make) => make().declare(&mut streams),
        Factory::Bolt(make) => make().declare(&mut streams),
    };
    declared.map_err(|error| problems.of(draft, None, error)).ok()?;
    for stream in &draft.streams.declared {
        streams.fields(&stream.name, &stream.fields);
    }
    for Stream { name, fields } in &streams.declared {
        let mut seen = BTreeSet::new();
        if let Some(field) = fields.iter().find(|field| !seen.insert(*field)) {
            problems.of(draft, None, format!("stream `{name}` has the field `{field}` twice"));
        }
    }
    Some(streams)
}

/// Every component after its sources. Those in or below a cycle are left out.
fn downstream_order(
    drafts: &[Draft],
    indexes: &BTreeMap<&str, usize>,
    problems: &mut Problems,
) -> Vec<usize> {
    let sources = |index: usize| {
        let inputs = drafts[index].inputs.iter();
        inputs.filter_map(|(source, _)| indexes.get(&*source.component).copied())
    };
    let mut readers = vec![Vec::new(); drafts.len()];
    let mut waiting = vec![0; drafts.len()];
    for (index, waiting) in waiting.iter_mut().enumerate() {
        *waiting = sources(index).inspect(|&source| readers[source].push(index)).count();
    }
    let mut order: Vec<_> = (0..drafts.len()).filter(|&index| waiting[index] == 0).collect();
    let mut next = 0;
    while let Some(&source) = order.get(next) {
        next += 1;
        for &reader in &readers[source] {
            waiting[reader] -= 1;
            order.extend((waiting[reader] == 0).then_some(reader));
        }
    }

    // Whatever still waits has a source that waits too, so walking upstream must come round.
    let mut path = Vec::new();
    let mut step = waiting.iter().position(|&sources| sources > 0);
    while let Some(index) = step {
        if let Some(start) = path.iter().position(|&seen| seen == index) {
            let cycle = std::iter::once(&index).chain(path[start..].iter().rev());
            let names: Vec<_> = cycle.map(|&index| &*drafts[index].name).collect();
            let message = format!("a topology cannot have a cycle: {}", names.join(" -> "));
            problems.of(&drafts[index], None, message);
            break;
        }
        path.push(index);
        step = sources(index).find(|&source| waiting[source] > 0);
    }
    order
}

fn check_readers(drafts: &[Draft], components: &[Component], problems: &mut Problems) {
    let mut direct_by_stream = BTreeMap::new();
    let mut channels = 0u64;
    for (draft, bolt) in drafts.iter().zip(components) {
        for (place, input) in bolt.inputs.iter().enumerate() {
            let senders = components[input.component].tasks.len() as u64;
            channels = channels.saturating_add(senders * bolt.tasks.len() as u64);
            let direct = matches!(input.grouping, Grouping::Direct);
            if *direct_by_stream.entry((input.component, input.stream)).or_insert(direct) != direct
            {
                let source = describe(&draft.inputs[place].0);
                let message = format!("either all readers of {source} are direct, or none is");
                problems.of(draft, Some(place), message);
            }
        }
    }
    if channels > plan::MAX_CHANNELS {
        problems.of_job(format_args!(
            "{channels} pairs of connected tasks are more than the limit of {}: lower a parallelism",
            plan::MAX_CHANNELS
        ));
    }
}

fn describe(source: &Source) -> String {
    format!("stream `{}` of `{}`", source.stream, source.component)
}

fn unknown(
    kind: &str,
    name: &str,
    place: &str,
    known: impl IntoIterator<Item = impl AsRef<str>>,
) -> String {
    let known: Vec<_> = known.into_iter().map(|each| each.as_ref().to_owned()).collect();
    let nearest = known.iter().min_by_key(|each| strsim::damerau_levenshtein(name, each));
    let hint = match nearest {
        None => format!("no {kind} is declared"),
        Some(near) if strsim::jaro(name, near) > 0.7 => format!("did you mean `{near}`?"),
        Some(_) => format!("there is `{}`", known.join("`, `")),
    };
    format!("no {kind} `{name}`{place}; {hint}")
}
