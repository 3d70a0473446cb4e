//! Flux YAML files of shell spouts and bolts.

mod file;
mod properties;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use self::file::{File, Include, Stream, Vertex};
use crate::topology::{Code, Component, Config, Grouping, Topology};
use crate::{Target, Translation, manifest, settings};

const SHELL_SPOUT: &str = "org.apache.storm.flux.wrappers.spouts.FluxShellSpout";
const SHELL_BOLT: &str = "org.apache.storm.flux.wrappers.bolts.FluxShellBolt";
const ADD_CONFIG: &str = "addComponentConfig";
const DEFAULT_STREAM: &str = "default";

pub struct Options<'a> {
    /// A Java properties file.
    pub filter: Option<&'a Path>,
    /// Properties over those of `filter`.
    pub vars: &'a [(String, String)],
    pub target: Target,
}

/// Whether the file is YAML with a shape that Flux has and a manifest has not.
pub fn recognizes(path: &Path) -> bool {
    file::outline(path).is_ok_and(|root| {
        let lists_vertices = |key| {
            let mut items = root[key].as_array().into_iter().flatten();
            items.any(|item| item.get("className").or(item.get("id")).is_some())
        };
        let has_own_key = root["includes"].is_array() || root["topologySource"].is_object();
        !root["spouts"].is_object()
            && (has_own_key || ["spouts", "bolts"].into_iter().any(lists_vertices))
    })
}

pub fn translate(path: &Path, options: &Options) -> Result<Translation> {
    let filter = options.filter.map(|filter| {
        let read = file::read_text(filter).and_then(|text| properties::parse(&text));
        read.with_context(|| format!("cannot read {}", filter.display()))
    });
    let mut properties = filter.transpose()?.unwrap_or_default();
    properties.extend(options.vars.iter().cloned());

    let home = std::path::absolute(path)?.with_file_name("").canonicalize()?;
    let mut root = File::read(path, &properties)?;
    let includes = root.includes.take().unwrap_or_default();
    let (mut merged, mut notes) = (Merged::default(), Vec::new());
    merged.add(root, false)?;
    for include in includes {
        let file = File::read(&locate(&include, &home), &properties)?;
        if file.includes.as_ref().is_some_and(|more| !more.is_empty()) {
            notes.push(format!("as in Flux, the includes of {} are not followed", include.file));
        }
        merged.add(file, include.overrides).with_context(|| include.file.clone())?;
    }
    let topology = merged.into_topology()?;

    let resources = home.join("resources");
    let folder = if resources.is_dir() { resources.canonicalize()? } else { home };
    let mut translation = manifest::translate(topology, folder, options.target)?;
    translation.notes.extend(notes);
    Ok(translation)
}

/// The file's own folder stands in for the classpath. Flux finds other files from the working
/// directory, which is tried second.
fn locate(include: &Include, home: &Path) -> PathBuf {
    if include.resource {
        return home.join(include.file.trim_start_matches('/'));
    }
    Some(home.join(&include.file)).filter(|path| path.exists()).unwrap_or((&include.file).into())
}

/// A file and those that it includes.
#[derive(Default)]
struct Merged {
    name: Option<String>,
    config: Config,
    spouts: BTreeMap<String, Vertex>,
    bolts: BTreeMap<String, Vertex>,
    streams: Vec<Stream>,
}

impl Merged {
    fn add(&mut self, file: File, overrides: bool) -> Result<()> {
        let java = file.topology_source.iter().chain(file.worker_hooks.iter().flatten()).next();
        if let Some(object) = java {
            bail!(
                "Squall cannot run the Java class {}: a Flux file can hold only shell spouts and \
                 bolts, with no topologySource or workerHooks",
                object.class_name
            );
        }
        if file.name.is_some() && (overrides || self.name.is_none()) {
            self.name = file.name;
        }
        for (key, value) in file.config.into_iter().flatten() {
            if overrides || !self.config.contains_key(&key) {
                self.config.insert(key, value);
            }
        }
        let mut seen = BTreeSet::new();
        for (known, more) in [(&mut self.spouts, file.spouts), (&mut self.bolts, file.bolts)] {
            for vertex in more.into_iter().flatten() {
                ensure!(seen.insert(vertex.id.clone()), "two components are named `{}`", vertex.id);
                if overrides || !known.contains_key(&vertex.id) {
                    known.insert(vertex.id.clone(), vertex);
                }
            }
        }
        self.streams.extend(file.streams.into_iter().flatten());
        Ok(())
    }

    fn into_topology(self) -> Result<Topology> {
        let read_all = |vertices: BTreeMap<String, Vertex>, role, shell_class| {
            let read = vertices.into_iter().map(|(id, vertex)| {
                let read = component(vertex, shell_class).with_context(|| format!("{role} `{id}`"));
                Ok((id, read?))
            });
            read.collect::<Result<_>>()
        };
        let mut topology = Topology {
            name: self.name,
            config: self.config,
            spouts: read_all(self.spouts, "spout", SHELL_SPOUT)?,
            bolts: read_all(self.bolts, "bolt", SHELL_BOLT)?,
        };
        for Stream { from, to, grouping: written, .. } in self.streams {
            let place = format!("the stream from `{from}` to `{to}`");
            let bolt = topology.bolts.get_mut(&to);
            let bolt = bolt.with_context(|| format!("{place}: there is no bolt `{to}`"))?;
            let stream = written.stream_id.clone().unwrap_or(DEFAULT_STREAM.into());
            bolt.inputs.insert((from, stream), grouping(written).context(place)?);
        }
        Ok(topology)
    }
}

fn component(vertex: Vertex, shell_class: &str) -> Result<Component> {
    let mut component = Component {
        code: Code::Java(Some(vertex.class_name.clone())),
        streams: BTreeMap::new(),
        executors: vertex.parallelism.unwrap_or(1),
        config: Config::new(),
        inputs: BTreeMap::new(),
    };
    ensure!(component.executors > 0, "parallelism must be 1 or more");
    if vertex.class_name != shell_class {
        let is_slip = vertex.class_name.contains("FluxShell");
        ensure!(!is_slip, "its className is {}: did you mean {shell_class}?", vertex.class_name);
        return Ok(component);
    }
    let is_plain = vertex.factory.is_none()
        && [vertex.properties, vertex.factory_args].iter().flatten().all(Vec::is_empty);
    ensure!(is_plain, "a shell component takes constructorArgs and configMethods only");

    let arguments = vertex.constructor_args.unwrap_or_default();
    let (command, fields) = match &arguments[..] {
        [command] => (command, None),
        [command, fields] => (command, Some(fields)),
        _ => bail!("constructorArgs is a command and its fields, as in [[node, a.js], [word]]"),
    };
    component.code = Code::Shell(words(command)?);
    if let Some(fields) = fields {
        component.streams.insert(DEFAULT_STREAM.into(), words(fields)?);
    }
    for method in vertex.config_methods.into_iter().flatten() {
        match (method.name.as_str(), &method.args[..]) {
            ("setDefaultStream", [fields]) => {
                component.streams.insert(DEFAULT_STREAM.into(), words(fields)?);
            }
            ("setNamedStream", [Value::String(stream), fields]) => {
                component.streams.insert(stream.clone(), words(fields)?);
            }
            (ADD_CONFIG, [Value::String(key), value]) => {
                component.config.insert(key.clone(), value.clone());
            }
            (name, _) => bail!(
                "cannot call `{name}` with those args: there are setDefaultStream(FIELDS), \
                 setNamedStream(NAME, FIELDS) and {ADD_CONFIG}(KEY, VALUE)"
            ),
        }
    }
    let loads = [
        (settings::TASKS, vertex.num_tasks),
        (settings::CPU_PERCENT, vertex.cpu_load),
        (settings::ON_HEAP_MB, vertex.on_heap_memory_load),
        (settings::OFF_HEAP_MB, vertex.off_heap_memory_load),
    ];
    for (key, amount) in loads {
        // Flux writes -1 for one that is not set.
        if let Some(amount) = amount.filter(|amount| *amount != -1.0) {
            let value = if amount.fract() == 0.0 { (amount as i64).into() } else { amount.into() };
            component.config.insert(key.into(), value);
        }
    }
    Ok(component)
}

fn words(list: &Value) -> Result<Vec<String>> {
    Vec::deserialize(list).ok().with_context(|| {
        format!(
            "expected a list of text, with any number in quotes, found {:.80}",
            list.to_string()
        )
    })
}

fn grouping(written: file::Grouping) -> Result<Grouping> {
    Ok(match written.kind.trim().to_uppercase().as_str() {
        "ALL" => Grouping::Keyless("all"),
        "DIRECT" => Grouping::Keyless("direct"),
        "GLOBAL" => Grouping::Keyless("global"),
        "LOCAL_OR_SHUFFLE" => Grouping::Keyless("local-or-shuffle"),
        "NONE" => Grouping::Keyless("none"),
        "SHUFFLE" => Grouping::Keyless("shuffle"),
        "FIELDS" => Grouping::by(written.args.context("FIELDS needs `args`, the fields")?),
        "CUSTOM" => {
            let class = written.custom_class.context("CUSTOM needs `customClass`")?;
            Grouping::Java(Some(class.class_name))
        }
        _ => bail!(
            "the grouping `{}` is not one of ALL, DIRECT, FIELDS, GLOBAL, LOCAL_OR_SHUFFLE, NONE \
             and SHUFFLE",
            written.kind
        ),
    })
}
